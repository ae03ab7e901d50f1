"""The `memory` and `skill` commands, with no key and no stack."""

import asyncio
import json
import sys
from pathlib import Path

import pytest
from harness import make_repo

from loopwright.adapters.store.database import Store
from loopwright.cli import main
from loopwright.features.memory.io.repository import MemoryRepository
from loopwright.features.memory.schema.entries import MemoryEdit, MemoryEntry, MemoryLocation, Proof

STATE = """\
## Verified facts
- Amounts are in cents. Verified via `grep cents db.sql`.

## General rules
- Use tabs.
- Use [bold]care[/bold].
"""
FACT = MemoryEntry(
    section="facts", text="The port is 80.", proof=Proof(command="cat port", shows="80"), run="r1"
)


@pytest.fixture
def repo(tmp_path, monkeypatch):
    monkeypatch.setenv("LOOPWRIGHT_HOME", str(tmp_path / "home"))
    return make_repo(tmp_path / "repo", {"STATE.md": STATE}).resolve()


@pytest.fixture
def cli(repo, monkeypatch, capsys):
    def run(*words, code=0):
        monkeypatch.setattr(sys, "argv", ["loopwright", *words, "--repo", str(repo)])
        with pytest.raises(SystemExit) as ended:
            main()
        printed = capsys.readouterr()
        assert ended.value.code == code, printed
        return json.loads(printed.out) if "--json" in words else printed.out + printed.err

    return run


@pytest.fixture
def learn(repo, tmp_path):
    async def apply(edit):
        (tmp_path / "home").mkdir(exist_ok=True)
        store = Store(tmp_path / "home")
        await store.migrate()
        (change,) = await MemoryRepository(store).apply(
            MemoryLocation(repo=str(repo)), [edit], "r1", repr(edit)
        )
        await store.write(lambda tx: tx.memory.record_used(str(repo), "r1", [change.entries[0].id]))
        store.close()
        return change

    return lambda **edit: asyncio.run(apply(MemoryEdit(**edit)))


def test_reading_makes_no_home(cli, tmp_path):
    entries = cli("memory", "show", "--json")["entries"]
    assert [(entry["section"], entry["verified"]) for entry in entries[:2]] == [
        ("facts", True),
        ("rules", False),
    ]
    assert "Use [bold]care[/bold]." in cli("memory", "show")
    assert cli("memory", "log", "--json") == cli("memory", "pending", "--json") == {"changes": []}
    assert "1 of 1 fact verified (100%)" in cli("memory", "stats")
    assert "by a person" in cli("memory", "why", "tabs")
    assert not (tmp_path / "home").exists()


def test_lint_exits_1_and_names_the_line(cli, repo):
    assert "0 problems" in cli("memory", "lint")
    (repo / "STATE.md").write_text("## Verified facts\n- A guess.\n")
    assert "STATE.md:2: This fact has no evidence" in cli("memory", "lint", code=1)
    (repo / "STATE.md").write_bytes(bytes(range(256)))
    assert cli("memory", "lint", "--json", code=1)["problems"][0]["file"] == "STATE.md"


def test_add_writes_a_persons_entry_and_revert_takes_it_back(cli, repo):
    (repo / "port").write_text("80\n")
    cli("memory", "add", "The port is 80.", "--evidence", "cat port", "--shows", "80")
    entry = cli("memory", "why", "port is", "--json")["entry"]
    assert [entry[name] for name in ("verified", "author", "evidence", "shows")] == [
        True,
        "person",
        "cat port",
        "80",
    ]
    (change,) = cli("memory", "log", "--json")["changes"]
    assert change["after"] == entry and entry in cli("memory", "show", "--json")["entries"]
    assert cli("memory", "stats", "--json")["sections"][entry["section"]] == 2
    assert change["run"] is None and not {"raw", "heading", "ours", "tried_on"} & {*entry, *change}
    cli("memory", "revert", entry["id"])
    assert (repo / "STATE.md").read_text() == STATE
    assert "Reverted: add" in cli("memory", "log")


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["memory", "add", "A guess.", "--section", "Verified facts"], "needs evidence"),
        (["memory", "add", "A rule.", "--section", "nope"], "not a section"),
        (
            ["memory", "add", "It fails.", "--section", "failures", "--evidence", "x", "--shows", "y"],
            "--shows",
        ),
        (["memory", "add", " "], "empty"),
        (["memory", "add", "Use PASSWORD=hunter22"], "secret"),
        (["memory", "why", "Use"], "2 entries hold"),
        (["memory", "why", ""], "No entry or change"),
        (["memory", "revert", "tabs"], "No applied change"),
        (["memory", "approve"], "--all"),
        (["memory", "reject", "c1"], "not a pending change"),
        (["skill", "show", "absent"], "no Skill"),
        (["skill", "lint", "absent"], "no Skill"),
        (["skill", "new", "../.."], "cannot name a Skill"),
    ],
)
def test_bad_input_is_explained(cli, repo, words, said):
    assert said in cli(*words, "--json", code=2)["error"]
    assert (repo / "STATE.md").read_text() == STATE


def test_a_demotion_is_explained_and_reverted_step_by_step(cli, repo, learn):
    added = learn(op="add", entry=FACT, output="80 it is")
    with_fact = (repo / "STATE.md").read_text()
    guess = MemoryEntry(section="failures", text=FACT.text, hypothesis=True)
    learn(op="amend", target=added.after.id, entry=guess, reason="It no longer holds.")
    story = cli("memory", "why", "port is")
    assert "80 it is" in story and "It no longer holds." in story and "r1" in story
    assert [each["id"] for each in cli("memory", "stats", "--json")["consulted"] if each["used"]] == [
        added.after.id
    ]
    assert "has changed since" in cli("memory", "revert", added.id, code=2)
    cli("memory", "revert", "port is")
    assert (repo / "STATE.md").read_text().startswith(with_fact)
    cli("memory", "revert", added.id)
    assert "port" not in (repo / "STATE.md").read_text()


def test_pending_changes_are_approved_or_rejected(cli, repo, learn):
    tabs = cli("memory", "why", "tabs", "--json")["entry"]["id"]
    removal = learn(op="retire", target=tabs)
    learn(op="add", entry=FACT, needs_approval="It was quoted.")
    assert "It was quoted." in cli("memory", "pending")
    cli("memory", "approve", removal.id)
    assert [change["state"] for change in cli("memory", "reject", "--all", "--json")["changes"]] == [
        "rejected"
    ]
    assert (repo / "STATE.md").read_text() == STATE.replace("- Use tabs.\n", "")
    cli("memory", "revert", "tabs")
    assert (repo / "STATE.md").read_text() == STATE


def test_skills_are_started_listed_shown_and_linted(cli, repo):
    path = cli("skill", "new", "Flaky Tests", "--description", "When: tests flake", "--json")["path"]
    assert Path(path) == repo / ".claude/skills/flaky-tests/SKILL.md"
    assert "exists already" in cli("skill", "new", "flaky-tests", code=2)
    (skill,) = cli("skill", "list", "--json")["skills"]
    assert (skill["name"], skill["description"], skill["path"]) == ("flaky-tests", "When: tests flake", path)
    assert skill.items() < cli("skill", "show", "flaky-tests", "--json").items()
    assert "## Anti-patterns" in cli("skill", "show", "flaky-tests")
    assert cli("skill", "lint", "--json") == {"problems": []}
    Path(path).write_text("")
    assert "SKILL.md:1:" in cli("skill", "lint", "flaky-tests", code=1)
    assert "Warning: .claude/skills/flaky-tests/SKILL.md, line 1" in cli("skill", "list")
