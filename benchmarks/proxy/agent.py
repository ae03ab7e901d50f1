"""A maker that only times its calls: through the proxy, and straight to the model's server if it can."""

import json
import os
import sys
import time
from http.client import HTTPConnection

CODE = (
    'def total(rows):\n    """Add up the "amount" column."""\n    return sum(row["amount"] for row in rows)\n'
)
TOOLS, RESULTS = 12, 40
SCHEMA = {"type": "object", "properties": {f"field{n}": {"type": "string"} for n in range(8)}}
PATHS = {"messages": "/v1/messages", "responses": "/v1/responses", "chat": "/v1/chat/completions"}


def request(wire: str, stream: bool, number: int) -> bytes:
    """Make about 100 kB: twelve tools and forty of their results, of which the last is new."""
    tools = [{"name": f"tool{n}", "description": CODE * 8} for n in range(TOOLS)]
    ids, output = [*(f"call_{n}" for n in range(RESULTS - 1)), f"new_{number}"], CODE * 18
    given, turns = {"command": "cat total.py"}, [{"role": "user", "content": "Go on."}]
    for each in ids:
        function = {"name": "tool0", "arguments": json.dumps(given)}
        turns += {
            "messages": [
                {
                    "role": "assistant",
                    "content": [{"type": "tool_use", "id": each, "name": "tool0", "input": given}],
                },
                {
                    "role": "user",
                    "content": [{"type": "tool_result", "tool_use_id": each, "content": output}],
                },
            ],
            "responses": [
                {"type": "function_call", "call_id": each, **function},
                {"type": "function_call_output", "call_id": each, "output": output},
            ],
            "chat": [
                {"role": "assistant", "tool_calls": [{"type": "function", "id": each, "function": function}]},
                {"role": "tool", "tool_call_id": each, "content": output},
            ],
        }[wire]
    body = {
        "messages": {"messages": turns, "tools": [tool | {"input_schema": SCHEMA} for tool in tools]},
        "responses": {
            "input": turns,
            "tools": [tool | {"type": "function", "parameters": SCHEMA} for tool in tools],
        },
        "chat": {
            "messages": turns,
            "tools": [{"type": "function", "function": tool | {"parameters": SCHEMA}} for tool in tools],
        },
    }[wire]
    return json.dumps(body | {"model": os.environ["MAKER_MODEL"], "stream": stream}).encode()


def timed(server: HTTPConnection, wire: str, body: bytes) -> float:
    began = time.perf_counter()
    server.request("POST", PATHS[wire], body, {"x-api-key": os.environ["ANTHROPIC_API_KEY"]})
    response = server.getresponse()
    data = response.read()
    seconds = time.perf_counter() - began
    return seconds if response.status == 200 else sys.exit(data.decode())


def main(calls: int, pause: float, direct: str) -> None:
    servers = {"proxied": HTTPConnection(os.environ["ANTHROPIC_BASE_URL"].removeprefix("http://"))}
    if direct:
        servers["direct"] = HTTPConnection(direct)
    seconds: dict[str, dict[str, list[float]]] = {way: {} for way in servers}
    kinds = [(wire, stream) for wire in PATHS for stream in (True, False)] * calls
    for number, (wire, stream) in enumerate(kinds):
        body, kind = request(wire, stream, number), f"{wire}, {'streamed' if stream else 'whole'}"
        for way, server in servers.items():
            time.sleep(pause if way == "proxied" else 0.01)
            seconds[way].setdefault(kind, []).append(timed(server, wire, body))
    report = {"model": os.environ["MAKER_MODEL"], "messages": [], "metadata": {"seconds": seconds}}
    timed(servers["proxied"], "messages", json.dumps(report).encode())


if __name__ == "__main__":
    main(int(sys.argv[1]), float(sys.argv[2]), sys.argv[3])
