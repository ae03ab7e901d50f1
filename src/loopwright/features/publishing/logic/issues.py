"""Decides which issue a name means, and reads its text without its template's boilerplate."""

import re

from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.common.text import clip, one_line
from loopwright.features.publishing.logic.prose import (
    CLOSING_WORD,
    code_lines,
    tidied,
    visible,
    without_hidden,
)
from loopwright.features.publishing.schema.issues import Issue, IssueName
from loopwright.features.publishing.schema.posts import host_and_path

_LONGEST_BODY = 66_000
_HEADING = re.compile(r"#{1,6} .{1,200}|\*\*[^*]{1,200}\*\*:?")
_BOX = re.compile(r"(?:[-*+]|\d+[.)]) +\[[ xX]\] +(.*)")
_FORMALITIES = re.compile(
    r"pre-?(?:flight|requisites|submission|checks)|code of conduct|^\W*terms\W*$|existing issue"
    r"|before (?:you )?(?:submit|post|open|fil)|(?:initial|first|version|self|sanity) checks?"
    r"|^\W*(?:confirmations?|acknowledge?ments?)\W*$",
    re.IGNORECASE,
)
_PLEDGE = re.compile(
    r"\W*(?:yes, )?I(?:['’]ve|['’]m|['’]d| have| had| am| would)?(?: also| already| carefully)? "
    r"(?:search|read|check|look|confirm|verif|agree|understand|acknowledge|review|followed|included|provided"
    r"|(?:using|running|on|tried|tested|updated) (?:\w+ ){0,2}latest|willing|made sure|like to (?:work|help))"
    r"|.*\b(?:code of conduct|not a duplicate|existing issues|contribut\w+ guide)",
    re.IGNORECASE,
)
_UNANSWERED = re.compile(r"_No response_|[-*+]")


def repository_of(name: IssueName, remotes: list[str], api: str) -> str:
    """Return the issue's owner/name. `remotes` are the checkout's on GitHub, the main one first."""
    server = host_and_path(api)[0].removeprefix("api.")
    is_relayed = api.startswith("http://")  # Only a relay on this machine may be reached in the clear.
    if name.host and name.host.lower() not in (server, "github.com" if is_relayed else server):
        raise LoopwrightError(
            f"The issue is on {name.host}, which is not the server of `github_api`. "
            "For GitHub Enterprise, set that. From another tracker, save the text and give --file."
        )
    if name.repository and remotes and name.repository.lower() not in map(str.lower, remotes):
        raise LoopwrightError(
            f"The issue is in {name.repository}, but this repository is {remotes[0]}. "
            "Give the right --repo, or add that repository as a remote."
        )
    if not (name.repository or remotes):
        raise LoopwrightError(
            f"No remote is on GitHub, so #{name.number} names nothing. Give the issue's URL."
        )
    return name.repository or remotes[0]


def read_issue(repository: str, number: int, title: str, body: str | None) -> Issue:
    """Keep what its author wrote and a reader sees. Boxes that ask for something stay, as plain text."""
    text = without_hidden(clip(body or "", _LONGEST_BODY))
    in_code, sections = code_lines(text), [[("", False)]]
    for place, line in enumerate(text.split("\n")):
        if place not in in_code and _HEADING.fullmatch(line.strip()):
            sections.append([(line, False)])
        else:
            is_dropped = place not in in_code and _is_boilerplate(line.strip(), sections[-1][0][0])
            sections[-1].append((line, is_dropped))
    kept = "\n".join(line for section in sections for line in _kept(section))
    return Issue(repository=repository, number=number, title=one_line(visible(title), 256), body=tidied(kept))


def issues_closed_by(description: str, repository: str) -> set[int]:
    """Return the numbers of the repository's issues that merging this pull request would close."""
    name = re.escape(repository)
    closes = rf"\b{CLOSING_WORD}:? +(?:(?:{name})?#|https?://[^/\s]+/{name}/issues/)(\d{{1,10}})\b"
    text = without_hidden(description.replace("\u200b", "·"))  # That space is put in to close nothing.
    return set(map(int, re.findall(closes, text, re.IGNORECASE)))


def _is_boilerplate(line: str, heading: str) -> bool:
    if box := _BOX.fullmatch(line):
        return bool(_PLEDGE.match(box[1]) or _FORMALITIES.search(heading))
    return bool(_UNANSWERED.fullmatch(line))


def _kept(section: list[tuple[str, bool]]) -> list[str]:
    """A heading goes too if there was only boilerplate under it."""
    lines = [line for line, is_dropped in section if not is_dropped]
    return lines if len(lines) == len(section) or any(map(str.strip, lines[1:])) else []
