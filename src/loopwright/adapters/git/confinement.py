"""One sandbox for a series of commands, since starting one takes several times as long as a short git."""

import contextlib
import os
import shlex
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import IO

from loopwright.adapters.host.files import unnamed_file


@dataclass(frozen=True)
class ConfinedShell:
    """Runs one command at a time, for the thread that started it."""

    _shell: subprocess.Popen[bytes]
    _streams: Sequence[IO[bytes]]
    """These files are a command's input, output and errors. The shell opens them anew for each."""

    def run(
        self, line: Sequence[str], variables: Mapping[str, str], stdin: bytes
    ) -> tuple[int, bytes, bytes]:
        """Return the command's exit status, output and errors."""
        shell, (given, output, errors) = self._shell, self._streams
        assert shell.stdin and shell.stdout
        words = [*(f"{name}={shlex.quote(value)}" for name, value in variables.items()), shlex.join(line)]
        opened = (f"/proc/self/fd/{file.fileno()}" for file in self._streams)
        words.append("<{} >{} 2>{}".format(*opened))
        if b"\0" in (script := os.fsencode(" ".join(words))):  # A shell would drop it in silence.
            raise ValueError("embedded null byte")
        for file in self._streams:
            file.seek(0)
            file.truncate()
        given.write(stdin)
        given.flush()
        with contextlib.suppress(BrokenPipeError):
            shell.stdin.write(script + b"; echo $?\n")
            shell.stdin.flush()
        if not (status := shell.stdout.readline()):  # The sandbox did not start, or was killed.
            return shell.wait() or 1, b"", shell.stderr.read() if shell.stderr else b""
        return int(status), output.read(), errors.read()


@contextlib.contextmanager
def confined_shell(wrapper: Sequence[str]) -> Iterator[ConfinedShell]:
    with contextlib.ExitStack() as stack:
        streams = [stack.enter_context(unnamed_file()) for _ in range(3)]
        pipe, shared = subprocess.PIPE, [file.fileno() for file in streams]
        shell = subprocess.Popen(
            [*wrapper, "/bin/sh"], cwd="/", env={}, stdin=pipe, stdout=pipe, stderr=pipe, pass_fds=shared
        )
        try:
            yield ConfinedShell(shell, streams)
        finally:
            shell.communicate()
