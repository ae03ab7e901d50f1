"""Fixes a run's instructions, and gives an agent those that its work comes to touch."""

import json
import shlex
from collections.abc import Collection

from loopwright.adapters.git.instructions import read_instructions
from loopwright.adapters.git.mirror import Mirrors
from loopwright.adapters.git.worktrees import Worktrees
from loopwright.adapters.store.database import Store, Tx
from loopwright.domain.agent.instruction_files import Instructions
from loopwright.domain.agent.instructions import (
    LONGEST_FILE,
    ROOM_AT_START,
    ROOM_LATER,
    ScopedInstructions,
    fit,
)
from loopwright.domain.common.text import one_line
from loopwright.domain.llm.transcripts import Block, text_block
from loopwright.domain.runs.spec import Spec
from loopwright.domain.workspace.environment import Workspace
from loopwright.prompts import render

_MOST_WARNINGS = 5
_LISTING_SECONDS = 60


async def pin_instructions(spec: Spec, store: Store, mirrors: Mirrors) -> None:
    """Read them from the base commit."""
    site = spec.site
    found = await mirrors.compare(
        site.sealed or site.repo,
        spec.base,
        spec.base,
        lambda git, base, _: read_instructions(git, base, site, mirrors),
    )
    texts = fit([each.text for each in found.at_start], ROOM_AT_START)
    spec.instructions = {each.name: text for each, text in zip(found.at_start, texts, strict=True)}
    refs = (
        await store.write_under(None, lambda tx: [tx.blobs.put(each.text) for each in found.later])
        if found.later
        else []
    )
    spec.scoped_instructions = [
        ScopedInstructions(name=each.name, scope=each.scope, text=ref)
        for each, ref in zip(found.later, refs, strict=True)
    ]
    owners_words = "" if spec.request.delegated else spec.wanted
    spec.protected = [*found.to_protect(owners_words), *spec.protected]  # The user's later patterns win.
    spec.warnings += [one_line(text, 400) for text in _warnings(found, spec.instructions)[:_MOST_WARNINGS]]


def _warnings(found: Instructions, at_start: dict[str, str]) -> list[str]:
    given = {each.name for each in (*found.at_start, *found.later)}
    absent = [
        f"Agents are not given {name}. {why}" for name, why in found.left_out.items() if name not in given
    ]
    cut = [each.name for each in found.at_start if at_start[each.name] != each.text]
    cut += [each.name for each in found.later if len(each.text) > LONGEST_FILE]
    advice = (
        f"Agents are given only the start of {one_line(', '.join(dict.fromkeys(cut)), 200)}. Keep each file "
        f"within {LONGEST_FILE:,} characters, and all that always apply within {ROOM_AT_START:,}."
    )
    return [advice, *absent] if cut else absent


def given_in(tx: Tx, conversation: str) -> dict[str, int]:
    """Return the names of the scoped instructions that a conversation holds, and the room that each took."""
    return dict(json.loads(tx.effects.result(f"{conversation}/instructions") or "{}"))


def give(
    tx: Tx, spec: Spec, conversation: str, paths: Collection[str], inherited: Collection[str] = ()
) -> list[Block]:
    """Return what is new for these paths, and the `inherited` names. Append it in the same transaction."""
    if not (spec.scoped_instructions and (paths or inherited)):
        return []
    given = given_in(tx, conversation)
    waiting = (each for each in spec.scoped_instructions if each.name not in given)
    due: dict[str, list[ScopedInstructions]] = {}
    for each in waiting:
        if each.name in inherited or each.scope.covers(paths):
            due[each.name] = [other for other in spec.scoped_instructions if other.name == each.name]
    if not due:
        return []
    room = ROOM_LATER - sum(given.values())
    texts = dict(zip(due, fit([tx.blobs.text(uses[0].text) for uses in due.values()], room), strict=True))
    given |= {name: len(text) for name, text in texts.items()}
    tx.effects.finish(f"{conversation}/instructions", json.dumps(given))
    files = [(name, "; ".join(str(use.scope) for use in due[name]), text) for name, text in texts.items()]
    return [text_block(render("instructions", files=files))]


async def changed_paths(worktrees: Worktrees, spec: Spec, workspace: Workspace) -> list[str]:
    """List the files that differ from the base. The agent owns that `.git`, so this is sandboxed."""
    git = "git --no-optional-locks -c core.quotePath=false"
    tracked = f"{git} diff --name-only --no-renames {shlex.quote(spec.base)} --"
    command = f"exec 2>/dev/null; {tracked}; {git} ls-files --others --exclude-standard"
    site = spec.site.model_copy(update={"services": {}})
    return (await worktrees.run(site, workspace, command, _LISTING_SECONDS)).output.splitlines()
