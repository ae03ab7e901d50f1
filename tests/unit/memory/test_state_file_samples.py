"""Real files from other projects, where a folder of them stands beside the checkout."""

import json

import pytest
from harness import SAMPLES

from loopwright.adapters.host.files import decode
from loopwright.features.memory.logic.layout import read_parts
from loopwright.features.memory.logic.skills import read_skill
from loopwright.features.memory.logic.state_file import apply_edit, read_entries
from loopwright.features.memory.schema.entries import MemoryEdit, MemoryEntry


def samples(folder):
    """With none, pytest skips the test."""
    if not SAMPLES.exists():
        return []
    rows = [line.split("\t") for line in (SAMPLES / "SOURCES.tsv").read_text(encoding="utf-8").splitlines()]
    return [
        pytest.param(decode((SAMPLES / row[0]).read_bytes()).text, json.loads(row[-1]), id=row[0])
        for row in rows
        if row[0].startswith(folder)
    ]


@pytest.mark.parametrize(("text", "expected"), samples("state/"))
def test_state_files(text, expected):
    assert [part.heading for part in read_parts(text, "STATE.md")[1:]] == expected["headings"]


@pytest.mark.parametrize(("text", "expected"), samples("skills/"))
def test_skills(text, expected):
    skill = read_skill(text, "skills/folder/SKILL.md", "", [])
    assert skill.name == (expected["name"] or "folder")
    assert skill.description and skill.description.startswith(expected["description"] or "")


@pytest.mark.parametrize("section", ["lessons", "failure_modes", "anti_patterns"])
@pytest.mark.parametrize(("text", "expected"), samples("state/") + samples("skills/"))
def test_an_edit_only_inserts(text, expected, section):
    added = apply_edit(text, MemoryEdit(op="add", entry=MemoryEntry(section=section, text="Mind the gap.")))
    assert (added.after.section, added.after.ours) == (section, True)
    at = next(
        (n for n, (old, new) in enumerate(zip(text, added.text, strict=False)) if old != new), len(text)
    )
    assert added.text.endswith(text[at:])
    assert [e.id for e in read_entries(added.text) if not e.ours] == [e.id for e in read_entries(text)]
