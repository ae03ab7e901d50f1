"""Plans whose pieces tell the scripted maker what to run."""

import json

from loopwright import Client
from loopwright.testing import bash


def piece(name, command, *after, **more):
    """A piece whose goal tells the scripted maker what to run."""
    return {"id": name, "goal": f"RUN {command} END", "after": list(after), **more}


def obey(request):
    if "conflicts in" in request.text:
        return bash("printf 'one\\ntwo\\n' > shared")
    return bash(request.text.split("RUN ")[1].split(" END")[0])


async def fan_out(world, *pieces, **options):
    plan = json.dumps({"pieces": pieces}) if pieces else None
    return await Client().fanout("Do it all", repo=world.repo, plan_text=plan, **options)
