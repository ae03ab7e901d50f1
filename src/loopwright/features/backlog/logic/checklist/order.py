"""Finds the items that an `after:` names."""

import re
from difflib import get_close_matches

from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.common.text import one_line
from loopwright.features.backlog.logic.checklist.entries import Entry, Prerequisite

_NUMBER = re.compile(r"(?:(?:task|item|step|no\.?)s?\s*)?#?(\d{1,4})\.?", re.I)
_PREVIOUS = re.compile(r"(?:the )?(?:previous|above)(?: task| item| one)?|(?:the )?(?:task|item|one) above")
_NOTHING = ("", "none", "nothing", "n a")
_JOINT = re.compile(r"(\s*[,;&、]\s*(?:and\s+)?|\s+and\s+|(?<=\d)\s+(?=#?\d))")


def plain(title: str) -> str:
    return " ".join(re.findall(r"[\w+#]+", re.sub(r"\]\([^)]*\)", "", title).casefold()))


def comes_after(entry: Entry, entries: list[Entry]) -> list[Entry]:
    """`entries` include the ticked ones, so that ticking an item changes no other's number."""
    found: list[Entry] = []
    for wanted in entry.after:
        if (named := _all_named(wanted, entry, entries)) is not None:
            found += named
            done = next((each for each in named if each.item.state == "done" and not each.item.number), None)
            if done and _NUMBER.fullmatch(wanted.name):  # Its author may have counted only the open items.
                entry.warnings.append(
                    f"Line {wanted.line}: {wanted.name} is the ticked item on line {done.line}, "
                    "so this task waits for none. Numbers count ticked items too."
                )
        elif wanted.is_sure:
            near = get_close_matches(wanted.name, [each.title for each in entries if each is not entry], 1)
            advice = f'Did you mean "{near[0]}"?' if near else "Give its title or its number."
            raise LoopwrightError(
                f'Line {wanted.line}: "{one_line(wanted.name, 80)}" names no task. {advice}'
            )
        else:
            entry.details += ["", wanted.written]
            if re.match(r"\W*(?:depends on|blocked by|after\W+(?:task|\d+\W*$))", wanted.written, re.I):
                words = one_line(wanted.written, 60)
                entry.warnings.append(f'Line {wanted.line}: "{words}" names no task, so it sets no order.')
    return found


def _all_named(wanted: Prerequisite, entry: Entry, entries: list[Entry]) -> list[Entry] | None:
    """A title may hold a comma or an "and", so the longest run of parts that names an item wins."""
    if plain(wanted.name) in _NOTHING:
        return []
    parts, found = _JOINT.split(wanted.name), list[Entry]()
    while parts:
        for end in range(min(len(parts), 21), 0, -2):
            if matches := _named("".join(parts[:end]), entry, entries, wanted.is_sure):
                break
        else:
            return None
        matches = [each for each in matches if each.headings == entry.headings] or matches
        if len(matches) > 1:
            raise LoopwrightError(
                f'Line {wanted.line}: "{one_line("".join(parts[:end]), 80)}" may mean line {matches[0].line} '
                f"or line {matches[1].line}. Give the whole title, as in `after: HEADING: TITLE`."
            )
        found, parts = [*found, *matches], parts[end + 1 :]
    return found


def _named(name: str, entry: Entry, entries: list[Entry], in_part: bool) -> list[Entry]:
    others, words = [each for each in entries if each is not entry], plain(name)
    if exact := [each for each in others if words in _names(each)]:
        return exact
    if number := _NUMBER.fullmatch(name.strip("`*\"'“”. ")):
        cited = [each for each in others if words.startswith("#") and words in plain(each.title).split()]
        return cited or _numbered(int(number[1]), entries)
    if _PREVIOUS.fullmatch(words):
        return [each for each in entries if each.line < entry.line][-1:]
    if words == plain(entry.title):
        return [entry]
    return [each for each in others if in_part and words and f" {words} " in f" {plain(each.item.text)} "]


def _names(entry: Entry) -> list[str]:
    return [plain(f"{heading} {entry.title}") for heading in ("", *entry.headings)]


def _numbered(number: int, entries: list[Entry]) -> list[Entry]:
    """Go by the numbers as written, unless there are none or all are `1.`."""
    if len({each.item.number for each in entries} - {None}) > 1:
        return [each for each in entries if each.item.number == number]
    return entries[number - 1 : number] if number else []
