"""Merging two versions of a memory file without conflicts.

Git calls edits to neighbouring lines a conflict, and its union merge then brings deleted lines back.
In a list of entries, neighbours have nothing to do with each other.
"""

from difflib import SequenceMatcher

from loopwright.domain.formats.decoding import decode


def merge(base: bytes, theirs: bytes, ours: bytes) -> bytes:
    """Without the lines that either side removed, and with those that either added."""
    old = _lines(base)
    their_kept, their_new = _compare(old, _lines(theirs))
    our_kept, our_new = _compare(old, _lines(ours))
    merged: list[str] = []
    for index in range(len(old) + 1):
        merged += _union(their_new.get(index, []), our_new.get(index, []))
        if index in their_kept and index in our_kept:
            merged.append(old[index])
    decoded = decode(theirs)
    newline = "\r\n" if "\r\n" in decoded.text else "\n"
    return decoded.encode("".join(line + newline for line in merged))


def _lines(data: bytes) -> list[str]:
    text = decode(data).text.replace("\r\n", "\n")
    return text.removesuffix("\n").split("\n") if text else []


def _compare(old: list[str], new: list[str]) -> tuple[set[int], dict[int, list[str]]]:
    """The old lines that stay, and the new ones by the old line that they come before."""
    kept: set[int] = set()
    added = {}
    for kind, start, end, new_start, new_end in SequenceMatcher(None, old, new).get_opcodes():
        if kind == "equal":
            kept.update(range(start, end))
        else:
            added[start] = new[new_start:new_end]
    return kept, added


def _union(first: list[str], second: list[str]) -> list[str]:
    if not (first and second):
        return first or second
    lines = []
    matcher = SequenceMatcher(lambda line: not line.strip(), first, second)
    for kind, start, end, other_start, other_end in matcher.get_opcodes():
        lines += first[start:end] + ([] if kind == "equal" else second[other_start:other_end])
    return lines
