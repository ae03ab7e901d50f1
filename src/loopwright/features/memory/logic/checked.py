"""Memory as agents may see it. Only a fact whose evidence has just held is called verified.

An agent that prints the archive or an old note with a shell command still sees retired entries.
"""

import re
from collections import defaultdict
from collections.abc import Iterable

from loopwright.domain.common.text import unix_lines
from loopwright.features.memory.logic.entry_text import as_hearsay, write_entry
from loopwright.features.memory.logic.evidence import evidence_of, proof_key
from loopwright.features.memory.logic.rechecks import Runs, restored, run_of, withheld
from loopwright.features.memory.logic.search import Document
from loopwright.features.memory.logic.withholding import without
from loopwright.features.memory.schema.distill import ProofRun
from loopwright.features.memory.schema.entries import ARCHIVE, KNOWLEDGE, STATE, TITLES, Memory, MemoryEntry
from loopwright.features.memory.schema.evidence import FAILED, IDLE, UNFOUNDED

EARLIER_RUN = "an earlier run"
_UNCHECKED_FACTS = "Facts (not checked)"
_UNVERIFIED = "(unverified) "
_LIFTED = re.compile(rf"\n[^\n]*Suspended: `(?:{FAILED}|{IDLE}|{UNFOUNDED})`\.")
_SIGNS = (TITLES["facts"], "Verified via", "<!-- loopwright", f"{STATE}:", "SKILL.md:", f"{KNOWLEDGE}/")
_SHORTEST_QUOTE = 8


def assuming(memory: Memory, runs: Runs, held: bool) -> Runs:
    """Give an outcome to the evidence that has not run: that it `held`, or else that nobody knows."""
    outcome = ProofRun(held=held, output="", unchecked="" if held else "it was not run")
    return {proof_key(proof): outcome for proof in filter(None, map(evidence_of, memory.all_entries))} | {
        **runs
    }


def as_checked(memory: Memory, runs: Runs) -> Memory:
    """Leave out what is withheld, bring back what holds again, and mark what is not known to hold."""
    runs = assuming(memory, runs, held=False)
    kept = without(memory, withheld(memory, runs))
    skills = []
    for skill in kept.skills:
        entries, body = [_shown(entry, runs) for entry in skill.entries], skill.body
        for old, new in zip(skill.entries, entries, strict=True):
            body = body if new is old else unix_lines(body).replace(old.raw.strip(), new.raw.strip(), 1)
        skills.append(skill.model_copy(update={"entries": entries, "body": body}))
    return kept.model_copy(update={"entries": [_shown(e, runs) for e in kept.entries], "skills": skills})


def _shown(entry: MemoryEntry, runs: Runs) -> MemoryEntry:
    if _is_unverified(entry, runs):
        shown = entry.model_copy(
            update={"proof": None, "verified": False, "confirmed": None, "suspended": ""}
        )
        if entry.section == "facts":
            shown.text, shown.heading = as_hearsay(entry.text), _UNCHECKED_FACTS
    elif entry.suspended or (entry.only_on and entry.proof):
        shown = restored(entry)
    else:
        return entry
    shown.raw = "\n".join(write_entry(shown, as_person=True))
    return shown


def _is_unverified(entry: MemoryEntry, runs: Runs) -> bool:
    run = run_of(entry, runs)
    return not run.held if run else entry.section == "facts" and not entry.hypothesis


def may_hold_entries(asked: str, text: str) -> bool:
    """Tell cheaply whether what a command or a file's name gave is worth a `Screen`."""
    names_memory = any(name in asked for name in (STATE, "SKILL.md", ".claude/"))
    return names_memory or any(sign in text for sign in _SIGNS)


class Screen:
    """Applies the same rule to raw text, in which entries are recognised by their first line."""

    def __init__(self, memory: Memory, older: Iterable[MemoryEntry] = ()) -> None:
        """`older` are entries as a commit's files have them. Memory decides for those that it still has."""
        ids = {entry.id for entry in memory.all_entries}
        older = list(older)
        gone = [entry for entry in older if entry.id not in ids]
        self.memory = memory.model_copy(update={"entries": [*memory.entries, *gone]})
        self._versions = [
            entry
            for entry in (*memory.all_entries, *older)
            if entry.section == "facts" or entry.proof or entry.cites or entry.suspended
        ]

    def quoted(self, text: str) -> list[str]:
        """Return the ids of the entries in the text."""
        return [entry.id for entry in self._versions if _finder(entry, text)]

    def apply(self, text: str, runs: Runs) -> str:
        runs = assuming(self.memory, runs, held=False)
        out = withheld(self.memory, runs)
        doubted = {entry.id for entry in self.memory.all_entries if _is_unverified(entry, runs)}
        own_lines = defaultdict[str, set[str]](set)
        for entry in self._versions:
            own_lines[entry.id].update(filter(None, map(str.strip, entry.raw.splitlines()[1:])))
        affected = (entry for entry in self._versions if entry.id in out or entry.id in doubted)
        finders = [(entry.id, finder) for entry in affected if (finder := _finder(entry, text))]
        finders.sort(key=lambda pair: pair[0] not in out)
        lines, within = [], ""
        for line in text.split("\n"):
            if within and line.rstrip().endswith(tuple(own_lines[within])):
                lines += [] if within in out else [as_hearsay(line)]
                continue
            within, at = next(
                ((id_, m.start()) for id_, each in finders if (m := each.search(line))), ("", 0)
            )
            if within in out:
                lines.append(f"[Entry {within} is withheld. {out[within]}.]")
            else:
                lines.append(f"{line[:at]}{_UNVERIFIED}{as_hearsay(line[at:])}" if within else line)
        return _LIFTED.sub("", "\n".join(lines))

    def documents(self, documents: Iterable[Document], runs: Runs) -> list[Document]:
        """Give each entry's document its checked form, and drop those of withheld entries."""
        ids = {entry.id for entry in self.memory.all_entries}
        shown = {entry.id: entry for entry in as_checked(self.memory, runs).all_entries}
        found = []
        for document in documents:
            if entry := shown.get(document.id):
                mark = _UNVERIFIED if entry.section == "facts" and not entry.verified else ""
                found.append(document._replace(text=mark + (entry.raw or entry.text)))
            elif document.id not in ids:
                found.append(document)
        return found

    def passage(self, document: Document, runs: Runs) -> str:
        """Return the text of a search's hit. The past has no evidence that could be run."""
        if any(entry.id == document.id for entry in self.memory.all_entries):
            return document.text
        text = self.apply(document.text, runs)
        if document.source not in (ARCHIVE, EARLIER_RUN):
            return text
        out = withheld(self.memory, assuming(self.memory, runs, held=False))
        if "Suspended: `" in document.text or any(f"`{each}`" in text for each in out):
            return ""
        return as_hearsay(text).replace(TITLES["facts"], _UNCHECKED_FACTS)


def _finder(entry: MemoryEntry, text: str) -> re.Pattern[str] | None:
    """Return what finds an entry's first line, if the text has it. A very short one must end its line."""
    forms = (entry.text.partition("\n")[0], entry.raw.strip().partition("\n")[0].strip())
    if not (form := next((each for each in forms if each and each in text), "")):
        return None
    end = r"(?!\w)" if len(form) >= _SHORTEST_QUOTE else r"\s*$"
    finder = re.compile(rf"(?<!\w){re.escape(form)}{end}", re.MULTILINE)
    return finder if finder.search(text) else None
