"""Real checks that lack what the owner has, at the baseline and under `doctor`."""

import json
import socket
import tempfile
from pathlib import Path

import pytest
from harness import commit, git, write
from in_process import run_here
from owners_server import PYTEST, connecting, listening

from loopwright.domain.verify.checks import CheckResult
from loopwright.domain.verify.comparison import Comparison
from loopwright.domain.verify.guard.results import ExecutedTests
from loopwright.domain.verify.schema import CheckCall, CheckContext

SUITE = """
import os, pathlib, socket

def test_port(): socket.create_connection(("127.0.0.1", {port}))
def test_socket(): socket.socket(socket.AF_UNIX).connect("{socket}")
def test_ignored(): open("data/a.csv")
def test_home(): (pathlib.Path.home() / ".shop/key").read_text()
def test_shell(): os.environ["SHOP_TOKEN"]
def test_module(): import local_settings
def test_logs(): print("connection refused: 127.0.0.1:{port}")
def test_code(): assert 41 == 42
"""


async def at_the_base(activities, check, goal="Make the answer 42", **options):
    run = await activities.open(goal, checks=[check], **options)
    call = CheckCall(checking=CheckContext(workspace=run.workspace, baseline=True), criterion="check-1")
    return run, await activities.call("run_check", call)


def compare(repo, *flags):
    ran = run_here(repo, "doctor", "--compare", "--json", *flags)
    return ran.returncode, json.loads(ran.stdout)


@pytest.fixture
def port(bwrap):
    with listening() as port:
        yield port


async def test_a_ref_that_only_the_owner_has_stops_the_run_until_the_check_names_it(activities):
    commit(activities.repo, {"REF": "release/1...HEAD"})
    git(activities.repo, "branch", "release/1")
    check, remedy = "git diff $(cat REF)", "git rev-parse -q --verify release/1 >/dev/null &&"
    _, checked = await at_the_base(activities, check)
    assert checked.stops and "needs release/1, which" in checked.unrunnable and remedy in checked.unrunnable
    assert not (await at_the_base(activities, f"{remedy} {check}"))[1].unrunnable
    assert not (await at_the_base(activities, "git diff no/such"))[1].unrunnable


async def test_the_lines_that_compare_gives_make_both_sides_agree(activities, port, tmp_path, monkeypatch):
    repo, home = activities.repo, tmp_path / "owner"
    write(home, {".shop/key": "x"})
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("SHOP_TOKEN", "dummy-token")
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as server:
        server.bind(path := f"{folder}/db.sock")
        server.listen()
        suite = SUITE.format(port=port, socket=path)
        commit(repo, {"test_shop.py": suite, ".gitignore": "data/\nlocal_settings.py\n"})
        write(repo, {"data/a.csv": "1", "local_settings.py": ""})

        status, found = compare(repo, "--check", PYTEST)
        (first,) = found["comparisons"]
        assert (status, first["same"], first["stops_a_run"]) == (1, False, True)
        assert (first["checkout"]["tests"]["passed"], first["sandbox"]["tests"]["passed"]) == (7, 1)
        assert {"test": "test_shop.py::test_port", "checkout": "passed", "sandbox": "failed"} in first[
            "differing"
        ]
        assert len(first["differing"]) == len(first["obstacles"]) == 6

        lines = [first["obstacles"][0]["table"], *{each["setting"] for each in first["obstacles"]}]
        (activities.home / "config.toml").write_text("\n".join(lines), encoding="utf-8")
        status, found = compare(repo, "--check", PYTEST)
    assert status == 0 and found["comparisons"][0]["sandbox"]["tests"]["failed"] == 1
    assert git(repo, "status", "--porcelain") == "" and [path.name for path in home.iterdir()] == [".shop"]


async def test_compare_falls_back_on_exit_statuses_and_leaves_no_report(activities):
    repo = activities.repo
    commit(repo, {"loopwright.toml": 'test_report = "*.xml"\n', "kept.xml": "mine"})
    write(repo, {"answer.txt": "42\n"})
    before = Path(repo, "kept.xml").stat().st_mtime_ns
    ran = run_here(repo, "doctor", "--compare", "--check", "touch new.xml; sh check.sh")

    assert ran.returncode == 1 and "as you, with no sandbox" in ran.stderr
    assert "sandbox:  exit status 1" in ran.stdout and "your changes to answer.txt" in ran.stdout
    assert git(repo, "status", "--porcelain").strip() == "M answer.txt"
    assert Path(repo, "kept.xml").stat().st_mtime_ns == before


async def test_only_a_test_that_must_pass_stops_the_run(activities, port):
    suite = f'import socket\ndef test_port(): socket.create_connection(("127.0.0.1", {port}))\n'
    commit(activities.repo, {"test_shop.py": f"{suite}def test_code(): import shop_totals\n"})
    _, checked = await at_the_base(activities, PYTEST)
    assert checked.stops and f"forward_ports = [{port}]" in checked.unrunnable

    run, checked = await at_the_base(activities, PYTEST, allow_failing=["test_port"], flaky_reruns=0)
    assert not checked.unrunnable
    notes = " ".join((await run.baseline()).notes)
    assert "test_shop.py::test_code" in notes and "--allow-failing TEST" in notes
    # A run that ends with the test still failing shows only its last result's notes.
    assert "--allow-failing TEST" in " ".join((await run.check(run.opened.start.commit)).notes)


@pytest.mark.parametrize("way", [{"run_anyway": True}, {"goal": "Fix the connection refused"}])
async def test_a_run_that_goes_on_is_still_warned(activities, port, way):
    run, checked = await at_the_base(activities, connecting(port), **way)
    assert not checked.unrunnable
    assert any(f"forward_ports = [{port}]" in event.text for event in (await run.status()).events)


async def test_files_are_found_from_a_projects_folder_and_only_if_the_owner_has_them(activities):
    commit(activities.repo, {"api/package.json": "{}", ".gitignore": ".env\n"})
    write(activities.repo, {"api/.env": "\ufeffexport DB_HOST=localhost\r\n", "api/new.csv": ""})
    for check, said in [
        ("cd api && cat .env", 'mounts = ["api/.env"]'),
        ("set -u; echo $DB_HOST", 'mounts = ["api/.env"]'),
        ("cd api && cat new.csv", "--include-uncommitted"),
    ]:
        assert said in (await at_the_base(activities, check))[1].unrunnable
    write(activities.repo, {"root.csv": ""})
    assert not (await at_the_base(activities, "cd api && cat other.csv root.csv"))[1].unrunnable


async def test_a_check_that_names_an_uncommitted_file_stops_the_run_whatever_the_goal_says(activities):
    write(activities.repo, {"mine.py": "", "new/a.txt": ""})
    for check, name in [("python mine.py", "mine.py"), ("cd new && cat a.txt", "new")]:
        _, checked = await at_the_base(activities, check, f"Make `{check}` pass")
        assert checked.stops and f"needs {name}, which is not committed. Commit it" in checked.unrunnable
    assert not (await at_the_base(activities, "python yours.py", "Write yours.py"))[1].unrunnable


async def test_a_stranger_is_told_nothing_of_the_machine(activities, port):
    fired = {"routine": "review", "fork": True}
    run, checked = await at_the_base(activities, connecting(port), fired=fired)
    assert not checked.unrunnable and not any("your server" in e.text for e in (await run.status()).events)


async def test_a_missing_package_stops_the_run_only_if_it_is_declared(activities):
    files = {"requirements.txt": "", "requirements-docs.txt": "Python-Shiny_Docs>=2\n"}
    commit(activities.repo, files)
    _, checked = await at_the_base(activities, "python -c 'import shiny_docs'")
    assert checked.stops and "pip install 'Python-Shiny_Docs>=2'" in checked.unrunnable
    assert not (await at_the_base(activities, "python -c 'import shop_totals'"))[1].unrunnable


@pytest.mark.parametrize("entry", ['"main": "dist/index.js"', '"exports": "./dist/index.js"'])
async def test_a_workspace_package_that_is_built_in_the_checkout_is_named(activities, bwrap, entry):
    """The lock also holds a published copy of that package, which is no reason to install."""
    repo, published = activities.repo, {"bench/node_modules/core": {"version": "1.0.0"}}
    files = {
        "package.json": '{"workspaces": ["core"], "dependencies": {"core": "*"}}',
        "package-lock.json": json.dumps({"packages": published}),
        "core/package.json": f'{{"name": "core", "version": "2.0.0", "scripts": {{"build": "x"}}, {entry}}}',
        ".gitignore": "node_modules\ndist\n",
    }
    commit(repo, files)
    write(repo, {"core/dist/index.js": "", "node_modules/.package-lock.json": "{}"})
    (repo / "node_modules/core").symlink_to("../core")

    (found,) = compare(repo, "--check", """node -e 'require("core")'""")[1]["comparisons"]
    (obstacle,) = found["obstacles"]
    assert found["stops_a_run"] and obstacle["subject"].startswith("core/dist") and not obstacle["setting"]
    assert "(cd core && npm run build) && node" in obstacle["advice"]
    assert not (activities.home / "environments").exists()


def test_parameters_that_differ_on_each_run_are_no_difference():
    def differing(own, boxed):
        check = CheckResult(command="pytest", exit_code=0, excerpt="", output="", seconds=0, timed_out=False)
        tests = ExecutedTests(outcomes=own), ExecutedTests(outcomes=boxed)
        return [each.test for each in Comparison.of((check, check), tests, []).differing]

    assert differing({"t[10:01]": "passed"}, {"t[10:02]": "passed"}) == []
    assert differing({"t[10:01]": "passed"}, {"t[10:02]": "skipped"}) == ["t[10:01]", "t[10:02]"]
    assert differing({"t[a]": "passed", "t[b]": "failed"}, {"t[a]": "failed", "t[b]": "passed"})
    assert differing({"t[a]": "passed", "t[b]": "passed"}, {"t[a]": "passed"}) == ["t[b]"]
