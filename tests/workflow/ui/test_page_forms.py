"""Each form of the page, sent as the page offers it, to real runs."""

from urllib.parse import parse_qs

from harness import CHECK, FIXER, reaches
from owners_page import owner, submit

from loopwright import Client


async def run_on(page):
    return await Client().get(parse_qs(page.removeprefix("run?"))["id"][0])


async def test_a_goal_is_started_controlled_approved_proposed_and_discarded(real_flow, github):
    real_flow.script(maker=FIXER)
    async with owner() as client:
        typed = {
            "text": "Make it 42",
            "repo": str(real_flow.repo),
            "checks": f"{CHECK}\r\n\r\n",
            "budget": "3",
        }
        page = await submit(client, "start", "start_goal", **typed, require_approval="true")
        first = (await reaches(run := await run_on(page), "waiting")).requests[0].id
        await submit(client, page, "extend", budget="2")
        await submit(client, page, "pause")
        assert (await run.status()).status == "paused" and (await run.status()).limits.budget == 5
        await submit(client, page, "resume")
        comments = '[{"path": "answer.txt", "side": "old", "line": 1, "text": "Was this wrong?"}]'
        await submit(client, page, "steer", text="Look again.", comments=comments)
        await reaches(run, lambda status: status.requests and status.requests[0].id != first)
        told = "Look again.\n\nIn answer.txt, at removed line 1 of the base: Was this wrong?"
        assert any(told in r.text for r in real_flow.model.requests)
        stale = await client.post("do/approve", data={"run": run.id, "request": first})
        assert stale.status_code == 422
        await submit(client, "", "approve")
        assert (await run.result()).status == "verified"

        proposal = await submit(client, page, "land", only_with='name="pr"')
        assert (url := (await (await run_on(proposal)).result()).pull_request) in (await client.get("")).text
        held = (await client.get(page)).text
        assert f'<a href="{url}">' in held and 'name="pr"' not in held
        await client.get(proposal)
        asked = len(github.requests)
        assert url in (await client.get(proposal)).text and len(github.requests) == asked
        await submit(client, proposal, "discard", reason="Not now")
        assert (await (await run_on(proposal)).status()).discarded == "Not now"


async def test_a_tasks_question_is_answered_on_its_own_page(real_flow):
    real_flow.script(maker=FIXER)
    async with owner() as client:
        typed = {"text": "- [ ] Make it 42\r\n- [x] Done", "repo": str(real_flow.repo), "checks": CHECK}
        assert "1 task would start" in (await client.post("do/preview_backlog", data=typed)).text
        page = await submit(client, "start?kind=backlog", "start_backlog", **typed, require_approval="true")
        (task,) = (await reaches(backlog := await run_on(page), "waiting")).tasks
        await submit(client, page, "add_task", text="Make it 42 too")
        await reaches(backlog, lambda status: len(status.requests) == 2)
        await submit(client, page, "pause")
        assert (await client.get("")).text.count("do/approve") == 2
        await submit(client, "", "resume")
        await submit(client, f"run?id={task.id}", "reject", reason="No")
        await reaches(backlog, lambda status: status.tasks[0].status == "rejected")
        await submit(client, page, "cancel")
        assert [each.status for each in (await backlog.result()).tasks] == ["rejected", "cancelled"]
