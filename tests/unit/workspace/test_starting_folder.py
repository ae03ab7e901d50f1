"""What is typed in a folder of a repository means what it does in that shell."""

import random
import subprocess

import pytest
from harness import commit, make_repo, write

from loopwright import LoopwrightError
from loopwright.adapters.host.machine import Host
from loopwright.client.session import make_request
from loopwright.domain.runs.requests import AgentRequest, GoalRequest
from loopwright.domain.verify.guard.files import FileTree, protected
from loopwright.domain.verify.guard.originals import plan_originals
from loopwright.domain.workspace.folders import in_folder, split_folder
from loopwright.features.experiments.schema.workflow import OptimizeRequest
from loopwright.features.fanout.schema import FanOutRequest
from loopwright.settings import load_settings

FILES = {
    "src/root.py": "",
    "pkg/api/pyproject.toml": "",
    "pkg/api/bench.py": "print(1)",
    "pkg/api/src/app.py": "",
    "pkg/api/tests/test_app.py": "def test_it():\n    pass\n",
}


@pytest.fixture
def repo(tmp_path):
    return make_repo(tmp_path / "repo", FILES)


@pytest.fixture
def host(tmp_path):
    return Host(load_settings(home=tmp_path / "home"))


@pytest.fixture
def prepare(repo, host):
    def prepare(kind=GoalRequest, at="pkg/api", **options):
        return host.prepare(make_request(kind, goal="Mend", repo=str(repo / at), sandbox="none", **options))

    return prepare


def commands(spec):
    return [each.command for each in spec.criteria if each.command]


def test_all_of_any_command_runs_in_any_folder(tmp_path):
    chance = random.Random(20)
    for _ in range(30):
        folder = "".join(chance.choices("ab -'\"$;&*é\n", k=chance.randint(1, 5)))
        (tmp_path / folder).mkdir(exist_ok=True)
        (tmp_path / folder / "mark").write_text("here\n")
        joint = chance.choice([" && ", "; ", "\n", " & wait; ", " && false || ", " >&1 && "])
        moved = in_folder(command := f"cat mark{joint}cat mark", folder)
        ran = subprocess.run(["bash", "-c", moved], cwd=tmp_path, capture_output=True, text=True)
        assert ran.stdout == "here\nhere\n", moved
        assert split_folder(moved) == (folder, command) and in_folder(moved, folder) == moved


def test_checks_and_rubrics_run_where_they_were_typed_and_settings_at_the_root(repo, prepare, host):
    write(repo, {"loopwright.toml": 'checks = ["make test"]'})
    assert commands(prepare()) == ["make test"]
    spec = prepare(checks=["pytest -q"], rubric_text="- It is tidy (run: ruff check)")
    assert commands(spec) == ["cd pkg/api && pytest -q", "cd pkg/api && ruff check"]
    assert commands(host.prepare_child(spec, GoalRequest(**spec.restated()))) == commands(spec)
    assert commands(prepare(at=".", checks=["pytest -q"])) == ["pytest -q"]
    assert commands(prepare(at=".", folder="./pkg/api/", checks=["pytest"])) == ["cd pkg/api && pytest"]


def test_paths_and_other_commands_are_taken_from_the_folder(prepare):
    spec = prepare(protect=["src/app.py"])
    assert protected(spec.protected, ["pkg/api/src/app.py", "src/root.py"]) == ["pkg/api/src/app.py"]

    (piece,) = prepare(FanOutRequest, each="src/*.py", checks=["mypy {}"]).plan.pieces
    assert piece.checks == ["cd pkg/api && mypy src/app.py"] and "pkg/api/src/app.py" in piece.goal

    spec = prepare(OptimizeRequest, metric="python3 bench.py", direction="minimize")
    assert spec.request.metric == "cd pkg/api && python3 bench.py"
    assert spec.metric_files == ["pkg/api/bench.py"]


def test_a_folder_that_is_not_in_the_commit_is_refused(repo, prepare):
    write(repo, {"draft/a.py": ""})
    with pytest.raises(LoopwrightError, match=r"would run in draft.*--include-uncommitted"):
        prepare(at="draft", checks=["pytest"])
    with pytest.raises(LoopwrightError, match="relative to its root"):
        prepare(folder="../other")


def test_the_evident_check_is_used_only_if_nothing_else_says_what_to_run(repo, prepare):
    spec = prepare()
    assert commands(spec) == ["cd pkg/api && python3 -m pytest"] and commands(spec)[0] in spec.checks_notice
    assert commands(prepare(rubric_text="- It is tidy (run: true)")) == ["cd pkg/api && true"]
    assert prepare(AgentRequest).options.checks == []
    commit(repo, {"loopwright.toml": "checks = []"})
    assert commands(prepare()) == []


def test_the_guard_looks_in_the_folder_for_what_stands_in_for_the_runner():
    old = {"my api/check.sh": "python -m pytest"}
    new = {"my api/check.sh": "true", "my api/pytest.py": "pass"}
    trees = (FileTree(files, lambda path, files=files: files.get(path, "")) for files in (old, new))
    plan = plan_originals(*trees, [in_folder("sh check.sh", "my api")], [])
    assert plan.changed == ["my api/check.sh", "my api/pytest.py"]
