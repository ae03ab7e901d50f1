"""Finds signs of an environment or infrastructure fault in a failure's message."""

import builtins
import re
from typing import Literal, NamedTuple

from loopwright.domain.common.text import one_line
from loopwright.domain.verify.output import error_lines


class Sign(NamedTuple):
    kind: Literal["env", "infra"]
    cause: str
    line: str


TIME_OUT = "a time-out"

_VARIABLE = r"(?-i:\b(?P<name>[A-Z][A-Z0-9]*(?:_[A-Z0-9]+)+)\b)"
_ABSENT = r"(?:not (?:set|defined|configured|provided)|unset|missing|required|must be set|unbound variable)"
_SECRET = r"(?:env(?:ironment)? var(?:iable)?|secret|credential|api[ _-]?key|access token)s?"
_NETWORK_CODE = r"\b(?:ENOTFOUND|EAI_AGAIN|ENETUNREACH|ECONNRESET)\b|50[23] (?:bad gate|service)"
_SIGNS: tuple[tuple[Literal["env", "infra"], str, str], ...] = (
    ("env", "a missing variable", rf"{_VARIABLE}.{{0,40}}\b{_ABSENT}"),
    ("env", "a missing variable", rf"\b(?:{_ABSENT}|set)\b.{{0,40}}{_VARIABLE}"),
    ("env", "a missing secret", rf"\b{_SECRET}\b.{{0,60}}\b{_ABSENT}|\b(?:missing|no|locate) {_SECRET}\b"),
    ("infra", "the network", r"name resolution|could not resolve host|name or service not known|gaierror"),
    ("infra", "the network", r"network is unreachable|no route to host|connection reset|no such host"),
    ("infra", "the network", _NETWORK_CODE),
    ("env", "a missing service", r"connection ?refused|ECONNREFUSED|(?:could not|can't|cannot) connect to"),
    ("infra", "a lack of memory", r"MemoryError|out of memory|OOM.?Kill|cannot allocate memory|\bKilled$"),
    ("infra", "a lack of memory", r"exit (?:code|status) 137\b"),
    ("infra", "a full disk", r"no space left on device|\bENOSPC\b"),
    ("infra", TIME_OUT, r"timed out|Timeout(?:Error|Expired)|Timeout [>(]|ETIMEDOUT|deadline exceeded"),
    ("infra", TIME_OUT, r"exceeded (?:timeout|the maximum execution time)"),
    ("infra", "a lost runner", r"runner has received a shutdown signal|lost communication with the server"),
)
_READS_ENVIRONMENT = re.compile(r"\benviron\b|\bgetenv\b|<frozen os>|\bos\.py\b")
_LOOKUP = re.compile(
    r"""(?:KeyError: |None = .*\bget(?:env)?\b.*\(|assert (?=\S+ in environ))"""
    r"""['"](?P<name>[A-Z][A-Z0-9_]+)['"]"""
)

# These quote the test's own data, which can say anything.
_COMPARISON = re.compile(
    r"^(?:AssertionError: )?assert |^[-+?] |^AssertionError: .* (?:!=|==|not found in) "
    r"|^(?:Expected|Received|Actual|Regex|Input|left|right)\b|DID NOT RAISE| not raised"
)
_CODING_ERROR = re.compile(r"(?:Name|Reference|Attribute|Import|Syntax|Type)Error\b")
_ERROR = re.compile(
    r"[\w.]*(?:Error|Exception|Failed|error)\b|assert |.*\bpanicked\b|panic: |fatal error: |Cannot find "
)
_GO_LOG = re.compile(r"[\w/.-]+\.go:[\d:]+ \S")
_FRAME = re.compile(r'^(\S+):\d+: |^ *File "(.+)", line \d+|^ +at .*?([^\s(]+):\d+:\d+', re.MULTILINE)


def error_line(message: str) -> str:
    lines = error_lines(message)
    last = [line for line in lines if _GO_LOG.match(line)] or lines
    return one_line(next(filter(_ERROR.match, lines), last[-1] if last else ""), 200)


def find_sign(message: str) -> Sign | None:
    lines = error_lines(message)
    for line in lines if _READS_ENVIRONMENT.search(message) else ():
        if found := _LOOKUP.search(line):
            return Sign("env", f"a missing variable, {found['name'][:80]}", found[0][:200])
    relevant = [line for line in lines if not (_COMPARISON.search(line) or _CODING_ERROR.match(line))]
    for kind, cause, pattern in _SIGNS:
        for line in relevant:
            if found := re.search(pattern, line, re.IGNORECASE):
                name = found.groupdict().get("name")
                return Sign(kind, f"{cause}, {name[:80]}" if name else cause, one_line(line, 200))
    return None


def signature(test: str, message: str) -> tuple[str, ...]:
    """Return a key shared by failures with one likely cause. A bare assertion does not join two tests."""
    if sign := find_sign(message):
        return (sign.cause,)
    line = error_line(message)
    compares = re.search("assert|expect|^Failed", line, re.IGNORECASE) or "Error Trace:" in message
    if compares or not _ERROR.match(line):
        functions = re.findall(r"where .* = ([\w.]+)\(", message)
        called = [name for name in functions if not hasattr(builtins, name)]
        return (test.partition("::")[0], called[0]) if called else (test.partition("[")[0],)
    frames = ["".join(frame) for frame in _FRAME.findall(message)]
    return (re.sub(r"0x[0-9a-f]+|\d+", "N", line), *frames[-1:])
