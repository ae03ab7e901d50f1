"""What a worker was started with, and whether a later caller should replace it."""

import hashlib
from collections.abc import Mapping
from importlib.metadata import version
from typing import NamedTuple, Self

from packaging.version import Version

from loopwright.adapters.llm.credentials import KEY_VARIABLE, endpoint_variable
from loopwright.domain.common.base import Record
from loopwright.domain.llm.models import Provider
from loopwright.settings import Settings
from loopwright.telemetry.config import variables


class WorkerIdentity(Record):
    """The key, its command and the endpoint (a URL may hold a password) are kept only as fingerprints."""

    version: str
    key: str | None
    endpoint: str | None
    key_command: str | None = None
    provider: Provider = "anthropic"
    telemetry: str | None = None
    """The `OTEL_*` variables are fingerprinted too, since their headers may hold a key."""

    @classmethod
    def of(cls, settings: Settings, environ: Mapping[str, str]) -> Self:
        uses_key = settings.provider == "anthropic"
        return cls(
            version=version("loopwright"),
            key=_fingerprint(environ.get(KEY_VARIABLE, "").strip()) if uses_key else None,
            endpoint=_fingerprint(environ.get(endpoint_variable(settings.provider), "").strip().rstrip("/")),
            key_command=_fingerprint(settings.api_key_command or "") if uses_key else None,
            provider=settings.provider,
            telemetry=_fingerprint("\0".join(map("=".join, variables(environ).items()))),
        )

    @property
    def has_credentials(self) -> bool:
        return bool(self.key or self.key_command or self.provider != "anthropic")


class RestartDecision(NamedTuple):
    replace: bool = False
    message: str | None = None


def review(worker: WorkerIdentity, caller: WorkerIdentity) -> RestartDecision:
    """Replace a worker only when nothing is lost by it. Otherwise tell the caller what differs."""
    is_older = Version(worker.version) < Version(caller.version)
    if caller.has_credentials and not worker.has_credentials:
        return RestartDecision(True, "Replacing the worker, which has no API key")
    if worker.has_credentials and not caller.has_credentials and is_older:
        return RestartDecision(
            message=f"Warning: the worker runs the older version {worker.version}. It is kept because it has "
            f"an API key and this shell has none. Set {KEY_VARIABLE}, then run `loopwright up --restart`."
        )
    if is_older:
        return RestartDecision(True, f"Replacing the worker, which runs the older version {worker.version}")
    if differences := _differences(worker, caller):
        return RestartDecision(
            message=f"Warning: the running worker has a different {' and '.join(differences)} from this "
            "shell, and runs use the worker's. To switch, run `loopwright up --restart`."
        )
    return RestartDecision()


def _differences(worker: WorkerIdentity, caller: WorkerIdentity) -> list[str]:
    if caller.provider != worker.provider:
        return [f"provider ({worker.provider})"]
    differs = {
        # What a key command prints is not known here, so only two variables can be compared.
        "API key": caller.key and worker.key and caller.key != worker.key,
        "api_key_command": caller.key_command != worker.key_command,
        "endpoint": (caller.key or caller.endpoint) and caller.endpoint != worker.endpoint,
        "set of OTEL_* variables": caller.telemetry and caller.telemetry != worker.telemetry,
    }
    return [name for name, is_different in differs.items() if is_different]


def _fingerprint(secret: str) -> str | None:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()[:16] if secret else None
