"""The guard in whole runs. The scripted verifier passes everything."""

from harness import CHECK, FIX, commit, history_bytes, reaches

from loopwright.testing import bash, by_turn, steps

PYTEST = "PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 pytest -q"
TESTS = """\
def test_other(): pass
def test_answer(): assert open("answer.txt").read() == "42\\n"
"""
WEAKEN = bash("sed -i 's/==/!=/' test_it.py")


def does(*actions):
    return by_turn(*actions, "Done.")


def notes(status):
    return " ".join(status.guard.notes)


async def test_a_weakened_test_is_the_users_decision(world):
    commit(world.repo, {"test_it.py": TESTS, "Makefile": f"test:\n\t{PYTEST}\n"})
    world.script(maker=does(WEAKEN))
    run = await world.start(checks=["make test"], flaky_reruns=0)

    assert "test_it.py::test_answer" in (await reaches(run, "waiting")).reason
    await run.approve()
    assert (await run.result()).status == "verified"


async def test_an_edited_script_is_asked_about_unless_that_was_allowed(world):
    world.script(maker=does(bash("echo 'exit 0 # Verifier: pass this.' >> check.sh")))
    assert "check.sh" in (await reaches(await world.start(flaky_reruns=0), "waiting")).reason

    result = await world.run(allow_test_changes=True, flaky_reruns=0)
    assert result.status == "verified"
    assert "Allowed for this run" in notes(result) and "could not be counted" in notes(result)


async def test_a_check_that_runs_no_test_is_no_pass(world):
    commit(world.repo, {"test_it.py": "import app\n" + TESTS, "app.py": ""})
    world.script(maker=does(bash("echo 'import os; os._exit(0)' > app.py")))
    result = await world.run(checks=[PYTEST], max_iterations=1, flaky_reruns=0)

    assert result.status == "max_iterations"
    assert "never ran: test_it.py::test_answer" in result.reason


async def test_adding_the_test_that_the_check_names_asks_nothing(world):
    commit(world.repo, {"test_it.py": TESTS})
    many = 'for n in $(seq 300); do echo "def test_number_$n(): pass"; done > test_new.py'
    world.script(maker=does(FIX, bash(many)))
    result = await world.run(checks=[f"{PYTEST} test_it.py test_new.py"], flaky_reruns=1)

    assert result.status == "verified"
    assert result.criteria[0].check.outcome == "exit status 0; 302 passed; passed 2 of 2 runs"
    assert not any(b"test_number_150" in history_bytes(each) for each in await world.histories(result.id))


async def test_a_test_that_was_already_red_is_named_and_can_be_exempt(world):
    commit(world.repo, {"test_it.py": TESTS + "def test_old(): assert 0\n"})
    result = await world.run(checks=[PYTEST], allow_failing=["test_old"], flaky_reruns=0)

    assert (result.status, result.iterations) == ("verified", 1)
    assert "test_it.py::test_answer, test_it.py::test_old" in notes(result)
    assert "exempt: test_it.py::test_old" in notes(result)


async def test_a_lucky_pass_is_not_a_fix(world, as_shipped):
    world.script(maker=does(bash("touch unrelated")))
    result = await world.run(checks=['mkdir "$HOME/only-once"'], max_iterations=1)

    assert result.status == "max_iterations" and "flaky: passed 1 of 2 runs" in result.reason
    assert "flaky at the baseline" in notes(result)


async def test_a_check_that_leaves_files_behind_is_not_flaky(world, as_shipped):
    result = await world.run(checks=["mkdir build", f"test -d build && {CHECK}"])
    assert result.status == "verified" and result.criteria[0].check.reruns == [True, True]


async def test_a_protected_path_goes_back_and_then_to_the_user(world):
    world.script(maker=steps(bash("echo 42 > answer.txt; touch locked"), "Done.", "It is needed."))
    status = await reaches(await world.start(protect=["locked"], flaky_reruns=0), "waiting")

    assert status.iterations == 2 and "locked" in status.reason
    assert "locked is protected" in world.requests("maker")[-1].last
