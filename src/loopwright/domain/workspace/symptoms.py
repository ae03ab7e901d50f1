"""Reads what a failure says that it lacked. `diagnosis` decides whether the environment is to blame."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from loopwright.domain.verify.output import error_lines
from loopwright.domain.workspace.obstacles import Kind

"""A `port` has a server of the owner's, and a `server` is not running at all. A `command` cannot start."""

_LONGEST_LINE, _MOST_LINES, _LONGEST_MESSAGE = 1000, 300, 50_000
_REFUSED = re.compile(
    r"connection ?refused|ECONNREFUSED|connect call failed|fetch failed|connection attempts failed"
    r"|(?:could ?n.t|could not|can ?n?.t|failed to|unable to) connect|error 111\b",
    re.IGNORECASE,
)
_NO_ADDRESS = re.compile(
    r"name resolution|(?:could ?n.t|could not|failed to|unable to) resolve (?!import)|service not known"
    r"|gaierror|\bENOTFOUND|EAI_AGAIN|no such host|failed to lookup|could not translate host|UnknownHost"
    r"|no address associated|fetch failed|tunnel.{0,40}(?:403|failed)|proxy ?(?:error|connect)"
    r"|HTTP Error 403|403 Client Error|network is unreachable",
    re.IGNORECASE,
)
_NO_SUCH_FILE = re.compile(r"no such file|ENOENT|FileNotFound|file or directory not found", re.IGNORECASE)
_NO_FILE = re.compile(
    rf"{_NO_SUCH_FILE.pattern}|not ?found|(?:does not|doesn't) exist|\bmissing\b"
    r"|(?:could ?n.t|could not|can ?n?.t|failed to|unable to) (?:open|find|read|load|stat|access|resolve)"
    r"|where False = .*(?:exists|is_?file|is_?dir)",
    re.IGNORECASE,
)
_NO_MODULE = re.compile(r"No module named '([\w.]+)'")
_NO_VALUE = re.compile(
    r"KeyError|\bNone\b|undefined|unbound variable|parameter (?:null or )?not set|\bunset\b|\bmissing\b"
    r"|not (?:set|defined|configured|provided|found)|NotPresent|required|\bset\b|\bempty\b|\benviron",
    re.IGNORECASE,
)
# Rust's errors and those of Python's sockets do not say what was asked for.
_NAMELESS_FILE = re.compile(r"kind: NotFound|^Error: No such file or directory \(os error 2\)")
_NAMELESS_SOCKET = re.compile(rf"{_NAMELESS_FILE.pattern}|\[Errno 2\] No such file or directory\W*$")
_NAMELESS_VARIABLE = re.compile(r"\bNotPresent\b|environment variable not found")
_NAMED: dict[Kind, re.Pattern[str]] = {
    "version": re.compile(
        r"(mise ERROR .*(?:not trusted|not installed|No version is set|not a valid shim).*"
        r"|(?:py|rb|nod)env: (?:version .* is not installed|\S+: command not found).*"
        r"|^No (?:preset )?version (?:is set|installed) for command .*|N/A: version .* is not yet installed"
        r"|error: (?:override )?toolchain '.*' is not install.*|error: rustup could not choose a version.*"
        r"|Environment(?:Name|Location)NotFound: .*|go: (?:go.mod requires go|download go\S+ for) .*)"
    ),
    "ref": re.compile(
        r"(?i)fatal: (?:ambiguous argument|bad revision|(?:not a valid|invalid|malformed) object name"
        r"|invalid (?:revision range|symmetric difference expression|reference)):? '?([^\s']+)"
    ),
    "library": re.compile(r"([\w+-][\w.+-]*\.so[\d.]*): cannot open shared object file"),
    "package": re.compile(
        r"No module named '?(\w+)'?(?:;|$)|No package metadata was found for ([\w.-]+)"
        r"""|(?:Cannot find (?:module|package)|Failed to (?:resolve import|load url)|entry for package)"""
        r""" ['"]?((?:@[\w.-]+/)?\w[\w.-]*)"""
    ),
    "program": re.compile(
        r"""spawn(?:Sync)? ([\w.+-]+) ENOENT|exec: "([\w.+-]+)": executable file not found"""
        r"|([\w.+-]+): (?:command )?not found$|No such file or directory: '([\w+-]+)'$"
    ),
}
_PORT = re.compile(
    r"""(?:(?:localhost|127\.0\.0\.1|0\.0\.0\.0|::1)[\]'")]*(?::|, ?|/)|\bport["']?\s*[=:]?\s*["']?)"""
    r"(\d{2,5})\b",
    re.IGNORECASE,
)
_PATH = re.compile(
    r"""(?<!\w)'([^'\n]+)'|"([^"\n]+)"|([\w.~/@+-]*[./][\w.~/@+-]*\w)|([\w-]+)(?=: [Nn]o such file)"""
    r"|(?<=file or directory not found: )([\w-]+)"
)
_ABSOLUTE = re.compile(r"(?:(?<=://)|(?<![\w.:/]))/[\w.@+-][\w./@+-]*\w")
_VARIABLE = re.compile(r"(?<![\w./-])[A-Z][A-Z0-9_]{2,}(?![\w/-])")
_READS_VARIABLES = re.compile(
    r"environ|getenv|\benv\b|<frozen os>|unbound variable|parameter .*not set", re.I
)
_SETTINGS_FIELD = re.compile(r"^(\w+)\n[Ff]ield required", re.MULTILINE)
_ASIDE = re.compile(
    r"(?:^|[\s\[(:=])(?:\w*Warning:|WARN(?:ING)?\b|[Ww]arn(?:ing)?[:\]]|INFO\b|DEBUG\b|[Nn]ot(?:ic)?e:)"
    r"|^\[The sandbox|(?i:\b(?:falling back|skipping|skipped|ignored|ignoring|optional)\b)"
)
# These quote the test's own data, which can say anything.
_COMPARISON = re.compile(
    r"^[-+?] (?! *where)|^AssertionError.* (?:!=|==|not found in) |^(?:AssertionError: )?assert ['\"]"
    r"|^(?:Expected|Received|Actual|Regex|Input|left|right)\b|DID NOT RAISE"
    r"|^(?:Name|Reference|Attribute|Syntax|Type)Error\b(?!.*(?:fetch failed|env))"
)
_CODE_FAILED = re.compile(
    r"^(?:Assertion|Name|Reference|Syntax|ZeroDivision|Index)Error\b|^assert(?:ion)? "
    r"|\b(?:expected|want(?:ed)?)\b.*\b(?:got|but|found)\b|\bgot\b.*\b(?:want|expected)\b"
)


class Symptom(NamedTuple):
    kind: Kind
    subject: str
    """This is empty if the error does not say which port, host, file or variable it means."""
    is_last_word: bool = True
    """No failure of the code follows it, so the program did not get past it."""


def read_symptoms(message: str) -> list[Symptom]:
    """Read one failing test's message, or the output of a check whose tests were not counted."""
    said = [line[:_LONGEST_LINE] for line in error_lines(message)[-_MOST_LINES:]]
    lines = [line for line in said if not (_ASIDE.search(line) or _COMPARISON.search(line))]
    # An assertion's own explanation follows it, so only the lines before the first one were got past.
    survived = set(said[: next((at for at, line in enumerate(said) if _CODE_FAILED.search(line)), 0)])
    message = message[-_LONGEST_MESSAGE:]
    found = [Symptom(*each, line not in survived) for line in lines for each in _in_line(line, message)]
    found += [Symptom("variable", name.upper()) for name in _SETTINGS_FIELD.findall("\n".join(lines))]
    return list(dict.fromkeys(found))


def ports_in(text: str) -> list[str]:
    """Return the numbers that a text gives as ports."""
    return list(dict.fromkeys(port for port in _PORT.findall(text) if 0 < int(port) < 65536))


def _in_line(line: str, message: str) -> Iterator[tuple[Kind, str]]:
    for kind, pattern in _NAMED.items():
        if match := pattern.search(line):
            yield kind, match[match.lastindex or 0]
    refused, no_file = _REFUSED.search(line), _NO_FILE.search(line)
    if refused:
        yield from (("port", port) for port in ports_in(line) or ports_in(message) or [""])
    if refused or no_file:
        nameless = _NAMELESS_SOCKET.search(line)
        yield from (("socket", path) for path in _ABSOLUTE.findall(message if nameless else line))
    if _NO_ADDRESS.search(line):
        yield "host", ""
    if no_file:
        # A bare word may be a key or an argument, unless the error is plainly about a file.
        paths = ["".join(groups) for groups in _PATH.findall(line)]
        yield from (("file", path) for path in paths if re.search("[./]", path) or _NO_SUCH_FILE.search(line))
        if _NAMELESS_FILE.search(line):
            yield "file", ""
    yield from (("file", f"{name.replace('.', '/')}.py") for name in _NO_MODULE.findall(line))
    if _NO_VALUE.search(line) and "delenv" not in message:
        # Every shell has USER, and so may any dictionary.
        names = _VARIABLE.findall(line)
        yield from (("variable", name) for name in names if "_" in name or _READS_VARIABLES.search(message))
    if _NAMELESS_VARIABLE.search(line):
        yield "variable", ""
