"""What a worker was started with, and whether a later caller should replace it."""

import hashlib
from collections.abc import Mapping
from importlib.metadata import version
from typing import NamedTuple, Self

from packaging.version import Version

from loopwright.domain.base import Model

KEY_VARIABLE = "ANTHROPIC_API_KEY"
ENDPOINT_VARIABLE = "ANTHROPIC_BASE_URL"


class Identity(Model):
    """The key and the endpoint (a URL may hold a password) are kept only as fingerprints."""

    version: str
    key: str | None
    endpoint: str | None

    @classmethod
    def of(cls, environ: Mapping[str, str]) -> Self:
        return cls(
            version=version("loopwright"),
            key=_fingerprint(environ.get(KEY_VARIABLE, "").strip()),
            endpoint=_fingerprint(environ.get(ENDPOINT_VARIABLE, "").strip().rstrip("/")),
        )


class Review(NamedTuple):
    replace: bool = False
    message: str | None = None


def review(worker: Identity, caller: Identity) -> Review:
    """Replace a worker only when nothing is lost by it. Otherwise tell the caller what differs."""
    is_older = Version(worker.version) < Version(caller.version)
    if worker.key is None and caller.key:
        return Review(True, "Replacing the worker, which has no API key")
    if worker.key and caller.key is None and is_older:
        return Review(
            message=f"Warning: the worker runs the older version {worker.version}. It is kept because it has "
            f"an API key and this shell has none. Set {KEY_VARIABLE}, then run `loopwright up --restart`."
        )
    if is_older:
        return Review(True, f"Replacing the worker, which runs the older version {worker.version}")
    differences = []
    if caller.key and caller.key != worker.key:
        differences.append("API key")
    if (caller.key or caller.endpoint) and caller.endpoint != worker.endpoint:
        differences.append("endpoint")
    if differences:
        return Review(
            message=f"Warning: the running worker has a different {' and '.join(differences)} from this "
            "shell, and runs use the worker's. To switch, run `loopwright up --restart`."
        )
    return Review()


def _fingerprint(secret: str) -> str | None:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()[:16] if secret else None
