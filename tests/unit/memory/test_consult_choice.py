from datetime import date, timedelta

import pytest

from loopwright.features.memory.logic.briefing import consult
from loopwright.features.memory.logic.search import PASSAGE_LIMIT, Document, passages, rank
from loopwright.features.memory.logic.state_file import read_entries
from loopwright.features.memory.schema.entries import BRIEFING_CAP, Memory, MemoryEntry, Skill


def skill(name, description, body="Steps.", **more):
    return Skill(name=name, description=description, body=body, file=name, path=name, **more)


def ours(n, text="", section="rules"):
    text = text or f"Routine remark {n} " + "padding " * 20
    return MemoryEntry(
        id=f"e{n}", section=section, text=text, ours=True, date=date(2020, 1, 1) + timedelta(n)
    )


def test_a_small_memory_is_given_whole_and_guesses_are_marked():
    state = (
        "---\nstatus: paused\n---\n## Verified facts\n- Sure. Verified via `true`\n- Unsure.\n"
        "## Open failures\n- Hangs.\nHypothesis: a lock.\n## Team\nAna owns billing.\n"
    )
    sure, unsure, guess, other = entries = read_entries(state)
    briefing = consult(Memory(state=state, entries=entries), "anything")
    assert briefing.state == (
        f"status: paused\n\n## Verified facts\n- [{sure.id}] Sure. Verified via `true`\n"
        f"- [{unsure.id}] (unverified) Unsure.\n\n"
        f"## Open failures\n- [{guess.id}] (hypothesis) Hangs.\n  Hypothesis: a lock.\n\n"
        f"## Team\n- [{other.id}] Ana owns billing."
    )
    assert (briefing.given, briefing.entries_left_out) == ([entry.id for entry in entries], 0)


def test_past_the_cap_the_last_the_newest_and_the_relevant_stay():
    entries = [ours(0, "Where we stopped.", "session"), ours(1, "Call parseInvoice with pence.")]
    entries += [ours(n) for n in range(2, 1000)]
    entries += [MemoryEntry(id=f"p{n}", section="rules", text="By hand. " * 20) for n in range(300)]
    briefing = consult(Memory(entries=entries), "Mend the invoices")
    assert {"e0", "e1", "e999", "p299"} <= set(briefing.given)
    assert not {"e2", "p0"} & set(briefing.given)
    assert briefing.entries_left_out == len(entries) - len(briefing.given)
    assert BRIEFING_CAP * 0.9 < briefing.size <= BRIEFING_CAP


def test_only_relevant_skills_are_loaded():
    skills = [
        skill("flaky-tests", "Find races."),
        skill("release", "Use to tag a version, then fix the export."),
    ]
    briefing = consult(Memory(skills=skills), "Fix the flaky export test")
    assert (briefing.loaded, briefing.given) == ({"flaky-tests": "Steps."}, ["skill:flaky-tests"])
    assert len(briefing.skill_list) == 2
    assert consult(Memory(skills=skills), "Fix the export").loaded == {}


def test_huge_parts_stay_under_the_cap_and_a_cut_skill_keeps_what_it_learned():
    learned = [ours(7, "Never skip the backup.", "anti_patterns")]
    skills = [skill(f"db-{n}", "Schema migration. " * 99, "x" * 99_000, entries=learned) for n in range(99)]
    briefing = consult(Memory(entries=[ours(0, "y" * 99_000)], skills=skills), "Write a schema migration")
    assert briefing.size <= BRIEFING_CAP and {"e0", "e7"} <= set(briefing.given)
    assert ["Never skip" in body for body in briefing.loaded.values()] == [True] * 3
    assert briefing.skills_left_out == 99 - len(briefing.skill_list) > 0


@pytest.mark.parametrize(
    ("query", "found"),
    [
        ("retries", ["a"]),
        ("http server", ["b"]),
        ("HTTPSERVER", ["b"]),
        ("関税", ["c"]),
        ("the zebra", []),
        ("", []),
    ],
)
def test_search_splits_identifiers(query, found):
    texts = {"a": "Set the max_retry_count", "b": "Start the HTTPServer", "c": "通関と関税分類", "d": ""}
    documents = [Document(name, "notes", text) for name, text in texts.items()]
    assert [document.id for document in rank(query, documents, 5)] == found


def test_search_gives_the_best_first_up_to_the_limit():
    documents = [Document(text, "notes", text) for text in ("lock file", "stale lock", "lock step")]
    assert [document.id for document in rank("stale lock", documents, 1)] == ["stale lock"]
    assert rank("lock", [], 1) == []


def test_passages_are_bounded_and_lose_nothing():
    text = "# One\r\nShort.\r\n\r\n## Two\r\n" + "word " * 900 + "x" * 4000
    found = passages("notes.md", text)
    assert [passage.id for passage in found[:2]] == ["notes.md:1", "notes.md:4"]
    assert len({passage.id for passage in found}) == len(found)
    assert max(len(passage.text) for passage in found) <= PASSAGE_LIMIT
    assert "".join("".join(passage.text for passage in found).split()) == "".join(text.split())
