"""Start Temporal's development server behind its door, with a persistent database."""

import contextlib
import secrets
import socket
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import quote

from loopwright.account import user_name
from loopwright.adapters.stack.slot import START_SECONDS, ProcessRecord, ProcessSlot
from loopwright.adapters.stack.tools import Progress, find_bwrap
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.runs.context import SEARCH_ATTRIBUTES
from loopwright.settings import Settings

HOST = "127.0.0.1"
NAMESPACE = "default"
_RETENTION_DAYS = 90
_RESTARTS = 3
_PORT_RANGE = range(20_000, 32_000)  # Outgoing connections get higher ports.
_LISTENERS = ("port", "ui-port", "http-port", "metrics-port")
_DOOR = (sys.executable, "-PS", "-m", "loopwright.adapters.stack.door")

# Together these take a turn of an agent from about 190 ms to about 35 ms, with every commit synced.
TUNING = (
    "--dynamic-config-value=history.transferProcessorMaxPollRPS=1000",
    "--dynamic-config-value=system.enableActivityEagerExecution=true",
    "--sqlite-pragma=journal_mode=WAL",
    "--sqlite-pragma=synchronous=full",
)


class ServerRecord(ProcessRecord):
    """Behind a door, `pid` is the door's. The server is its descendant, and each ends with the other."""

    ports: dict[str, int]
    door: bool | None = None
    """This is None if a version that had no door started the server."""
    program: str | None = None

    @property
    def address(self) -> str:
        return f"{HOST}:{self.ports['port']}"

    @property
    def ui(self) -> str:
        return f"http://{HOST}:{self.ports['ui-port']}"

    def page_of(self, workflow_id: str) -> str:
        """The UI redirects from here to the newest execution, so the link outlasts continuing as new."""
        return f"{self.ui}/namespaces/{NAMESPACE}/workflows/{quote(workflow_id, safe='')}"


def may_be_open(settings: Settings) -> bool:
    """Tell whether the user accepts a server without a door, on a system that cannot give one."""
    return settings.open_server or settings.sandbox == "none"


def find_door(settings: Settings, progress: Progress | None = None) -> Path | None:
    """Return a bubblewrap with which the door works. Without one, return None or raise, as the user chose."""
    try:
        bwrap = find_bwrap(settings, progress)
        tried = subprocess.run(
            [*_DOOR, bwrap], env=_environment(settings.home), stdin=subprocess.DEVNULL, capture_output=True
        )
        if tried.returncode != 0:
            raise LoopwrightError(tried.stderr.decode(errors="replace").strip())
    except LoopwrightError as error:
        if may_be_open(settings):
            return None
        raise LoopwrightError(
            f"This system cannot keep other users and web pages from the Temporal server. {error}\n"
            f"To run the server unprotected, put open_server = true in {settings.home / 'config.toml'}. "
            "Whoever reaches it can then run commands as you."
        ) from None
    return bwrap


def start_server(slot: ProcessSlot[ServerRecord], temporal: Path, bwrap: Path | None) -> ServerRecord:
    """Retry, because the server stops, often silently, if a free port is taken before it binds."""
    for _ in range(_RESTARTS):
        try:
            return _start(slot, temporal, bwrap)
        except LoopwrightError as error:
            if "stopped while starting" not in str(error):
                raise
    return _start(slot, temporal, bwrap)


def _start(slot: ProcessSlot[ServerRecord], temporal: Path, bwrap: Path | None) -> ServerRecord:
    slot.stop()  # One may be left that is half set up, or has no door.
    server = _spawn(slot, temporal, bwrap)
    _set_retention(slot, temporal, server)
    slot.mark_ready()
    return server


def _spawn(slot: ProcessSlot[ServerRecord], temporal: Path, bwrap: Path | None) -> ServerRecord:
    last = slot.last()
    wanted = [last.ports.get(name, 0) if last else secrets.choice(_PORT_RANGE) for name in _LISTENERS]
    ports = dict(zip(_LISTENERS, _free_ports(wanted), strict=True))
    command = [
        *(str(temporal), "server", "start-dev", f"--ip={HOST}"),
        # The name is relative to the home, because the server pastes it into a URL unescaped.
        "--db-filename=temporal.db",
        *(f"--{name}={port}" for name, port in ports.items()),
        *(f"--search-attribute={name}=Keyword" for name in SEARCH_ATTRIBUTES),
        *TUNING,
    ]
    if bwrap:
        command[:0] = [*_DOOR, str(bwrap), str(ports["port"]), str(ports["ui-port"])]
    pid = slot.spawn(lambda _lock: command, _environment(slot.home))
    server = ServerRecord(pid=pid, ports=ports, door=bwrap is not None, program=str(temporal))
    slot.write(server)
    slot.await_start(lambda: _is_listening(ports["port"]) and _is_listening(ports["ui-port"]))
    return server


def _set_retention(slot: ProcessSlot[ServerRecord], temporal: Path, server: ServerRecord) -> None:
    """Raise the retention from one day. Success also shows that the server answers."""
    command = [
        *(str(temporal), "operator", "namespace", "update", f"--address={server.address}"),
        *(f"--namespace={NAMESPACE}", f"--retention={_RETENTION_DAYS * 24}h"),
        f"--command-timeout={START_SECONDS}s",
    ]
    with slot.log.open("ab") as log:

        def update() -> bool:
            done = subprocess.run(
                command, env=_environment(slot.home), stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
            return done.returncode == 0

        slot.await_start(update)


def _environment(home: Path) -> dict[str, str]:
    """The server needs no key, and the user's own Temporal profile must not redirect it."""
    packages = Path(__file__).parents[3]  # The door skips `site`, and finds loopwright here.
    # Without these two, the server asks /etc/passwd, and stops if its uid is not there.
    user = {"HOME": str(home), "USER": user_name()}
    return user | {"TEMPORAL_VERSION_CHECK_DISABLED": "1", "PYTHONPATH": str(packages)}


def _free_ports(wanted: Sequence[int]) -> list[int]:
    """Return each wanted port if it is free, or else another. The ports all differ."""
    with contextlib.ExitStack() as held:
        ports = []
        for port in wanted:
            listener = held.enter_context(socket.socket())
            # The server sets this too, so connections that linger after a kill leave a port free.
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            try:
                listener.bind((HOST, port))
            except OSError:
                listener.bind((HOST, 0))
            listener.listen()
            ports.append(listener.getsockname()[1])
        return ports


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        probe.settimeout(1)
        return probe.connect_ex((HOST, port)) == 0
