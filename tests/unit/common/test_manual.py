"""The manual's links lead somewhere, and its commands are ones that the command line takes."""

import re
import shlex

import pytest
from harness import CHECKOUT
from typer.main import get_command

from loopwright.cli.app import app_for

MANUAL = [CHECKOUT / "README.md", *sorted(CHECKOUT.glob("docs/*.md"))]
PAGES = [*MANUAL, CHECKOUT / "CHANGELOG.md", *sorted(CHECKOUT.glob("examples/*/README.md"))]


def prose(page):
    return re.sub(r"(?ms)^```.*?^```", "", page.read_text())


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(CHECKOUT)))
def test_links_lead_to_files_and_headings(page):
    for link in re.findall(r'(?:\]\(|src=")(?!https?:)([^)"]+)', prose(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_readme_links_to_every_page():
    readme = MANUAL[0].read_text()
    assert [page.name for page in MANUAL[1:] if f"(docs/{page.name}" not in readme] == []


def test_commands_and_their_flags_exist():
    text = "\n".join(page.read_text() for page in MANUAL).replace("\\\n", " ")
    lines = re.findall(
        r"(?m)^(?:\$ )?loopwright (.*)", "\n".join(re.findall(r"(?ms)^```\w+\n(.*?)^```", text))
    )
    root = get_command(app_for())
    assert len(lines) > 50
    for line in lines:
        words, command = shlex.split(line, comments=True), root
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        known = {flag for each in command.params for flag in (*each.opts, *each.secondary_opts)}
        assert {word for word in words if word.startswith("--")} <= known, line
