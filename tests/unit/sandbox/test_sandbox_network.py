"""The way out of a real sandbox. Every server here is the test's own, and no real name is looked up."""

import base64
import contextlib
import socket
import sys
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from ipaddress import ip_address
from pathlib import Path

import pytest

from loopwright.adapters.sandbox import dialling, proxy
from loopwright.adapters.sandbox.toolchain import capture_toolchain
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.workspace.environment import Toolchain

NAMES = {"public.example": "11.1.1.1", "inside.example": "10.0.0.1", "rebound.example": "127.0.0.1"}
CLIENT = """
import socket, sys, urllib.error, urllib.request

def get(url, data=None):
    try:
        return urllib.request.urlopen(url, data).read().decode()
    except urllib.error.HTTPError as error:
        return str(error.code)
    except OSError:
        return "shut"

def send(address, *parts, family=0, protocol=0):
    "Send each part after the answer to the one before, and return the last word that comes back."
    try:
        with socket.socket(family or socket.AF_INET, socket.SOCK_STREAM, protocol) as line:
            line.connect(address)
            for part in parts[:-1]:
                line.sendall(part)
                line.recv(999)
            line.sendall(parts[-1])
            return line.makefile("rb").read().decode().split()[-1]
    except (OSError, IndexError):
        return "shut"

GET, PROXY = b"GET /raw HTTP/1.0\\r\\n\\r\\n", ("127.0.0.1", 999)
print(*(eval(each) for each in sys.argv[1:]))
"""


class Handler(BaseHTTPRequestHandler):
    """Answers with the path and the size of the body. It stands for the owner's proxy too."""

    protocol_version = "HTTP/1.1"

    def do_GET(self):
        self.server.seen.append((self.requestline, self.headers))
        size = len(self.rfile.read(int(self.headers.get("Content-Length", 0))))
        body = f"{self.path}{size or ''}".encode()
        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))

    do_POST = do_GET

    def do_CONNECT(self):
        self.server.seen.append((self.requestline, self.headers))
        self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        self.close_connection = False


@contextlib.contextmanager
def serving():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as made:
        made.seen, made.port = [], made.server_port
        threading.Thread(target=made.serve_forever, args=[0.01]).start()
        yield made
        made.shutdown()


@pytest.fixture
def server():
    with serving() as made:
        yield made


@pytest.fixture(autouse=True)
def looked_up(monkeypatch, server):
    """Looks names up in NAMES, and turns every address but loopback into the test's server."""
    asked, resolve, connect = [], dialling.resolve, dialling._connect_to_first

    async def look_up(wanted):
        asked.append(wanted.host)
        if wanted.address or wanted.is_loopback:
            return await resolve(wanted)
        if wanted.host not in NAMES:
            raise socket.gaierror("no such name")
        return [ip_address(NAMES[wanted.host])]

    async def divert(addresses, port):
        return await connect([ip_address("127.0.0.1")], port if addresses[0].is_loopback else server.port)

    monkeypatch.setattr(dialling, "resolve", look_up)
    monkeypatch.setattr(dialling, "_connect_to_first", divert)
    for name in proxy.VARIABLES:
        monkeypatch.delenv(name, raising=False)
    return asked


@pytest.fixture
def box(boxed):
    boxed.commit_as_user({"client.py": CLIENT})
    boxed.configure(toolchain=Toolchain(path=[str(Path(sys.executable).parent)]))
    return boxed


def client(*calls):
    return "python -S client.py " + " ".join(f'"{each}"' for each in calls)


async def as_setup(box, command):
    box.configure(setup=f"({command}) > seen")
    return (await box.sh("cat seen")).split()


async def test_by_default_nothing_is_reached_or_looked_up_and_the_host_is_named(box, server, looked_up):
    command = client("get('http://public.example/')", f"get('http://127.0.0.1:{server.port}/')")
    result = await box.run(f"{command}; env | grep -i proxy; exit 3")
    advice = 'The sandbox refused public.example. To allow it, add "public.example" to `allow_hosts`'
    assert result.output.startswith(f"shut shut\n[{advice}")
    assert [each.host for each in result.refused] == ["public.example"]
    assert not looked_up and not server.seen


async def test_a_secret_in_a_refused_name_is_masked(box, monkeypatch):
    monkeypatch.setenv("TOKEN", "Dummy-s3cret")
    box.configure(pass_env=["TOKEN"])
    result = await box.run(client("get('http://$TOKEN.example/')"))
    assert result.output == "shut\n" and result.refused[0].host == "[masked TOKEN].example"
    assert "s3cret" not in result.model_dump_json()


async def test_setup_reaches_no_service_of_this_machine(box, server):
    name, port = f"\0{uuid.uuid4()}", server.port
    box.configure(forward_ports=[port])
    connect = "send(PROXY, b'CONNECT {} HTTP/1.1\\r\\n\\r\\n', GET)".format
    with socket.create_server(name, family=socket.AF_UNIX):
        calls = (
            f"send(('127.0.0.1', {port}), GET)",
            f"send(('127.0.0.1', {port}), GET, protocol=262)",  # This is Multipath TCP.
            f"send({name!r}, b'', family=socket.AF_UNIX)",
            f"get('http://rebound.example:{port}/')",
            "get('http://inside.example/')",
            "send(('inside.example', 80), GET)",
            *(connect(f"{host}:{port}") for host in ("localhost", "0.0.0.0", "[::ffff:127.0.0.1]")),
        )
        seen = await as_setup(box, client(*calls))
    assert seen[:6] == ["shut", "shut", "shut", "403", "403", "shut"] and not server.seen


async def test_setup_reaches_public_hosts_even_if_a_program_ignores_the_proxy(box):
    calls = (
        "get('http://public.example:8080/a?b', b'x' * 10**6)",
        "send(PROXY, b'CONNECT public.example:443 HTTP/1.1\\r\\n\\r\\n', GET)",
        "send(('public.example', 443), GET)",
        "get('http://unknown.example/')",
    )
    assert await as_setup(box, client(*calls)) == ["/a?b1000000", "/raw", "/raw", "502"]


async def test_a_failed_setup_names_the_host_and_the_setting_that_mends_it(box):
    command = client("get('http://inside.example/in')") + " | grep /in"
    with pytest.raises(LoopwrightError, match=r'private address. To allow it, add "inside.example"'):
        await as_setup(box, command)
    box.configure(allow_hosts=["inside.example"])
    await box.afresh()
    assert await as_setup(box, command) == ["/in"]


@pytest.mark.parametrize(
    ("where", "text", "variable"),
    [
        ("PIP_INDEX_URL", "{}", "PIP_INDEX_URL"),
        (".config/pip/pip.conf", "\ufeff[global]\r\nindex_url = {}\r\n", "PIP_INDEX_URL"),
        ("my-pip.conf", "[install]\nindex-url = {}\n", "PIP_INDEX_URL"),
        (".config/uv/uv.toml", '[[index]]\nurl = "{}"\ndefault = true\n', "UV_DEFAULT_INDEX"),
        (".config/uv/uv.toml", '[pip]\nextra-index-url = ["{}"]\n', "UV_INDEX"),
        (".cargo/config.toml", '[registries.my-own]\nindex = "{}"\n', "CARGO_REGISTRIES_MY_OWN_INDEX"),
        (".config/go/env", "GOPROXY={}\n", "GOPROXY"),
        (".npmrc", "//x/:_authToken=dummy-secret\nregistry={}\n", "npm_config_registry"),
    ],
)
async def test_setup_uses_the_owners_index_and_checks_do_not(box, server, monkeypatch, where, text, variable):
    host = "127.0.0.1" if variable.startswith(("PIP", "GO")) else "inside.example"
    url = f"http://{host}:{server.port}/simple"
    with monkeypatch.context() as shell:  # The worker has none of the shell's variables.
        shell.setenv("PIP_CONFIG_FILE", str(Path.home() / "my-pip.conf"))
        shell.setenv(where if where.isupper() else "UNRELATED", url)
        box.site.toolchain.indexes = capture_toolchain().indexes
    if not where.isupper():
        (Path.home() / where).parent.mkdir(parents=True, exist_ok=True)
        (Path.home() / where).write_text(text.format(url))
    assert await as_setup(box, client(f"get('${variable}')") + "; env | grep dummy; :") == ["/simple"]
    assert await box.sh(client(f"get('{url}')")) == "shut\n"


async def test_an_index_with_a_password_is_never_replaced_by_the_public_one(box, monkeypatch):
    monkeypatch.setenv("PIP_INDEX_URL", "http://me:dummy-secret@inside.example/simple")
    command = client("get('$PIP_INDEX_URL')") + "; echo $PIP_INDEX_URL"
    assert await as_setup(box, command) == ["/simple", "http://inside.example/simple"]
    assert "dummy-secret" not in capture_toolchain().model_dump_json()


async def test_a_projects_own_index_wins_over_the_owners_file(box):
    (Path.home() / ".config/uv").mkdir(parents=True)
    (Path.home() / ".config/uv/uv.toml").write_text('index-url = "http://inside.example/"')
    box.commit_as_user({"pyproject.toml": '[[tool.uv.index]]\nurl = "https://own.example"\ndefault = true\n'})
    assert await as_setup(box, "echo ${UV_DEFAULT_INDEX:-unset}") == ["unset"]


async def test_a_missed_service_of_the_owners_is_named_with_the_setting_that_gives_it(box, server):
    missed = f"echo 'connect ECONNREFUSED 127.0.0.1:{server.port}; refused at localhost:11' >&2; false"
    (refused,) = (await box.run(missed)).refused
    assert f"add {server.port} to `forward_ports`" in refused.reason
    with pytest.raises(LoopwrightError, match=f'add "localhost:{server.port}" to `allow_hosts`'):
        await as_setup(box, missed)


async def test_what_kept_the_proxy_from_a_host_is_named(box, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", "socks5://proxy.example")
    with pytest.raises(LoopwrightError, match=r"could not reach nowhere.example:443: .* must be http://"):
        await as_setup(box, client("get('https://nowhere.example')") + "; false")


async def test_an_install_for_a_stranger_gets_no_index_of_the_owners(box, monkeypatch):
    monkeypatch.setenv("PIP_INDEX_URL", "http://inside.example/simple")
    box.configure(stranger_run="fork")
    assert await as_setup(box, client("get('http://inside.example/a')") + "; echo $PIP_INDEX_URL") == ["403"]


async def test_setup_goes_through_the_owners_proxy_which_gets_only_checked_requests(box, server, monkeypatch):
    smuggled = f"GET http://127.0.0.1:{server.port}/ HTTP/1.1\\r\\nHost: a\\r\\n\\r\\n"
    calls = (
        "get('http://unknown.example/a')",
        "send(('public.example', 443), GET)",
        "get('http://inside.example/')",
        f"send(PROXY, b'GET http://public.example/b HTTP/1.1\\r\\nHost: a\\r\\n\\r\\n{smuggled}')",
    )
    with serving() as owners:
        for name in ("http_proxy", "https_proxy"):
            monkeypatch.setenv(name, f"http://me:dummy%40secret@127.0.0.1:{owners.port}")
        seen = await as_setup(box, client(*calls) + "; env | grep dummy; :")
    assert seen == ["http://unknown.example/a", "/raw", "403", "http://public.example/b"]
    targets = [line.split()[1] for line, _ in owners.seen]
    assert targets == ["http://unknown.example/a", "public.example:443", "/raw", "http://public.example/b"]
    login = f"Basic {base64.b64encode(b'me:dummy@secret').decode()}"
    assert [headers["Proxy-Authorization"] for _, headers in owners.seen] == [login, login, None, login]
    assert owners.seen[3][1]["Host"] == "public.example" and not server.seen


async def test_allow_hosts_gives_commands_those_hosts_alone(box, looked_up):
    box.configure(allow_hosts=["public.example", "inside.example:5432"])
    calls = (
        "get('http://public.example/a')",
        "send(('inside.example', 5432), GET)",
        "get('http://inside.example/')",
        "get('https://other.example/')",
    )
    result = await box.run(client(*calls))
    assert result.output.split() == ["/a", "/raw", "403", "shut"]
    assert [each.host for each in result.refused] == ["inside.example:80", "other.example"]
    assert "other.example" not in looked_up


async def test_forward_ports_shows_those_ports_alone_and_never_our_own(box, server):
    with serving() as other, serving() as ours:
        box.settle_in(box.home, own_ports=lambda: [ours.port])
        box.configure(forward_ports=[server.port, ours.port])
        calls = (f"send(('localhost', {each.port}), GET)" for each in (server, other, ours))
        result = await box.run(client(*calls))
    assert result.output.split() == ["/raw", "shut", "shut"]
    assert "loopwright's own server" in result.refused[0].reason


async def test_network_gives_the_machines_network(box, server):
    box.configure(network=True)
    assert await box.sh(client(f"get('http://127.0.0.1:{server.port}/a')")) == "/a\n"


async def test_a_command_does_not_start_without_the_grants_that_it_was_given(box, monkeypatch):
    def refuse(*_):
        raise OSError("cannot enter")

    monkeypatch.setattr(proxy, "sockets_in", refuse)
    assert await box.sh("echo ran") == "ran\n"
    box.configure(forward_ports=[5432])
    with pytest.raises(LoopwrightError, match="Commands cannot start: cannot enter"):
        await box.run("echo ran")
