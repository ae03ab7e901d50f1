"""Runs a repository's checks as a run would, with no stack and no model."""

import secrets
from collections.abc import AsyncIterator

from loopwright.adapters.git.mirror import Mirrors
from loopwright.adapters.git.worktrees import Worktrees
from loopwright.adapters.sandbox.runner import Sandbox
from loopwright.adapters.sandbox.toolchain import capture_toolchain
from loopwright.adapters.stack.cluster import stack_for
from loopwright.adapters.stack.tools import Progress, find_bwrap
from loopwright.domain.checks import CheckResult, why_unrunnable
from loopwright.domain.errors import LoopwrightError
from loopwright.domain.sandbox import Checkout, Workspace, site_for
from loopwright.domain.text import clip, one_line
from loopwright.settings import Settings


async def rehearse(settings: Settings, checkout: Checkout, say: Progress) -> AsyncIterator[tuple[bool, str]]:
    """For each check, whether it can run and what happened. One that merely fails can: a goal may mend it."""
    site = site_for(checkout.root, settings, capture_toolchain()).at(checkout.head)
    settings.home.mkdir(mode=0o700, parents=True, exist_ok=True)
    mirrors, key = Mirrors(settings.home), f"doctor-{secrets.token_hex(4)}"
    sandbox = Sandbox(lambda: find_bwrap(settings), lambda: stack_for(settings).ports())
    worktrees = Worktrees(settings.home, mirrors, sandbox)
    workspace = Workspace(key=key, run=key, queue="", commit=checkout.head)
    try:
        await mirrors.fetch(site.repo, checkout.head)
        for command in settings.checks or ["true"]:
            say(f"Trying `{one_line(command)}` on HEAD" if settings.checks else "Trying a worktree of HEAD")
            ran = await worktrees.run(site, workspace, command, settings.check_timeout)
            facts = ran.model_dump(include={"exit_code", "timed_out", "seconds"})
            check = CheckResult(command=command, excerpt=ran.output, output="", **facts)
            if check.passed:
                passes = f"`{one_line(command)}` passes ({ran.seconds:.1f}s)"
                yield True, passes if settings.checks else "none is set; `loopwright init` writes them"
                continue
            fault = why_unrunnable(check, "") or await worktrees.hint(site, workspace, ran.output)
            fault = "Raise `check_timeout`." if ran.timed_out else fault
            tail = clip("\n".join(ran.output.strip().splitlines()[-8:]), 1500)
            verdict = "fails" if fault else "runs, and fails"
            yield not fault, f"`{one_line(command)}` {verdict} ({check.outcome}). {fault or ''}\n{tail}"
    except (LoopwrightError, OSError) as error:
        yield False, str(error)
    finally:
        await worktrees.remove(workspace)
