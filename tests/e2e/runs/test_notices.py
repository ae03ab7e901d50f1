"""The notifier, against a webhook on loopback."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from harness import until


@pytest.fixture
def webhook(world):
    class Hook(BaseHTTPRequestHandler):
        def do_POST(self):
            server.received.append(json.loads(self.rfile.read(int(self.headers["content-length"]))))
            self.send_response(server.answer)
            self.end_headers()

    server = ThreadingHTTPServer(("127.0.0.1", 0), Hook)
    server.received, server.answer = [], 200
    threading.Thread(target=server.serve_forever).start()
    config = world.home / "config.toml"
    config.write_text(f'notify = ["json://127.0.0.1:{server.server_port}/SECRET-PATH"]')
    yield server
    config.unlink()
    server.shutdown()


async def test_the_user_hears_when_a_run_waits_and_when_it_ends(world, webhook):
    run = await world.start("Tell @channel and <!here>", require_approval=True)

    def heard():
        return [message for message in webhook.received if run.id in message["title"]]

    await until(heard)
    await run.approve()
    await until(lambda: len(heard()) == 2)

    waiting, ended = heard()
    assert "waiting" in waiting["title"] and "loopwright approve" in waiting["message"]
    assert "verified" in ended["title"] and "channel" in ended["message"]
    assert "@channel" not in ended["message"] and "<!here>" not in ended["message"]


async def test_a_failing_notifier_is_only_a_warning(world, webhook):
    webhook.answer = 500
    run = await world.start()
    await (await world.temporal()).get_workflow_handle(run.id).result()
    status = await run.status()

    assert status.status == "verified" and "Could not notify" in status.events[-1].text
    assert "SECRET-PATH" not in status.model_dump_json()
