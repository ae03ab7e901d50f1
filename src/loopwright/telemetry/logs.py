"""The logs of the worker and the gateway: a JSON object a line, or plain text on a terminal."""

import json
import logging
import os
import re
import sys
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from logging.handlers import RotatingFileHandler
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from loopwright.domain.common.secrets import mask
from loopwright.domain.common.text import printable
from loopwright.features.routines.schema.firings import ROUTINE_WORKFLOW
from loopwright.telemetry.context import current

LOG_BYTES = 10_000_000
_LOGS_KEPT = 3

_SECRET_NAME = re.compile("KEY|TOKEN|SECRET|PASS|CREDENTIAL|HEADERS")
_SHORTEST_SECRET = 8  # Otherwise TOKENIZERS_PARALLELISM=false would hide every "false".
_CHILD = re.compile(r"/[^/]*@[0-9a-f]{6}(/.*)?$")
_HEAD = ("time", "level", "logger", "message", "exception")


def start_logging(path: Path, secrets: Iterable[str] = (), most_bytes: int = LOG_BYTES) -> None:
    hidden = [*secrets, *_secrets_in(os.environ)]
    for folder in (path.parent.parent, path.parent):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    file = _Rotating(path, most_bytes)
    file.setFormatter(_Formatter(hidden, as_text=False))
    handlers: list[logging.Handler] = [file]
    if not file.is_stderr:
        handlers.append(logging.StreamHandler())
        handlers[-1].setFormatter(_Formatter(hidden, as_text=sys.stderr.isatty()))
    for handler in handlers:
        handler.addFilter(_Throttle())
    logging.basicConfig(level=logging.WARNING, handlers=handlers, force=True)
    logging.getLogger("loopwright").setLevel(logging.INFO)
    logging.captureWarnings(True)


def about(run: str, **fields: object) -> dict[str, Any]:
    """Return the `extra` of a log call."""
    return {"fields": {"run": run, **fields}}


def run_of(workflow_id: str) -> str:
    """Return the root run's id, which begins the id of every workflow under it."""
    return _CHILD.sub("", workflow_id)


def readable(line: str) -> str:
    """Turn a JSON log line into text. Other lines, such as a crash's, are text already."""
    try:
        entry = json.loads(line)
        text = f"{entry['time']} {entry['level']:<7} {entry['message']}"
    except (ValueError, TypeError, KeyError):
        return printable(line)
    fields = "".join(f" {name}={value}" for name, value in entry.items() if name not in _HEAD)
    return printable(f"{text} {fields}\n{entry.get('exception', '')}".rstrip())


class _Formatter(logging.Formatter):
    def __init__(self, secrets: list[str], as_text: bool) -> None:
        super().__init__()
        self._secrets, self._as_text = secrets, as_text

    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": mask(printable(record.getMessage()), self._secrets),
            **_origin(record),
            **getattr(record, "fields", {}),
        }
        if record.exc_info:
            entry["exception"] = mask(printable(self.formatException(record.exc_info)), self._secrets)
        line = json.dumps(entry, default=str)
        return readable(line) if self._as_text else line


def _origin(record: logging.LogRecord) -> dict[str, str]:
    """Look up the run only when a line is written, so that turns pay nothing."""
    found = {}
    info = getattr(record, "temporal_workflow", None) or getattr(record, "temporal_activity", None) or {}
    if not info and (activity := sys.modules.get("temporalio.activity")) and activity.in_activity():
        info = vars(activity.info())
    if name := info.get("workflow_id"):
        run = name.removeprefix("routine/") if info.get("workflow_type") == ROUTINE_WORKFLOW else run_of(name)
        found = {"run": run} | ({} if run == name else {"workflow": name})
    if kind := info.get("activity_type"):
        found["activity"] = kind.removeprefix("loopwright.")
    if context := current.get():
        found["trace_id"] = f"{context.trace:032x}"
    return found


class _Rotating(RotatingFileHandler):
    """A background process also has the file as its stdout and stderr, and they follow it to the new one."""

    def __init__(self, path: Path, most_bytes: int) -> None:
        super().__init__(path, maxBytes=most_bytes, backupCount=_LOGS_KEPT, encoding="utf-8")
        self.is_stderr = os.path.samestat(path.stat(), os.fstat(2))

    def doRollover(self) -> None:
        super().doRollover()
        if self.is_stderr and self.stream:
            for descriptor in (1, 2):
                os.dup2(self.stream.fileno(), descriptor)


class _Throttle(logging.Filter):
    """Allow each repeating complaint one line a minute, since an outage repeats it every second."""

    def __init__(self) -> None:
        super().__init__()
        self._quiet_until: dict[str, float] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        if record.name.startswith("opentelemetry.exporter"):
            complaint = "exporter"
        elif record.name.startswith("temporalio.core"):
            complaint = re.sub(r"\d", "", record.getMessage()[:40])
        else:
            return True
        if record.created < self._quiet_until.get(complaint, 0):
            return False
        self._quiet_until[complaint] = record.created + 60
        return True


def _secrets_in(environ: Mapping[str, str]) -> list[str]:
    values = [value.strip() for name, value in environ.items() if _SECRET_NAME.search(name)]
    headers = ",".join(value for name, value in environ.items() if name.endswith("_HEADERS"))
    for header in headers.split(","):
        values += [value := header.partition("=")[2].strip(), unquote(value), header.strip()]
    return [value for value in values if len(value) >= _SHORTEST_SECRET]
