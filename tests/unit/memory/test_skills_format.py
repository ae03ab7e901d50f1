import pytest

from loopwright.domain.common.errors import LoopwrightError
from loopwright.features.memory.logic.lint import lint_skill
from loopwright.features.memory.logic.skills import new_skill, read_skill, skill_slug
from loopwright.features.memory.logic.state_file import apply_edit
from loopwright.features.memory.schema.entries import MemoryEdit, MemoryEntry

FILE = ".claude/skills/deploy/SKILL.md"
AWKWARD = [
    ("Flaky Tests!", 'Use when: "CI" is red --- or # not\nhooks: x'),
    ("../../Größe_2", "d" * 2000),
    ("true", ""),
    ("a-" * 50, "[x] \\ {y} 😀\x00"),
]


def read(text):
    return read_skill(text, FILE, "/somewhere", [])


def test_without_front_matter_the_folder_and_first_paragraph_stand_in():
    skill = read("# Deploying\r\n\r\nShip it\r\nsafely.\r\n\r\nMore.")
    assert (skill.name, skill.description) == ("deploy", "Ship it safely.")


@pytest.mark.parametrize(
    ("text", "line"), [("", 1), (" \n", 1), ("---\n---\n", 1), ("---\n{{{ [\n---\nText", 2)]
)
def test_an_unreadable_skill_names_its_line(text, line):
    with pytest.raises(LoopwrightError, match=f"{FILE}, line {line}: "):
        read(text)


def test_a_skill_learns_under_its_own_headings():
    entry = MemoryEntry(section="anti_patterns", text="Deploying on Fridays.")
    applied = apply_edit(new_skill("deploy", "Ship it."), MemoryEdit(op="add", file=FILE, entry=entry))
    assert read(applied.text).entries == [applied.after]
    assert (
        applied.text.index("Anti-patterns") < applied.text.index("Fridays") < applied.text.index("Eval suite")
    )


@pytest.mark.parametrize(("name", "description"), AWKWARD, ids=range(len(AWKWARD)))
def test_a_new_skill_passes_the_reference_validator(name, description, tmp_path):
    folder = tmp_path / skill_slug(name)
    assert folder.parent == tmp_path
    folder.mkdir()
    text = new_skill(name, description)
    assert lint_skill(text, f"{folder.name}/SKILL.md") == []
    (folder / "SKILL.md").write_text(text, encoding="utf-8")
    assert pytest.importorskip("skills_ref").validate(folder) == []


def test_a_name_needs_letters_or_digits():
    with pytest.raises(LoopwrightError, match="cannot name a Skill"):
        skill_slug("../")
