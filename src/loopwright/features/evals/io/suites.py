"""Load an evaluation's suite, and make the commits and copies that trials use. Every call blocks."""

import os
import re
import tempfile
from datetime import UTC, datetime
from pathlib import Path

from loopwright.adapters.browser.programs import programs_for
from loopwright.adapters.git.checkout import resolve
from loopwright.adapters.git.command import Git
from loopwright.adapters.host.files import (
    check_writable,
    decode,
    delete,
    read_as_written,
    read_text,
    write_text,
)
from loopwright.domain.agent.makers import BUILT_IN
from loopwright.domain.common.base import parse
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.common.frontmatter import split_front_matter
from loopwright.domain.common.text import digest
from loopwright.domain.runs.requests import MAX_TEXT, GoalRequest
from loopwright.domain.runs.spec import Spec
from loopwright.domain.verify.rubrics.reading import read_rubric
from loopwright.domain.workspace.environment import CommandEnvironment
from loopwright.features.evals.logic import suites
from loopwright.features.evals.logic.cases_from_runs import appended
from loopwright.features.evals.logic.copies import MemoryCopy
from loopwright.features.evals.logic.suites import EvalCase, Suite, named_suite, read_suite
from loopwright.features.evals.schema.workflow import EvaluateRequest, check_trial_count
from loopwright.features.memory.io.folders import Disk
from loopwright.features.memory.io.reading import MemoryReader
from loopwright.features.memory.schema.entries import AGENTS, USER_PREFIX, MemoryLocation

USUAL_SUITE = "evals/suite.jsonl"

_JUDGES = re.compile(r"verif|review|judg|grader|grading|rubric|audit|critic", re.I)
_A_FILE = re.compile(r"\S+\.(?:md|markdown|txt)")
_NO_CASES = re.compile(r"(?:[\s\ufeff\[\]]|(?:#|//)[^\n{]*+)*+")
_LARGEST_COPY = 5_000_000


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


def mined_suite(home: Path, site: CommandEnvironment) -> Path:
    """Return where loopwright keeps the cases that it found for a repository by itself."""
    return home / "suites" / digest(site.origin, site.folder) / "mined.jsonl"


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
    if suite.agent and {request.maker, *(rival.maker for rival in request.rivals)} - {None, BUILT_IN}:
        raise LoopwrightError(
            f"This suite tests the agent {suite.agent}, which is not a maker, so no other maker can take its "
            "place. Compare models with --model, or give the suite's file to try makers on its cases."
        )
    for mount in spec.site.mounts:
        if path.is_relative_to((root / Path(mount).expanduser()).resolve()):
            raise LoopwrightError(f"The setting `mounts` shows the suite to agents. Move it out of {mount}.")

    cases = read_suite(read_as_written(path, suites.MOST_BYTES), path.name)
    if request.extra_suite:
        if request.fired:
            raise LoopwrightError("A routine takes no `extra_suite`. Add those cases to its suite.")
        extra, ids = root / request.extra_suite, {case.id for case in cases}
        more = read_suite(read_as_written(extra, suites.MOST_BYTES), extra.name)
        cases += [case for case in more if case.id not in ids]
        suite.hidden += [str(extra.relative_to(root))] if extra.is_relative_to(root) else []
    suite.cases = [case for case in cases if not request.tags or {*request.tags} & {*case.tags}]
    if not suite.cases:
        raise LoopwrightError(f"No case of {path.name} has the tag {request.tags[0]!r}. Check the tags.")
    check_trial_count(len(suite.cases) * request.repeats * len(request.arm_names), request.sequential)
    commits: dict[str | None, tuple[str, datetime | None]] = {None: (spec.base, None)}
    for case in suite.cases:
        try:
            if case.commit not in commits:
                commits[case.commit] = _dated(root, case.commit or "", spec.base)
            case.commit, made = commits[case.commit]
            case.memory_before = min(filter(None, (case.memory_before, made)), default=None)
            if case.hidden_paths:
                case.fix_commit = resolve(str(root), case.fix_commit or "")
            suite.hidden += _fill(case, path.parent, root)
            for criterion in read_rubric(case.rubric).criteria if case.rubric else ():
                if criterion.scene:
                    programs_for(spec.site, criterion.scene)
        except LoopwrightError as error:
            raise LoopwrightError(f"{path.name}, line {case.line}: {error}") from None
    suite.hidden += [str(path.relative_to(root))] if path.is_relative_to(root) else []
    if request.sequential:  # What a newer case teaches would be an older one's future.
        suite.cases.sort(key=lambda case: case.memory_before or datetime.max.replace(tzinfo=UTC))
    return suite


def _dated(root: Path, revision: str, head: str) -> tuple[str, datetime | None]:
    """Return the commit and its time. A name for where the evaluation starts, such as HEAD, means today."""
    commit = resolve(str(root), revision)
    if commit == head and not commit.startswith(revision.lower()):
        return commit, None
    made = Git.as_user(root)("log", "-1", "--no-show-signature", "--format=%cI", commit, "--")
    return commit, datetime.fromisoformat(made)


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


def cases_to_add_to(path: Path) -> list[EvalCase]:
    """Return the cases that the file has, if any. Raise if it is no suite, or cannot be written."""
    check_writable(path)
    text = read_as_written(path, suites.MOST_BYTES) if os.path.lexists(path) else ""
    return [] if _NO_CASES.fullmatch(text) else read_suite(text, path.name)


def drop_lost_cases(path: Path, repo: str) -> None:
    """Rewrite a suite of loopwright's own without the cases whose commits git has since removed."""
    git, cases = Git.as_user(Path(repo)), cases_to_add_to(path)

    def is_there(commit: str | None) -> bool:
        return not commit or git.attempt("cat-file", "-e", commit) is not None

    if (kept := [case for case in cases if is_there(case.commit) and is_there(case.fix_commit)]) != cases:
        write_text(path, "".join(f"{suites.as_line(case)}\n" for case in kept))


def append_case(path: Path, case: EvalCase) -> None:
    disk = Disk(path.parent, confined=False)
    try:
        written = decode((old := disk.read(path.name)) or b"")
    except LoopwrightError as error:
        raise LoopwrightError(f"{path}: {error}") from None
    start = "[]\n" if old is None and path.suffix.lower() == ".json" else written.text
    new = written.encode(appended(start, case, path.name))
    try:
        swapped = disk.swap(path.name, old, new, "")
    except LoopwrightError as error:
        raise LoopwrightError(f"{path}: {error}") from None
    if not swapped:
        raise LoopwrightError(f"{path} changed meanwhile. Try again.")
