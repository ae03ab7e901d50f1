"""Notifies the user through apprise: by Slack, e-mail, a webhook and so on."""

import asyncio
import re
from collections.abc import Callable

_TRIES = 3
_MENTION = re.compile(r"[@<]")


class Notifier:
    def __init__(self, targets: Callable[[], list[str]]) -> None:
        self._targets = targets

    async def send(self, title: str, body: str, backoff: float) -> list[str]:
        """Return what went wrong. Targets are named by number, since their URLs hold secrets."""
        problems = []
        for number, url in enumerate(await asyncio.to_thread(self._targets), 1):
            if problem := await asyncio.to_thread(_deliver, url, title, body, backoff):
                problems.append(f"Could not notify target {number} of `notify`: {problem}.")
        return problems


def _deliver(url: str, title: str, body: str, backoff: float) -> str | None:
    """apprise does the retrying, since only it knows which parts of a long text have arrived."""
    import apprise  # It is slow to load, and most runs notify nobody.

    sender = apprise.Apprise()
    if not sender.add(url):
        return "it is not a URL that apprise knows"
    for service in sender:
        # apprise ignores Retry-After, so a user who is often rate-limited sets `wait` in the URL.
        service.retry, service.wait = service.retry or _TRIES - 1, service.wait or 2 * backoff
        if "overflow=" not in url:  # By default, the service would cut or refuse a long text.
            service.overflow_mode = apprise.OverflowMode.SPLIT
    sent = sender.notify(title=_defuse(title), body=_defuse(body), body_format=apprise.NotifyFormat.TEXT)
    return None if sent else "it did not accept the message"


def _defuse(text: str) -> str:
    """A zero-width space breaks up @channel and <!here>, which a model or a repository may have written."""
    return _MENTION.sub("\\g<0>\u200b", text)
