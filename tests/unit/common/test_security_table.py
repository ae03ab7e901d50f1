"""The table that opens docs/security.md names a test for each of its cells."""

import re
from pathlib import Path

PAGE = Path(__file__).parents[3] / "docs/security.md"


def test_each_cell_names_a_test_that_exists():
    section = PAGE.read_text().split("\n## ")[1]
    links = {label: rest for label, *rest in re.findall(r'^\[(\S+)\]: (\S+) "(\w+)"$', section, re.MULTILINE)}
    rows = [line.strip("|").split("|")[1:] for line in section.splitlines() if line.startswith("| ")][1:]
    cells = [re.findall(r"\]\[(\S+?)\]", cell) for row in rows for cell in row]
    assert cells and all(cells)
    assert {label for cell in cells for label in cell} == links.keys()
    for file, name in links.values():
        assert f"def {name}(" in (PAGE.parent / file).read_text(), name
