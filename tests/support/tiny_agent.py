"""An outside agent as a user might write one. It runs the commands that a model asks for."""

import json
import os
import subprocess
import sys
from http.client import HTTPConnection
from pathlib import Path

BASH = {"name": "bash", "input_schema": {"type": "object", "properties": {"command": {"type": "string"}}}}
STATE = Path.home() / f"{os.environ['MAKER_SESSION']}.json"


def ask(messages):
    body = {"model": os.environ["MAKER_MODEL"], "max_tokens": 4000, "tools": [BASH], "messages": messages}
    headers = {"x-api-key": os.environ["ANTHROPIC_API_KEY"], "anthropic-version": "2023-06-01"}
    server = HTTPConnection(os.environ["ANTHROPIC_BASE_URL"].removeprefix("http://"))
    server.request("POST", "/v1/messages", json.dumps(body | {"system": "You are the maker."}), headers)
    reply = json.load(server.getresponse())
    return reply["content"] if "content" in reply else sys.exit(reply["error"]["message"])


def result_of(call):
    done = subprocess.run(call["input"]["command"], shell=True, capture_output=True, text=True)
    return {"type": "tool_result", "tool_use_id": call["id"], "content": done.stdout + done.stderr or "ok"}


messages = json.loads(STATE.read_text()) if os.environ["MAKER_RESUMES"] else []
said = sys.stdin.read()
while said:
    messages.append({"role": "user", "content": said})
    STATE.write_text(json.dumps(messages))
    messages.append({"role": "assistant", "content": ask(messages)})
    said = [result_of(block) for block in messages[-1]["content"] if block["type"] == "tool_use"]
STATE.write_text(json.dumps(messages))
