"""Stands between a client and PostgreSQL's socket, as a network would: it delays each request, and counts.

Each line on its input is answered with the counts so far.
"""

import contextlib
import json
import socket
import sys
import threading
import time
from collections import Counter

_IN_REQUESTS = {"writes": [b"idle_in_transaction"], "lone_writes": [b"pg_advisory_xact_lock(7700113)"]}
_IN_ANSWERS = {
    "round_trips": [b"Z\0\0\0\5"],  # The server says this when it is ready again.
    "statements": [b"SELECT ", b"INSERT ", b"UPDATE ", b"DELETE "],
}
_CHUNK = 1 << 20

tallies: list[Counter[str]] = []


def relay(source: socket.socket, target: socket.socket, delay: float, marks: dict[str, list[bytes]]) -> None:
    tallies.append(tally := Counter(dict.fromkeys(["bytes", *marks], 0)))
    with contextlib.suppress(OSError):
        while data := source.recv(_CHUNK):
            if delay:
                time.sleep(delay)
            tally["bytes"] += len(data)
            tally.update({name: sum(map(data.count, each)) for name, each in marks.items()})
            target.sendall(data)
    with contextlib.suppress(OSError):
        target.shutdown(socket.SHUT_RDWR)


def accept(listener: socket.socket, path: str, delay: float) -> None:
    while True:
        client, server = listener.accept()[0], socket.socket(socket.AF_UNIX)
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        server.connect(path)
        for way in ((client, server, delay, _IN_REQUESTS), (server, client, 0, _IN_ANSWERS)):
            threading.Thread(target=relay, args=way, daemon=True).start()


def main() -> None:
    listener = socket.create_server(("127.0.0.1", 0))
    threading.Thread(target=accept, args=(listener, sys.argv[1], float(sys.argv[2])), daemon=True).start()
    print(json.dumps({"port": listener.getsockname()[1]}), flush=True)
    for _ in sys.stdin:
        print(json.dumps(sum(tallies, Counter[str]())), flush=True)


if __name__ == "__main__":
    main()
