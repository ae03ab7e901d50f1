"""Which failures are the environment's. The messages are as the real tools print them."""

import tomllib
from dataclasses import dataclass, field

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from loopwright.domain.workspace.diagnosis import AbsentFile, FailedCheck, find_obstacles
from loopwright.domain.workspace.environment import CommandEnvironment
from loopwright.domain.workspace.network import Endpoint, NetworkPolicy, RefusedHost
from loopwright.domain.workspace.obstacles import blame

REFUSED = "Error: connect ECONNREFUSED 127.0.0.1:8765"
PORT, HOST = "forward_ports = [8765]", 'allow_hosts = ["api.shop.example"]'
FILE, VARIABLE = 'mounts = ["data"]', 'pass_env = ["SHOP_TOKEN"]'
SOCKET = "/run/postgresql/.s.PGSQL.5432"


@dataclass
class Machine:
    """An owner who has everything that the messages below ask for."""

    listening_ports: tuple = ("22", "8765", "3306")
    ignored_files: tuple = ("data", "out", "dist")
    absent_variables: dict = field(default_factory=lambda: {"SHOP_TOKEN": "", "USER": "", "DB_URL": ".env"})
    code: tuple = (
        'connect("127.0.0.1:8765")',
        'fs::read("data/a.csv")?',
        'env::var("SHOP_TOKEN")?',
        "x = 22",
    )

    def absent_file(self, path):
        folder = path.partition("/")[0]
        return AbsentFile(path, folder, "ignored") if folder in self.ignored_files else None

    def built_files(self, package):
        return []

    def build_command(self, path):
        return "npm run build"

    def is_hidden_socket(self, path):
        return path == SOCKET

    def hidden_program(self, name):
        return "/opt/bin/ffmpeg" if name == "ffmpeg" else None

    def declaration(self, package):
        return "pip install -r requirements.txt" if package in ("yaml", "@shop/ui") else None

    def has_source(self, name):
        return name == "own"

    def lines_with(self, words):
        return [line for line in self.code if any(word in line for word in words)]


def obstacles(message, command="run-tests", test="", site=None, machine=None, **more):
    refused = [NetworkPolicy().refuse_name(Endpoint(host)) for host in ("api.shop.example", "x.invalid")]
    failed = FailedCheck(command, {test: message}, **{"refused": refused} | more)
    return find_obstacles(failed, CommandEnvironment(repo="/shop", **site or {}), machine or Machine())


def stop(message, goal="Round the totals", **more):
    return blame("run-tests", obstacles(message, **more), goal)


@pytest.mark.parametrize(
    ("message", "remedy"),
    [
        (REFUSED, PORT),
        (
            "HTTPConnectionPool(host='localhost', port=8765): Max retries: [Errno 111] Connection refused",
            PORT,
        ),
        ('connection to server at "127.0.0.1", port 8765 failed: Connection refused', PORT),
        ("redis.exceptions.ConnectionError: Error 111 connecting to localhost:8765.", PORT),
        (
            '    a_test.go:3: Get "http://localhost:8765/": dial tcp [::1]:8765: connect: connection refused',
            PORT,
        ),
        ("curl: (7) Failed to connect to localhost port 8765 after 0 ms: Couldn't connect to server", PORT),
        ('`Err` value: Os { code: 111, kind: ConnectionRefused, message: "Connection refused" }', PORT),
        ("address = ('127.0.0.1', 8765)\nE   URLError: <urlopen error [Errno 111] Connection refused>", PORT),
        ("TypeError: fetch failed", PORT),
        ("Can't connect to MySQL server on 'localhost' ([Errno 111] Connection refused)", "ports = [3306]"),
        ("Error 111 connecting to localhost:6379. Connection refused.", "none is running"),
        (f'connection to server on socket "{SOCKET}" failed: No such file or directory', f'["{SOCKET}"]'),
        (f"dial unix {SOCKET}: connect: no such file or directory", f'["{SOCKET}"]'),
        ("socket.gaierror: [Errno -2] Name or service not known", HOST),
        ("Error: getaddrinfo ENOTFOUND api.shop.example", HOST),
        ("dial tcp: lookup api.shop.example on 127.0.0.1:53: no such host", HOST),
        ("FileNotFoundError: [Errno 2] No such file or directory: 'data/a.csv'", FILE),
        ("    a_test.go:9: open data/a.csv: no such file or directory", FILE),
        ("E  AssertionError: assert False\nE   +  where False = <function exists>('data/a.csv')", FILE),
        ('`Err` value: Os { code: 2, kind: NotFound, message: "No such file or directory" }', FILE),
        ("cat: data: No such file or directory", FILE),
        ("KeyError: 'SHOP_TOKEN'", VARIABLE),
        ("run.sh: line 3: SHOP_TOKEN: unbound variable", VARIABLE),
        ("E   shop_token\nE     Field required [type=missing]", VARIABLE),
        ("called `Result::unwrap()` on an `Err` value: NotPresent", VARIABLE),
        ("Error: DB_URL must be set", 'mounts = [".env"]'),
        ("E   ModuleNotFoundError: No module named 'yaml'", 'setup = "pip install -r requirements.txt"'),
        ("Error: Cannot find module '@shop/ui/button'", "the package @shop/ui"),
        ("ImportError: libGL.so.1: cannot open shared object file: No such file or directory", "libGL.so.1"),
        ("Error: spawn ffmpeg ENOENT", 'mounts = ["/opt/bin/ffmpeg"]'),
        ("mise ERROR Config files in ~/shop/mise.toml are not trusted.", "version manager"),
        ("pyenv: version `3.9' is not installed (set by /shop/.python-version)", "version manager"),
        ("error: toolchain '1.70-x86_64-unknown-linux-gnu' is not installed", "version manager"),
    ],
)
def test_a_lack_stops_the_run_with_its_remedy(message, remedy):
    reason = stop(message)
    assert remedy in reason and "--run-anyway" in reason


@pytest.mark.parametrize(
    "message",
    [
        "Error: connect ECONNREFUSED 127.0.0.1:3000",
        f"WARNING: {REFUSED}\n3 tests went wrong",
        f"{REFUSED}\nAssertionError: the total is off by one",
        f"E   assert '{REFUSED}' == 'Try later'",
        f"    subprocess.Popen(['./serve'])\nE   {REFUSED}",
        f"    said = '{REFUSED}'\nE   ValueError: no total",
        "ModuleNotFoundError: No module named 'shop.totals'",
        "ModuleNotFoundError: No module named 'yaml.tools'",
        "FileNotFoundError: [Errno 2] No such file or directory: 'fixtures/new.csv'",
        "FileNotFoundError: [Errno 2] No such file or directory: 'out/report.json'",
        "ValueError: missing key 'data'",
        "TypeError: total() missing 1 required positional argument: 'SHOP_TOKEN'",
        "Error: getaddrinfo ENOTFOUND x.invalid",
        "cat: totals: No such file or directory",
        "KeyError: 'USER'",
        "KeyError: 'OTHER_TOKEN'",
        "    monkeypatch.delenv('SHOP_TOKEN')\nE   KeyError: 'SHOP_TOKEN'",
        "OSError: libown.so: cannot open shared object file: No such file or directory",
        "mise WARN  missing: node@20 is not installed",
        "test_cli: frob: command not found",
        "ValueError: no total",
    ],
)
def test_a_failure_of_the_code_stops_nothing(message):
    assert stop(message) is None


def test_what_the_check_itself_should_provide_stops_nothing():
    assert not stop(REFUSED, command="./serve & sleep 1; ./smoke")
    assert stop(REFUSED, command="./lint && ./smoke 2>&1")
    lacks_a_build = "Error: ENOENT: no such file or directory, open 'dist/app.js'"
    assert not stop(lacks_a_build, command="npm run build; npm test")
    reason = stop(lacks_a_build, command="npm test")
    assert 'checks = ["npm run build && npm test"]' in reason and "mounts" not in reason


@pytest.mark.parametrize("site", [{"forward_ports": [8765]}, {"network": True}, {"sandbox": "none"}])
def test_a_port_that_commands_reach_is_no_difference(site):
    assert obstacles(REFUSED, site=site) == []


def test_the_port_of_loopwrights_own_server_is_never_offered():
    own = RefusedHost(host="localhost:8765", reason="That is loopwright's own server.")
    assert obstacles(REFUSED, refused=[own]) == []


@pytest.mark.parametrize(
    ("goal", "runs"),
    [
        ("Stop using port 8765", True),
        ("Fix the Connection refused in the suite", True),
        ("Make test_orders pass", True),
        ("Let the tests run offline", True),
        ("Mock the payments server in the tests", True),
        ("Use a fake database", True),
        ("Replace the stub in add() with real code", False),
        ("Reject fake email addresses at sign-up", False),
        ("Match the designer's mockup", False),
        ("Add an offline mode", False),
        ("Allow 87650 rows", False),
        ("Make test_orders_total pass", False),
    ],
)
def test_a_goal_about_the_failure_may_run(goal, runs):
    assert (stop(REFUSED, goal, test="tests/a.py::test_orders[1]") is None) == runs


def test_each_setting_is_one_whole_line_of_toml_that_keeps_its_entries():
    message = f"{REFUSED}\nKeyError: 'DB_URL'\nNo such file or directory: 'data/a \"é\".csv'"
    found = obstacles(message, site={"mounts": ["~/kept"], "url": "https://example.com/shop"})
    lines = [found[0].table, *{each.setting for each in found}]
    assert tomllib.loads("\n".join(lines))["repos"]["https://example.com/shop"] == {
        "forward_ports": [8765],
        "mounts": ["~/kept", ".env", "data"],
    }


def test_changed_code_cannot_ask_what_the_owner_has():
    guessed = "KeyError: 'DB_URL'\nNo such file or directory: 'data/secret.pem'"
    assert len(obstacles(guessed)) == 2 and obstacles(guessed, is_changed=True) == []
    assert obstacles("KeyError: 'SHOP_TOKEN'", is_changed=True)


@settings(max_examples=60, derandomize=True)
@given(st.lists(st.text(max_size=20) | st.sampled_from([*REFUSED.split(), "No such file", "missing", "'"])))
def test_nothing_is_lacking_where_the_owner_has_nothing(words):
    bare = Machine(listening_ports=(), ignored_files=(), absent_variables={})
    assert obstacles(" ".join(words), machine=bare, refused=[]) == []


@pytest.mark.parametrize(
    ("command", "said", "stops"),
    [
        ("sh check.sh", "sh: 0: cannot open check.sh: No such file", True),
        ("pytest checks", "ERROR: file or directory not found: checks", True),
        ("make test", "cat: check.sh: No such file or directory", False),
    ],
)
def test_a_goal_excuses_an_uncommitted_file_only_if_the_check_does_not_name_it(command, said, stops):
    machine = Machine()
    machine.absent_file = lambda path: AbsentFile(path, path, "untracked") if "check" in path else None
    found = obstacles(said, command, machine=machine)
    assert found and bool(blame(command, found, "Make check.sh and checks pass")) == stops


def test_a_long_folder_gives_way_to_the_command():
    command = f"cd {'packages/' * 12}billing && pytest -q tests/test_totals.py"
    assert "`cd …/billing && pytest -q tests/test_totals.py`" in blame(command, obstacles(REFUSED), "")
    assert "`cd a/b && pytest`" in blame("cd a/b && pytest", obstacles(REFUSED), "")
