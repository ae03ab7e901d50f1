import shlex

from harness import thrifty_temporal

from loopwright.adapters.stack.server import ServerRecord, start_server
from loopwright.adapters.stack.slot import ProcessSlot


def test_a_server_that_panics_as_it_starts_is_started_again(tmp_path, bwrap):
    for folder in ("stack", "logs"):
        (tmp_path / folder).mkdir()
    program = tmp_path / "temporal"
    once = "[ -e panicked ] || { : > panicked; echo 'a long stack trace'; exit 2; }"
    program.write_text(f'#!/bin/sh\ncd "$HOME"; {once}\nexec {shlex.quote(str(thrifty_temporal()))} "$@"\n')
    program.chmod(0o755)
    slot = ProcessSlot(tmp_path, "server", ServerRecord)
    try:
        assert start_server(slot, program, bwrap) == slot.ready() and (tmp_path / "panicked").exists()
    finally:
        slot.stop()
