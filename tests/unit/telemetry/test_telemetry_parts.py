"""The variables, `traceparent`, and the logs."""

import json
import os
import pty
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from loopwright.adapters.stack.identity import WorkerIdentity, review
from loopwright.adapters.stack.slot import ProcessRecord, ProcessSlot
from loopwright.domain.common.errors import LoopwrightError
from loopwright.settings import Settings
from loopwright.telemetry.config import read_export
from loopwright.telemetry.context import TraceContext, parse_traceparent
from loopwright.telemetry.logs import run_of

ON = {"OTEL_EXPORTER_OTLP_ENDPOINT": "http://127.0.0.1:1"}
LOGGING = """
import logging, os, pathlib, sys
from loopwright.telemetry.logs import about, start_logging
start_logging(pathlib.Path(sys.argv[1]), ["a-setting"], most_bytes=2000)
logger = logging.getLogger("loopwright.test")
"""


@pytest.mark.parametrize(
    ("environ", "signals"),
    [
        ({}, ""),
        ({"OTEL_SERVICE_NAME": "x", "OTEL_EXPORTER_OTLP_ENDPOINT": ""}, ""),
        (ON, "traces metrics"),
        (ON | {"OTEL_SDK_DISABLED": "TRUE"}, ""),
        (ON | {"OTEL_METRICS_EXPORTER": "none"}, "traces"),
        ({"OTEL_EXPORTER_OTLP_METRICS_ENDPOINT": "http://127.0.0.1:1/m"}, "metrics"),
        ({"OTEL_TRACES_EXPORTER": "console, otlp"}, "traces"),
    ],
)
def test_the_variables_choose_the_signals(environ, signals):
    export = read_export(environ)
    assert " ".join(export.protocols if export else []) == signals


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "http/json"),
        ("OTEL_METRICS_EXPORTER", "prometheus"),
        ("OTEL_EXPORTER_OTLP_ENDPOINT", "localhost:4318"),
        ("OTEL_EXPORTER_OTLP_ENDPOINT", "http://localhost:port"),
    ],
)
def test_a_variable_that_cannot_be_obeyed_is_named(name, value):
    with pytest.raises(LoopwrightError, match=name):
        read_export(ON | {name: value})


def test_a_shell_is_told_when_the_worker_lacks_its_variables():
    def advice(worker, caller):
        return review(WorkerIdentity.of(Settings(), worker), WorkerIdentity.of(Settings(), caller))

    assert advice(ON, ON) == advice(ON, {}) == (False, None)
    for replace, message in (advice({}, ON), advice(ON, {"OTEL_SDK_DISABLED": "true"})):
        assert not replace and "OTEL_*" in message and "up --restart" in message


@given(st.integers(1, 2**128 - 1), st.integers(1, 2**64 - 1), st.booleans())
def test_a_traceparent_reads_back(trace, span, sampled):
    place = TraceContext(trace, span, sampled)
    assert parse_traceparent(place.traceparent) == place
    assert parse_traceparent(f"01{place.traceparent[2:]}-more") == place
    wrong = [place._replace(trace=0).traceparent, place._replace(span=0).traceparent]
    wrong += [f"ff{place.traceparent[2:]}", f"{place.traceparent}-more", place.traceparent[:-1]]
    assert not any(map(parse_traceparent, wrong))


@pytest.mark.parametrize("workflow", ["team/fix", "team/fix/make-1@0a1b2c", "team/fix/piece@0a1b2c/make-1"])
def test_a_workflow_names_its_run(workflow):
    assert run_of(workflow) == "team/fix"


def test_off_loads_neither_the_sdk_nor_in_a_client_the_api():
    code = """
import sys, loopwright.cli.app, loopwright.client, loopwright.telemetry.starting, loopwright.telemetry.genai
print([name for name in sys.modules if name.startswith("opentelemetry")])
from loopwright.settings import Settings
from loopwright.workers.process import start_telemetry
print(start_telemetry(Settings()), [name for name in sys.modules if name.startswith("opentelemetry.sdk")])
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n[] []\n"


def test_a_log_rotates_while_it_is_written_and_stray_output_follows(tmp_path):
    code = LOGGING + "for n in range(200): logger.info('line %d', n)\nos.write(2, b'a crash')"
    with (path := tmp_path / "worker.log").open("ab") as log:
        subprocess.run([sys.executable, "-c", code, path], stdout=log, stderr=log, check=True)
    files = sorted(tmp_path.iterdir(), reverse=True)
    *lines, last = "".join(file.read_text() for file in files).splitlines()
    assert len(files) == 4 and all(file.stat().st_size < 2100 for file in files) and last == "a crash"
    assert [json.loads(line)["message"] for line in lines] == [f"line {n}" for n in range(200)][-len(lines) :]


def test_a_terminal_and_an_error_show_a_log_as_text_without_secrets(tmp_path):
    slot = ProcessSlot(tmp_path, "worker", ProcessRecord)
    slot.log.parent.mkdir()
    code = """
try: raise ValueError(os.environ["A_TOKEN"])
except ValueError: logger.exception("a-setting \\x1b]0;x", extra=about("fix"))
"""
    screen, terminal = pty.openpty()
    environ = os.environ | {"A_TOKEN": "hunter2 hunter2"}
    subprocess.run([sys.executable, "-c", LOGGING + code, slot.log], stderr=terminal, env=environ, check=True)
    os.close(terminal)
    with os.fdopen(screen, "rb", buffering=0) as shown:
        texts = [shown.read(4096).decode(), str(slot.failure("stopped"))]
    for text in texts:
        assert "error   [masked] \ufffd]0;x  run=fix" in text and "ValueError: [masked]" in text
        assert "hunter2" not in text and "{" not in text
    assert json.loads(slot.log.read_text())["run"] == "fix"
