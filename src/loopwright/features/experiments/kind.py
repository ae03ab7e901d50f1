"""The `optimize` kind of run."""

import glob
import posixpath
import re
import shlex
from collections.abc import Callable, Collection
from pathlib import Path

from loopwright.adapters.git.command import Git, readable
from loopwright.adapters.host.kinds import RunKind, StatusView, written_criteria
from loopwright.adapters.store.database import Tx
from loopwright.domain.common.base import Ref
from loopwright.domain.common.text import one_line, plural
from loopwright.domain.runs.requests import MAX_TEXT
from loopwright.domain.runs.spec import Spec
from loopwright.domain.runs.status import RunStatus
from loopwright.domain.verify.criteria import Criterion
from loopwright.domain.verify.guard.files import as_pattern, protected
from loopwright.domain.verify.rubrics.reading import Rubric
from loopwright.domain.workspace.folders import in_folder, split_folder, with_folder
from loopwright.features.experiments.logic.decisions import for_experiments
from loopwright.features.experiments.logic.terminal import experiment_lines
from loopwright.features.experiments.schema.log import Experiment, Metric
from loopwright.features.experiments.schema.workflow import OptimizeRequest

_RUNS_A_SCRIPT = re.compile(
    r"(?:python[\d.]*|pytest|node|deno|bun|tsx|(?:ba|z|da)?sh|ruby|perl|Rscript|julia)"
)
_MANIFESTS = {"make": "Makefile", "just": "justfile"} | dict.fromkeys(("npm", "pnpm", "yarn"), "package.json")
_DATA = re.compile(
    r"(?:^|[/_.-])(?:data(?:sets?)?|corpus|corpora|fixtures?|bench(?:marks?)?|evals?|inputs?|samples?"
    r"|testdata|labels|golden|expected)(?:$|[/_.-])|\.(?:[ct]sv|jsonl|parquet|np[yz])$",
    re.IGNORECASE,
)
_PATH = re.compile(r"[\w./@+-]+")


class OptimizeKind(RunKind[OptimizeRequest]):
    request_type = OptimizeRequest
    why_not_continued = "is an optimization. Start another, with --base at its branch."

    def criteria(self, request: OptimizeRequest, checks: list[str], rubric: Rubric) -> list[Criterion]:
        return for_experiments(checks, written_criteria(request, rubric))

    def prepare(self, request: OptimizeRequest, spec: Spec) -> None:
        request.metric = in_folder(request.metric, spec.site.folder)
        _protect_metric(spec, request)
        spec.stages = []
        spec.options.max_agents = max(spec.options.max_agents, 10 * request.experiments)

    def fill_status(self, tx: Tx, key: str, status: RunStatus, submission: Ref | None) -> None:
        status.metric = tx.results.get(key, Metric)
        status.experiments = sorted(tx.results.all(key, Experiment), key=lambda each: each.number)
        for each in status.experiments:
            if status.ended and each.result == "running":
                each.result, each.reason = "failed", "The run ended before it was measured."
        status.answer = status.metric.analysis or None if status.metric else None

    def answer_to_judge(self, status: RunStatus, submission: str | None) -> str | None:
        """Give the whole experiment log, because the run's rubric may be about it."""
        return submission or status.answer

    def view(self, run: RunStatus, width: int) -> StatusView:
        return StatusView(
            progress=f"{run.iterations} of {plural(run.limits.max_iterations, 'experiment')}",
            work_done=plural(run.iterations, "experiment"),
            reason=run.reason,
            lines=[*experiment_lines(run.metric, run.experiments, width), ("", "")] if run.metric else [],
            shows_children=not (run.metric and run.ended),
        )

    def next_step(self, run: RunStatus) -> str:
        if run.iterations and not run.succeeded:
            return f"loopwright experiments {shlex.quote(run.id)}"
        return super().next_step(run)


KIND = OptimizeKind()


def _protect_metric(spec: Spec, request: OptimizeRequest) -> None:
    root = spec.site.repo
    git = Git.as_user(Path(root))
    tracked = set(map(readable, git.entries("ls-tree", "-r", "-z", "--name-only", spec.base)))
    own = metric_files(
        request.metric, tracked, lambda p: git("cat-file", "blob", f"{spec.base}:{p}")[:MAX_TEXT]
    )
    freed = [as_pattern(each, root) for each in with_folder(request.editable, spec.site.folder)]
    spec.metric_files = [path for path in own if not protected(freed, [path])]
    editable = protected(freed, sorted(tracked))
    # These get no exception, because a file's exception would override a folder's pattern.
    outright = set(protected(spec.protected, editable))
    spec.protected += patterns_for(spec.metric_files, but=[path for path in editable if path not in outright])
    if spec.metric_files:
        names = one_line(", ".join(spec.metric_files), 300)
        spec.warnings.append(f"Protected as the metric's own: {names}. --editable frees a file.")


def metric_files(command: str, tracked: Collection[str], read: Callable[[str], str]) -> list[str]:
    """Return the scripts that the command runs, the files that they are given, and the data that they name.

    A file given only to a system tool, as in `wc -c app.js`, is the thing measured. Folders end in /.
    """
    folders = {path[: slash.start()] for path in tracked for slash in re.finditer("/", path)}

    folder, command = split_folder(command)

    def named(text: str, beside: str = "") -> list[str]:
        words = dict.fromkeys(_PATH.findall(text))
        paths = (
            posixpath.normpath(posixpath.join(start, w))
            for w in words
            for start in {folder, beside or folder}
        )
        return [p if p in tracked else f"{p}/" for p in paths if p in tracked or p in folders]

    scripts: list[str] = []
    given: list[str] = []
    for part in re.split(r"[|;&\n()]+", command):
        words = _PATH.findall(re.sub(r"(?<![\w-])\w+=\S*", "", part))
        modules = (f"{name.replace('.', '/')}.py" for name in re.findall(r"-m\s+([\w.]+)", part))
        files = named(" ".join([*modules, part]))
        programs = [posixpath.basename(word) for word in words]
        scripts += named(" ".join(_MANIFESTS.get(name, "") for name in programs[:1]))
        if not words:  # This part only sets variables.
            given += filter(_DATA.search, files)
        elif files and (named(words[0]) or any(map(_RUNS_A_SCRIPT.fullmatch, programs))):
            scripts.append(files[0])
            given += [path for path in files if not path.endswith("/") or _DATA.search(path)]
    scripts = [path for path in scripts if not path.endswith("/")]
    data = (path for script in scripts for path in named(read(script), posixpath.dirname(script)))
    return sorted({*scripts, *given, *filter(_DATA.search, data)})


def patterns_for(paths: list[str], but: list[str]) -> list[str]:
    """Only files inside these folders are excepted, so that nothing else is freed when results land."""
    folders = tuple(path for path in paths if path.endswith("/"))
    excepted = (f"!/{glob.escape(file)}" for file in but if file.startswith(folders))
    return [*(f"/{glob.escape(path)}" for path in paths), *excepted]
