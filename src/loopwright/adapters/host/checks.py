"""Chooses the commands that must pass. Every call blocks."""

from pathlib import Path
from typing import NamedTuple

from loopwright.adapters.git.command import Git
from loopwright.adapters.git.reading import file_tree
from loopwright.domain.common.text import one_line, short_command
from loopwright.domain.runs.options import Options
from loopwright.domain.workspace.check_folders import in_folder
from loopwright.domain.workspace.evident_checks import evident_checks


class ChosenChecks(NamedTuple):
    commands: list[str]
    """Each starts at the repository's root."""
    notice: str = ""
    """If nobody named the commands, this says which were chosen and why."""


def choose_checks(given: list[str], settings: Options, root: Path, folder: str, commit: str) -> ChosenChecks:
    """Take those `given` in `folder`, or else the setting, even an empty one, or else the evident ones."""
    if given:
        return ChosenChecks([in_folder(check, folder) for check in given])
    if "checks" in settings.model_fields_set:
        return ChosenChecks(settings.checks)
    found = evident_checks(file_tree(Git.as_user(root), commit), folder)
    named = " and ".join(f"`{short_command(each.command)}` (from {one_line(each.source)})" for each in found)
    notice = f"No check was given, so it uses {named}. --check names another, and --no-check none."
    return ChosenChecks([each.command for each in found], notice if found else "")
