"""A goal from a file or standard input."""

import io
import sys

import pytest
from in_process import run_here

from loopwright import LoopwrightError
from loopwright.cli.goal_text import given_text

TEXT = "Accept “ISO” weeks, café\n\n- and days"


def pipe(monkeypatch, data):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_text_reads_alike_however_it_was_saved(tmp_path, monkeypatch, encoding):
    data = f"{TEXT}\n".replace("\n", "\r\n").encode(encoding)
    (tmp_path / "goal.md").write_bytes(data)
    pipe(monkeypatch, data)
    assert given_text(None, tmp_path / "goal.md") == given_text("-") == TEXT


@pytest.mark.parametrize(
    ("data", "why"), [(b"x" * 500_000, "larger than"), (b"\x89PNG\0\0\1", "not text")], ids=["huge", "binary"]
)
def test_input_that_is_no_goal_is_refused(monkeypatch, data, why):
    pipe(monkeypatch, data)
    with pytest.raises(LoopwrightError, match=why):
        given_text("-")


def test_a_terminal_is_not_waited_for(monkeypatch):
    pipe(monkeypatch, b"typed")
    monkeypatch.setattr(sys.stdin, "isatty", lambda: True)
    with pytest.raises(LoopwrightError, match="nothing is piped in"):
        given_text("-")


@pytest.mark.parametrize(
    ("line", "why"),
    [
        ("goal -", "Standard input is empty"),
        ("goal --file -", "Standard input is empty"),
        ("fanout -", "Standard input is empty"),
        ("optimize - --metric m --minimize", "Standard input is empty"),
        ("rubric draft -", "Standard input is empty"),
        ("continue one -", "Standard input is empty"),
        ("steer one -", "Standard input is empty"),
        ("verify --ref main --goal -", "Standard input is empty"),
        ("run --task -", "Standard input is empty"),
        ("goal words --file f", "not both"),
        ("fanout --file missing", "does not exist"),
        ("goal", "--issue N"),
    ],
)
def test_no_command_starts_a_run_with_no_text(tmp_path, monkeypatch, line, why):
    pipe(monkeypatch, b" \n")
    done = run_here(tmp_path, *line.split())
    assert done.returncode == 2 and why in done.stderr
