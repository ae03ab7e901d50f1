"""Whole goals, in which a result needs evidence or a second verifier."""

import json

import pytest
from harness import FIXER, commit, reaches

from loopwright import Client
from loopwright.testing import after_trying, answer, bash, by_turn, call, steps, verdict

UNITTEST = "python -m unittest -q"
CALC = "def add(a, b):\n    return a - b\n"
TESTS = """\
import unittest
from calc import add

class Calc(unittest.TestCase):
    def test_zero(self):
        self.assertEqual(add(0, 0), 0)
"""
MEND = "sed -i 's/a - b/a + b/' calc.py"


def adding_a_test(line):
    return f"printf '    def test_more(self):\\n        {line}\\n' >> test_calc.py"


def is_second(request):
    return "doubt-1" in request.criteria


def verifiers(second_passes=True, summary="Fine."):
    """The first passes every change, and fails the base unless there is an answer."""

    def judge(request):
        nothing = "No file has been changed" in request.text and "<answer>" not in request.text
        if nothing or (is_second(request) and not second_passes):
            return verdict(request, {"goal": "add(2, 3) is not 5."})
        met = [{"id": name, "evidence": "Tried it.", "met": True} for name in request.criteria]
        return answer({"criteria": met, "summary": summary, "verdict": "PASS"})

    return after_trying(judge)


@pytest.fixture
def calc(real_flow):
    """Starts a goal on a project whose tests pass in spite of a bug."""
    commit(real_flow.repo, {"calc.py": CALC, "test_calc.py": TESTS, "AGENTS.md": "Never use tabs."})

    async def start(*maker, verifier=None, **options):
        real_flow.script(maker=steps(*maker), verifier=verifier or verifiers())
        return await Client().goal("Mend add", **{"repo": real_flow.repo, "checks": [UNITTEST]} | options)

    return start


async def test_a_fix_with_a_real_test_needs_one_verifier_and_says_why_it_can_be_believed(real_flow, calc):
    fix = bash(f"{MEND}; {adding_a_test('self.assertEqual(add(2, 3), 5)')}")
    remark, words = "add('a', 'b') now gives 'ab'.", "It subtracted."
    run = await calc(fix, words, verifier=verifiers(second_passes=False, summary=remark))
    result, summary = await run.result(), "1 test fails without the change and passes with it."

    assert (result.status, result.iterations, result.reason) == ("verified", 1, summary)
    judge = real_flow.requests("verifier")[-1]
    assert not any(map(is_second, real_flow.requests("verifier")))
    assert "Never use tabs." in judge.system and "test_more" in judge.text.partition(summary)[2][:80]
    assert "gap-1" in judge.criteria and "add(2, 3) is not 5." in judge.text and words not in judge.text

    shown = await real_flow.json("status", run.id)
    assert (shown["proof"]["level"], shown["proof"]["doubts"]) == ("tested", [])
    changes = [(each["path"], each["added"], each["removed"]) for each in shown["changes"]]
    assert changes == [("calc.py", 1, 1), ("test_calc.py", 2, 0)]
    page = real_flow.home / "page.html"
    await real_flow.cli("report", run.id, "--output", page)
    texts = [(await real_flow.cli(command, run.id)).stdout for command in ("status", "receipt")]
    for text in (*texts, page.read_text().replace("&#39;", "'")):
        assert all(part in text for part in (summary, "test_calc.py", words, remark))


@pytest.mark.parametrize("second_passes", [False, True])
async def test_tests_that_prove_nothing_go_back_once_and_then_to_a_second_verifier(
    real_flow, calc, second_passes
):
    idle = bash(f"sed -i 's/a - b/abs(a - b)/' calc.py; {adding_a_test('assert True')}")
    run = await calc(idle, "Done.", verifier=verifiers(second_passes), max_iterations=2)
    result = await run.result()

    assert "The new tests prove nothing" in real_flow.requests("maker")[-1].last
    second = real_flow.requests("verifier")[-1]
    assert is_second(second) and second.model == "claude-opus-5-6"
    assert (result.status, result.iterations) == ("verified" if second_passes else "max_iterations", 2)
    if second_passes:
        assert result.reason == "Judged by two verifiers; no check tells the result from the base."
        assert (result.proof.level, len(result.proof.doubts)) == ("judged", 1)
    else:
        assert result.proof is None


@pytest.mark.parametrize(
    "again",
    [
        call("submit", answer="I have fixed it."),
        call("remember", kind="fact", text="It adds."),
        bash("echo >> calc.py; sed -i '1s/$/  /' calc.py"),
    ],
)
async def test_a_tree_that_failed_does_not_pass_by_luck(real_flow, calc, again):
    fails_once = after_trying(steps(lambda request: verdict(request, {"goal": "Not mended."}), verdict))
    result = await (await calc(again, "Done.", verifier=fails_once, max_stalls=1)).result()
    assert result.status == "stalled" and len(real_flow.requests("verifier")) == 2


async def test_a_blank_line_is_judged_if_that_was_the_gap(calc):
    gap = {"goal": "calc.py lacks a blank line at its end."}
    fails_once = after_trying(steps(lambda request: verdict(request, gap), verdict))
    result = await (await calc(bash("echo >> calc.py"), "Done.", verifier=fails_once)).result()
    assert result.status == "verified" and "The same files failed earlier" in result.proof.doubts[-1]


async def test_an_answer_passes_with_two_verifiers_who_see_the_makers_notes_as_claims(real_flow, calc):
    claim = call("remember", kind="fact", text="add is proven right.")
    result = await (await calc(claim, call("submit", answer="It subtracts."))).result()

    assert (result.status, result.proof.level, result.answer) == ("verified", "judged", "It subtracts.")
    before, _, after = real_flow.requests("verifier")[-1].text.partition("add is proven right.")
    assert (
        "unchecked claims" in before
        and before.count("<claims") == 1
        and after.lstrip().startswith("</claims>")
    )


async def test_a_check_that_was_flaky_once_is_in_doubt_for_the_rest_of_the_run(real_flow):
    """The check passes as many times in a row as the file `luck` says."""
    commit(real_flow.repo, {"luck": "0"})
    check = 'echo >> ~/runs; [ "$(wc -l < ~/runs)" -le "$(cat luck)" ]'
    real_flow.script(maker=steps(*(step for n in (1, 2, 99) for step in (bash(f"echo {n} > luck"), "Done."))))
    result = await (
        await Client().goal("Mend it", repo=real_flow.repo, checks=[check], flaky_reruns=1)
    ).result()

    assert (result.status, result.iterations, result.proof.level) == ("verified", 3, "judged")
    assert "was flaky in this run" in result.proof.doubts[0]


@pytest.mark.parametrize("untried", [verdict, by_turn(call("search_memory", query="answer"), verdict)])
async def test_a_pass_on_changed_code_counts_only_if_the_verifier_tried_it(real_flow, untried):
    real_flow.script(maker=FIXER, verifier=untried)
    result = await real_flow.run()

    assert result.status == "unverified" and "without running anything" in result.reason
    assert "without running anything" in real_flow.requests("verifier")[-1].text


async def test_a_second_verifier_must_answer_each_doubt(real_flow):
    def forgets_the_doubts(request):
        met = [{"id": "goal", "evidence": "Seen.", "met": True}]
        return answer({"criteria": met, "summary": "Fine.", "verdict": "PASS"})

    real_flow.script(maker=FIXER, verifier=after_trying(forgets_the_doubts))
    result = await real_flow.run(checks=[])
    assert (result.status, result.proof) == ("unverified", None) and "second verifier failed" in result.reason


@pytest.mark.parametrize(("flags", "status"), [([], "blocked"), (["--base", "HEAD"], "already_satisfied")])
async def test_edits_that_were_not_checked_are_not_called_satisfied(real_flow, flags, status):
    commit(real_flow.repo, {"answer.txt": "42\n"})
    (real_flow.repo / "answer.txt").write_text("broken")
    done = await real_flow.cli("goal", "Make it 42", "--check", "sh check.sh", *flags)

    assert done.stdout.startswith(status) and done.returncode == (status == "blocked")
    assert ("1 file (answer.txt) were not checked" in done.stdout) == (status == "blocked")


async def test_a_piece_that_drops_a_test_is_asked_about_though_its_siblings_add_others(real_flow):
    commit(real_flow.repo, {"calc.py": CALC, "test_calc.py": TESTS + "    def test_one(self): pass\n"})
    commands = {
        "Rename": "sed -i s/test_zero/check_zero/ test_calc.py",
        "Extend": "sed 's/test_/test_other_/; s/0), 0/-1), 1/' test_calc.py > test_other.py",
    }
    real_flow.script(
        maker=by_turn(lambda r: bash(next(c for g, c in commands.items() if g in r.last)), "Done.")
    )
    plan = real_flow.home / "plan.json"
    plan.write_text(json.dumps({"pieces": [{"id": goal.lower(), "goal": goal} for goal in commands]}))
    run = await Client().fanout("Tidy up", repo=real_flow.repo, checks=[UNITTEST], plan=plan)

    assert "test_zero is gone" in (await reaches(run, "waiting")).reason
    await run.cancel()
