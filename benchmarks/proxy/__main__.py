"""What does the metering proxy add to an outside agent's model call?

A real run's maker sends each request to the proxy and straight to the model's server by turns. The server
answers at once. The maker then runs again in the sandbox, from which only the proxy can be reached.

Each request has 100 kB, and is sent in each of the three APIs, streamed and whole. The figure is the median
time added to a call, which includes a write of the store to disk.
"""

import argparse
import asyncio
import json
import shlex
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from statistics import median, quantiles
from typing import Any

from tests.support.harness import World, make_repo, outside

from benchmarks.rig import Figure, at_least, main, progress
from loopwright.domain.common.errors import LoopwrightError

MOST_MS = 10
WORDS = ["word "] * 200
TEXT = "".join(WORDS)
_MESSAGE = {"type": "message", "content": [{"type": "output_text", "text": TEXT}]}
_USAGE = {"input_tokens": 25_000, "output_tokens": len(WORDS)}
_CHAT_USAGE = {"prompt_tokens": 25_000, "completion_tokens": len(WORDS)}
WHOLE = {
    "/v1/messages": {"content": [{"type": "text", "text": TEXT}], "stop_reason": "end_turn", "usage": _USAGE},
    "/v1/responses": {"output": [_MESSAGE], "usage": _USAGE},
    "/v1/chat/completions": {
        "choices": [{"message": {"content": TEXT}, "finish_reason": "stop"}],
        "usage": _CHAT_USAGE,
    },
}
EVENTS: dict[str, list[Any]] = {
    "/v1/messages": [
        {"type": "message_start", "message": {"usage": _USAGE}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        *(
            {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": word}}
            for word in WORDS
        ),
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": _USAGE},
        {"type": "message_stop"},
    ],
    "/v1/responses": [
        *({"type": "response.output_text.delta", "output_index": 0, "delta": word} for word in WORDS),
        {"type": "response.completed", "response": WHOLE["/v1/responses"]},
    ],
    "/v1/chat/completions": [
        *({"choices": [{"index": 0, "delta": {"content": word}}]} for word in WORDS),
        {"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}], "usage": _CHAT_USAGE},
    ],
}
STREAMS = {
    path: "".join(f"data: {json.dumps(each)}\n\n" for each in events) for path, events in EVENTS.items()
}

Seconds = dict[str, list[float]]


class Model(BaseHTTPRequestHandler):
    """It checks nothing, since the stand-in's checks would take longer than what is measured."""

    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True
    report: dict[str, Seconds] | None = None

    def do_POST(self) -> None:
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        Model.report = body.get("metadata", {}).get("seconds")
        data = (STREAMS[self.path] if body.get("stream") else json.dumps(WHOLE[self.path])).encode()
        self.send_response(200)
        self.send_header("content-type", "text/event-stream" if body.get("stream") else "application/json")
        self.send_header("content-length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_: object) -> None:
        pass


async def measure(world: World, arguments: argparse.Namespace, port: int, sandbox: str) -> dict[str, Seconds]:
    progress(f"Timing calls with the sandbox {sandbox}")
    direct = f"127.0.0.1:{port}" if sandbox == "none" else ""
    agent = [sys.executable, Path(__file__).with_name("agent.py"), arguments.calls, arguments.pause, direct]
    model = {"input": 1, "output": 1, "base_url": f"http://127.0.0.1:{port}/v1"}
    Model.report = None
    run = await world.start(
        **outside(shlex.join(map(str, agent))),
        model="instant",
        models={"instant": model},
        sandbox=sandbox,
        max_turns=arguments.calls * 6 + 5,
        max_iterations=1,
        budget=1000,
    )
    status = await run.result()
    if not Model.report:
        raise LoopwrightError(f"The maker did not finish its calls: {status.reason}")
    return Model.report


def added(proxied: Seconds, direct: Seconds, where: str) -> list[Figure]:
    more = {kind: [1000 * (each - median(direct[kind])) for each in times] for kind, times in proxied.items()}
    tenths = quantiles([each for times in more.values() for each in times], n=10)
    return [
        *(
            Figure(f"Added {where}: {kind} (ms)", median(times), at_most=MOST_MS)
            for kind, times in more.items()
        ),
        Figure(f"Added {where}: 10th percentile (ms)", tenths[0]),
        Figure(f"Added {where}: 90th percentile (ms)", tenths[-1]),
    ]


async def proxy(world: World, arguments: argparse.Namespace) -> list[Figure]:
    world.repo = await asyncio.to_thread(make_repo, world.home.parent / "repo")
    with ThreadingHTTPServer(("127.0.0.1", 0), Model) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        plain = await measure(world, arguments, server.server_port, "none")
        direct = plain["direct"]
        figures = [Figure("A direct call (ms)", 1000 * median(map(median, direct.values())))]
        figures += added(plain["proxied"], direct, "with no sandbox")
        if arguments.sandbox != "none":
            boxed = await measure(world, arguments, server.server_port, arguments.sandbox)
            figures += added(boxed["proxied"], direct, "in the sandbox")
        server.shutdown()
    return figures


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=at_least(5), default=30, help="of each of the six kinds")
    parser.add_argument("--pause", type=float, default=0.3, help="seconds between calls, as a command takes")
    main(proxy, parser)
