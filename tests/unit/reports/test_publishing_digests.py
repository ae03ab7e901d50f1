import json
from datetime import UTC, datetime

import pytest
from fake_github import FakeSlack

from loopwright.adapters.host.notifier import Notifier
from loopwright.domain.runs.status import Event, RunStatus
from loopwright.features.following.schema.follower import Following
from loopwright.features.memory.schema.entries import MemoryChange, MemoryEntry
from loopwright.features.publishing.schema.posts import Post
from loopwright.features.reports.logic.digests import as_text, digest_of

NOW = datetime(2026, 1, 1, tzinfo=UTC)


def change(run, text, state="applied", section="facts"):
    entry = MemoryEntry(section=section, text=text)
    return MemoryChange(id=text, at=NOW, run=run, op="add", file="STATE.md", state=state, after=entry)


def test_a_digest_sorts_the_records():
    trouble = Event(kind="warning", text="Could not notify target 1", at=NOW)
    runs = [
        RunStatus(id="good", status="verified", cost_usd=1.5, events=[trouble, trouble]),
        RunStatus(id="bad", status="stalled", reason="No progress.", cost_usd=0.25),
        RunStatus(id="asks", status="waiting"),
        RunStatus(id="script", status="completed"),
    ]
    changes = [*[change("good", "Known")] * 2, change("bad", "Doubtful", "pending"), change("older", "Stale")]
    digest = digest_of(runs, lambda _: [*changes, change("good", "Diary", section="session")])

    groups = (digest.verified, digest.failed, digest.waiting, digest.completed)
    assert [[item.id for item in group] for group in groups] == [["good"], ["bad"], ["asks"], ["script"]]
    assert (len(digest.learned), len(digest.to_approve), len(digest.undelivered)) == (1, 1, 1)
    for expected in ("No progress.", "Known", "Doubtful", "good: Could not notify", "Spent $1.75 on 4 runs"):
        assert expected in as_text(digest)


def test_a_result_that_was_not_published_is_listed_as_failed_with_the_cause():
    digest = digest_of([RunStatus(id="lost", status="verified", unpublished=["No token."])], lambda _: [])
    assert not digest.verified and digest.failed[0].details[0] == "No token."


def test_a_chain_is_listed_by_what_became_of_it():
    lost, url = [Event(kind="warning", text="Could not publish it", at=NOW)], "https://x/pull/1"
    posts = [Post(kind="pull_request", url=url, branch="it")]
    halted = Following(
        pull_request=url, max_rounds=1, budget=1, until=NOW, workflow_id="", problem="No access"
    )
    runs = [
        RunStatus(id="outrun", status="verified", events=lost, unpublished=["Moved"], continued_by="redone"),
        RunStatus(id="redone", status="verified", published=posts, following=[halted]),
        RunStatus(id="late", status="cancelled", reason="A person did.", pull_request=url, fate="merged"),
    ]
    digest = digest_of(runs, lambda _: [])
    assert [item.id for item in (*digest.waiting, *digest.verified)] == ["redone", "late"]
    assert not (digest.failed or digest.undelivered)
    assert "No access" in as_text(digest) and "A person" not in as_text(digest)


def test_a_long_digest_counts_what_it_leaves_out():
    digest = digest_of([RunStatus(id=f"run-{n}", status="error") for n in range(9)], lambda _: [])
    assert "and 7 more" in as_text(digest, 2) and "run-2" not in as_text(digest, 2)


async def test_slack_is_tried_again_and_nobody_is_pinged(monkeypatch):
    from apprise.plugins.slack import NotifySlack

    with FakeSlack() as slack:
        monkeypatch.setattr(NotifySlack, "webhook_url", f"{slack.url}/services")
        monkeypatch.setattr(NotifySlack, "request_rate_per_sec", 0)
        slack.failures = 2
        problems = await Notifier(lambda: ["slack://T0/B0/hook"]).send("@here", "Hi <!channel> @everyone", 0)

    sent = json.dumps(slack.messages, ensure_ascii=False)
    assert (problems, len(slack.messages)) == ([], 1) and "everyone" in sent
    assert not any(ping in sent for ping in ("@here", "<!channel", "@everyone"))


async def test_a_retry_repeats_no_part_that_has_arrived(monkeypatch):
    from apprise.plugins.slack import NotifySlack

    class Limited(FakeSlack):
        calls = 0

        def answer(self, *request):
            self.calls += 1
            return (429, b"rate_limited", {}) if self.calls == 2 else super().answer(*request)

    with Limited() as slack:
        monkeypatch.setattr(NotifySlack, "webhook_url", f"{slack.url}/services")
        monkeypatch.setattr(NotifySlack, "request_rate_per_sec", 0)
        text = "The start\n" + "more\n" * 1000 + "The end"
        assert await Notifier(lambda: ["slack://T0/B0/hook?blocks=yes"]).send("Digest", text, 0) == []

    assert [json.dumps(slack.messages).count(part) for part in ("The start", "The end")] == [1, 1]


@pytest.mark.parametrize(("option", "whole"), [("", True), ("&overflow=truncate", False)])
async def test_a_long_text_keeps_to_slacks_limit(monkeypatch, option, whole):
    from apprise.plugins.slack import NotifySlack

    with FakeSlack() as slack:
        monkeypatch.setattr(NotifySlack, "webhook_url", f"{slack.url}/services")
        monkeypatch.setattr(NotifySlack, "request_rate_per_sec", 0)
        notifier = Notifier(lambda: [f"slack://T0/B0/hook?blocks=yes{option}"])
        assert await notifier.send("Digest", "this & that\n" * 500 + "The end", 0) == []

    blocks = [block for message in slack.messages for block in message["attachments"][0]["blocks"]]
    texts = [block["text"]["text"] for block in blocks if block["type"] == "section"]
    assert max(map(len, texts)) <= 3000 and texts[-1].endswith("The end") == whole
