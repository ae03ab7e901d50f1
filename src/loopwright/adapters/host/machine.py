"""Checks a request against this machine, and builds the run's spec."""

import glob
import secrets
from functools import cached_property
from pathlib import Path
from typing import Any

from loopwright.adapters.browser.images import read_reference
from loopwright.adapters.browser.programs import programs_for
from loopwright.adapters.git.checkout import inspect_checkout, inspect_edits, resolve
from loopwright.adapters.git.command import Git
from loopwright.adapters.git.landing import unmerged_tip
from loopwright.adapters.git.remotes import Remote, destination
from loopwright.adapters.host.checks import choose_checks
from loopwright.adapters.host.extras import require_mcp
from loopwright.adapters.host.files import read_text
from loopwright.adapters.host.kinds import run_kind
from loopwright.adapters.host.makers import check_maker
from loopwright.adapters.host.models import check_models, models_called, only_proxied
from loopwright.adapters.sandbox.backends import sandboxes
from loopwright.adapters.sandbox.toolchain import capture_toolchain
from loopwright.adapters.stack.tools import Progress
from loopwright.domain.agent.agent_files import AgentFile, read_agent_file
from loopwright.domain.agent.connectors import WEB_SEARCH
from loopwright.domain.common.base import LONGEST, parse
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.common.text import is_url, one_line
from loopwright.domain.runs.requests import MAX_TEXT, AgentRequest, GoalRequest, RunInput
from loopwright.domain.runs.rivals import Rival
from loopwright.domain.runs.spec import Spec, memory_location_for
from loopwright.domain.verify.guard.files import ALWAYS_PROTECTED, as_pattern
from loopwright.domain.verify.rubrics.reading import Rubric, read_rubric
from loopwright.domain.workspace.changes import name_files
from loopwright.domain.workspace.check_folders import split_folder, with_folder
from loopwright.domain.workspace.environment import CommandOptions, environment_for
from loopwright.settings import Settings, load_settings


class Host:
    def __init__(self, settings: Settings) -> None:
        self._settings, self._sandboxes = settings, sandboxes(settings)

    @cached_property
    def queue(self) -> str:
        """Return the task queue of this home's worktrees. It is kept in a file, since host names change."""
        path = self._settings.home / "host"
        if not path.exists() or not path.read_text():
            path.write_text(secrets.token_hex(4))
        return f"loopwright@{path.read_text().strip()}"

    @property
    def hides_labels(self) -> bool:
        """Tell whether to keep content out of search attributes, which no codec encrypts."""
        return bool(self._settings.payload_codec)

    def prepare(self, request: RunInput, progress: Progress | None = None) -> Spec:
        """Check all that can be wrong before any spend, and build the run's spec.

        The client calls this to fail early, and the worker calls it again for the spec that it stores.
        """
        kind, url = run_kind(request.kind), request.repo if is_url(request.repo) else ""
        remote = Remote.at(self._settings.home, url) if url else None
        if progress and remote and not remote.clone.exists():
            progress(f"Cloning {url} (first use only)")
        folder = str(remote.refresh()) if remote else request.repo
        checkout = inspect_checkout(folder)
        root = Path(checkout.root)
        base, start = kind.commits(request, checkout)
        if request.include_uncommitted and start != checkout.head:
            raise LoopwrightError(
                "Uncommitted changes lie on HEAD, so --include-uncommitted must start there."
            )
        overrides = request.overrides() | {"home": self._settings.home}
        # A routine's settings were pinned when it was applied.
        settings = load_settings(**overrides) if request.fired else load_settings(root, url, **overrides)
        if self._settings.provider == "bedrock" and WEB_SEARCH in settings.connectors:
            raise LoopwrightError("Bedrock has no web search. Leave out the connector `web_search`.")
        require_mcp(settings.connectors)
        request.folder = checkout.folder if request.folder is None else request.folder
        rubric, notice = rubric_of(request, root), ""
        if request.checks or kind.takes_evident_checks(request, rubric):
            settings.checks, notice = choose_checks(request.checks, settings, root, request.folder, start)
        fields = _spec_fields(request, root, settings, rubric, base if request.fired else None)
        self._sandboxes[settings.sandbox].probe(progress)
        toolchain = request.toolchain or capture_toolchain()
        protect = [*settings.protect, *with_folder(request.protect, request.folder)]
        protect = [as_pattern(each, checkout.root) for each in dict.fromkeys(protect)]
        spec = Spec(
            protected=[*ALWAYS_PROTECTED, *protect, *_inside(root, request.rubric)],
            site=environment_for(checkout.root, settings, toolchain, request.folder),
            place=memory_location_for(checkout.root, settings, toolchain.home),
            base=base,
            start=start,
            checks_notice=notice,
            publication=destination(request, root, settings.github_api),
            **fields,
        )
        if url:
            spec.site.url = url
            spec = self.localise(spec)
        check_maker(spec)
        spec.only_proxied = list(filter(None, [only_proxied(spec)]))
        for rival in request.compared:
            self.prepare_rival(spec, rival)
        check_models(spec)
        for scene in spec.scenes:
            programs_for(spec.site, scene)
        for reference in dict.fromkeys(scene.reference for scene in spec.scenes if scene.reference):
            read_reference(checkout.root, reference)
            spec.protected += _inside(root, reference)
        kind.prepare(request, spec)
        if request.folder and not request.include_uncommitted:
            _require_folder(spec)
        if request.include_uncommitted or not request.base:
            edits = inspect_edits(checkout, request.include_uncommitted)
            left_out = [] if request.include_uncommitted else edits.files
            spec.uncommitted = name_files([*left_out, *edits.withheld_work])
            if left_out:
                spec.warnings += filter(None, [kind.uncommitted_warning(name_files(left_out))])
            spec.warnings += edits.warnings
            spec.withheld_edits = [each.path for each in edits.withheld]
        return spec

    def localise(self, spec: Spec) -> Spec:
        """Give a run of a URL this host's clone and toolchain, and put its memory on a remote branch."""
        url = spec.site.url
        clone = str(Remote.at(self._settings.home, url).cloned())
        if spec.place.repo == spec.site.repo or spec.place.url:  # A trial keeps its own copy.
            spec.place = spec.place.model_copy(
                update={"repo": clone, "on": "branch", "user_home": "", "url": url}
            )
        if spec.reads and spec.reads.url:
            spec.reads.repo = clone
        owners = {"git_variables": spec.site.toolchain.git_variables}
        spec.site.repo, spec.site.toolchain = clone, capture_toolchain().model_copy(update=owners)
        return spec

    @classmethod
    def prepare_rival(cls, parent: Spec, rival: Rival) -> Spec:
        """Return the spec of a child with this maker and model, or raise if it could not start.

        Its models join the parent's lineup, so that their keys too are asked for before any spend.
        """
        request = AgentRequest(goal=parent.goal, repo=parent.site.repo, role="maker", **rival.fields)
        child = cls.prepare_child(parent, request)
        ours = parent.lineup.models.keys() - parent.only_proxied
        ours |= child.lineup.models.keys() - {only_proxied(child)}
        parent.lineup.models = models_called(child) | parent.lineup.models
        parent.only_proxied = sorted(parent.lineup.models.keys() - ours)
        return child

    @staticmethod
    def prepare_child(parent: Spec, request: RunInput) -> Spec:
        own = {"checks": [], "require_approval": False, "timeout": LONGEST, "max_wait": LONGEST}
        # Whoever wrote the request, it cannot widen what commands get, or define a maker or an endpoint.
        fixed = [*CommandOptions.model_fields, "connectors", "makers", "models"]
        fixed += ["maker"] if parent.site.stranger_run else []
        asked = {name: value for name, value in request.overrides().items() if name not in fixed}
        settings = parse(Settings, **parent.options.model_dump() | own | asked)
        commit = parent.base if parent.request.fired else None
        root = Path(parent.site.repo)
        fields = _spec_fields(request, root, settings, rubric_of(request, root), commit)
        fields["lineup"].tiers, fields["lineup"].choices = parent.lineup.tiers, []
        fields["untrusted"] |= parent.untrusted
        fields["protected"] = [*parent.protected, *request.protect]
        fields["wider_goal"] = parent.goal if isinstance(request, GoalRequest) and request.part else ""
        fields |= {"plan": None, "consulted": "", "checks_notice": "", "site": parent.site.model_copy()}
        check_maker(spec := parent.model_copy(update=fields))
        return spec

    def tip(self, repo: str, branch: str) -> str | None:
        try:
            return resolve(repo, f"refs/heads/{branch}")
        except LoopwrightError:
            return None

    def is_unmerged(self, repo: str, branch: str | None) -> bool:
        return bool(branch and unmerged_tip(repo, branch))


def _require_folder(spec: Spec) -> None:
    """Raise if a command is to run in a folder that the commit lacks."""
    folder, criteria = spec.site.folder, spec.criteria
    commands = [*spec.options.checks, *(c.command or (c.scene.command if c.scene else "") for c in criteria)]
    kind = Git.as_user(Path(spec.site.repo)).attempt("cat-file", "-t", f"{spec.start}:{folder}")
    if kind != "tree" and any(split_folder(command)[0] == folder for command in commands):
        raise LoopwrightError(
            f"The checks would run in {one_line(folder)}, but commit {spec.start[:12]} has no file there. "
            "Commit the folder, give --include-uncommitted, or start from the repository's root."
        )


def _spec_fields(
    request: RunInput, root: Path, settings: Settings, rubric: Rubric, commit: str | None
) -> dict[str, Any]:
    """Return the `Spec` fields that follow from the request. Agent files come from `commit`, if given."""
    criteria = run_kind(request.kind).criteria(request, settings.checks, rubric)
    named = request.agent if isinstance(request, AgentRequest) else ""
    agents = _agent_files(root, {"verifier", named, *(criterion.verifier for criterion in criteria)}, commit)
    if named and named not in agents:
        raise LoopwrightError(f"There is no agent file .claude/agents/{named}.md in the repository.")
    models = {agent.model: f"{name}.md" for name, agent in agents.items() if agent.model}
    return {
        "request": request,
        "criteria": criteria,
        "stages": rubric.stages,
        "agents": agents,
        "options": settings.options,
        "lineup": settings.lineup_with(models),
        "maker": settings.outside_maker,
        "untrusted": bool(request.context),
        "warnings": rubric.warnings[:10],
    }


def rubric_of(request: RunInput, root: Path) -> Rubric:
    if request.rubric_text is None and request.rubric is not None:
        request.rubric_text = read_text(root / request.rubric, MAX_TEXT)
    if request.rubric_text is None:
        return Rubric(criteria=[], stages=[], warnings=[])
    try:
        return read_rubric(request.rubric_text)
    except LoopwrightError as error:
        raise LoopwrightError(f"In {request.rubric or 'the rubric'}: {error}") from None


def _inside(root: Path, path: str | None) -> list[str]:
    """Return the pattern that matches one file, if the repository holds it."""
    file = (root / path).resolve() if path else None
    return [f"/{glob.escape(str(file.relative_to(root)))}"] if file and file.is_relative_to(root) else []


def _agent_files(root: Path, names: set[str], commit: str | None) -> dict[str, AgentFile]:
    if commit:
        git = Git.as_user(root)
        texts = {n: git.attempt("cat-file", "blob", f"{commit}:.claude/agents/{n}.md") for n in sorted(names)}
        return {name: read_agent_file(text[:MAX_TEXT], name) for name, text in texts.items() if name and text}
    paths = {name: root / ".claude/agents" / f"{name}.md" for name in sorted(names) if name}
    found = (name for name, path in paths.items() if path.exists() and path.resolve().is_relative_to(root))
    return {name: read_agent_file(read_text(paths[name], MAX_TEXT), name) for name in found}
