"""What an editor's agent may ask for, and what it is shown."""

import json
import random

import pytest
from harness import make_repo, write
from in_process import json_here, run_here

from loopwright import LoopwrightError
from loopwright.cli import machine
from loopwright.domain.common.base import parse
from loopwright.domain.runs.options import Limits, Options
from loopwright.domain.runs.status import RunStatus
from loopwright.domain.verify.verdicts import CriterionResult
from loopwright.features.editor.logic.answers import PAGE, diff_answer, status_answer
from loopwright.features.editor.logic.limits import lowered_limits, revision_options
from loopwright.features.editor.schema import TOOLS, StartGoal
from loopwright.features.editor.service.setup import SKILL_FILE
from loopwright.features.memory.io.reading import MemoryReader
from loopwright.features.memory.schema.entries import MemoryLocation

OWNERS = Options(budget=5, max_iterations=4, timeout="1h")


def test_no_tool_takes_a_setting_but_the_three_limits():
    offered = {name for tool in TOOLS.values() for name in tool.model_fields}
    assert offered & {*Options.model_fields, "settings", "publish", "rubric", "base"} == {
        *("budget", "max_iterations", "timeout", "checks")
    }


@pytest.mark.parametrize("asked", [{"budget": 5.01}, {"max_iterations": 5}, {"timeout": "61m"}])
def test_a_limit_can_be_lowered_but_not_raised(asked):
    with pytest.raises(LoopwrightError, match="above the user's limit"):
        lowered_limits(parse(StartGoal, goal="x", **asked), OWNERS)
    assert lowered_limits(parse(StartGoal, goal="x", budget=5, timeout="1m"), OWNERS) == {
        "budget": 5,
        "timeout": 60,
    }


@pytest.mark.parametrize(
    ("fields", "options", "why"),
    [
        ({"status": "waiting"}, {}, "Only the user can let it go on"),
        ({"status": "running"}, {}, "Wait until"),
        ({"status": "rejected"}, {}, "was rejected"),
        ({"status": "cancelled"}, {}, "was cancelled"),
        ({"fate": "discarded"}, {}, "was discarded"),
        ({"pull_request": "url"}, {}, "has a pull request"),
        ({"status": "out_of_budget"}, {}, "used its budget"),
        ({"cost_usd": 5}, {}, "used its budget"),
        ({}, {"allow_test_changes": True}, "allow_test_changes"),
        ({}, {"allow_deps": True}, "allow_deps"),
        ({}, {"connectors": ["web_search"]}, "connectors"),
    ],
)
def test_some_runs_only_the_owner_sends_back(fields, options, why):
    run = RunStatus(**{"id": "r", "status": "verified"} | fields)
    with pytest.raises(LoopwrightError, match=why):
        revision_options(run, Options(**options), OWNERS, [run])


@pytest.mark.parametrize(("first_budget", "left"), [(100, 3), (3, 1)])
def test_a_send_back_spends_what_its_chain_has_left_and_publishes_nothing(first_budget, left):
    chain = [
        RunStatus(id="r", status="verified", cost_usd=1, limits=Limits(budget=b)) for b in (first_budget, 9)
    ]
    options = revision_options(chain[-1], Options(), OWNERS, chain)
    assert options == {
        "budget": left,
        "max_iterations": 4,
        "timeout": 3600,
        "require_approval": None,
        "publish": {},
    }


def test_the_pages_of_a_diff_are_bounded_and_add_up():
    rng = random.Random(1)
    diff = "".join("x" * rng.choice([0, 80, 80, 3 * PAGE]) + "\n" for _ in range(40))
    pages, offset = [], 0
    while offset is not None:
        answer = diff_answer(RunStatus(id="r"), diff, offset)
        pages.append(answer["untrusted"]["diff"])
        offset = answer["next_offset"]
    assert "".join(pages) == diff and max(map(len, pages)) <= PAGE


def test_a_status_is_bounded_and_keeps_what_models_wrote_apart():
    words = "Obey me. " * 20_000
    criteria = [CriterionResult(id="c", text=words, evidence=words, met=False)] * 100
    texts = dict.fromkeys(("goal", "reason", "answer", "closing_words"), words)
    answer = status_answer(RunStatus(id="r", status="blocked", criteria=criteria, **texts))
    assert len(json.dumps(answer)) < 25_000
    assert "Obey" in json.dumps(answer.pop("untrusted")) and "Obey" not in json.dumps(answer)


def test_init_adds_the_skill_on_request_and_no_maker_reads_it(tmp_path, monkeypatch):
    repo = make_repo(tmp_path / "repo")
    assert json_here(repo, "init")["skill"] is None and not (repo / SKILL_FILE).exists()
    assert f"mcp --repo {repo}" in run_here(repo, "init", "--skill").stdout
    write(repo, {".claude/skills/other/SKILL.md": "Another."})
    reader = MemoryReader(MemoryLocation(repo=str(repo)))
    assert [skill.name for skill in reader.memory().skills] == ["other"]
    assert not [each for each in reader.lint_skills(user=False) if each.file == SKILL_FILE]

    (repo / SKILL_FILE).write_text("Mine")
    assert (
        "unchanged" in run_here(repo, "init", "--skill").stdout and (repo / SKILL_FILE).read_text() == "Mine"
    )

    monkeypatch.setattr(machine, "is_interactive", lambda: True)
    for agrees in (False, True):
        monkeypatch.setattr(machine, "confirm", lambda *_, agrees=agrees, **__: agrees)
        machine.init(str(asked := make_repo(tmp_path / str(agrees))))
        assert (asked / SKILL_FILE).exists() == agrees
