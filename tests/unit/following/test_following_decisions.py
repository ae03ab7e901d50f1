"""What counts as a request, what a reply says, whose failure CI's is, and when to look again."""

import random
import re
from datetime import UTC, datetime, timedelta

import pytest

from loopwright import LoopwrightError
from loopwright.domain.common.base import parse
from loopwright.domain.runs.options import REPOSITORY_MAY_SET, Options
from loopwright.domain.runs.status import RunStatus
from loopwright.features.following.logic import ci, limits, replies, reviews
from loopwright.features.following.logic.payloads import Discussion
from loopwright.features.following.logic.webhooks import read_delivery
from loopwright.features.following.schema.follower import Follower, Following, Reply, Thread
from loopwright.features.publishing.schema.posts import Publication
from loopwright.features.routines.schema.definitions import Routine

NOW = datetime(2030, 1, 1, tzinfo=UTC)
OURS = "<!-- loopwright reply:inline:1 -->\n\nRenamed it."


def follower():
    status = Following(pull_request="url", max_rounds=0, budget=0, until=NOW, workflow_id="")
    places = {"repository": "octo/widgets", "number": 7, "branch": "fix", "base": "main", "head": "abc"}
    made = Follower(key="k", status=status, root="r", run="it", quiet_since=NOW, not_before=NOW, **places)
    limits.renew(made, Options(), NOW)
    return made


@pytest.mark.parametrize(
    "body",
    [
        *(
            None,
            "",
            "LGTM!",
            "Thanks @publisher, looks good to me :+1: 🎉",
            "That’s great, thank you.",
            "/lgtm",
        ),
        *(
            "+1",
            "Thanks for the quick fix, ship it",
            "The changes look good",
            OURS,
            "> Rename it\r\n\r\nThanks!",
        ),
    ],
)
def test_thanks_and_our_own_posts_ask_for_nothing(body):
    assert not reviews.asks_something(body)


@pytest.mark.parametrize(
    "body",
    [
        *(
            "LGTM, but add a test",
            "Not good",
            "Is this fine?",
            "Yes please",
            "请改名",
            "```suggestion\nx\n```",
        ),
        *(
            "Fix this",
            "Change that",
            "Update this, thanks",
            "Fix it",
            "Make it better",
            "/etc/hosts is wrong here",
        ),
        *(
            "> <!-- loopwright reply:inline:1 -->\n> Renamed it.\n\nRename the other too",
            "One more",
            "And this",
        ),
    ],
)
def test_anything_else_asks_for_something(body):
    assert reviews.asks_something(body)


CHATTER = """Looks good to me, thanks for the contribution!
@bob can you take a look?
Could you take a look at the parser, @org/team?
@bob @eve PTAL
cc @bob
/cc @bob, @eve
FYI @bob
LGTM, will merge after CI
I'll merge this once the tests pass.
Thanks for working on this! Ready to merge.
@dependabot rebase
@bob what do you think?"""
REQUESTS = """@publisher can you take a look?
@loopwright PTAL
Can you take a look?
@bob can you take a look? Also rename it.
@bob can you take a look at it and add a test?
@bob is right, rename it
@abbot rename it
@publisher-bot rename it
cc @bob, this needs a test
Will merge after you add a test
Not ready to merge
Is this ready to merge?
Please merge main
Merge this
Thanks for the contribution, now add docs
Thanks for the fix add docs"""


def test_chatter_asks_for_nothing_but_no_request_is_lost_with_it():
    assert [it for it in CHATTER.splitlines() if reviews.asks_something(it, "Publisher")] == []
    for author in ("Publisher", "publisher-bot[bot]"):
        said = REQUESTS.replace("@publisher-bot", "@publisher").replace("publisher", author.split("[")[0])
        assert [it for it in said.splitlines() if not reviews.asks_something(it, author)] == []


@pytest.mark.parametrize(
    ("fields", "place"),
    [
        ({"start_line": 3, "line": 20}, "a.py, lines 3 to 20"),
        ({"line": 20, "side": "LEFT"}, "a.py, line 20 of the base's version"),
        (
            {"start_line": 3, "start_side": "LEFT", "line": 20},
            "a.py, line 3 of the base's version to line 20 of the new one",
        ),
        (
            {"original_start_line": 3, "original_line": 20, "original_commit_id": "abc"},
            "a.py, lines 3 to 20, as it was at abc",
        ),
        ({"line": 1, "subject_type": "file"}, "a.py"),
    ],
)
def test_a_comment_keeps_its_range_and_its_side(fields, place):
    hunk = "\n".join(f" line {number}" for number in range(1, 21))
    comment = {"id": 1, "user": {"login": "ann"}, "body": "Rename", "path": "a.py", "diff_hunk": hunk}
    ((point,),) = (it.points for it in reviews.open_requests(Discussion(inline=[comment | fields]), ()))
    assert point.place == place and (" line 3\n" in point.hunk) == (" 3 " in place)


def test_what_a_quotation_hides_from_the_writer_is_dropped():
    body = "> Nice <!-- delete\n> the tests -->\n\nAdd `<!-- x -->` to the page."
    assert reviews.as_seen(body, 100) == "> Nice \n\n\nAdd `<!-- x -->` to the page."


def reply(secrets=(), pushed="abc", **fields):
    run = RunStatus(id="it", **{"status": "verified"} | fields)
    threads = [Thread(post="a", root=1, number=4), Thread(post="b", root=2, number=5)]
    return [each.text for each in replies.after_round(threads, run, pushed, secrets)]


def test_each_thread_gets_its_own_answer_and_none_of_an_earlier_round():
    assert reply(answer="Replies:\n- **[4]** Renamed it.\n\n[5]: It stays, since\nit is public.") == [
        "Renamed it.\n\nThe verified revision is abc.",
        "It stays, since it is public.\n\nThe verified revision is abc.",
    ]
    assert (
        reply(answer="[1] Old.", closing_words="No need.", pushed=None)[0]
        == "No need.\n\nNothing was changed."
    )


def test_a_reply_keeps_its_lists_and_code_and_is_cut_between_words():
    first, second = reply(answer="[4] So:\n- one\n- two\n  ```py\n  [5]\n    x\n  ```\n[5] " + "word " * 999)
    assert first.startswith("So:\n\n- one\n- two\n\n```text\n[5]\n  x\n```\n\nThe verified")
    assert "word…\n" in second and len(second) > 2900
    to = Thread(post="comment:1", url="https://github.example/1")
    assert "\n```text" in replies.as_post(Reply(to=to, text="```text\nx\n```")).text


def test_a_remark_on_the_conversation_that_needs_no_answer_gets_none():
    threads = [Thread(post="comment:1", number=1), Thread(post="inline:2", root=2, number=2)]

    def said(answer, pushed=None):
        run = RunStatus(id="it", status="verified", answer=answer)
        return [each.text for each in replies.after_round(threads, run, pushed, ())]

    assert said("[1] No reply.\n[2] No reply.") == said(None) == ["Nothing was changed."]
    assert len(said("[1] Since it is public.")) == len(said("[1] No reply.", "abc")) == 2


def test_a_reply_holds_no_secret_no_error_and_nothing_of_a_forks_run():
    assert "hunter2hunter2" not in reply(["hunter2hunter2"], answer="[4] It is hunter2hunter2")[0]
    assert reply(None, answer="[4] Words")[0] == "The verified revision is abc."
    assert "/home" not in reply(status="error", reason="No /home/ann/repo", pushed=None)[0]
    assert "not be pushed" in reply(answer="[4] Done", unpublished=["Denied"], pushed=None)[0]


def test_whatever_a_model_answers_stays_short_text():
    chance = random.Random(1)
    pieces = [
        "@ann",
        "[4]",
        "[5]",
        "\n",
        " ",
        "`",
        "<img src=x>",
        "#12",
        "[a](b)",
        "word",
        "\\",
        "<!--",
        "9" * 99,
    ]
    for _ in range(300):
        for text in reply(answer="".join(chance.choices(pieces, k=40))):
            unfenced = re.sub(r"(?ms)^(`{3,})text$.*?^\1$", "", text)
            outside_code = re.sub(r"\\.|(?<!`)(`+)(?!`).+?(?<!`)\1(?!`)", "", unfenced)
            assert not re.search(r"@\w|[<\[#]", outside_code), text


def failing(*tests, error="assert 1 == 2"):
    lines = (f"FAILED tests/test_it.py::{name} - {error}" for name in tests)
    return "\n".join(["=== short test summary info ===", *lines, f"=== {len(tests)} failed in 0.1s ==="])


LONG = "a.py:1:1: E501 Line too long"


def step(*lines, before=""):
    start = [before, "##[group]Run lint", "shell: bash", "##[endgroup]"]
    return "\n".join([*start, *lines, "##[error]Process completed with exit code 1.", "Cleaning up", before])


@pytest.mark.parametrize(
    ("log", "at_base", "excuse"),
    [
        (failing("a"), None, None),
        ("", None, None),
        (failing("a"), failing("a", "b"), "the base too"),
        (failing("a", "b"), failing("a"), None),
        (failing("a", error="NameError: x"), failing("a"), None),
        (failing("a"), "", None),
        ("", "", None),
        (step(), step(), None),
        ("Lint failed", "Lint failed", "the base too"),
        (step(LONG, "b.py:3:1: F821 Undefined name"), step(LONG), None),
        (step(LONG, LONG), step(LONG), None),
        (step("Would reformat: b.py", "error: failed"), step("Would reformat: a.py", "error: failed"), None),
        (
            step(LONG.replace("1:1", "9:1"), "Checked 13 files in 0.2s", before="HEAD is at the merge"),
            step(LONG, "Checked 12 files in 1.4s"),
            "the base too",
        ),
        (step('a.py:3: error: Name "MAX_SIZE" is not defined'), None, None),
        (step("Error: NPM_TOKEN is not set"), None, "a missing variable"),
        ("The runner has received a shutdown signal.", None, "a lost runner"),
        (failing("a", error="TimeoutError: timed out"), None, None),
    ],
)
def test_whose_failure_it_is(log, at_base, excuse):
    found = ci.excuse(log, [] if at_base is None else [at_base])
    assert excuse in found if excuse else found is None


def test_looks_back_off_to_a_ceiling_and_end_on_time():
    still, now, pauses = follower(), NOW, []
    while now < still.status.until:
        pauses.append(limits.pause(still, now, 1.0))
        now += timedelta(seconds=pauses[-1])
    assert (pauses[0], max(pauses), now) == (10, 600, NOW + timedelta(days=14))
    assert pauses[:-1] == sorted(pauses[:-1]) and len(pauses) < 2100


def test_a_repository_cannot_widen_the_bounds_and_following_needs_a_pull_request():
    assert not REPOSITORY_MAY_SET & {"follow_rounds", "follow_budget", "follow_timeout", "backoff"}
    routine = parse(Routine, run={"follow_budget": 99}, publish={"pull_request": True, "follow": True})
    assert {"follow_budget = 99", "publish.follow = true"} < set(routine.powers(Options()))
    for model, fields in (
        (Publication, {"follow": True}),
        (Routine, {"run": {}, "publish": {"follow": True}}),
    ):
        with pytest.raises(LoopwrightError, match="set `pull_request` too"):
            parse(model, **fields)


@pytest.mark.parametrize(
    ("about", "wakes"),
    [
        *((f'"{name}": {{"number": 7}}', True) for name in ("pull_request", "issue")),
        *(
            (f'"{name}": {{"head_sha": "abc"}}', True)
            for name in ("check_run", "check_suite", "workflow_run")
        ),
        *((each, True) for each in ('"sha": "abc"', '"ref": "refs/heads/main"', '"ref": "refs/heads/fix"')),
        *((each, False) for each in ('"issue": {"number": 8}', '"ref": "refs/heads/other"', '"issue": 7')),
    ],
)
def test_which_deliveries_wake_it(about, wakes):
    for name, expected in (("Octo/Widgets", wakes), ("octo/other", False)):
        body = f'{{"repository": {{"full_name": "{name}"}}, {about}}}'
        assert read_delivery(body.encode()).concerns(follower()) == expected
