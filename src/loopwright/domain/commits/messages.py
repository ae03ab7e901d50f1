"""Commit messages: reading one from a model's words, making it safe, and marking unverified work."""

import re
import textwrap
import unicodedata
from collections.abc import Iterable

from loopwright.domain.common.secrets import mask
from loopwright.domain.common.text import one_line, printable, unix_lines

UNVERIFIED = "Unverified: "
RUN_TRAILER = "Loopwright-Run"
CONFLICTS = "It has conflicts, which the next commits resolve."
SNAPSHOT = "Include uncommitted changes"
WIDTH = 72

_LONGEST_SUBJECT, _LONGEST_MESSAGE = 100, 6000
_OPENING = re.compile(r"^ {0,3}(`{3,}|~{3,}) ?commit[ \t]*\n", re.MULTILINE | re.IGNORECASE)
_FORGED = re.compile(r"\s*(?:[\w-]+-by|loopwright-[\w-]+|change-id|cc|skip-checks|on-behalf-of)\s*:", re.I)
_PATCH = re.compile(r"---(?:\s|$)|diff -|Index: |# -+ >8")  # Git takes the rest of a message for a patch.
_CLOSING = re.compile(
    r"\b(?:clos(?:e[sd]?|ing)|fix(?:e[sd]|ing)?|resolv(?:e[sd]?|ing)|implement(?:s|ed|ing)?)"
    r"(?=[\s:]*(?:issues?\s+)?(?:[\w./-]*#\d|GH-\d|https?://\S+/(?:issues|pull)/\d))",
    re.IGNORECASE,
)
_SKIPS_CI = re.compile(r"\[((?:skip|no)[ -](?:ci|actions)|(?:ci|actions)[ -]skip)\]", re.IGNORECASE)
_COMMANDS = re.compile(r"^(?:(?:fixup!|squash!|amend!|unverified:|#+ )\s*)+", re.IGNORECASE)
_ITEM = re.compile(r"(?:[-*]|\d+[.)]) +")
_FOOTER = re.compile(r"(?:BREAKING CHANGE|[A-Z][\w-]*): ")


def split_message(words: str) -> tuple[str, str]:
    """Return a model's words without their `commit` blocks, and the text of the last such block."""
    rest, message = unix_lines(words), ""
    while opening := _OPENING.search(rest):
        inside, fence, is_nested = [], opening[1], False
        lines = iter(rest[opening.end() :].split("\n"))
        for line in lines:
            if line.strip().startswith(fence):
                if not (is_nested or line.strip().strip(fence[0])):
                    break
                is_nested = not is_nested
            inside.append(line)
        rest, message = rest[: opening.start()] + "\n".join(lines), "\n".join(inside)
    return rest.strip(), message.strip()


def cleaned(text: str, secrets: Iterable[str] = (), untrusted: bool = False) -> str:
    """Return a subject and a wrapped body that only describe: they close, skip and attest nothing."""
    text = printable(unix_lines(text)).replace("\ufffd", "")
    text = mask("".join(each for each in text if unicodedata.category(each) != "Cf"), secrets)
    if len(text) > _LONGEST_MESSAGE:
        text = shortened(text, _LONGEST_MESSAGE)
    if untrusted:  # A mention would notify somebody in the owner's name.
        text = re.sub(r"(?<![\w@])@+(?=\w)", "", text)
    first, _, rest = "\n".join(_harmless(text.split("\n"))).strip().partition("\n")
    whole = _COMMANDS.sub("", " ".join(first.split()))
    subject = whole if len(whole) <= _LONGEST_SUBJECT else shortened(whole, WIDTH)
    body = _wrapped(rest if subject == whole else f"{whole}\n\n{rest}")
    text = re.sub(r"\n{3,}", "\n\n", "\n".join(_harmless([subject, "", *body]))).strip()
    text = _CLOSING.sub(lambda word: "See" if word[0][0].isupper() else "see", _SKIPS_CI.sub(r"(\1)", text))
    return text if _harmless([subject]) and re.search(r"\w", subject) else ""


def shortened(text: str, width: int) -> str:
    """Cut between words. Only a text with no space to cut at, as in Chinese, is cut elsewhere."""
    if len(text) <= width:
        return text
    return re.sub(r"\s+\S*\Z", "", text[:width])[: width - 1].rstrip(" ,;:") + "…"


def subject_of(message: str) -> str:
    return message.partition("\n")[0]


def unverified(message: str, why: str, run_id: str) -> str:
    subject, _, body = message.partition("\n\n")
    paragraphs = [shortened(UNVERIFIED + subject, WIDTH), "\n".join(_wrapped(why)), body]
    return with_trailers("\n\n".join(filter(None, paragraphs)), run_trailer(run_id))


def draft_merge(message: str, has_conflicts: bool) -> str:
    return UNVERIFIED + message.strip() + (f"\n\n{CONFLICTS}\n" if has_conflicts else "\n")


def merge_subject(draft: str) -> str:
    """Tools that check messages pass over one that begins with "Merge"."""
    return "Merge " + re.sub(r"^(?:Merge|Land) ", "", subject_of(draft).removeprefix(UNVERIFIED))


def not_signed(why: str) -> str:
    return f"The commit is not signed. {why} `git commit --amend --no-edit` on its branch signs it."


def run_trailer(run_id: str) -> str:
    return f"{RUN_TRAILER}: {one_line(run_id, 300)}"


def run_named_in(message: str) -> str:
    found = re.findall(rf"^{RUN_TRAILER}: (.+)$", message, re.MULTILINE)
    return found[-1] if found else ""


def with_trailers(message: str, *trailers: str) -> str:
    """Git reads trailers only from the last paragraph, so these join any that the message ends with."""
    message = message.strip()
    before, _, last = message.rpartition("\n\n")
    has_trailers = before and all(re.match(r"[\w-]+: ", line) for line in last.split("\n"))
    new = [each for each in dict.fromkeys(trailers) if each not in last.split("\n")]
    return (message + ("\n" if has_trailers else "\n\n") + "\n".join(new)).strip() + "\n"


def without_trailers(message: str) -> str:
    return "\n".join(line for line in message.split("\n") if not _FORGED.match(line)).strip()


def _harmless(lines: list[str]) -> list[str]:
    return [line for line in lines if not (_FORGED.match(line) or _PATCH.match(line))]


def _wrapped(body: str) -> list[str]:
    """Fill each paragraph or list item that has a long line. Code stays as it is."""
    blocks: list[list[str]] = []
    is_open = is_fenced = False
    for line in map(str.rstrip, body.split("\n")):
        is_fenced ^= line.startswith("```")
        is_code = is_fenced or line.startswith(("    ", "\t", "```"))
        if is_open and line and not (is_code or _ITEM.match(line.lstrip()) or _FOOTER.match(line)):
            blocks[-1].append(line)
        else:
            blocks.append([f"    {line}" if is_fenced and line else line])
        if line.startswith("```"):
            blocks.pop()
        is_open = bool(line) and not is_code
    return [line for block in blocks for line in _filled(block)]


def _filled(block: list[str]) -> list[str]:
    if block[0].startswith(("    ", "\t")) or max(map(len, block)) <= WIDTH:
        return block
    indent = " " * item.end() if (item := _ITEM.match(block[0])) else ""
    text = " ".join(map(str.strip, block))
    return textwrap.wrap(
        text, WIDTH, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
    )
