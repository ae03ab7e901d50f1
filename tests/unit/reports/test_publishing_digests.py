import json

import pytest
from fake_github import FakeSlack

from loopwright.adapters.host.notifier import Notifier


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
