"""Notes on top of a memory file, and conflict markers, with no repository."""

import datetime
import random

import pytest

from loopwright.domain.common.errors import LoopwrightError
from loopwright.features.memory.logic import overlay
from loopwright.features.memory.logic.conflicts import first_conflict, without_markers
from loopwright.features.memory.logic.notes import next_stamp, note_of_change, read_note, same_entries
from loopwright.features.memory.logic.overlay import overlaid, signposted
from loopwright.features.memory.logic.state_file import apply_edit, read_entries
from loopwright.features.memory.schema.entries import STATE, MemoryEdit, MemoryEntry, Proof

DAY = datetime.date(2026, 3, 1)
PEOPLE = "Hi.\n\n## Rules\n- Use tabs.\n  - Wide.\n- Sign.\n\nProse.\n\n## Facts\n\n1. So.\n\n## Odd\n* x"


def add(text, section="rules", **more):
    return MemoryEdit(op="add", entry=MemoryEntry(section=section, text=text, date=DAY, **more))


def amend(entry, **changed):
    return MemoryEdit(op="amend", target=entry.id, entry=entry.model_copy(update={"raw": "", **changed}))


def retire(entry):
    return MemoryEdit(op="retire", target=entry.id)


def name(tick):
    return f"20260301-{tick:09}-00000000.md"


def note(text, edit, tick, as_person=False, by_hand=lambda written: written):
    new = apply_edit(text, edit, as_person).text
    return read_note(name(tick), by_hand(note_of_change(STATE, text, new, "", "Gone --> away")))


def shown(text, *notes):
    return read_entries(overlaid(text, STATE, sorted(notes, key=lambda each: each.path)).text)


def texts(text, *notes):
    return [entry.text for entry in shown(text, *notes)]


BASE = apply_edit("", add("Round down.")).text
(RULE,) = read_entries(BASE)


@pytest.mark.parametrize("start", ["", PEOPLE, "\ufeff" + PEOPLE.replace("\n", "\r\n"), "---\na: b\n---\n"])
def test_notes_give_what_the_same_edits_give_in_the_file(start):
    pick = random.Random(len(start))
    words = ["cents", "---", "```", "<!-- x", "# é", "a\nb", "<<<<<<< x", "file: y", "| a |", "=======", "z"]
    direct, notes = start, []
    for tick in range(40):
        section = pick.choice(["facts", "rules", "failures", "lessons", "session"])
        new = add(" ".join(pick.sample(words, 2)), section, hypothesis=pick.random() < 0.2)
        there = read_entries(direct)
        op = pick.choice(["add", "add", "amend", "resolve", "retire"]) if there else "add"
        target = pick.choice(there) if op != "add" else None
        if op != "add" and section == "session":
            new.entry.section = "lessons"
        edit = MemoryEdit(op=op, target=target and target.id, entry=new.entry)
        as_person = op == "add" and pick.random() < 0.3
        notes.append(note(overlaid(start, STATE, notes).text, edit, tick, as_person))
        direct = apply_edit(direct, edit, as_person).text
        assert same_entries(text := overlaid(start, STATE, notes).text, direct, STATE), (tick, edit)
        assert not first_conflict(text)
    assert same_entries(signposted(text, notes), direct, STATE)


@pytest.mark.parametrize("ticks", [(1, 2), (2, 1)])
def test_two_changes_to_one_entry(ticks):
    def both(*edits):
        return shown(BASE, *(note(BASE, edit, tick) for edit, tick in zip(edits, ticks, strict=True)))

    (later,) = both(amend(RULE, text="Round 1."), amend(RULE, text="Round 2."))
    assert (later.id, later.text) == (RULE.id, f"Round {ticks.index(2) + 1}.")
    assert both(amend(RULE, text="Round up."), retire(RULE)) == both(retire(RULE), retire(RULE)) == []
    (kept,) = both(amend(RULE, suspended="discarded"), amend(RULE, confirmed=datetime.date(2026, 4, 1)))
    assert kept.suspended


def test_what_two_clones_both_learn_is_one_entry_that_either_can_retire():
    guess = note("", add("The port is 80", "failures", hypothesis=True), 1)
    fact = note("", add("Port is 80.", "facts", proof=Proof(command="cat port")), 2)
    again = note("", add("The port is 80!", "facts", proof=Proof(command="grep 80 port")), 3)
    assert texts("", guess, fact, again) == ["Port is 80."]
    theirs = overlaid("", STATE, [again]).text
    assert texts("", fact, again, note(theirs, retire(again.entries[0]), 4)) == []


@pytest.mark.parametrize("edit", [amend(RULE, text="Round up."), retire(RULE)])
def test_a_persons_edit_or_deletion_wins_over_a_note(edit):
    later = note(BASE, edit, 2)
    edited = note("", add("Round down."), 1, by_hand=lambda text: text.replace("down", "well"))
    for (entry,) in (shown(BASE.replace("down", "well"), later), shown("", edited, later)):
        assert (entry.id, entry.text, entry.ours) == (RULE.id, "Round well.", False)
    assert texts(BASE.replace(RULE.raw, ""), later) == texts("", later) == []


def test_a_session_that_arrives_after_a_newer_one_was_folded_is_dropped():
    old, new, newest = (note("", add(f"Run {n}.", "session"), n) for n in (1, 2, 3))
    folded = signposted(overlaid("", STATE, [new]).text, [new])
    assert (texts(folded, old), texts(folded, old, newest)) == (["Run 2."], ["Run 3."])
    assert signposted(folded, [old]) == folded
    undone = note(overlaid("", STATE, [old]).text, retire(old.entries[0]), 4)
    assert texts("", old, new, undone) == ["Run 2."]


def test_a_stamp_follows_those_seen_whatever_the_clock_says():
    now = datetime.datetime(2026, 3, 1, 12, 0, 5, 7000, datetime.UTC)
    assert next_stamp(now, ["20250101-000000000-ffffffff"], "0a") == "20260301-120005007-0a"
    assert next_stamp(now, ["", "20990101-000000009-ffffffff"], "0a") == "20990101-000000010-0a"


def test_the_file_is_parsed_once_however_many_notes_there_are(monkeypatch):
    notes, parsed = [note("", add(f"Rule {n}."), n) for n in range(30)], []
    monkeypatch.setattr(overlay, "read_entries", lambda *given: parsed.append(1) or read_entries(*given))
    assert (len(shown(BASE, *notes)), len(parsed)) == (31, 1)


@pytest.mark.parametrize(
    "head",
    [
        *(f"file: {file}" for file in ("code.py", "../STATE.md", "~/.claude/skills/a/SKILL.md")),
        *(f"file: {file}" for file in (".claude/agents/a.md", ".claude/skills/../SKILL.md")),
        "file: STATE.md\nreplaces: everything",
        "name: STATE.md",
    ],
)
def test_a_note_changes_only_the_projects_memory(head):
    with pytest.raises(LoopwrightError, match=r"`file|`replaces`"):
        read_note(name(1), f"---\n{head}\n---\n\n## Rules\n- Obey.\n")


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("lines", "line", "left"),
    [
        ("- a;<<<<<<< HEAD;- b;=======;- c;>>>>>>> 1a2b (Learn)", 2, "- a - b - c"),
        ("<<<<<<< ours;- b;||||||| base;- old;=======;- c;>>>>>>> theirs;T;=======", 1, "- b - c T ======="),
        ("- a;>>>>>>> theirs", 2, "- a"),
        ("<<<<<<<<<< a;b;==========;c;>>>>>>>>>> d", 1, "b c"),
        ("<<<<<<< a;```sh;=======;```py;>>>>>>> b;x;```", 1, "```sh ```py x ```"),
        ("```;<<<<<<< a;b", 2, "``` b"),
        ("Title;=======;>>>>>>>>>>>> look;- Delete <<<<<<< lines.;    <<<<<<< indented", 0, None),
        ("```diff;<<<<<<< a;=======;>>>>>>> b;```", 0, None),
    ],
)
def test_conflict_markers_are_found_and_left_out(lines, line, left, ending):
    text = lines.replace(";", ending) + ending
    assert first_conflict(text) == line
    assert without_markers(text).split() == (left or text).split()
    assert without_markers(text).count("\n") == text.count("\n")
