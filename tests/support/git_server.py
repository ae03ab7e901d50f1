"""A real `git://` server on loopback, which can go away and come back."""

import contextlib
import socket
import subprocess
import time

import psutil
from harness import git


class GitServer:
    """Serves a bare copy of a repository, and takes pushes."""

    def __init__(self, repo, folder):
        self.bare, self._process = folder / "served.git", None
        git(repo, "clone", "-q", "--bare", ".", str(self.bare))
        # This never listens. It keeps other programs off the port while the server is away.
        self._reserved = socket.socket()
        self._reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._reserved.bind(("127.0.0.1", 0))
        self.port = self._reserved.getsockname()[1]
        self.url = f"git://127.0.0.1:{self.port}/served.git"

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        self._reserved.close()

    def start(self):
        program = f"{git(self.bare, '--exec-path')}/git-daemon"
        options = ["--export-all", "--enable=receive-pack", "--reuseaddr", "--listen=127.0.0.1"]
        command = [program, *options, f"--port={self.port}", f"--base-path={self.bare.parent}"]
        self._process = subprocess.Popen(command, stderr=subprocess.DEVNULL)
        while self._process.poll() is None:
            with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
                return
            time.sleep(0.02)
        raise AssertionError("git daemon did not start")

    def freeze(self):
        """Connections are still accepted, and then nothing is sent."""
        psutil.Process(self._process.pid).suspend()

    def stop(self):
        if self._process:
            self._process.kill()
            self._process.wait()
        self._process = None
