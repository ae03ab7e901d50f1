import random
from datetime import date, timedelta

import pytest

from loopwright.features.memory.logic.briefing import consult
from loopwright.features.memory.logic.credit import Credit
from loopwright.features.memory.logic.search import PASSAGE_LIMIT, Document, passages, rank
from loopwright.features.memory.logic.state_file import read_entries
from loopwright.features.memory.schema.entries import BRIEFING_SIZE, LOADED_CAP, Memory, MemoryEntry, Skill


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


def test_past_its_size_the_last_the_newest_and_the_relevant_stay():
    entries = [ours(0, "Where we stopped.", "session"), ours(1, "Call parseInvoice with pence.")]
    entries += [ours(n) for n in range(2, 400)]
    entries += [MemoryEntry(id=f"p{n}", section="rules", text="By hand. " * 10) for n in range(100)]
    briefing = consult(Memory(entries=entries), "Mend the invoices")
    assert {"e0", "e1", "e399", "p99"} <= set(briefing.given)
    assert not {"e2", "p0"} & set(briefing.given)
    assert briefing.entries_left_out == len(entries) - len(briefing.given)
    assert BRIEFING_SIZE * 0.9 < briefing.size <= BRIEFING_SIZE
    assert consult(Memory(entries=entries), "Mend the invoices", size=200_000).entries_left_out == 0


@pytest.mark.parametrize("goal", ["Something else", "Routine remarks"])
def test_credit_decides_between_entries_that_fit_the_goal_equally(goal):
    credits = {"e0": Credit(merged=2), "e99": Credit(failed=1), "e98": Credit(discarded=1)}
    given = consult(Memory(entries=[ours(n) for n in range(100)]), goal, credits=credits).given
    assert {"e0", "e97"} <= set(given) and not {"e1", "e98", "e99"} & set(given)


def test_twenty_corrections_get_through_with_no_word_of_the_goal_and_a_long_one_blocks_none():
    def correction(n, words, **more):
        text = f'The owner sent "{"A goal that was met before. " * 2}" back: {words}'
        return ours(n, text, "lessons").model_copy(update={"source": "feedback of run a"} | more)

    said = [correction(n, f"Never name a helper after its caller, says remark {n}.") for n in range(60)]
    said[55] = correction(55, "Verbose. " * 500)
    in_a_skill = correction(60, "Round half up.", file=".claude/skills/s0/SKILL.md", section="anti_patterns")
    skills = [skill(f"s{n}", "Use for invoices. " * 9, entries=[in_a_skill][n:]) for n in range(50)]
    by_hand = MemoryEntry(id="p", section="rules", text="Use tabs.")
    relevant = [ours(n, f"Invoices have {n} columns.") for n in range(100, 300)]
    briefing = consult(Memory(entries=[by_hand, *said, *relevant], skills=skills), "Mend the invoices")

    assert all(said[n].text in briefing.state for n in range(41, 60) if n != 55)
    assert "in the Skill s0\n- [e60] (owner)" in briefing.state and "Verbose. […]" in briefing.state
    assert {"p", "e299"} <= set(briefing.given) and briefing.skill_list and briefing.size <= BRIEFING_SIZE


def test_every_skill_is_described_while_that_can_be_done_and_then_the_list_is_bounded():
    billing = skill("billing", f"{'It has many steps. ' * 30}Use when repricing a plan.")
    others = [skill(f"other-{n}", f"Does chore{n}. " * 30) for n in range(500)]
    few = consult(Memory(skills=[*others[:20], billing]), "Pro should cost $35")
    assert dict(few.skill_list)["billing"] == "Use when repricing a plan." and few.skills_left_out == 0

    many = consult(Memory(skills=others), "Do chore400", credits={"skill:other-300": Credit(merged=1)})
    described = {name for name, description in many.skill_list if description}
    assert {"other-300", "other-400"} <= described and len(many.skill_list) > 2 * len(described)
    assert many.skills_left_out == 500 - len(many.skill_list) and many.size <= BRIEFING_SIZE
    assert few.loaded == many.loaded == {}


def test_a_named_skill_is_loaded_and_if_cut_keeps_what_it_learned():
    learned = [ours(7, "Never skip the backup.", "anti_patterns")]
    briefing = consult(Memory(skills=[skill("db", "Schemas.", "x" * 99_000, entries=learned)]), "Go", "db")
    assert briefing.given == ["skill:db", "e7"]
    assert "Never skip" in briefing.loaded["db"] and len(briefing.loaded["db"]) <= LOADED_CAP


def test_no_mixture_of_entries_and_skills_oversteps_the_size():
    chance = random.Random(4)

    def words():
        return "lock file " * chance.choice([1, 5, 30, 400])

    for _ in range(40):
        entries = [
            ours(n, words(), chance.choice(["rules", "facts", "session", "other"])).model_copy(
                update={"ours": chance.random() < 0.7, "source": chance.choice(["", "", "x"])}
            )
            for n in range(chance.choice([0, 3, 40]))
        ]
        skills = [skill(f"s{n}", words()) for n in range(chance.choice([0, 3, 90]))]
        size = chance.choice([1000, 6000, 20_000])
        briefing = consult(Memory(entries=entries, skills=skills), "lock", size=size)
        assert briefing.size <= size and all(f"[{given}]" in briefing.state for given in briefing.given)


@pytest.mark.parametrize(
    ("query", "found"),
    [
        ("retries", ["a"]),
        ("http server", ["b"]),
        ("HTTPSERVER", ["b"]),
        ("関税", ["c"]),
        ("परीक्षण", ["e"]),
        ("किताब", []),
        ("ทดสอบ", ["f"]),
        ("the zebra", []),
        ("", []),
    ],
)
def test_search_splits_identifiers(query, found):
    texts = {"a": "Set the max_retry_count", "b": "Start the HTTPServer", "c": "通関と関税分類", "d": ""}
    texts |= {"e": "परीक्षण के लिए डेटाबेस चाहिए", "f": "การทดสอบต้องใช้ฐานข้อมูล"}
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
