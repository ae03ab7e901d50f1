"""Keeping the values that commands are given out of what they print and commit."""

import os
import re
from collections.abc import Mapping

SHORTEST = 4
"""Masking a shorter value, such as 1, would garble everything and hide nothing."""

_ASSIGNMENT = re.compile(
    r"""^[ \t]*(?:export[ \t]+)?(\w+)[ \t]*=[ \t]*(?:"([^"]*)"|'([^']*)'|(.*?)(?:[ \t]+#.*)?[ \t\r]*$)""",
    re.MULTILINE,
)
_SECRET_NAME = re.compile("KEY|TOKEN|SECRET|PASS|CREDENTIAL|AUTH", re.IGNORECASE)
_PLAIN_VALUE = re.compile(r"[A-Za-z]{0,12}|[\d.]*")


def mask(data: bytes, secrets: Mapping[str, str]) -> bytes:
    names = {os.fsencode(value): name for name, value in secrets.items() if len(value) >= SHORTEST}
    if not names:
        return data
    longest_first = b"|".join(map(re.escape, sorted(names, key=len, reverse=True)))
    return re.sub(longest_first, lambda match: f"[masked {names[match[0]]}]".encode(), data)


def is_dotenv(name: str) -> bool:
    return name.startswith(".env") or name.endswith(".env")


def dotenv_secrets(text: str) -> dict[str, str]:
    """Its values, but for plain words and numbers under harmless names, such as HOST=localhost."""
    values = {name: "".join(forms) for name, *forms in _ASSIGNMENT.findall(text)}
    return {
        name: value
        for name, value in values.items()
        if _SECRET_NAME.search(name) or not _PLAIN_VALUE.fullmatch(value)
    }
