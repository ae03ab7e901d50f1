"""What a triage tells people, and what it leaves in memory."""

import datetime
import shlex
from collections import Counter

from loopwright.domain.common.text import one_line, plural
from loopwright.domain.runs.schema import ChildResult
from loopwright.domain.runs.status import Ending
from loopwright.domain.verify.guard.results import listed
from loopwright.features.memory.schema.entries import SKILLS, Memory, MemoryEdit, MemoryEntry
from loopwright.features.triage.schema.findings import TriageDigest, TriageFinding

SKILL = "ci-triage"


def after_fix(finding: TriageFinding, fix: ChildResult) -> TriageFinding:
    done = finding.model_copy(update={"run": fix.id}, deep=True)
    done.evidence.append(f"The fix ended as {fix.status}. {one_line(fix.reason, 300)}")
    if fix.status == "verified" and fix.branch:
        done.action, done.branch = "fixed" if finding.kind == "bug" else "patched", fix.branch
        done.next_step = f"git merge {fix.branch}"
    else:
        done.next_step = f"loopwright logs {shlex.quote(fix.id)}"
    return done


def after_rollback(finding: TriageFinding, branch: str) -> TriageFinding:
    update = {"action": "rolled_back", "branch": branch, "next_step": f"git merge {branch}"}
    return finding.model_copy(update=update)


def subject(finding: TriageFinding) -> str:
    return listed(finding.tests, 3) or (f"`{one_line(finding.repro)}`" if finding.repro else "The CI job")


def digest_of(findings: list[TriageFinding], left_out: list[str]) -> TriageDigest:
    parts = []
    for number, finding in enumerate(findings, 1):
        heading = f"{number}. {finding.kind}, {finding.action.replace('_', ' ')}: {subject(finding)}"
        repro = f"Repro: {one_line(finding.repro, 500)}" if finding.repro else ""
        lines = (heading, finding.error, *finding.evidence, repro, f"Next: {finding.next_step}")
        parts.append("\n   ".join(filter(None, lines)))
    parts += [f"Left out: {text}" for text in left_out]
    return TriageDigest(text="\n\n".join(parts) or "No failures.", failures=findings)


def triage_ending(findings: list[TriageFinding], left_out: list[str], open_fixes: list[str]) -> Ending:
    """Succeed only if every failure has a fix. `open_fixes` were merged in first, and count as fixes.

    The reason goes into memory, so it names no test: anyone can write a log.
    """
    given = f" That is with {', '.join(open_fixes)}, which you have yet to merge." if open_fixes else ""
    if not (findings or left_out):
        return Ending(status="already_satisfied", reason=f"Nothing fails.{given}")
    kinds, actions = Counter(each.kind for each in findings), Counter(each.action for each in findings)
    found = ", ".join(f"{count} {kind}" for kind, count in kinds.items())
    done = ", ".join(f"{count} {action.replace('_', ' ')}" for action, count in actions.items())
    more = " Some were left out." if left_out else ""
    unfixed = sum(not each.branch for each in findings)
    left = f" That leaves {plural(unfixed, 'failure')} with no fix." if unfixed else ""
    return Ending(
        status="unverified" if actions["not_fixed"] else "blocked" if unfixed or left_out else "completed",
        reason=f"Triaged {plural(len(findings), 'failure')} ({found}): {done}.{left}{more}{given}",
    )


def memory_edits(
    findings: list[TriageFinding], memory: Memory, run: str, today: datetime.date
) -> list[MemoryEdit]:
    """Remember only failures that ran here, and none of their output, since anyone can write a log."""
    skill = next((each.file for each in memory.skills if each.name == SKILL), f"{SKILLS}/{SKILL}/SKILL.md")
    edits = []
    for finding in (each for each in findings if each.repro and each.kind != "unknown"):
        lead = f"CI failure of {subject(finding)}:"
        text = f"{lead} {finding.kind} ({finding.cause})."
        entries = [MemoryEntry(file=skill, section="failure_modes", text=text)]
        if not finding.branch:
            entries.append(
                MemoryEntry(section="failures", text=f"{text} {finding.next_step}", repro=finding.repro)
            )
        for entry in entries:
            entry.date, entry.run = today, run
            ours = (each for each in memory.all_entries if each.ours and each.file == entry.file)
            target = next((each.id for each in ours if each.text.startswith(lead)), None)
            edits.append(
                MemoryEdit(op="amend" if target else "add", file=entry.file, target=target, entry=entry)
            )
    return edits
