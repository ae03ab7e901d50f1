from datetime import date

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from loopwright.features.memory.logic.layout import read_parts
from loopwright.features.memory.logic.state_file import apply_edit, read_entries
from loopwright.features.memory.schema.entries import TITLES, MemoryEdit, MemoryEntry, Proof

BY_HAND = """\
# Notes · shop

## VERIFIED FACTS   # stage 3
* Prices are in pence. Verified via SELECT MAX(price) FROM items.
* The queue is FIFO. Verified via `pytest -k fifo`, which shows `1 passed`.
* Uploads are checked by the gateway.

## Open failures (urgent)
1. 2026-03-04: the import hangs.
Hypothesis: a lock is never released.
Repro: `pytest tests/test_import.py`

## Team
| Who | Area |
|---|---|
| Ana | billing |

## Last session
Looked at the import. Next: the lock.
"""
MAY, JUNE = date(2026, 5, 1), date(2026, 6, 1)
FACT = MemoryEntry(
    section="facts", text="The limit is 5.", proof=Proof(command="cat limit", shows="5"), date=MAY
)
FOUND_BY_READING = {"ours", "verified", "heading", "line", "raw"}


def add(text, entry=FACT, /, as_person=False, **changes):
    return apply_edit(text, MemoryEdit(op="add", entry=entry.model_copy(update=changes)), as_person)


def test_reads_what_people_write():
    prose, command, bare, failure, row, session = read_entries(BY_HAND)
    assert (prose.verified, prose.proof) == (True, None)
    assert command.proof == Proof(command="pytest -k fifo", shows="1 passed")
    assert not bare.verified
    assert (failure.section, failure.line, failure.date) == ("failures", 9, date(2026, 3, 4))
    assert failure.hypothesis and failure.repro == "pytest tests/test_import.py"
    assert (row.section, row.text) == ("other", "Who: Ana; Area: billing")
    assert (session.section, session.ours) == ("session", False)


@pytest.mark.parametrize(
    ("words", "verified", "command"),
    [
        ("(verified by running `make x`)", True, "make x"),
        ("\n  - **Verified via:** `make x`", True, "make x"),
        ("Verified\nvia `make x`", True, "make x"),
        ("Verified\xa0via \x1b[32m`make\xa0“x”`\x1b[0m", True, 'make "x"'),
        ("Verified by reading `a.py`", True, None),
        ("Verified via `notes.md`", True, None),
        ("Not verified via `make x`", False, None),
        ("Verified: no", False, None),
        ("Verified via", False, None),
    ],
)
def test_evidence_in_peoples_words(words, verified, command):
    (entry,) = read_entries(f"## Verified facts\n- It holds. {words}\n")
    assert (entry.verified, entry.proof and entry.proof.command) == (verified, command)


@pytest.mark.parametrize(
    "heading",
    ["**Lessons learned**", "Lessons Learnt:", "### 4. 📚 lessons", "Lessons learned\n---", "##Lessons"],
)
def test_headings_in_any_style(heading):
    assert [(e.section, e.text) for e in read_entries(f"{heading}\n\t• One\n\t• Two")] == [
        ("lessons", "One"),
        ("lessons", "Two"),
    ]


def test_a_subheading_stays_in_its_section_and_a_fence_hides_headings():
    entries = read_entries(
        "## General rules\n### Git\n- Run:\n```\n## Last session\n```\n## Else\n> Quoted\n"
    )
    assert [(entry.section, entry.heading) for entry in entries] == [("rules", "Git"), ("other", "Else")]


def test_an_empty_file_starts_with_the_five_sections():
    applied = add("", run="r1")
    assert [part.heading for part in read_parts(applied.text, "STATE.md")[2:]] == list(TITLES.values())[:5]
    assert "- The limit is 5.\n  Verified via `cat limit`, which shows `5`.\n" in applied.text
    assert read_entries(applied.text) == [applied.after]
    assert applied.after.ours and applied.after.verified


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_an_edit_leaves_every_other_byte(ending):
    text = "\ufeff" + BY_HAND.replace("\n", ending)
    added = add(text)
    assert added.text.replace(added.after.raw.replace("\n", ending) + ending, "") == text
    assert apply_edit(added.text, MemoryEdit(op="retire", target=added.after.id)).text == text


@pytest.mark.parametrize(
    "text", ["- No newline", "```\nopen fence\n", "<!-- open comment\n", "---\na: b\n---"]
)
def test_adds_after_an_awkward_ending(text):
    added = add(text)
    assert added.text.startswith(text) and added.after.ours and added.after.verified


@pytest.mark.parametrize(("old", "new"), [("is 5.", "is 6."), ("## Verified facts", "## General rules")])
def test_an_entry_changed_by_hand_keeps_its_id_and_is_no_longer_ours(old, new):
    added = add("")
    (entry,) = read_entries(added.text.replace(old, new))
    assert (entry.id, entry.ours, entry.proof) == (added.after.id, False, FACT.proof)


def test_a_note_typed_under_ours_outlives_it():
    added = add(BY_HAND)
    text = added.text.replace("-->\n", "-->\nMine.\n")
    retired = apply_edit(text, MemoryEdit(op="retire", target=added.after.id))
    assert "Mine." in [entry.text for entry in read_entries(retired.text)]


def test_a_repeat_confirms_ours_only_with_evidence():
    first = add("")
    again = add(first.text, text="the LIMIT is 5", date=JUNE)
    assert [(e.id, e.date, e.confirmed) for e in read_entries(again.text)] == [(first.after.id, MAY, JUNE)]
    assert add(first.text, section="failures", hypothesis=True, date=JUNE).text == first.text


@pytest.mark.parametrize(
    "text", ["The limit is 6.", "The limit is not 5.", "The limit is -5", "The limit is > 5"]
)
def test_a_different_claim_is_no_repeat(text):
    assert len(read_entries(add(add("").text, text=text).text)) == 2


def test_how_our_text_says_it_was_tested_is_part_of_the_claim():
    first = add("", text="It builds, tested with 3.11")
    assert len(read_entries(add(first.text, text="It builds, tested with 3.12").text)) == 2


def test_a_persons_entry_is_not_repeated_or_touched():
    applied = add(BY_HAND, text="Prices are in pence")
    assert applied.text == BY_HAND and "person's" in applied.skipped


def test_a_hypothesis_is_promoted():
    guess = add("", section="failures", hypothesis=True)
    assert "Verified via" not in guess.text
    (fact,) = read_entries(add(guess.text).text)
    assert (fact.id, fact.section, fact.verified) == (guess.after.id, "facts", True)


def test_last_session_replaces_only_ours():
    text = add(BY_HAND, MemoryEntry(section="session", text="First")).text
    text = add(text, MemoryEntry(section="session", text="Second")).text
    said = [entry.text for entry in read_entries(text) if entry.section == "session"]
    assert said == ["Looked at the import. Next: the lock.", "Second"]


@pytest.mark.parametrize("op", ["add", "amend", "resolve", "retire"])
@pytest.mark.parametrize("section", ["failures", "lessons", "session", "other"])
def test_every_edit_is_idempotent(op, section):
    target = read_entries(BY_HAND)[3]
    edit = MemoryEdit(
        op=op, target=target.id, entry=MemoryEntry(section=section, text="Release locks.", date=MAY)
    )
    once = apply_edit(BY_HAND, edit)
    twice = apply_edit(once.text, edit)
    assert not once.skipped and twice.skipped and twice.text == once.text
    assert ("hangs" in once.text) == (op == "add")
    assert op == "retire" or (once.after.section, once.after.id == target.id) == (section, op == "amend")


@pytest.mark.parametrize(
    "edit",
    [
        MemoryEdit(op="retire", target="gone"),
        MemoryEdit(op="add", entry=MemoryEntry(section="rules", text=" ")),
    ],
)
def test_an_edit_that_cannot_apply_is_skipped(edit):
    applied = apply_edit("", edit)
    assert applied.skipped and applied.text == ""


@pytest.mark.parametrize("n", range(3))
def test_a_retired_or_amended_entry_is_put_back_as_it_was(n):
    entry = read_entries(BY_HAND)[n]
    retired = apply_edit(BY_HAND, MemoryEdit(op="retire", target=entry.id))
    assert add(retired.text, retired.before).text == BY_HAND
    amended = apply_edit(BY_HAND, MemoryEdit(op="amend", target=entry.id, entry=FACT))
    assert (
        apply_edit(amended.text, MemoryEdit(op="amend", target=entry.id, entry=amended.before)).text
        == BY_HAND
    )


def test_a_person_gets_no_marker():
    applied = add("", as_person=True)
    assert "<!--" not in applied.after.raw and not applied.after.ours and applied.after.proof == FACT.proof


PIECES = [
    *(
        "\n",
        "\n",
        "\r",
        " ",
        "`",
        "```",
        "~~~",
        "## Last session",
        "- ",
        "1. ",
        "• ",
        "Step 1: ",
        "---",
        "===",
        "|",
    ),
    *(
        "<!--",
        "-->",
        "<!-- loopwright x 000000 -->",
        "\\",
        "&#35;",
        "> ",
        "(run: ",
        ")",
        "\x00",
        "\u2028",
        "é",
        "a",
    ),
    *("Verified via `x`.", "Verified via", "Repro: `x`", "Hypothesis, not verified.", "Noted 2026-01-01."),
    *("Based on `x`.", " (escaped)", '"', "*", "_", "<pre>", "[a]: b"),
]
values = st.lists(st.sampled_from(PIECES), max_size=7).map("".join) | st.text(max_size=12)
texts = values.filter(str.strip)
entries = st.builds(
    MemoryEntry,
    id=texts,
    section=st.sampled_from([*TITLES, "other"]),
    text=texts,
    proof=st.none() | st.builds(Proof, command=values, shows=values),
    repro=st.none() | values,
    hypothesis=st.booleans(),
    cites=st.lists(values, max_size=2),
    only_on=st.none() | values,
    date=st.none() | st.dates(),
    confirmed=st.none() | st.dates(),
    run=st.none() | values,
)


@given(entries)
@settings(derandomize=True, deadline=None, max_examples=200)
def test_every_field_round_trips(entry):
    applied = add(BY_HAND, entry)
    text = "\n".join(line.strip() for line in entry.text.splitlines() if line.strip())
    assert applied.after.ours
    assert applied.after.model_dump(exclude=FOUND_BY_READING) == {
        **entry.model_dump(exclude=FOUND_BY_READING),
        "text": text,
    }
    assert [e.raw for e in read_entries(applied.text) if not e.ours] == [e.raw for e in read_entries(BY_HAND)]


@given(texts)
@settings(derandomize=True, deadline=None, max_examples=300)
def test_a_models_text_stays_text_even_without_its_marker(text):
    raw = add("", MemoryEntry(section="facts", text=text)).after.raw.rpartition("\n")[0]
    (entry,) = read_entries(f"## Verified facts\n{raw}\n")
    assert (entry.proof, entry.repro, entry.cites, "<!--" in raw) == (None, None, [], False)
    opened = [token.type for token in MarkdownIt().parse(raw) if token.nesting >= 0]
    assert opened == ["bullet_list_open", "list_item_open", "paragraph_open", "inline"]
