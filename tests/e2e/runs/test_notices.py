"""The notifier, against a webhook on loopback."""

import pytest
from harness import reaches, until

pytestmark = pytest.mark.usefixtures("lean")


async def test_the_user_hears_of_a_wait_and_an_ending_and_a_failing_notifier_is_only_a_warning(
    world, webhook
):
    run = await world.start("Tell @channel and <!here>", require_approval=True)

    def heard():
        return [message for message in webhook.received if run.id in message["title"]]

    await until(heard)
    webhook.answer = 500
    await run.approve()
    await (await world.temporal()).get_workflow_handle(run.id).result()

    status, (waiting, *_, ended) = await run.status(), heard()
    assert status.status == "verified" and "Could not notify" in status.events[-1].text
    assert "SECRET-PATH" not in status.model_dump_json()
    assert "waiting" in waiting["title"] and "loopwright approve" in waiting["message"]
    assert "verified" in ended["title"] and "channel" in ended["message"]
    assert "@channel" not in ended["message"] and "<!here>" not in ended["message"]


async def test_the_user_hears_of_a_refused_start_and_of_a_workflow_that_temporal_ended(world, webhook):
    temporal, asking = await world.temporal(), await world.start(require_approval=True)
    await temporal.start_workflow("Goal", {"goal": "Tidy up"}, id="no-repo", task_queue="loopwright")
    await reaches(asking, "waiting")
    await temporal.get_workflow_handle(asking.id).terminate()

    def heard(title):
        return next((each["message"] for each in webhook.received if title in each["title"]), None)

    assert "`repo` is missing" in await until(lambda: heard("no-repo: error"))
    assert "terminated" in await until(lambda: heard(f"{asking.id}: error"))
