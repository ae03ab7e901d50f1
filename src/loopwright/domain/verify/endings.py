"""Turns a verdict into a run's ending."""

from loopwright.domain.runs.control import WaitResult
from loopwright.domain.runs.status import Ending
from loopwright.domain.verify.verdicts import Verdict

ACCEPT = "The result has passed. Do you accept it?"

REJECTED = "A person rejected the result."


def refusal(answer: WaitResult) -> Ending | None:
    if answer.answer == "rejected":
        return Ending(status="rejected", reason=f"{REJECTED} {answer.note}".strip())
    if answer.answer != "approved":
        return Ending(status="blocked", reason="The request for approval expired unanswered.")
    return None


def verified_ending(verdict: Verdict, answer: WaitResult | None) -> Ending:
    """`answer` is the person's, if one was asked."""
    if verdict.outcome not in ("passed", "needs_human"):
        if verdict.out_of_budget:
            return Ending(status="out_of_budget", reason=verdict.reason)
        return Ending(status="unverified", reason=verdict.reason)
    if answer and (refused := refusal(answer)):
        return refused
    if verdict.needs_a_person and not answer:
        return Ending(status="unverified", reason=verdict.needs_a_person)
    if verdict.needs_a_person:
        return Ending(status="verified", reason=f"A person approved it. {verdict.needs_a_person}")
    return Ending(status="verified", reason=verdict.proof or "The verifier found every criterion met.")


def rerun_ending(checked: Verdict, accepted: bool) -> Ending:
    """Checks alone can confirm a result that was accepted before, but cannot accept one."""
    if checked.outcome == "gaps":
        return Ending(status="unverified", reason=checked.reason)
    if not accepted:
        reason = f"The checks pass, but this commit was never accepted. {checked.needs_a_person}"
        return Ending(status="unverified", reason=reason.strip())
    return Ending(status="verified", reason="The checks and the guard hold again. No model was asked.")


def graded_ending(checked: Verdict) -> Ending:
    """End a trial whose checks pass. Nobody is there to allow what the guard asks about."""
    if checked.question:
        return Ending(status="unverified", reason=checked.question)
    return Ending(status="verified", reason="The checks pass.")


def with_edits_left_out(ending: Ending, uncommitted: str, has_result: bool) -> Ending:
    """A run that changed nothing must not vouch for a checkout whose edits it never saw."""
    found_nothing = ending.status == "already_satisfied" or (ending.status == "verified" and not has_result)
    if not (uncommitted and found_nothing):
        return ending
    reason = (
        f"HEAD needs no change, but your uncommitted changes to {uncommitted} were not checked. "
        "Commit them, or start a goal with --include-uncommitted, which takes those that hold no secret. "
        "--base HEAD leaves them out."
    )
    return Ending(status="blocked", reason=reason)
