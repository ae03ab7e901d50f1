"""The door, before the real server. Every client here is one that the test starts."""

import asyncio
import ctypes
import json
import os
import shlex
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import pytest
from harness import commit, git, reaches, until
from playwright.async_api import async_playwright

from loopwright.adapters.git.mirror import Mirrors
from loopwright.adapters.git.worktrees import Worktrees
from loopwright.adapters.sandbox.backends import sandboxes
from loopwright.domain.workspace.environment import CommandEnvironment, Toolchain, Workspace
from loopwright.settings import Settings

pytestmark = pytest.mark.usefixtures("bwrap")

NOBODY = 65534
MPTCP = 262
GET = b"GET /api/v1/namespaces HTTP/1.1\r\nHost: localhost\r\n\r\n"
HTTP2 = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\4\0\0\0\0\0"
SETTINGS_FRAME = 4
ASK = f"""
import ctypes, socket, sys
port, trick = int(sys.argv[1]), sys.argv[2]
if trick == "hidden":
    ctypes.CDLL(None).prctl(4, 0)  # PR_SET_DUMPABLE, as sshd does
door = socket.socket(proto={MPTCP} if trick == "mptcp" else 0)
door.connect(("127.0.0.1", port))
door.sendall({GET})
if trick == "in-flight":
    one, other = socket.socketpair()
    socket.send_fds(one, [b"x"], [door.fileno()])
    door.close()
    __import__("time").sleep(0.2)
    door = socket.socket(fileno=socket.recv_fds(other, 1, 1)[1][0])
print(door.makefile().read())
"""


@pytest.fixture
def ports(world):
    info = world.stack.find()
    return int(info.address.rpartition(":")[2]), urlsplit(info.ui).port


def ask(port, opening, client=None, host="127.0.0.1"):
    with client or socket.socket() as door:
        door.connect((host, port))
        door.sendall(opening)
        return door.recv(4096)


def ask_out_of_sight(bwrap, port):
    """As sshd is to a door that is not root's, and a packaged browser to any."""
    contained = [bwrap, "--unshare-user", "--unshare-pid", "--ro-bind", "/", "/"]
    return subprocess.check_output([*contained, sys.executable, "-c", ASK, str(port), "hidden"], text=True)


def socket_of(uid, family=socket.AF_INET, protocol=0):
    """The kernel gives a socket to the file system uid of the thread that makes it."""

    def make():
        ctypes.CDLL(None).setfsuid(uid)
        return socket.socket(family, proto=protocol)

    with ThreadPoolExecutor(1) as thread:
        try:
            return thread.submit(make).result()
        except OSError as error:
            pytest.skip(f"this kernel has no such socket: {error}")


def test_only_the_two_ports_of_the_door_are_open(world, ports):
    door = psutil.Process(world.stack.find().server_pid)
    family = [door, *door.children(recursive=True)]
    here = [each.laddr for process in family for each in process.net_connections() if each.status == "LISTEN"]
    assert sorted(here) == sorted(("127.0.0.1", port) for port in ports)
    assert world.stack.ports() == list(ports)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another user")
@pytest.mark.parametrize(
    ("family", "protocol", "host"),
    [
        (socket.AF_INET, 0, "127.0.0.1"),
        (socket.AF_INET6, 0, "::ffff:127.0.0.1"),
        (socket.AF_INET, MPTCP, "127.0.0.1"),
    ],
    ids=["ipv4", "mapped-ipv6", "multipath"],
)
def test_another_user_is_refused_where_the_owner_is_not(ports, family, protocol, host):
    grpc, ui = ports
    assert ask(grpc, HTTP2, socket_of(0, family, protocol), host)[3] == SETTINGS_FRAME
    assert ask(ui, GET, socket_of(0, family, protocol), host).startswith(b"HTTP/1.1 200")
    for port, opening in ((grpc, HTTP2), (ui, GET)):
        answer = ask(port, opening, socket_of(NOBODY, family, protocol), host)
        assert answer.startswith(b"HTTP/1.1 403") and b"Only the user who started" in answer


@pytest.mark.parametrize("header", ["Host", "Origin"])
def test_a_foreign_host_or_origin_is_refused_even_after_a_good_request(ports, header):
    ui = HTTPConnection("127.0.0.1", ports[1])
    for headers, status, words in (({}, 200, b"default"), ({header: "evil.example"}, 403, header.encode())):
        ui.request("GET", "/api/v1/namespaces", headers=headers)
        answer = ui.getresponse()
        assert answer.status == status and words in answer.read()

    with socket.create_connection(("127.0.0.1", ports[1])) as door:
        door.sendall(GET + f"GET /api/v1/namespaces HTTP/1.1\r\n{header}: evil.example\r\n\r\n".encode())
        assert door.makefile("rb").read().count(b"HTTP/1.1 ") == 1


async def test_a_sandbox_that_shares_the_network_is_refused(world, ports, bwrap, tmp_path):
    """The sandbox is another home's, and knows nothing of this server's ports."""
    mirrors, head = Mirrors(tmp_path / "other"), git(world.repo, "rev-parse", "HEAD")
    worktrees = Worktrees(tmp_path / "other", mirrors, sandboxes(Settings(bwrap_path=bwrap)))
    toolchain = Toolchain(path=[str(Path(sys.executable).parent), "/usr/bin", "/bin"])
    site = CommandEnvironment(repo=str(world.repo), network=True, toolchain=toolchain)
    await mirrors.fetch(site.repo, head)
    tricks = ["plain", "hidden", "in-flight", *["mptcp"] * Path("/proc/sys/net/mptcp").exists()]
    command = f"""
        mv /loopwright /renamed
        for trick in {" ".join(tricks)}; do python -c {shlex.quote(ASK)} {ports[1]} $trick; done
        touch asked; until [ -e go ]; do sleep 0.05; done
    """
    workspace = Workspace(key="door", run="door", queue="", commit=head)
    running = asyncio.create_task(worktrees.run(site, workspace, command, 60))
    (asked,) = await until(lambda: list(tmp_path.glob("other/worktrees/*/tree/asked")))
    try:
        assert ask(ports[1], GET).startswith(b"HTTP/1.1 200")
        assert "sshd" in ask_out_of_sight(bwrap, ports[1])
    finally:
        asked.with_name("go").touch()
        output = (await running).output
    assert output.count("Sandboxed commands may not") == len(tricks), output
    await until(lambda: ask_out_of_sight(bwrap, ports[1]).startswith("HTTP/1.1 200"))


def test_the_setup_that_doctor_runs_in_a_fresh_clone_reaches_neither_server_nor_checkout(world, ports):
    tries = [f"python3 ask.py {ports[1]} {trick} 2>&1 | tail -1" for trick in ("plain", "mptcp")]
    proxied = f"no_proxy= NO_PROXY= git ls-remote http://127.0.0.1:{ports[1]}/"
    setup = "; ".join([*tries, proxied, "echo planted > STATE.md", "exit 1"])
    settings = f"setup = {json.dumps(setup)}\nchecks = ['true']"
    commit(world.repo, {"ask.py": ASK, "loopwright.toml": settings})
    said = world.cli("doctor", "--json").stdout
    assert said.count("Error: [Errno") == len(tries) and f"refused 127.0.0.1:{ports[1]}" in said, said
    assert not (world.repo / "STATE.md").exists()


class BlankPage(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.end_headers()


async def test_the_owners_browser_can_use_the_ui_and_another_page_in_it_cannot(world, ports, chromium):
    run = await world.start(id="seen-in-the-ui", require_approval=True)
    await reaches(run, "waiting")
    workflows = f"{world.stack.find().ui}/namespaces/default/workflows"
    start = {"workflowType": {"name": "Goal"}, "taskQueue": {"name": "loopwright"}}
    with HTTPServer(("127.0.0.1", 0), BlankPage) as elsewhere:
        threading.Thread(target=elsewhere.serve_forever, daemon=True).start()
        async with async_playwright() as playwright:
            offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
            browser = await playwright.chromium.launch(executable_path=chromium, args=[offline])
            page, answers = await browser.new_page(), []
            page.on("response", answers.append)

            await page.goto(f"http://127.0.0.1:{elsewhere.server_port}")
            elsewhere.shutdown()
            for port in ports:
                url = f"http://127.0.0.1:{port}/api/v1/namespaces/default/workflows/from-a-page"
                post = {"method": "POST", "mode": "no-cors", "body": json.dumps(start)}
                async with page.expect_response(url) as answer:
                    await page.evaluate("([url, post]) => fetch(url, post).then(() => {})", [url, post])
                assert (await answer.value).status == 403

            answers.clear()
            await page.goto(workflows)
            await page.get_by_role("link", name=run.id, exact=True).first.click()
            await page.get_by_role("button", name="More Actions").click()
            await page.get_by_role("menuitem", name="Send a Signal").click()
            await page.locator("dialog[open]").get_by_test_id("signal-select-button").click()
            await page.get_by_role("option", name="approve").click()
            await page.get_by_role("button", name="Submit").click()
            await reaches(run, "verified")
            assert 403 not in [answer.status for answer in answers]
