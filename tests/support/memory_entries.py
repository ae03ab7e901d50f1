"""A fact that holds in the tests' usual repository, and a way to read what memory holds."""

from loopwright.features.memory.logic.state_file import read_entries

FACT = {"kind": "fact", "text": "check.sh wants the number 42.", "command": "cat check.sh", "shows": "= 42"}


def entries(repo, section, file="STATE.md"):
    return [entry for entry in read_entries((repo / file).read_text(), file) if entry.section == section]
