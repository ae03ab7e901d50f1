"""Short ways to talk to the stand-in through the real SDK."""

from contextlib import contextmanager

import anthropic

from loopwright.testing import StandIn

MODEL = "claude-sonnet-5-6"
MARK = {"type": "ephemeral"}
HOUR = {"type": "ephemeral", "ttl": "1h"}


@contextmanager
def serving(script="Fine.", **options):
    with (
        StandIn(script, **options) as server,
        anthropic.Anthropic(base_url=server.url, api_key=server.api_key, max_retries=0) as client,
    ):
        yield server, client


def stream(client, messages=None, model=MODEL, max_tokens=2000, **fields):
    messages = [user("Hello")] if messages is None else messages
    return client.messages.stream(model=model, max_tokens=max_tokens, messages=messages, extra_body=fields)


def ask(client, messages=None, **fields):
    with stream(client, messages, **fields) as events:
        return events.get_final_message()


def text(words, **fields):
    return {"type": "text", "text": words, **fields}


def user(*content):
    return {"role": "user", "content": [text(item) if isinstance(item, str) else item for item in content]}


def assistant(*content):
    return {**user(*content), "role": "assistant"}


def said(message):
    return assistant(*(block.to_dict() for block in message.content))


def use(call_id="a"):
    return {"type": "tool_use", "id": call_id, "name": "bash", "input": {}}


def result(call_id="a", **fields):
    return {"type": "tool_result", "tool_use_id": call_id, "content": "done", **fields}


def tool(name="bash", **fields):
    return {"name": name, "input_schema": {"type": "object", "additionalProperties": False}, **fields}
