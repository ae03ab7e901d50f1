"""Load an evaluation's suite, and make the commits and copies that trials use. Every call blocks."""

import os
import re
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path

from loopwright.adapters.browser.programs import programs_for
from loopwright.adapters.git.checkout import resolve
from loopwright.adapters.git.command import Git, readable
from loopwright.adapters.host.files import delete, read_as_written, read_text
from loopwright.domain.common.base import parse
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.common.frontmatter import split_front_matter
from loopwright.domain.runs.requests import MAX_TEXT, GoalRequest
from loopwright.domain.runs.spec import Spec
from loopwright.domain.verify.rubrics.reading import read_rubric
from loopwright.features.evals.logic import suites
from loopwright.features.evals.logic.copies import MemoryCopy
from loopwright.features.evals.logic.suites import EvalCase, Suite, held_out, named_suite, read_suite
from loopwright.features.evals.schema.workflow import EvaluateRequest, check_trial_count
from loopwright.features.memory.io.reading import MemoryReader
from loopwright.features.memory.schema.entries import AGENTS, USER_PREFIX, MemoryLocation

_JUDGES = re.compile(r"verif|review|judg|grader|grading|rubric|audit|critic", re.I)
_A_FILE = re.compile(r"\S+\.(?:md|markdown|txt)")
_LARGEST_COPY = 5_000_000

# With fixed dates, the same files always make the same commit.
_FIXED_DATES = dict.fromkeys(("GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"), "2000-01-01T00:00:00Z")


class MemoryCopies:
    def __init__(self, home: Path) -> None:
        self._root = home.resolve() / "evaluations"

    def place(self, run: str, name: str) -> MemoryLocation:
        folder = self._root / run / name
        return MemoryLocation(repo=str(folder / "project"), user_home=str(folder / "user"))

    def lay_out(self, run: str, name: str, copy: MemoryCopy) -> MemoryLocation:
        """A folder that is there already is left as it is."""
        folder = self._root / run / name
        if not folder.exists():
            folder.parent.mkdir(parents=True, exist_ok=True)
            draft = Path(tempfile.mkdtemp(dir=folder.parent))
            for part in ("project", "user"):
                (draft / part).mkdir()
            for file, text in copy.files.items():
                path = draft / ("user" if file.startswith(USER_PREFIX) else "project")
                path /= file.removeprefix(USER_PREFIX)
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text(text, encoding="utf-8", newline="")
            try:
                draft.rename(folder)
            except OSError:  # Another trial wrote the same version meanwhile.
                delete(draft)
        return self.place(run, name)

    def remove(self, run: str) -> None:
        delete(self._root / run)


def load_suite(spec: Spec) -> Suite:
    request, root = spec.request, Path(spec.site.repo)
    assert isinstance(request, EvaluateRequest)
    suite = find_suite(spec.place, request.suite, request.target)
    path = Path(suite.path)
    if request.fired and not (suite.target and not request.suite) and not path.is_relative_to(root):
        raise LoopwrightError(f"A routine's suite must lie in its repository, and {path} does not.")
    if request.job in ("improve", "ablate") and not suite.target:
        raise LoopwrightError("Name the Skill or the agent file, as `target`.")
    if request.job == "improve" and not spec.options.learn:
        raise LoopwrightError("Improving writes to memory, and the setting `learn` is off. Turn it on.")
    for mount in spec.site.mounts:
        if path.is_relative_to((root / Path(mount).expanduser()).resolve()):
            raise LoopwrightError(f"The setting `mounts` shows the suite to agents. Move it out of {mount}.")

    cases = read_suite(read_as_written(path, suites.MOST_BYTES), path.name)
    suite.cases = [case for case in cases if not request.tags or {*request.tags} & {*case.tags}]
    if not suite.cases:
        raise LoopwrightError(f"No case of {path.name} has the tag {request.tags[0]!r}. Check the tags.")
    if request.job == "improve" and not held_out(suite.cases):
        raise LoopwrightError(f'{path.name} has no held-out case. Give some `"split": "held_out"`.')
    check_trial_count(len(suite.cases) * request.repeats * len(request.arms), request.sequential)
    commits: dict[str | None, str] = {None: spec.base}
    for case in suite.cases:
        try:
            if case.commit not in commits:
                commits[case.commit] = resolve(str(root), case.commit or "")
            case.commit = commits[case.commit]
            suite.hidden += _fill(case, path.parent, root)
            for criterion in read_rubric(case.rubric).criteria if case.rubric else ():
                if criterion.scene:
                    programs_for(spec.site, criterion.scene)
        except LoopwrightError as error:
            raise LoopwrightError(f"{path.name}, line {case.line}: {error}") from None
    suite.hidden += [str(path.relative_to(root))] if path.is_relative_to(root) else []
    return suite


def find_suite(place: MemoryLocation, file: str | None, target: str | None) -> Suite:
    """Locate a suite without reading its cases. `file` is a path, or names a Skill or an agent file."""
    root = Path(place.repo)
    if file and not target and not (root / file).is_file() and re.fullmatch(r"[^/.]+", file):
        file, target = None, file
    suite, folder, body = _target(place, target) if target else (Suite(name="", path="", cases=[]), root, "")
    if not file and not (file := named_suite(body)):
        raise LoopwrightError(
            f"{suite.target} names no suite. Name a JSON Lines file under `## Eval suite`, "
            f"or start one from a run: loopwright eval add RUN_ID --skill {target}"
        )
    if body and file == named_suite(body):  # The repository chose this path, so it is confined.
        path = next((p for p in (folder / file, root / file) if p.exists()), folder / file).resolve()
        if not (path.is_relative_to(root) or path.is_relative_to(folder.resolve())):
            raise LoopwrightError(f"The suite of {suite.target} lies outside the project. Move it inside.")
    else:
        path = (root / file).resolve()
    suite.name, suite.path = target or path.name, str(path)
    return suite


def _target(place: MemoryLocation, name: str) -> tuple[Suite, Path, str]:
    suite, reader, root = Suite(name=name, path="", cases=[]), MemoryReader(place), Path(place.repo)
    agent = f"{AGENTS}/{name}.md"
    is_skill = any(name in (skill.name, skill.file.split("/")[-2]) for skill in reader.memory().skills)
    if not is_skill and re.fullmatch(r"[\w-]+", name) and (text := reader.text(agent)) is not None:
        front = split_front_matter(text)
        # A rubric makes any agent file a verifier, by its name in a heading.
        heading = rf"verifier *: *{name}|^#+ *{name.replace('-', '.')} *(\(verifier|$)"
        named = Git.as_user(root).attempt("grep", "--untracked", "-qiE", heading, "--", ":!.claude/agents")
        suite.target, suite.agent = agent, name
        suite.judges = named is not None or bool(_JUDGES.search(f"{name} {front.text('description')}"))
        return suite, root / AGENTS, front.body
    skill = reader.skill(name)
    suite.target, suite.skill, suite.judges = skill.file, skill.name, bool(_JUDGES.search(skill.name))
    home = Path(place.user_home) if skill.file.startswith(USER_PREFIX) else root
    return suite, (home / skill.file.removeprefix(USER_PREFIX)).parent, skill.body


def _fill(case: EvalCase, folder: Path, root: Path) -> list[str]:
    """Read in the files that the case names, and return the paths that an agent must not see."""
    for name in case.copies:
        case.files[name] = read_as_written(_beside(name, folder), _LARGEST_COPY)
    case.copies, hidden = [], []
    if case.rubric and _A_FILE.fullmatch(case.rubric):
        path = _beside(case.rubric, folder if (folder / case.rubric).exists() else root)
        case.rubric = read_text(path, MAX_TEXT)
        hidden = [str(path.relative_to(root))] if path.is_relative_to(root) else []
    parse(GoalRequest, goal=case.goal, repo=str(root), checks=case.checks, rubric_text=case.rubric)
    return hidden


def _beside(name: str, folder: Path) -> Path:
    if not (path := (folder / name).resolve()).is_relative_to(folder):
        raise LoopwrightError(f"{name} leads out of {folder}. Keep it beside the suite.")
    return path


def rewrite(
    mirror: Path,
    commit: str,
    files: Mapping[str, str],
    hide: Callable[[str], bool] = lambda _: False,
    parent: str | None = None,
) -> str:
    """Commit `commit`'s tree without the hidden paths and with these files, on `parent` if given."""
    with tempfile.TemporaryDirectory() as folder:
        git = Git.private(mirror).using(GIT_INDEX_FILE=Path(folder) / "index")
        git = Git(git.folder, git.environment | _FIXED_DATES)
        git("read-tree", "--end-of-options", commit)
        rows = (os.fsdecode(row).split("\t", 1) for row in git.entries("ls-files", "-z", "--stage"))
        modes = {path: facts.split()[0] for facts, path in rows}
        lines = [f"0 {'0' * len(commit)}\t{path}\0" for path in modes if hide(path)]
        for path, text in files.items():
            blob = git("hash-object", "-w", "--stdin", stdin=text.encode())
            mode = "100755" if modes.get(path) == "100755" or text.startswith("#!") else "100644"
            lines.append(f"{mode} {blob}\t{path}\0")
        git("update-index", "-z", "--replace", "--index-info", stdin=os.fsencode("".join(lines)))
        parents = ("-p", parent) if parent else ()
        return git("commit-tree", git("write-tree"), *parents, "-m", "The project as it stands")


def graded_json(mirror: Path, commit: str) -> dict[str, str]:
    """Return the JSON files that could be a suite."""
    git = Git.private(mirror)
    words = ("-iE", '"(expected|check|rubric)" *:', commit, "--", "*.jsonl", "*.json", "*.ndjson")
    names = (git.attempt("grep", "-lz", *words) or "").split("\0")[:-1]
    return {name.partition(":")[2]: readable(git.raw("cat-file", "blob", name)) for name in names}
