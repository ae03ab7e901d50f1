"""Whose manifests a run follows, and what becomes of the packages that a maker asks for."""

import os

from activity_steps import make
from harness import commit, git
from in_process import json_here
from package_managers import make_programs, make_venv, node_modules, package_json

from loopwright.domain.runs.requests import VerifyRequest
from loopwright.domain.verify.checks import CheckResult
from loopwright.domain.verify.schema import CheckCall, VerifyTask
from loopwright.settings import load_settings
from loopwright.testing import bash, by_turn, call

NEEDS_SHINY = {"checks": ["python -m shiny"], "flaky_reruns": 0}


def asking_for(package):
    return call("request_install", packages=[package], reason="It helps")


def python_project(repo, files):
    commit(repo, {".gitignore": ".venv\n"} | files)
    make_venv(repo / ".venv")


async def verify(activities, **options):
    run = await activities.open("Check it", kind=VerifyRequest, flaky_reruns=0, **options)
    return run, await run.check(run.opened.start.commit)


async def test_an_approved_package_is_declared_and_its_result_lands(activities):
    python_project(activities.repo, {"pyproject.toml": '[project]\nname = "a"\ndependencies = []\n'})
    activities.script(maker=by_turn(asking_for("shiny"), "Done."))
    run = await activities.open(allow_deps=True, **NEEDS_SHINY)
    await run.converse()
    work = await run.save()
    assert 'dependencies = ["shiny"]' in activities.show(work, "pyproject.toml")
    # The base may still be rerun after the install, which must not reach it.
    base = VerifyTask.of_base(run.opened).but(beside_a_maker=True, reuses=False)
    checking = base.checking(run.run.workspace("late", base.commit), "checks", {})
    late = await activities.call("run_check", CheckCall(checking=checking, criterion=checking.criteria[0]))
    assert not (await activities.store.load(late.result, CheckResult)).passed
    assert (await run.check(work.commit)).outcome == "unverified"
    await run.close("verified")

    commit(activities.repo, {"today": "new"})
    for options in ({"lands": [run.run.id], "base": "HEAD"}, {"ref": work.branch}):
        _, verdict = await verify(activities, checks=NEEDS_SHINY["checks"], **options)
        assert verdict.outcome == "unverified", verdict.reason


async def test_a_package_that_no_manifest_names_is_a_gap(activities):
    python_project(activities.repo, {"requirements.txt": ""})
    activities.script(maker=by_turn(asking_for("shiny"), bash("echo '# shiny' > requirements.txt"), "Done."))
    run = await activities.open(allow_deps=True, **NEEDS_SHINY)
    await run.converse()

    verdict = await run.check((await run.save()).commit)
    assert verdict.outcome == "gaps" and "Declare it in requirements.txt" in verdict.reason


async def test_only_what_the_base_declares_needs_no_approval(activities):
    python_project(activities.repo, {"requirements-docs.txt": "shiny"})
    edit = bash("python -m shiny; echo other >> requirements-docs.txt")
    activities.script(maker=by_turn(asking_for("Shiny"), edit, asking_for("other"), "Done."))
    run = await activities.open(**NEEDS_SHINY)
    task, questions = run.agent(), []
    for _ in range(3):
        task.after_reply(reply := await run.turn(task))
        result = await activities.call("use_tool", task.next_call(reply, 0))
        questions.append(bool(result.question))
        if not result.question:
            task.after_tools([result])

    assert questions == [False, False, True] and "shiny-1" in activities.requests("maker")[2].last


async def test_verify_follows_a_persons_manifests_and_never_a_makers(activities, tmp_path, monkeypatch):
    repo, check = activities.repo, "test -e node_modules/right"
    monkeypatch.setenv("PATH", f"{make_programs(tmp_path / 'programs')}:{os.environ['PATH']}")
    commit(repo, {".gitignore": "node_modules\n", "package.json": package_json(left="1")})
    for path, text in node_modules(left="1").items():
        (repo / path).parent.mkdir(parents=True)
        (repo / path).write_text(text)
    both = package_json(left="1", right="1")
    made, work = await make(activities, f"echo '{both}' > package.json", checks=[check])
    await made.close("stalled")

    assert (await verify(activities, ref=work.branch, checks=[check]))[1].outcome == "gaps"
    assert (await (await activities.open(base=work.branch, checks=[check])).baseline()).outcome == "gaps"
    assert not list(activities.home.glob("environments/*"))

    git(repo, "branch", "adopted", work.branch)
    run, verdict = await verify(activities, ref="adopted", checks=[check])
    assert verdict.outcome == "unverified"
    told = [event.text for event in (await run.status()).events if "Installing" in event.text]
    assert len(told) == 1 and "package.json" in told[0] and "right is missing" in told[0]


async def test_init_writes_the_setup_with_the_test_extra_unless_there_is_an_environment(activities):
    repo, setup = activities.repo, "pip install -e '.[tests]'"
    extras = '[project.optional-dependencies]\ntests = ["pytest", "freezegun"]\ndocs = ["sphinx"]'
    commit(repo, {"pyproject.toml": f'[build-system]\n[project]\nname = "a"\n{extras}'})
    assert json_here(repo, "init")["setup"] == load_settings(repo).setup == setup

    (repo / "loopwright.toml").unlink()
    make_venv(repo / ".venv")
    json_here(repo, "init")
    assert (
        load_settings(repo).setup is None and f'# setup = "{setup}"' in (repo / "loopwright.toml").read_text()
    )
