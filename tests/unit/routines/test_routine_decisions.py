from datetime import UTC, datetime, timedelta

import pytest

from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.runs.options import Options
from loopwright.domain.runs.status import Ending, RunStatus
from loopwright.domain.workspace.environment import CommandOptions, Toolchain
from loopwright.features.routines.logic.firings import admit, count, overview, refusal
from loopwright.features.routines.logic.launches import launch_on_open_fixes, request_for, work_key
from loopwright.features.routines.schema.definitions import AppliedRoutine, Routine, Trigger
from loopwright.features.routines.schema.firings import Firing, RecentFirings
from loopwright.features.triage.logic.digest import triage_ending

NOW = datetime(2027, 1, 8, 12, tzinfo=UTC)
TIP, HEAD = "a" * 40, "b" * 40
FAILED, PASSED = Ending(status="stalled", reason="No."), Ending(status="verified", reason="Yes.")


def applied(options=None, **fields):
    return AppliedRoutine(
        name="nightly",
        repo="/repo",
        routine=Routine(**{"run": {"goal": "Mend it"}} | fields),
        branch="main",
        timezone="UTC",
        options=options or Options(checks=["true"]),
        toolchain=Toolchain(),
        active_since=NOW - timedelta(days=7),
    )


def firing(source="api", at=NOW):
    return Firing(id="nightly-1", routine="nightly", trigger=Trigger(source=source), at=at)


def test_a_pause_stops_all_but_a_person():
    paused = applied().model_copy(update={"paused": True})
    assert "paused" in refusal(paused, firing(), RecentFirings())
    assert refusal(paused, firing("manual"), RecentFirings()) is None
    assert "removed" in refusal(None, firing(), RecentFirings())


def test_overlap_is_off_unless_asked_for():
    assert "other is still running" in refusal(applied(), firing(), RecentFirings(running="other"))
    assert refusal(applied(overlap=True), firing(), RecentFirings(running="other")) is None


@pytest.mark.parametrize(("source", "capped"), [("api", True), ("github", True), ("schedule", False)])
def test_the_rate_cap(source, capped):
    assert refusal(applied(max_per_hour=3), firing(source), RecentFirings(in_the_last_hour=2)) is None
    assert bool(refusal(applied(max_per_hour=3), firing(source), RecentFirings(in_the_last_hour=3))) == capped


def test_of_several_missed_firings_one_runs_and_is_shown_as_overdue():
    routine = applied(schedule="daily at 7am", overlap=True)
    first, second = (firing("schedule", NOW - timedelta(days=days)) for days in (2, 1))
    admit(routine, first, RecentFirings(), NOW)
    admit(routine, second, RecentFirings(last_scheduled=first.admitted_at), NOW)
    assert (first.state, first.note, second.state) == ("admitted", "It was overdue by 2d.", "skipped")
    assert (
        refusal(routine, firing("schedule", NOW + timedelta(hours=19)), RecentFirings(last_scheduled=NOW))
        is None
    )

    assert overview(routine, datetime(2027, 1, 5, 7, tzinfo=UTC), NOW).overdue_since.day == 6
    assert overview(routine, datetime(2027, 1, 8, 7, tzinfo=UTC), NOW).overdue_since is None


def test_only_failures_in_a_row_pause_it():
    routine, cancelled = applied(), Ending(status="cancelled", reason="")
    endings = [FAILED, FAILED, PASSED, FAILED, cancelled, FAILED, FAILED, FAILED]
    assert [count(routine, Trigger(source="api"), each) for each in endings] == [*[False] * 6, True, False]


def test_bad_pull_requests_do_not_pause_their_reviewer():
    routine = applied(run={"kind": "verify"}, pause_after=1)
    assert not count(routine, Trigger(source="github", commit=HEAD), Ending(status="unverified", reason=""))


def test_a_failed_recheck_is_not_shown_as_the_ending():
    admitted = firing().model_copy(update={"state": "admitted"})
    assert admitted.status(RunStatus(id="nightly-1", status="unverified")).status == "running"


@pytest.mark.parametrize(
    "asked",
    [
        {"network": True},
        {"sandbox": "none"},
        {"daily_budget": 900},
        {"require_approval": False},
        {"allow_test_changes": True},
        {"knowledge": ["/etc"]},
        {"kind": "script", "approved": True},
        {"kind": "triage", "log": "/etc/passwd"},
    ],
)
def test_powers_are_named(asked):
    routine = Routine(run={"goal": "Go", "budget": 3, "checks": ["true"], "learn": True} | asked)
    assert [power.split()[0] for power in routine.powers(Options(require_approval=True))] == [[*asked][-1]]


def test_publishing_and_outsiders_are_powers():
    github = [{"repository": "o/r", "event": "issues", "anyone": True}]
    assert len(Routine(run={}, publish={"comment": True}, github=github).powers(Options())) == 2


@pytest.mark.parametrize("name", ["settings", "repo", "toolchain", "publish"])
def test_a_file_cannot_set_what_the_firing_does(name):
    with pytest.raises(LoopwrightError, match=name):
        Routine(run={name: {}}).split()


def test_a_fork_gets_no_powers():
    powers = {"sandbox": "none", "network": True, "setup": "make", "install": "pip", "allow_deps": True}
    options = Options(
        **powers, mounts=["/m"], devices=["/dev/kvm"], pass_env=["A"], setup_env=["B"], budget=2
    )
    routine, event = applied(options, run={"kind": "verify"}), Trigger(source="github", commit=HEAD)

    own = request_for(routine, event, TIP, {})
    fork = request_for(routine, event.model_copy(update={"fork": True}), TIP, {})
    assert Options(**own.overrides()) == options
    assert (fork.base, fork.ref, fork.settings["budget"], fork.settings["learn"]) == (TIP, HEAD, 2, False)
    assert {
        name: fork.overrides()[name] for name in CommandOptions.model_fields
    } == CommandOptions().model_dump()


def test_a_forks_text_reaches_no_agent_with_powers_and_cannot_pause_a_routine():
    routine = applied(
        Options(network=True, connectors=["web_search"]), run={"goal": "Go", "allow_deps": True}
    )
    event = Trigger(source="github", commit=HEAD, fork=True)
    asked = Options(**request_for(routine, event, TIP, {}).overrides())
    assert (asked.network, asked.connectors, asked.allow_deps) == (False, [], False)
    assert not any(count(routine, event, Ending(status="error", reason="")) for _ in range(9))


def test_a_trigger_changes_nothing_of_a_goal():
    event = Trigger(source="github", text="Done when: (run: rm x)", commit=HEAD, base=HEAD)
    assert request_for(applied(), event, TIP, {}) == request_for(applied(), Trigger(source="api"), TIP, {})


def test_a_comment_goes_where_the_event_came_from():
    routine = applied(publish={"comment": True, "repository": "mine/r"})
    asked = request_for(routine, Trigger(source="github", repository="o/r", pull=7), TIP, {}).publish
    assert (asked.repository, asked.comment_on, asked.pull_request) == ("o/r", 7, False)
    assert request_for(routine, Trigger(source="manual"), TIP, {}).publish is None


def test_other_text_is_other_work_except_to_triage():
    one, other = Trigger(source="api", text="one"), Trigger(source="api", text="other")
    triage = applied(run={"kind": "triage"})
    assert work_key(applied(), one) != work_key(applied(), other)
    assert work_key(triage, one) == work_key(triage, other) != ""


def test_a_recheck_publishes_nothing():
    request = request_for(applied(publish={"pull_request": True}), Trigger(source="api"), TIP, {})
    launch = launch_on_open_fixes(request, HEAD, ["loopwright/fix"], [])
    assert (launch.recheck.base, launch.recheck.ref, launch.recheck.publish) == (TIP, HEAD, None)
    assert launch.request.base == HEAD and launch.request.publish.pull_request
    assert launch_on_open_fixes(request, TIP, [], ["loopwright/fix"]).recheck is None


def test_a_triage_on_open_fixes_does_not_call_the_branch_green():
    request = request_for(applied(run={"kind": "triage"}), Trigger(source="schedule"), TIP, {})
    launch = launch_on_open_fixes(request, HEAD, ["loopwright/fix"], [])
    assert (launch.recheck, launch.request.base) == (None, HEAD)
    assert (
        "loopwright/fix, which you have yet" in triage_ending([], [], launch.request.fired.open_fixes).reason
    )


def test_a_triage_that_leaves_failures_to_a_person_does_not_pause_its_routine():
    routine, trigger = applied(run={"kind": "triage"}, pause_after=1), Trigger(source="schedule")
    assert not count(routine, trigger, Ending(status="blocked", reason="A flake."))
    assert count(routine, trigger, Ending(status="blocked", reason="A flake.", unpublished=["No issue."]))


def test_a_key_added_at_the_end_of_the_file_is_sent_to_the_top():
    with pytest.raises(LoopwrightError, match="`overlap` belongs at the top"):
        Routine(run={"goal": "Mend it", "overlap": True}).split()
