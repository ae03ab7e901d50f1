"""An agent's tool calls, carried out in its worktree.

The worker does not wait for Temporal between a reply and its first call. It begins the call that the workflow
is sure to make, under the keys that the workflow will give, and the next activity joins it. It stops going
ahead at the turn limit, at a full context, at a repeated result, and at anything that needs a person or
another agent. Pauses, steering and budgets are still read before each model call.

A new tool is a `case` in `_carry_out`. If it must not run twice, refuse it when `interrupted` says that a
dead worker had begun it.
"""

import contextlib
import posixpath
import shlex
import time
from dataclasses import dataclass, field, replace
from functools import partial

from loopwright.activities.agent.instructions import changed_paths, give, given_in
from loopwright.activities.agent.models import ModelActivities
from loopwright.activities.runtime.defining import implements
from loopwright.activities.runtime.dependencies import RunMemory
from loopwright.activities.runtime.effects import Effects, Recorder, recorder
from loopwright.activities.verify.screenshots import capture
from loopwright.adapters.browser.images import PreparedImage, keep_parts
from loopwright.adapters.browser.screenshots import Screenshotter
from loopwright.adapters.git.worktrees import Worktrees
from loopwright.adapters.host.extras import require_mcp
from loopwright.adapters.llm.connectors import Connectors
from loopwright.adapters.store.database import Store, Tx
from loopwright.domain.agent import tools
from loopwright.domain.agent.roles import ROLES
from loopwright.domain.agent.schema import USE_TOOL, Delegation, ToolCall, ToolResult
from loopwright.domain.agent.task import call_after
from loopwright.domain.common.errors import LoopwrightError, Unavailable
from loopwright.domain.common.text import clip, digest, one_line
from loopwright.domain.llm.images import picture_blocks
from loopwright.domain.llm.transcripts import Block, text_block, tool_calls
from loopwright.domain.runs.context import WORK
from loopwright.domain.runs.spec import Spec
from loopwright.domain.verify.guard.files import protected
from loopwright.domain.verify.scenes import Scene
from loopwright.domain.workspace.changes import renormalises
from loopwright.domain.workspace.environment import Workspace
from loopwright.domain.workspace.install_requests import InstallRequest
from loopwright.domain.workspace.named_paths import in_repository, paths_named
from loopwright.features.memory.schema.distill import ReadSkill, Remember, SearchMemory
from loopwright.prompts import render
from loopwright.telemetry import genai

REPORT_SECONDS = 1.0
"""Calls share an activity for this long. A slower one has its own, and so its own line in Temporal's UI."""
_FEW_AGENTS, _MOST_STRETCH = 4, 10
"""With more agents than a few, that time grows with their number, up to this many times."""


@dataclass(frozen=True)
class _Outcome:
    text: str
    failed: bool = False
    paged: bool = False
    submission: str | None = None
    blocked: str | None = None
    question: str | None = None
    delegation: Delegation | None = None
    pictures: list[tuple[str, PreparedImage]] = field(default_factory=list)
    """The pictures and their captions. The API takes none in a failed result."""


class ToolActivities:
    def __init__(
        self,
        store: Store,
        effects: Effects,
        worktrees: Worktrees,
        memory: RunMemory,
        connectors: Connectors,
        browser: Screenshotter,
        models: ModelActivities,
    ) -> None:
        self._memory, self._connectors, self._browser, self._models = memory, connectors, browser, models
        self._store, self._effects, self._worktrees = store, effects, worktrees
        self._agents = 0

    @implements(USE_TOOL)
    async def use_tool(self, call: ToolCall) -> ToolResult:
        self._agents += 1
        try:
            return await self._go_ahead(call, time.monotonic() + _report_seconds(self._agents))
        finally:
            self._agents -= 1

    async def _go_ahead(self, call: ToolCall, due: float) -> ToolResult:
        """Carry out the call, and begin each that is sure to follow, so that none waits for Temporal.

        One that is unfinished when it is time to report goes on, and the next activity joins it.
        """
        spec, scope = await self._store.spec(call.workspace.run), call.workspace.key
        first = await self._effects.step(call.key, scope, partial(self._step, call))
        assert first
        if not call.then:  # If the turn was taken ahead all the same, it is stored for when it is asked for.
            return first.model_copy(update={"reply": None})
        # A cancel takes a moment to get here, and what is done outside the sandbox cannot be taken back.
        if spec.mcp_tools or spec.site.reaches_outside:
            return first
        results = [first]
        while following := call_after(call, results[-1], results[:-1]):
            call, seconds = following, max(due - time.monotonic(), 0)
            if not (result := await self._effects.step(call.key, scope, partial(self._step, call), seconds)):
                break
            results.append(result)
        return first.model_copy(update={"later": results[1:]})

    async def _step(self, call: ToolCall) -> ToolResult:
        spec, used = await self._store.spec(call.workspace.run), ""
        # This comes before the claim, after which a connector's call would count as interrupted.
        require_mcp(spec.options.connectors, under_way=True)

        async def job(interrupted: bool) -> Recorder[ToolResult]:
            nonlocal used
            reply = await self._store.transcript_entry(call.position)
            block = tool_calls(reply.content)[call.index]
            used = block["name"]
            offered = block["name"] in (*ROLES[call.role].tools, *(tool.name for tool in spec.mcp_tools))
            with genai.execute_tool(call, block, offered) as span:
                try:
                    outcome = await self._carry_out(spec, call, block, interrupted)
                except Unavailable:  # The agent can do nothing about an outage, so the run waits.
                    raise
                except LoopwrightError as error:
                    outcome = _Outcome(str(error), failed=True)
                if span:
                    span.dropped = bool(outcome.question or outcome.delegation)  # The call will be repeated.
                    failure = "interrupted" if interrupted else "tool_error"
                    genai.returned(span, block, outcome.text, failure if outcome.failed else "")
            return recorder(_record, call, block, outcome, spec, await self._touched(spec, call, block))

        result = await self._effects.once(call.key, call.workspace.key, ToolResult, job)
        if call.then and result.is_plain:
            async with contextlib.AsyncExitStack() as beside:
                if used == "bash":  # One command is mostly followed by another.
                    limit = spec.options.command_timeout
                    await beside.enter_async_context(
                        self._worktrees.standing_by(spec.site, call.workspace, limit)
                    )
                result.reply = await self._models.take(call.then)
        return result

    async def _touched(self, spec: Spec, call: ToolCall, block: Block) -> set[str]:
        """Return the paths that a call named or changed, while some instructions have yet to be given."""
        names = {each.name for each in spec.scoped_instructions if ROLES[call.role].instructed}
        if not names or names <= (await self._store.read(given_in, call.conversation)).keys():
            return set()
        paths = set[str]()
        # The call is done, so nothing here may lose its result. The next command lists its changes again.
        with contextlib.suppress(LoopwrightError):
            match tools.parse_call(block["name"], block["input"], spec.tools(call.role, call.persona)):
                case tools.EditFile(path=path):
                    paths.add(in_repository(path, spec.site.repo))
                case tools.Bash(command=command):
                    paths.update(paths_named(command, spec.site.repo))
                    paths.update(await changed_paths(self._worktrees, spec, call.workspace))
        return paths - {""}

    async def _carry_out(self, spec: Spec, call: ToolCall, block: Block, interrupted: bool) -> _Outcome:
        mcp_tools = {tool.name: tool for tool in spec.mcp_tools if ROLES[call.role].connected}
        outside = mcp_tools.get(block["name"])
        if outside and interrupted:
            return _Outcome(render("interrupted"), failed=True)
        if outside:
            text, failed = await self._connectors.call(outside, block["input"], spec.options.command_timeout)
            return _Outcome(render("outside", text=text), failed=failed)
        began = time.time() - 0.05  # The clock that dates files runs a little behind.
        match tools.parse_call(block["name"], block["input"], spec.tools(call.role, call.persona)):
            case tools.EditFile(command="view") as edit:
                return await self._screened(
                    spec, call, edit.path, await self._view(spec, call.workspace, edit)
                )
            case tools.EditFile() if not spec.may_edit(call.role, call.persona):
                raise LoopwrightError("Your agent file lets you view files, but not edit them.")
            case tools.Bash() | tools.EditFile() if interrupted:
                return _Outcome(render("interrupted"), failed=True)
            case tools.Bash(command=command):
                ran = await self._screened(
                    spec, call, command, await self._bash(spec, call.workspace, command)
                )
                if renormalises(command):
                    self._worktrees.note_renormalising(call.workspace)
                return await self._with_ignored(spec, call, ran, paths_named(command, spec.site.repo), began)
            case tools.EditFile() as edit:
                wrote = await self._edit(spec, call.workspace, edit)
                created = [in_repository(edit.path, spec.site.repo)] if edit.command == "create" else []
                return await self._with_ignored(spec, call, wrote, created, began)
            case tools.ReadOutput(id=ref, offset=offset):
                return _Outcome(tools.page(await self._store.text(ref), offset), paged=True)
            case InstallRequest() as request:
                return await self._install(spec, call, request)
            case SearchMemory() | ReadSkill() | Remember() as request:
                return _Outcome(
                    await self._memory.answer(spec, call.workspace.run, call.key, request, call.role)
                )
            case tools.Delegate() as request:
                return await self._delegate(spec, call, request)
            case tools.TakeScreenshot() as request:
                return await self._screenshot(spec, call.workspace, request.scene(spec.criteria))
            case tools.Submit(answer=answer):
                return _Outcome("Submitted.", submission=answer)
            case tools.ReportBlocked(reason=reason):
                return _Outcome("Reported.", blocked=one_line(reason, 2000))
        raise AssertionError(f"{block['name']} is offered but not implemented")

    async def _bash(self, spec: Spec, workspace: Workspace, command: str) -> _Outcome:
        limit = spec.options.command_timeout
        result = await self._worktrees.run_shown(spec.site, workspace, command, limit, "command")
        text = render("result", limit=limit, **result.model_dump())
        # The output of a command that was cut short says this already.
        return _Outcome(f"{text}\n[{result.no_room}]" if result.no_room and not result.lacked_room else text)

    async def _screened(self, spec: Spec, call: ToolCall, asked: str, outcome: _Outcome) -> _Outcome:
        return replace(outcome, text=await self._memory.screen(spec, call.workspace.run, asked, outcome.text))

    async def _with_ignored(
        self, spec: Spec, call: ToolCall, outcome: _Outcome, paths: list[str], since: float
    ) -> _Outcome:
        """Tell a maker at once that a file which it has just written will not be committed."""
        if not (any(paths) and call.workspace.key.endswith(f"-{WORK}")):
            return outcome
        if ignored := await self._worktrees.note_written(spec.site, call.workspace, paths, since):
            return replace(
                outcome, text=f"{outcome.text}\n\n{render('ignored', ignored=list(map(str, ignored)))}"
            )
        return outcome

    async def _screenshot(self, spec: Spec, workspace: Workspace, scene: Scene) -> _Outcome:
        seen = await capture(self._browser, spec, workspace, scene)
        pictures = [(f"Screenshot: {scene.shots[name]}", picture) for name, picture in seen.pictures.items()]
        return _Outcome(render("screenshot", scene=scene, sight=seen.sight), not pictures, pictures=pictures)

    async def _install(self, spec: Spec, call: ToolCall, request: InstallRequest) -> _Outcome:
        """Install a package. This is safe to repeat, because only a complete install counts."""
        must_ask = call.decision is None and not spec.options.allow_deps
        if must_ask and not (await self._worktrees.plan(spec.site, call.workspace, request)).is_declared:
            return _Outcome("", question=request.question)
        if call.decision and call.decision.answer != "approved":
            return _Outcome(render("installed", installed=None, **call.decision.model_dump()), failed=True)
        installed = await self._worktrees.install(spec.site, call.workspace, request)
        return _Outcome(render("installed", installed=installed))

    async def _delegate(self, spec: Spec, call: ToolCall, request: tools.Delegate) -> _Outcome:
        if not (result := call.delegated):
            if call.depth + spec.depth >= spec.options.max_depth:
                raise LoopwrightError("No further agent may be started at this depth. Do the task yourself.")
            task = await self._store.put(request.task)
            return _Outcome("", delegation=Delegation(task=task, model=spec.lineup.tiers[request.tier]))
        if not (answer := result.output):
            return _Outcome(f"It gave no answer ({result.stop}). {result.reason}", failed=True)
        return _Outcome(await self._store.text(answer))

    async def _view(self, spec: Spec, workspace: Workspace, edit: tools.EditFile) -> _Outcome:
        try:
            data = await self._worktrees.read_file_or_image(spec.site, workspace, edit.path)
        except IsADirectoryError:
            folder = shlex.quote(tools.within(spec.site.repo, edit.path))
            return await self._bash(spec, workspace, f"find {folder} -maxdepth 2 ! -path '*/.git/*' | sort")
        if isinstance(data, PreparedImage):
            return _Outcome("", pictures=[(edit.path, data)])
        if b"\0" in data:
            raise LoopwrightError(f"{edit.path} is a binary file of {len(data)} bytes. Inspect it with bash.")
        return _Outcome(tools.view(data.decode(errors="replace"), edit.view_range))

    async def _edit(self, spec: Spec, workspace: Workspace, edit: tools.EditFile) -> _Outcome:
        if protected(spec.protected, [posixpath.normpath(tools.within(spec.site.repo, edit.path))]):
            raise LoopwrightError(render("protected", path=edit.path))

        def change(data: bytes) -> bytes:  # Bytes that are not UTF-8 pass through unchanged.
            return tools.edited(data.decode(errors="surrogateescape"), edit).encode(errors="surrogateescape")

        if edit.command != "create":
            try:
                await self._worktrees.edit(spec.site, workspace, edit.path, change)
            except IsADirectoryError:
                raise LoopwrightError(f"{edit.path} is a folder.") from None
        elif edit.file_text is None:
            raise LoopwrightError("create needs `file_text`.")
        else:
            data = edit.file_text.encode(errors="surrogateescape")
            await self._worktrees.write(spec.site, workspace, edit.path, data)
        return _Outcome(f"Wrote {edit.path}.")


def _report_seconds(agents: int) -> float:
    """In a crowd every call is slow, and an activity for each would slow them all further."""
    return REPORT_SECONDS * min(max(1, agents / _FEW_AGENTS), _MOST_STRETCH)


def _record(
    tx: Tx, call: ToolCall, block: Block, outcome: _Outcome, spec: Spec, touched: set[str]
) -> ToolResult:
    if outcome.question or outcome.delegation:
        return ToolResult(fingerprint="", question=outcome.question, delegation=outcome.delegation)
    text, site = outcome.text, spec.site
    if len(text) > tools.PAGE and not outcome.paged:
        text = clip(text, tools.PAGE, tx.blobs.put(text))
    if site.url and _is_new_host(tx, call):
        text = f"{render('moved', site=site, commit=call.workspace.commit)}\n\n{text}"
    shown: list[Block] = []
    for caption, prepared in () if outcome.failed else outcome.pictures:
        shown += picture_blocks(keep_parts(tx, prepared), caption)
    words = [text_block(text)] if text.strip() else []
    content = words + shown if shown else text
    result = {"type": "tool_result", "tool_use_id": block["id"], "content": content}
    blocks = [result | {"is_error": outcome.failed}, *give(tx, spec, call.conversation, touched)]
    tx.transcripts.append(call.conversation, call.key, "user", blocks)
    return ToolResult(
        fingerprint=digest(block["name"], block["input"], content),
        submission=tx.blobs.put(outcome.submission) if outcome.submission else None,
        blocked=outcome.blocked,
    )


def _is_new_host(tx: Tx, call: ToolCall) -> bool:
    """Return True once for each change of host in the middle of the conversation."""
    placed = tx.hosts.placement(call.workspace.run)
    if not placed or placed.moved_at <= tx.transcripts.began(call.conversation):
        return False
    return not tx.effects.claim(f"{call.conversation}/moved/{placed.epoch}").begun_before
