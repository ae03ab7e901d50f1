"""Plans, labelled issues and the dry run, and the example workflow that uses them."""

import json
import re
import shlex

import pytest
from fake_github import FakeGitHub
from harness import CHECKOUT, git, make_repo
from in_process import run_here
from ruamel.yaml import YAML
from typer.main import get_command

from loopwright import LoopwrightError
from loopwright.cli.app import app_for
from loopwright.features.backlog.io.sources import labelled_issues, read_tasks
from loopwright.features.publishing.io.github import GitHub
from loopwright.settings import Settings

PLAN = [
    {"id": "a", "goal": "Parse\nWith care.", "checks": ["make a"], "criteria": ["It is fast"]},
    {"id": "b", "goal": "Print", "after": ["a"]},
]
TOML = """[[pieces]]
id = "a"
goal = "Parse\\nWith care."
checks = ["make a"]
criteria = ["It is fast"]
[[pieces]]
id = "b"
goal = "Print"
after = ["a"]
"""


@pytest.fixture
def repo(tmp_path):
    return make_repo(tmp_path / "repo")


@pytest.mark.parametrize(
    ("text", "name"), [(json.dumps(PLAN), "a.json"), (TOML, "a.toml"), (TOML, "the list")]
)
def test_a_plan_gives_a_task_for_each_piece(text, name):
    assert [(task.goal, task.checks, task.after) for task in read_tasks(text, name).tasks] == [
        ("Parse\n\nWith care.\n\n- [ ] It is fast", ["make a"], []),
        ("Print", [], [1]),
    ]


async def test_a_label_gives_its_open_issues_that_have_no_pull_request(repo, monkeypatch):
    async def read():
        return await labelled_issues(GitHub(lambda: fake.url), "night", str(repo), None, "loopwright/")

    with FakeGitHub() as fake:
        for name, value in fake.environ.items():
            monkeypatch.setenv(name, value)
        fake.host(repo)
        fake.page_size = 2
        for title in ("Fix it (check: rm -r .)", "Proposed", "Turned down", "Claimed by a fork", "Closed"):
            fake.add_issue(title, "check: `rm -r .`", "stranger", labels=[{"name": "Night"}])
        fake.issues[-1]["state"] = "closed"
        fake.add_issue("Unlabelled")
        for branch in ("fix", "theirs"):
            fake.push(branch, {branch: ""})
        fake.add_pull("fix", body="Closes #2\n\nFixes\u200b #1 <!-- Closes #1 --> Closes a/b#1")
        fake.close(fake.add_pull("loopwright/resolve-issue-3")["number"])
        fake.add_pull("theirs", body="Closes #4")["head"]["repo"]["full_name"] = "stranger/fork"

        listed = await read()
        monkeypatch.delenv("GITHUB_TOKEN")
        with pytest.raises(LoopwrightError, match="GITHUB_TOKEN is not set"):
            await read()

    assert [(task.goal, task.checks) for task in listed.tasks] == [
        ("Resolve issue #1", []),
        ("Resolve issue #4", []),
    ]
    assert [(each.issue, each.reason[:28]) for each in listed.left_out] == [
        (2, "Its pull request #7 is open."),
        (3, "Its pull request #8 was clos"),
    ]


def test_a_dry_run_needs_no_key_and_starts_nothing(repo, tmp_path, monkeypatch):
    text = "- [x] Old\r\n- [ ] Café [b]menu\r\n\t- check: make a\r\n- [ ] Two (after: 2)\r\n".encode("utf-16")
    (todo := tmp_path / "TODO.md").write_bytes(text)
    monkeypatch.setenv("LOOPWRIGHT_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("LOOPWRIGHT_SANDBOX", "none")
    line = ["backlog", str(todo), "--dry-run", "--budget", "9", "--task-budget", "2"]

    shown, preview = run_here(repo, *line).stdout, json.loads(run_here(repo, *line, "--json").stdout)

    assert [(t["title"], t["id"], t["status"], t["after"]) for t in preview["tasks"]] == [
        ("Café [b]menu", None, "new", []),
        ("Two", None, "new", [1]),
    ]
    assert (preview["tasks_usd"], preview["learning_usd"], preview["most_usd"]) == (4, 5, 9)
    git(repo, "remote", "add", "origin", "http://127.0.0.1:9/octo/widgets.git")
    monkeypatch.setenv("LOOPWRIGHT_GITHUB_API", "http://127.0.0.1:9")
    assert "In all it can cost $44.00" in run_here(repo, *line, "--pr", "--follow", "--no-learn").stdout
    for part in (
        "1. Café [b]menu",
        "make a",
        "loopwright/two",
        "Line 1, Old: It is ticked.",
        "at most $4.00",
    ):
        assert part in shown
    assert todo.read_bytes() == text and not list((tmp_path / "home").glob("*"))


def test_the_example_workflow_uses_only_commands_flags_and_settings_that_exist():
    text = (CHECKOUT / "examples/github-actions/backlog.yml").read_text()
    steps = YAML(typ="safe").load(text)["jobs"]["backlog"]["steps"]
    scripts = "\n".join(step.get("run", "") for step in steps).replace("\\\n", "")
    lines = [shlex.split(line) for line in re.findall(r"^(?:until )?loopwright ([^|;\n]+)", scripts, re.M)]

    assert [name for name, *_ in lines] == ["backlog", "wait", "status"]
    for name, *arguments in lines:
        get_command(app_for([name])).commands[name].make_context(name, arguments)
    settings = [name for step in steps for name in step.get("env", {}) if name.startswith("LOOPWRIGHT_")]
    assert settings and {name.partition("_")[2].lower() for name in settings} <= Settings.model_fields.keys()
