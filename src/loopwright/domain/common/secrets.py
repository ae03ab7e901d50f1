"""Keeps secrets out of what is printed, committed, posted and remembered."""

import re
from collections.abc import Iterable, Iterator, Mapping

from loopwright.domain.common.fingerprints import resolved

SHORTEST = 4
"""Masking a shorter value, such as 1, would garble everything and hide nothing."""

_MASK = "[masked]"

_SECRET_NAME = re.compile("KEY|TOKEN|SECRET|PASS|CREDENTIAL|AUTH", re.IGNORECASE)
_PLAIN_VALUE = re.compile(r"[A-Za-z]{0,12}|[\d.]*")

_TOKENS = (
    r"sk-(?=[\w-]{0,80}\d)[\w-]{20,}",
    r"[sr]k_(?:live|test)_\w{16,}",
    r"gh[pousr]_\w{30,}",
    r"github_pat_\w{22,}",
    r"glpat-[\w-]{20,}",
    r"xox[abeprs]-[\w-]{10,}",
    r"hooks\.slack\.com/services/[\w/]{20,}",
    r"(?:AKIA|ASIA)[A-Z0-9]{16}",
    r"AIza[\w-]{35}",
    r"(?:npm|hf)_[A-Za-z0-9]{30,}",
    r"pypi-AgE[\w-]{30,}",
    r"eyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]*",
)
_KEY_LINE = r"[A-Z ]{0,20}PRIVATE KEY[A-Z ]{0,10}-----"
_NAME = r"(?:password|passwd|passphrase|secret|token|(?:api|access|secret|private)[_-]?key)"
_TOKEN = re.compile(rf"(?<![A-Za-z0-9])(?P<secret>{'|'.join(_TOKENS)})")
_BEARER = re.compile(r"\b(?:Bearer|Authorization: Basic) (?P<secret>(?=[\w.~+/-]{0,80}[\d=])[\w.~+/=-]{16,})")
_CERTAIN = (
    _TOKEN,
    re.compile(rf"(?P<secret>-----BEGIN {_KEY_LINE}.*?(?:-----END {_KEY_LINE}|\Z))", re.DOTALL),
    re.compile(
        r"(?i:\bpass(?:word|phrase) is |--password[ =])[`'\"]?(?P<secret>(?=[^\s`'\"]*\d)[^\s`'\",;]{6,})"
    ),
    re.compile(r"\bmysql\w* [^\n]{0,200}?-p(?P<secret>(?<= -p)[^\s;]{4,})"),
    _BEARER,
)
_IN_URL = re.compile(r"://[^\s:/@]*:(?P<secret>[^\s/@]+)@")
_ASSIGNED = re.compile(
    rf"""{_NAME}["']?(?P<sign>[ \t]*[=:][ \t]*)(?P<quote>["']?)(?P<secret>[^\s"'`,;]{{4,}})""", re.IGNORECASE
)
_PLACEHOLDER = re.compile(r"[$<{%\[(*…=].*|x+|\.+|none|null|true|false|password|pass|secret", re.IGNORECASE)
_CODE_OR_PROSE = re.compile(r"[A-Za-z_./-]+[.:)]*|[\w.]+[(\[].*|[\d.]{1,5}")

_KEY_START = re.compile(rf"-----BEGIN {_KEY_LINE}(?:\s|\\[rn]){{1,20}}(?P<secret>[A-Za-z0-9+/]{{20,}})")
_NAMED_LITERAL = re.compile(
    rf"""(?P<name>{_NAME}(?:_key_base)?|_pass|pwd|(?-i:_KEY))
    (?: \\?["'\]]{{0,2}}(?::\ ?\w{{1,10}})?[ \t]{{0,40}}(?::=|=>|[=:])  # An assignment,
      | (?-i:(?<=[A-Z]))(?:["'],|\ )  # a variable's default, a Dockerfile's ENV,
      | >(?=[^<\s]+</) )  # or an XML element.
    [ \t]{{0,40}}(?P<quote>b?\\?["'`])?
    (?P<secret>(?(quote)[^\s"'`\\]|[\w+/=~!@\#$%^&*-]){{12,500}})(?![^\s"'`,;<\\])""",
    re.IGNORECASE | re.VERBOSE,
)
_HARMLESS_PREFIX = re.compile(
    r"(?:public|publishable|site|cache|primary|sort|storage|next|page|continuation|cursor|csrf|xsrf|max|sync)"
    r"[_-]?(?:key)?[_-]?$",
    re.IGNORECASE,
)
_MADE_UP = re.compile(
    r"example|sample|dummy|fake|mock|placeholder|redacted|change[_-]?(?:me|this)|your|p[a@4]ssw[o0]rd"
    r"|xxxx|0000|123456|abcdef|\.\.\.",
    re.IGNORECASE,
)
SAMPLE_JWT = "eyJzdWIiOiIxMjM0NTY3ODkw"
"""This begins the claims of the token that jwt.io shows, which many tests copy."""
_NO_LITERAL = re.compile(r"^[$<{%(\[^]|[$#]\{|\{\{|://|^(?:pbkdf2_)?sha\d+[:$-]|^0x\w{40}$|\);|\]\}")
_IDENTIFIER = re.compile(r"[_.-]*(?:(?:[A-Z]?[a-z]+|[A-Z]+)\d{0,4}(?:[_.-]+|$)|\d{1,4}(?:[_.-]+|$))+")
_RUN = re.compile(r"[A-Z]?[a-z]+|[A-Z]+|\d+")


def mask_values(data: bytes, secrets: Mapping[str, str]) -> bytes:
    """Mask only these values, by name. Use it for code and output, which a wrong guess would damage."""
    long_enough = {name: value for name, value in secrets.items() if len(value) >= SHORTEST}
    names = {value.encode(errors="surrogateescape"): name for name, value in long_enough.items()}
    if not names:
        return data
    longest_first = b"|".join(map(re.escape, sorted(names, key=len, reverse=True)))
    return re.sub(longest_first, lambda match: f"[masked {names[match[0]]}]".encode(errors="replace"), data)


def mask(text: str, values: Iterable[str] = ()) -> str:
    """Mask these values, and whatever looks like a secret. Use it for text that leaves the run.

    A value may be given as its `Fingerprint`.
    """
    long_enough = (value for value in resolved(values, text) if len(value) >= SHORTEST)
    if known := sorted(long_enough, key=len, reverse=True):
        text = re.sub("|".join(map(re.escape, known)), _MASK, text)
    for pattern in (*_CERTAIN, _IN_URL, _ASSIGNED):
        text = pattern.sub(_hide, text)
    return text


def holds_secret(text: str, values: Iterable[str] = ()) -> bool:
    return mask(text, values) != text


def guess_secrets(text: str, in_credentials: bool = False) -> Iterator[tuple[int, str, str]]:
    """Yield the offset, kind and value of secrets that a scanner's exact formats miss.

    These are a token of an unusual length, and a random value under a name such as `api_key`. A wrong guess
    sends work back, so this takes less for a secret than `mask` does. But `in_credentials`, a file
    such as .env, a password need not look random.
    """
    for kind, pattern in (("private-key", _KEY_START), ("token", _TOKEN)):
        for match in pattern.finditer(text):
            is_made_up = _MADE_UP.search(value := match["secret"]) or SAMPLE_JWT in value
            if not is_made_up and re.search(r"[^\W_]{16}", value):
                yield match.start(), kind, value
    for kind, pattern in (("bearer-token", _BEARER), ("password-or-key", _NAMED_LITERAL)):
        for match in pattern.finditer(text):
            prefix = text[max(0, match.start() - 20) : match.start()]
            is_harmless = _HARMLESS_PREFIX.search(prefix) or SAMPLE_JWT in match["secret"]
            if looks_random(match["secret"]) and not is_harmless:
                yield match.start(), kind, match["secret"]
    for match in _ASSIGNED.finditer(text) if in_credentials else ():
        if _hide(match) != match[0] and not _MADE_UP.search(match["secret"]):
            yield match.start(), "password-or-key", match["secret"]


def looks_random(value: str) -> bool:
    """Random text keeps changing between capitals, small letters and digits, and words do not."""
    if _MADE_UP.search(value) or _NO_LITERAL.search(value) or _IDENTIFIER.fullmatch(value):
        return False
    runs = _RUN.findall(value)
    return (
        value.isascii() and len(set(value)) >= 8 and len(runs) >= 5 and sum(map(len, runs)) / len(runs) < 3.5
    )


def is_dotenv(name: str) -> bool:
    return name.startswith(".env") or name.endswith(".env")


def dotenv_secrets(values: Mapping[str, str]) -> dict[str, str]:
    """Drop plain words and numbers under harmless names, such as HOST=localhost."""
    return {
        name: value
        for name, value in values.items()
        if _SECRET_NAME.search(name) or not _PLAIN_VALUE.fullmatch(value)
    }


def _hide(match: re.Match[str]) -> str:
    if _PLACEHOLDER.fullmatch(match["secret"]) or (match.re is _ASSIGNED and _is_code_or_prose(match)):
        return match[0]
    start, end = match.span("secret")
    return match.string[match.start() : start] + _MASK + match.string[end : match.end()]


def _is_code_or_prose(match: re.Match[str]) -> bool:
    """`token: expired` is prose and `token=self.token` is code, but `PASSWORD=swordfish` is neither."""
    if match["quote"] or (match["sign"] == "=" and match["secret"].isalpha()):
        return False
    return bool(_CODE_OR_PROSE.fullmatch(match["secret"]))
