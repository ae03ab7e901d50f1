"""Other people's files, where a folder of them lies beside the checkout."""

import csv
import json

import pytest
from harness import SAMPLES

from loopwright.adapters.host.files import read_text
from loopwright.domain.agent.agent_files import read_agent_file
from loopwright.domain.common.frontmatter import split_front_matter
from loopwright.domain.verify.rubrics.reading import read_rubric


def samples(folder):
    """With none, pytest skips the test."""
    if not SAMPLES.exists():
        return []
    lines = (SAMPLES / "SOURCES.tsv").read_text(encoding="utf-8").splitlines()
    rows = csv.DictReader(lines, delimiter="\t", quoting=csv.QUOTE_NONE)
    return [
        pytest.param(read_text(SAMPLES / row["file"], 10**6), json.loads(row["expected"]), id=row["file"])
        for row in rows
        if row["file"].startswith(folder)
    ]


@pytest.mark.parametrize(("text", "expected"), samples("rubrics/"))
def test_rubrics(text, expected):
    assert len(read_rubric(text).criteria) == expected["criteria"]


@pytest.mark.parametrize(("text", "expected"), samples("agents/"))
def test_agent_files(text, expected):
    agent = read_agent_file(text, "unnamed")
    assert agent.name == expected["name"]
    assert agent.description.startswith(expected["description"])
    assert agent.prompt and text.rstrip().endswith(agent.prompt)


@pytest.mark.parametrize(("text", "expected"), samples("skills/"))
def test_skills(text, expected):
    front = split_front_matter(text)
    assert front.present == expected.get("front_matter", True)
    assert front.fields.get("name") == expected["name"]
    assert front.text("description").startswith(expected["description"] or "")
