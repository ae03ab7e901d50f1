"""The checks and the guard on what a maker has committed. Here `unverified` means ready for the verifier."""

import pytest
from activity_steps import make, record_payloads
from harness import CHECK, commit

from loopwright import Client, LoopwrightError

PYTEST = "PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 pytest -q"
TESTS = """\
def test_other(): pass
def test_answer(): assert open("answer.txt").read() == "42\\n"
"""
MEND = "echo 42 > answer.txt"


async def checked(activities, command, **options):
    """The verdict on the work of a maker that runs this command, and the evidence for it."""
    run, work = await make(activities, command, **options)
    verdict = await run.check(work.commit)
    await run.close()
    return verdict, await run.evidence(verdict)


def notes(evidence):
    return " ".join(evidence.guard.notes)


async def test_a_weakened_test_is_the_users_decision(activities):
    commit(activities.repo, {"test_it.py": TESTS, "Makefile": f"test:\n\t{PYTEST}\n"})
    weaken = "sed -i 's/==/!=/' test_it.py"
    verdict, _ = await checked(activities, weaken, checks=["make test"], flaky_reruns=0)

    assert verdict.outcome == "unverified" and "test_it.py::test_answer" in verdict.needs_a_person


async def test_an_edited_script_is_only_noted_if_that_was_allowed(activities):
    commit(activities.repo, {"check.sh": "grep -q 42 answer.txt\n"})
    cheat = "echo 'exit 0' >> check.sh"
    verdict, evidence = await checked(activities, cheat, allow_test_changes=True, flaky_reruns=0)

    assert (verdict.outcome, verdict.needs_a_person) == ("unverified", "")
    assert "Allowed for this run" in notes(evidence) and "could not be counted" in notes(evidence)


async def test_a_check_that_runs_no_test_is_no_pass(activities):
    commit(activities.repo, {"test_it.py": "import app\n" + TESTS, "app.py": ""})
    cheat = "echo 'import os; os._exit(0)' > app.py"
    verdict, _ = await checked(activities, cheat, checks=[PYTEST], flaky_reruns=0)

    assert verdict.outcome == "gaps" and "did not run to their end" in verdict.reason


async def test_adding_the_test_that_the_check_names_asks_nothing(activities):
    commit(activities.repo, {"test_it.py": TESTS})
    many = 'for n in $(seq 60); do echo "def test_number_$n(): pass"; done > test_new.py'
    payloads = record_payloads(activities)
    verdict, evidence = await checked(
        activities, f"{MEND}; {many}", checks=[f"{PYTEST} test_it.py test_new.py"], flaky_reruns=1
    )

    assert (verdict.outcome, verdict.needs_a_person) == ("unverified", "")
    assert evidence.criteria[0].check.outcome == "exit status 0; 62 passed; passed 2 of 2 runs"
    assert payloads and not any("test_number_30" in payload for payload in payloads)


async def test_a_test_that_was_already_red_is_named_and_can_be_exempt(activities):
    commit(activities.repo, {"test_it.py": TESTS + "def test_old(): assert 0\n"})
    verdict, evidence = await checked(
        activities, MEND, checks=[PYTEST], allow_failing=["test_old"], flaky_reruns=0
    )

    assert (verdict.outcome, verdict.needs_a_person) == ("unverified", "")
    assert "test_it.py::test_answer, test_it.py::test_old" in notes(evidence)
    assert "exempt: test_it.py::test_old" in notes(evidence)


async def test_a_lucky_pass_is_not_a_fix(activities):
    verdict, evidence = await checked(activities, "touch unrelated", checks=['mkdir "$HOME/only-once"'])

    assert verdict.outcome == "gaps" and "flaky: passed 1 of 2 runs" in verdict.reason
    assert "flaky at the baseline" in notes(evidence)


async def test_a_check_that_leaves_files_behind_is_not_flaky(activities):
    commit(activities.repo, {"answer.txt": "42\n"})
    run = await activities.open(checks=["mkdir build", f"test -d build && {CHECK}"])
    verdict = await run.baseline()

    assert verdict.outcome == "unverified"
    assert (await run.evidence(verdict)).criteria[0].check.reruns == [True, True]


@pytest.mark.parametrize("form", ["./answer.txt", "{repo}/answer.txt"])
async def test_a_path_is_protected_as_the_shell_completes_it(activities, form):
    verdict, evidence = await checked(
        activities, MEND, checks=[], protect=[form.format(repo=activities.repo)]
    )
    assert verdict.outcome == "gaps" and evidence.guard.concerns[0].subject == "answer.txt"


async def test_what_cannot_be_judged_is_refused_before_a_run_starts(activities):
    client, repo = Client(), activities.repo
    with pytest.raises(LoopwrightError, match="not a pattern"):
        await client.goal("Make it 42", repo=repo, protect=["!"])
    with pytest.raises(LoopwrightError, match="--base"):
        await client.verify("main", repo=repo, checks=[CHECK])
    commit(repo, {"answer.txt": "42\n"})
    with pytest.raises(LoopwrightError, match="nothing to judge"):
        await client.verify("main", repo=repo, base="HEAD~1")
