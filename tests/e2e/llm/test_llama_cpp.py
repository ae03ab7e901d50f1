"""A goal against a real llama.cpp server, over each of its APIs: infra/test-local-model MODEL.gguf

A tiny model calls no tool by itself, so the server gets a chat template that shows it each reply to give.
All else is real: the server reads our requests, samples the model, and parses and streams its tool calls.
"""

import json
import os
import socket
import subprocess
import time
from pathlib import Path

import httpx2
import pytest
from harness import CHECK, git, make_repo, run_cold

pytestmark = [pytest.mark.local_model, pytest.mark.timeout(1800)]

KEY = "a-local-key-1234"
CONFIG = """
tiers.all = "local"
learn = false
max_wait = "1m"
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
    command += ["--api-key", KEY, "-c", "8192", "-np", "1", "-t", "1", "--temp", "0"]
    command += ["--chat-template-file", str(Path(__file__).with_name("prompted.jinja"))]
    with (
        log.open("w") as output,
        subprocess.Popen(["nice", "-n", "3", *command], stdout=output, stderr=output) as process,
    ):
        try:
            while "listening" not in log.read_text() or httpx2.get(f"{url}/health").status_code != 200:
                assert process.poll() is None, log.read_text()
                time.sleep(0.2)
            yield url
        finally:
            process.kill()


@pytest.mark.parametrize("api", ["anthropic", "openai"])
def test_a_goal_is_made_and_verified(server, api, tmp_path, sandbox_mode):
    home, repo = tmp_path / "home", make_repo(tmp_path / "repo")
    home.mkdir()
    (home / "config.toml").write_text(CONFIG.format(api=api, url=server))
    own = {"LOOPWRIGHT_HOME": str(home), "LOOPWRIGHT_SANDBOX": sandbox_mode, "LOCAL_KEY": KEY}

    def cli(*arguments):
        return run_cold(list(arguments), repo, os.environ | own)

    try:
        done = cli("goal", "Make answer.txt hold 42", "--check", CHECK, "--max-iterations", "1", "--json")
        assert done.stdout, done.stderr
        run = json.loads(done.stdout)
        print(cli("logs", run["id"]).stdout, cli("status", run["id"]).stdout)
    finally:
        cli("down")
    assert run["status"] == "verified" and git(repo, "show", f"{run['branch']}:answer.txt") == "42"
    assert {cost["role"] for cost in run["costs"] if cost["usage"]["output"]} == {"maker", "verifier"}
