"""A goal against a real llama.cpp server, over each of its APIs: infra/test-local-model MODEL.gguf

A tiny model calls no tool by itself. So the server gets a chat template that has tools, and a grammar that
leaves the model a few replies. Everything between its tokens and the verdict is real.
"""

import json
import os
import socket
import subprocess
import time

import httpx2
import pytest
from harness import CHECK, git, make_repo, run_cold

pytestmark = [pytest.mark.local_model, pytest.mark.timeout(1800)]

KEY = "a-local-key-1234"
CONFIG = """
tiers.all = "local"
learn = false
describe_commits = false

[models.local]
api = "{api}"
base_url = "{url}"
api_key_env = "LOCAL_KEY"
input = 0
output = 0
context = 8192
max_output = 300
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    log, url = tmp_path_factory.mktemp("llama") / "server.log", f"http://127.0.0.1:{port}"
    command = [os.environ["LLAMA_SERVER"], "-m", os.environ["LLAMA_MODEL"], "--port", str(port), "--jinja"]
    command += ["--api-key", KEY, "-c", "8192", "-np", "1", "-t", "1", "--seed", "1"]
    with (
        log.open("w") as output,
        subprocess.Popen(["nice", *command], stdout=output, stderr=output) as process,
    ):
        try:
            while "listening" not in log.read_text() or httpx2.get(f"{url}/health").status_code != 200:
                assert process.poll() is None, log.read_text()
                time.sleep(0.2)
            yield url
        finally:
            process.kill()


@pytest.mark.parametrize("api", ["anthropic", "openai"])
def test_a_goal_reaches_an_ending_with_no_fault_of_the_wire(server, api, tmp_path, sandbox_mode):
    home, repo = tmp_path / "home", make_repo(tmp_path / "repo")
    home.mkdir()
    (home / "config.toml").write_text(CONFIG.format(api=api, url=server))
    own = {"LOOPWRIGHT_HOME": str(home), "LOOPWRIGHT_SANDBOX": sandbox_mode, "LOCAL_KEY": KEY}

    def cli(*arguments):
        return run_cold(list(arguments), repo, os.environ | own)

    try:
        goal = ["goal", "Make answer.txt hold 42", "--check", CHECK, "--max-iterations", "2"]
        cli(*goal, "--id", "local", "--detach")
        while (run := json.loads(cli("status", "local", "--json").stdout))["status"] == "running":
            time.sleep(15)
        print(cli("logs", "local").stdout, cli("status", "local").stdout)
    finally:
        cli("down")
    assert git
    assert run["costs"] and all(cost["usage"]["output"] for cost in run["costs"])
