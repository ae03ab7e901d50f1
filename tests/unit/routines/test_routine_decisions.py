from datetime import UTC, datetime, timedelta

import pytest

from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.runs.options import Options
from loopwright.domain.runs.status import Ending, RunStatus
from loopwright.domain.workspace.environment import CommandOptions, Toolchain
from loopwright.features.routines.logic.firings import count, overview
from loopwright.features.routines.logic.launches import launch_on_open_fixes, request_for, work_key
from loopwright.features.routines.logic.queue import admit, front, next_look
from loopwright.features.routines.schema.definitions import AppliedRoutine, Routine, Trigger
from loopwright.features.routines.schema.firings import Firing, Queue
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


def firing(source="api", at=NOW, id="nightly-1"):
    return Firing(id=id, routine="nightly", trigger=Trigger(source=source), at=at)


def arrives(routine, source="api", at=NOW, **queue):
    """The firing's fate, and the reason for it."""
    new = firing(source, at)
    turn = admit(routine, new, Queue(**queue), NOW)
    return new.fate, turn.reason if turn else new.note


def test_a_pause_refuses_new_events_holds_the_queued_and_lets_a_person_by():
    paused, waiting = applied().model_copy(update={"paused": True}), {"nightly-1": "api"}
    assert [arrives(paused, source)[0] for source in ("api", "github", "schedule")] == ["skipped"] * 3
    assert arrives(paused, waiting=waiting)[0] == "queued"
    assert arrives(paused, "manual", waiting={"event": "api"}) == ("started", "")
    assert arrives(None, waiting=waiting) == ("skipped", "Skipped. The routine has been removed.")


@pytest.mark.parametrize(("fields", "places"), [({}, 1), ({"overlap": True}, 4), ({"max_parallel": 2}, 2)])
@pytest.mark.parametrize("source", ["api", "github", "manual"])
def test_so_many_run_at_once_and_the_rest_wait(fields, places, source):
    assert arrives(applied(**fields), source, working=["other"] * (places - 1))[0] == "started"
    fate, why = arrives(applied(**fields), source, working=["other"] * places)
    assert (fate, why) == ("queued", f"Queued. other is still running, and `max_parallel` is {places}.")


def test_a_free_place_goes_to_the_oldest():
    waiting = dict.fromkeys("abcd", "github")
    assert arrives(applied(), waiting=waiting)[1].startswith("Queued behind 3 other firings.")
    assert front(applied(max_parallel=3), Queue(working=["x"], waiting=waiting)) == ["a", "b", "c"]


@pytest.mark.parametrize("most", [0, 2])
def test_a_full_queue_refuses_a_new_firing_but_drops_none_that_it_holds(most):
    routine, full = applied(max_queued=most), {"working": ["x"], "waiting": dict.fromkeys("ab"[:most], "api")}
    fate, why = arrives(routine, **full)
    assert fate == "skipped" and "max_queued" in why
    assert arrives(routine, working=["x"], waiting=full["waiting"] | {"nightly-1": "api"})[0] == "queued"


def test_a_scheduled_firing_never_waits():
    assert "`overlap` is off" in arrives(applied(max_parallel=2), "schedule", working=["other"])[1]
    assert arrives(applied(overlap=True), "schedule", working=["other"])[0] == "started"
    assert arrives(applied(overlap=True), "schedule", working=["other"] * 4)[0] == "skipped"
    assert arrives(applied(), "schedule", waiting={"event": "api"})[0] == "skipped"


@pytest.mark.parametrize("source", ["api", "github", "schedule", "manual"])
def test_the_hourly_rate_holds_events_back(source):
    assert arrives(applied(max_per_hour=3), source, in_the_last_hour=2)[0] == "started"
    fate, why = arrives(applied(max_per_hour=3), source, in_the_last_hour=3)
    assert (fate == "queued") == ("max_per_hour" in why) == (source in ("api", "github"))


def test_only_the_first_in_the_queue_looks_often():
    old = firing(at=NOW - timedelta(days=3))
    assert [next_look(firing(), 0, NOW), *(next_look(old, n, NOW) for n in (0, 2, 99))] == [2, 30, 60, 600]


def test_of_several_missed_firings_one_runs_and_is_shown_as_overdue():
    routine, day = applied(schedule="daily at 7am", overlap=True), timedelta(days=1)
    assert arrives(routine, "schedule", NOW - 2 * day) == ("started", "It was overdue by 2d.")
    assert arrives(routine, "schedule", NOW - day, last_scheduled=NOW)[0] == "skipped"
    assert arrives(routine, "schedule", NOW + day, last_scheduled=NOW)[0] == "started"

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
