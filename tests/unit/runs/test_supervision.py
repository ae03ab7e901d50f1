from datetime import UTC, datetime, timedelta

from hypothesis import given
from hypothesis import strategies as st

from loopwright.domain.runs.control import Supervision, Wait, WaitReason
from loopwright.domain.runs.options import Limits

START = datetime(2030, 1, 1, tzinfo=UTC)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
    lambda inner: (
        st.lists(inner) | st.dictionaries(st.sampled_from(["budget", "timeout", "request", "x"]), inner)
    ),
    max_leaves=4,
)


def supervision(*requests):
    state = Supervision(limits=Limits(), defaults=Limits(), counted_to=START)
    for name in requests:
        state.add_wait(Wait(id=name, workflow="w", hold=WaitReason(kind="approval", reason="May I?")))
    return state


def answers(state):
    return [(wake.id, wake.answer) for _, wake in state.wakes]


def test_with_two_requests_a_decision_must_name_one_and_the_other_expires():
    state = supervision("a", "b")
    state.obey("approve", None)
    state.obey("resume", None)
    assert answers(state) == [] and [request.id for request in state.requests] == ["a", "b"]

    state.obey("approve", "b")
    assert state.next_alarm() == START + timedelta(hours=72)
    state.advance(state.next_alarm())
    assert answers(state) == [("b", "approved"), ("a", "expired")]


def test_a_member_that_reports_a_pause_already_lifted_is_woken():
    state = supervision()
    state.add_wait(Wait(id="a", workflow="w", hold=WaitReason(kind="paused")))
    assert (answers(state), state.status) == ([("a", "retry")], "running")


@given(st.lists(st.tuples(st.booleans(), st.integers(0, 1000))))
def test_time_counts_as_work_or_as_waiting(spans):
    state = supervision()
    for paused, seconds in spans:
        state.obey("pause" if paused else "resume", None)
        state.advance(state.counted_to + timedelta(seconds=seconds))
    assert state.worked == sum(seconds for paused, seconds in spans if not paused)
    assert state.waited == sum(seconds for paused, seconds in spans if paused)


@given(st.sampled_from(["steer", "extend", "approve", "reject"]), JSON)
def test_any_payload_is_obeyed_or_recorded_as_ignored(signal, payload):
    state = supervision("a")
    state.obey(signal, payload)
    assert Supervision.model_validate_json(state.model_dump_json()).events[-1].kind in ("control", "ignored")
