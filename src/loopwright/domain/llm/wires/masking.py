"""Keeps secrets out of an outside agent's requests and replies, and leaves their structure whole."""

import json
from collections.abc import Mapping
from typing import Any

from loopwright.domain.common.secrets import SHORTEST, mask_values

DISTINCTIVE = 12
"""A shorter secret, such as `user` or `true`, also turns up by chance: in a type, a schema or a signature."""

_PROSE = (
    "text",
    "content",
    "output",
    "stdout",
    "stderr",
    "command",
    "thinking",
    "system",
    "instructions",
    "input",
)


def with_escaped_forms(secrets: Mapping[str, str]) -> dict[str, str]:
    """Agents often wrap a command's output in JSON of their own."""
    names: dict[str, str] = {}
    for name, value in secrets.items():
        if len(value) >= SHORTEST:
            names.setdefault(value, name)
            names.setdefault(json.dumps(value)[1:-1], f"{name} in JSON")
            names.setdefault(json.dumps(value, ensure_ascii=False)[1:-1], f"{name} quoted")
    return {name: value for value, name in names.items()}


def masked(value: Any, secrets: Mapping[str, str], field: str = "", is_reply: bool = False) -> Any:
    """Mask every secret in prose, and elsewhere the distinctive ones. Signatures cover a model's words."""
    if not secrets:
        return value
    if isinstance(value, dict):
        is_reply = is_reply or value.get("role") == "assistant"
        return {name: masked(each, secrets, name, is_reply) for name, each in value.items()}
    if isinstance(value, list):
        return [masked(each, secrets, field, is_reply) for each in value]
    if not isinstance(value, str):
        return value
    least = 0 if field in _PROSE and not is_reply else DISTINCTIVE
    found = {name: secret for name, secret in secrets.items() if len(secret) >= least and secret in value}
    return mask_values(value.encode(errors="replace"), found).decode(errors="replace") if found else value
