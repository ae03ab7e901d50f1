import csv
import json

import pytest
from harness import SAMPLES
from hypothesis import given
from hypothesis import strategies as st
from webhooks import (
    BASE,
    FORK,
    HEAD,
    HOME,
    MERGE,
    NAME,
    check_run,
    comment,
    issue,
    pull,
    pull_request,
    push,
    release,
    workflow_run,
)

from loopwright.domain.common.errors import LoopwrightError
from loopwright.features.routines.logic.github_events import listens, objection, read_event
from loopwright.features.routines.schema.definitions import LONGEST_TEXT, GitHubTrigger

MARKED = "Verified.\n<!-- loopwright: nightly -->"
EVERY_KIND = [pull_request(), issue(), comment(), workflow_run(), check_run(), push(), release()]


def read(delivery):
    name, payload = delivery
    return read_event(name, json.dumps(payload).encode(), "d1")


def fires(delivery, **table):
    event = read(delivery)
    wanted = GitHubTrigger(**{"repository": NAME, "event": event.name} | table)
    return listens(wanted, event) and objection(wanted, event) is None


def labelled(by, kind="User", label="agent", **fields):
    name, payload = issue(**fields)
    return name, payload | {
        "action": "labeled",
        "label": {"name": label},
        "sender": {"login": by, "type": kind},
    }


@pytest.mark.parametrize("delivery", EVERY_KIND, ids=lambda delivery: delivery[0])
def test_each_kind_fires_only_its_own_repository_and_event(delivery):
    assert fires(delivery)
    assert fires(delivery, repository=NAME.upper())
    assert not fires(delivery, repository="acme/other")
    assert not fires(delivery, event="push" if delivery[0] != "push" else "release")
    assert read(delivery).trigger.key == "github:d1"


@pytest.mark.parametrize(
    ("delivery", "field", "matching", "other"),
    [
        (pull_request(), "actions", ["closed", "opened"], ["closed"]),
        (pull_request(), "branches", ["ma*"], ["topic"]),
        (pull_request(labels=[{"name": "Bug"}]), "labels", ["bug", "x"], ["x"]),
        (pull_request(user={"login": "renovate[bot]"}), "authors", ["renovate[bot]"], ["ada"]),
        (pull_request(), "merged", False, True),
        (pull_request(merged=True), "merged", True, False),
        (push("refs/heads/release/1"), "branches", ["release/*"], ["main"]),
        (push("refs/tags/main"), "branches", [], ["*"]),
        (workflow_run(), "branches", ["main"], ["topic"]),
        (workflow_run(head_repository=FORK), "branches", [], ["main"]),
        (check_run(), "branches", ["topic"], ["main"]),
        (comment(user={"login": "bo"}), "authors", ["bo"], ["ada"]),
        (labelled("ada", label="new", labels=[{"name": "old"}]), "labels", ["new"], ["old"]),
    ],
)
def test_filters(delivery, field, matching, other):
    assert fires(delivery, **{field: matching})
    assert not fires(delivery, **{field: other})


@pytest.mark.parametrize("make", [issue, comment])
def test_outsiders_need_leave(make):
    for association in ("OWNER", "MEMBER", "COLLABORATOR"):
        assert fires(make(author_association=association))
    for association in ("CONTRIBUTOR", "FIRST_TIME_CONTRIBUTOR", "NONE", "SOMETHING_NEW"):
        assert not fires(make(author_association=association), authors=["ada"])
        assert fires(make(author_association=association), anyone=True)


def test_only_another_person_vouches_for_an_outsiders_issue_and_only_by_a_label():
    theirs = {"user": {"login": "eve"}, "author_association": "NONE"}
    assert fires(labelled("ada", **theirs))
    assert not fires(labelled("eve", **theirs))
    assert not fires(labelled("labeller[bot]", "Bot", **theirs))
    assert not fires(issue(**theirs))


@pytest.mark.parametrize(
    "delivery",
    [
        push("refs/heads/loopwright/nightly"),
        pull_request(branch="loopwright/nightly"),
        pull_request(body=MARKED),
        workflow_run(head_branch="loopwright/nightly"),
        check_run(check_suite={"head_branch": "loopwright/nightly"}),
        issue(body=MARKED),
        comment(body=MARKED),
    ],
)
def test_g2_the_harness_never_fires_itself(delivery):
    assert not fires(delivery, anyone=True)


def test_people_are_not_taken_for_the_harness():
    assert fires(pull_request(branch="loopwright/x", repo=FORK, body=MARKED))
    reply = comment()
    reply[1]["issue"]["body"] = MARKED
    assert fires(reply)


def test_runs_fire_only_when_they_fail_and_pushes_only_when_they_add():
    for make in (workflow_run, check_run):
        assert fires(make(conclusion="timed_out"))
        assert not any(fires(make(conclusion=end)) for end in (None, "success", "cancelled", "skipped"))
    assert not fires(push(after="0" * 40))
    assert read(push(before="0" * 40)).trigger.base is None


@pytest.mark.parametrize(
    ("delivery", "commit", "fork", "number"),
    [
        (pull_request(), HEAD, False, 7),
        (pull_request(repo=FORK, merge_commit_sha=MERGE), HEAD, True, 7),
        (pull_request(repo=None), HEAD, True, 7),
        (pull_request(repo=FORK, merged=True, merge_commit_sha=MERGE), MERGE, False, 7),
        (workflow_run(pull_requests=[None, pull()]), HEAD, False, 7),
        (workflow_run(head_repository=FORK), HEAD, True, None),
        (workflow_run(head_repository=None), HEAD, True, None),
        (workflow_run(pull_requests=[pull(base={"ref": "x", "sha": BASE, "repo": FORK})]), HEAD, False, None),
        (check_run(), HEAD, False, 7),
        (check_run(head_sha=MERGE), MERGE, True, 7),
        (check_run(pull_requests=[]), HEAD, True, None),
    ],
)
def test_code_is_a_forks_unless_shown_otherwise(delivery, commit, fork, number):
    trigger = read(delivery).trigger
    assert (trigger.commit, trigger.fork, trigger.pull) == (commit, fork, number)


def test_long_text_is_clipped():
    text = read(comment(body="x" * 10**5 + "the end")).trigger.text
    assert "the end" in text and len(text) <= LONGEST_TEXT


def test_what_is_not_for_routines_is_ignored_and_what_is_malformed_is_refused():
    assert read(("ping", {})).ignored and read(("push", {})).ignored
    with pytest.raises(LoopwrightError, match="`after`"):
        read(push(after="--upload-pack=x"))
    with pytest.raises(LoopwrightError, match="JSON"):
        read_event("push", b"\xff{", "d1")
    with pytest.raises(LoopwrightError, match="`issue` is missing"):
        read(("issues", {"repository": HOME}))


@given(st.sampled_from(EVERY_KIND), st.data(), st.sampled_from([None, "", 0, [], {}, [None], "\ud800"]))
def test_any_damage_is_read_or_explained(delivery, data, damage):
    name, payload = json.loads(json.dumps(delivery))
    holder = payload
    while isinstance(holder[key := data.draw(st.sampled_from(sorted(holder)))], dict) and data.draw(
        st.booleans()
    ):
        holder = holder[key]
    holder[key] = damage
    try:
        assert read((name, payload)).name == name
    except LoopwrightError as error:
        assert name in str(error)


def samples():
    """With none, pytest skips the test."""
    if not SAMPLES.exists():
        return []
    lines = (SAMPLES / "SOURCES.tsv").read_text(encoding="utf-8").splitlines()
    rows = csv.DictReader(lines, delimiter="\t", quoting=csv.QUOTE_NONE)
    return [(row["file"], row["expected"]) for row in rows if row["file"].startswith("github/")]


@pytest.mark.parametrize(("file", "facts"), samples())
def test_real_payloads(file, facts):
    expected = json.loads(facts)
    event = read_event(expected["event"], (SAMPLES / file).read_bytes(), "d1")
    assert (event.action, event.trigger.repository) == (expected["action"], expected["repository"])
    assert event.merged == expected.get("merged", False)
    assert bool(event.ignored) == ("ping" in file or "deleted" in file)
    assert not event.outsider and not event.trigger.fork
