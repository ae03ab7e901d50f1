"""mini-swe-agent with its shipped configuration and no limits. Each line on its input is a task."""

import contextlib
import json
import sys

import litellm.cost_calculator  # mini-swe-agent expects it loaded, and litellm loads it lazily
from minisweagent.agents.default import DefaultAgent
from minisweagent.config import get_config_from_spec
from minisweagent.environments.local import LocalEnvironment
from minisweagent.models import get_model

from benchmarks.peers.task import MODEL

# The price list that litellm ships lacks the model, and it may not fetch a newer one.
PRICED_LIKE = "claude-sonnet-5-5"


def run(task: str) -> str:
    config = get_config_from_spec("mini.yaml")
    model = get_model(f"anthropic/{MODEL}", config["model"])
    agent = DefaultAgent(
        model, LocalEnvironment(**config["environment"]), **config["agent"] | {"cost_limit": 0}
    )
    return str(agent.run(task)["exit_status"])


if __name__ == "__main__":
    litellm.register_model({MODEL: litellm.model_cost[PRICED_LIKE]})
    print(json.dumps("ready"), flush=True)
    for line in sys.stdin:
        with contextlib.redirect_stdout(sys.stderr):
            ending = run(json.loads(line))
        print(json.dumps(ending), flush=True)
