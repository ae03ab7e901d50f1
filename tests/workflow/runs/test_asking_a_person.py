"""A verifier leaves the decision to a person."""

from harness import CHECK, FIXER, reaches

from loopwright import Client
from loopwright.testing import after_trying, steps, verdict


def asks_a_person(request):
    return verdict(request, needs_human=True)


async def test_the_verifier_can_leave_it_to_a_person(real_flow):
    real_flow.script(maker=FIXER, verifier=asks_a_person)
    done = await real_flow.cli("goal", "Make it 42", "--check", CHECK, "--id", "asked")
    assert done.returncode == 3 and "has to decide" in done.stdout and "+42" in done.stdout

    await real_flow.cli("reject", "asked", "--reason", "Not like that")
    result = await (await Client().get("asked")).result()
    assert result.status == "rejected" and "Not like that" in result.reason
    assert "has ended" in (await real_flow.cli("approve", "asked")).stderr


async def test_steering_answers_a_question_and_a_rejection_outlives_its_run(real_flow):
    real_flow.script(maker=FIXER, verifier=steps(asks_a_person, asks_a_person, after_trying(verdict)))
    run = await Client().goal("Make the answer 42", repo=real_flow.repo, checks=[CHECK], retention="zero")
    await reaches(run, "waiting")
    await run.steer("I meant this")
    await reaches(run, lambda status: status.requests and status.iterations == 2)
    await run.reject(reason="Too clever")
    await run.result()

    again = await reaches(await run.continue_(), "waiting")
    assert "Too clever" in real_flow.requests("maker")[-1].text
    assert any("retention" in event.text for event in again.events)
