"""A run's meter on a loopback port, with the test as its agent."""

import asyncio
import contextlib
import json

import httpx2

from loopwright.activities.agent.metering import Meters
from loopwright.adapters.llm.endpoints import Endpoints
from loopwright.adapters.llm.forwarding import Upstream
from loopwright.adapters.sandbox.dialling import Connection
from loopwright.domain.llm.transcripts import Preamble
from loopwright.settings import load_settings

MODEL = "claude-sonnet-5-6"
HELLO = {"model": MODEL, "max_tokens": 4000, "messages": [{"role": "user", "content": "Hello"}]}


class StillOpen:
    async def notice_ending(self, *_):
        return True


class Launch:
    def __init__(self, meter, http, port):
        self.meter, self.http, self.port = meter, http, port

    async def post(self, path="/v1/messages", **fields):
        return await self.http.post(path, json=HELLO | fields)

    async def refused(self, **fields):
        response = await self.post(**fields)
        assert (response.status_code, response.json()["error"]["type"]) == (403, "permission_error")
        return response.json()["error"]["message"]


class MeteredRun:
    def __init__(self, activities, run):
        self.run, self.store, self.turn = run, activities.store, run.agent().next_turn()

    @contextlib.asynccontextmanager
    async def launch(self, most_calls=100, **settings):
        key, settings = self.turn.conversation.key, load_settings(**settings)
        await self.store.write(
            lambda tx: tx.transcripts.begin(key, self.run.run, "maker", Preamble(system="", tools=[]))
        )
        upstream = Upstream(Endpoints(settings), settings.provider)
        meter = Meters(self.store, StillOpen(), upstream).open(await self.run.spec(), self.turn, most_calls)
        server = await asyncio.start_server(lambda *pair: meter.serve(Connection(*pair)), "127.0.0.1", 0)
        port = server.sockets[0].getsockname()[1]
        headers = {"x-api-key": meter.key}
        http = httpx2.AsyncClient(
            base_url=f"http://127.0.0.1:{port}", headers=headers, timeout=60, verify=False
        )
        with contextlib.closing(server):
            async with contextlib.AsyncExitStack() as exits, meter, http:
                exits.push_async_callback(upstream.close)
                yield Launch(meter, http, port)

    async def entries(self):
        return await self.store.read(lambda tx: tx.transcripts.entries(self.turn.conversation.key))

    async def account(self):
        return await self.store.read(lambda tx: tx.ledger.account(self.run.key))


def answer(status, body, **headers):
    """Write an HTTP response, which ends with its connection."""
    lines = "".join(f"{name.replace('_', '-')}: {value}\r\n" for name, value in headers.items())
    text = body if isinstance(body, str) else json.dumps(body)
    return f"HTTP/1.1 {status} X\r\n{lines}connection: close\r\n\r\n{text}".encode()


@contextlib.asynccontextmanager
async def raw_server(monkeypatch):
    """Stand in for the API with answers that the stand-in would not give. Each is a list of parts.

    A part is bytes to send, or an event to wait for.
    """

    async def serve(reader, writer):
        with contextlib.closing(writer):
            head = (await reader.readuntil(b"\r\n\r\n")).decode().lower()
            body = await reader.readexactly(int(head.partition("content-length:")[2].split()[0]))
            server.seen.append((head, json.loads(body)))
            for part in server.answers.pop(0):
                await (
                    part.wait() if isinstance(part, asyncio.Event) else writer.write(part) or writer.drain()
                )

    with contextlib.closing(await asyncio.start_server(serve, "127.0.0.1", 0)) as server:
        server.seen, server.answers = [], []
        server.url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
        yield server
