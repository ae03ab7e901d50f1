"""Whose issues and comments fire a routine, when the gateway can ask GitHub."""

from fake_github import REPOSITORY
from nightly import QUICK, Nightly
from webhooks import comment, deliver, in_process, issue


def written(make, login, association):
    event, payload = make(user={"login": login}, author_association=association)
    return event, payload | {"repository": {"id": 1, "full_name": REPOSITORY}}


async def test_permission_decides_and_not_the_association_that_a_webhook_shows(real_flow, github):
    routine = Nightly(real_flow)
    real_flow.hold("prepare_launch")
    real_flow.local_activities = False
    await routine.add(
        QUICK, github=[{"repository": REPOSITORY, "event": event} for event in ("issues", "issue_comment")]
    )
    github.roles = {"private": "maintain", "reader": "triage"}
    github.refused["ghost/permission"] = 404
    async with in_process() as http:
        for make in (issue, comment):
            for login, association, code in [
                ("private", "NONE", 202),
                ("reader", "MEMBER", 200),
                ("stranger", "CONTRIBUTOR", 200),
                ("helper[bot]", "NONE", 200),
                ("ghost", "NONE", 200),
            ]:
                answer = await deliver(http, written(make, login, association), f"{make.__name__}-{login}")
                assert (answer.status_code, "may not write" in answer.text) == (code, code == 200), login

        for fault in (502, 403):
            github.faults = [(fault, {"message": "No"}, {})]
            assert (await deliver(http, written(comment, "owner", "OWNER"))).status_code == 202
            failed = await deliver(http, written(comment, "reader", "MEMBER"), "again")
            assert failed.status_code == 503 and str(fault) in failed.json()["detail"]
