"""What a worker was started with, and whether a later caller should replace it.

A home has one worker, and a run must not be paid for by an account that its starter did not choose. So a
caller with other credentials replaces an idle worker, and is refused while work is unfinished. Reading and
controlling runs replace no worker.
"""

import contextlib
import hashlib
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from typing import NamedTuple, Self

from loopwright.adapters.llm.credentials import (
    KEY_VARIABLE,
    OPENAI_VARIABLES,
    account_variables,
    endpoint_variable,
    model_variables,
    run_key_command,
)
from loopwright.domain.common.base import Record
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.llm.models import Provider
from loopwright.settings import Settings
from loopwright.telemetry.config import variables

_WORK_NAMED = 3
_OPENAI_KEY = OPENAI_VARIABLES[0]


class WorkerIdentity(Record):
    """The key, its command and the endpoint (a URL may hold a password) are kept only as fingerprints."""

    version: str
    key: str | None
    endpoint: str | None
    key_command: str | None = None
    provider: Provider = "anthropic"
    account: dict[str, str | None] | None = None
    """These are fingerprints of the account's other variables, such as a cloud's. 0.1.0 recorded none."""
    workspace: str | None = None
    telemetry: str | None = None
    """The `OTEL_*` variables are fingerprinted too, since their headers may hold a key."""
    variables: dict[str, str | None] = {}
    """These are fingerprints of the variables that the owner's entries for models need, if they are set."""

    @classmethod
    def of(cls, settings: Settings, environ: Mapping[str, str]) -> Self:
        uses_key, names = settings.provider == "anthropic", account_variables(settings.provider)
        values = {name: environ.get(name, "").strip() for name in model_variables(settings)}
        return cls(
            variables={name: _fingerprint(value) for name, value in values.items() if value},
            version=version("loopwright"),
            key=_fingerprint(environ.get(KEY_VARIABLE, "").strip()) if uses_key else None,
            endpoint=_fingerprint(environ.get(endpoint_variable(settings.provider), "").strip().rstrip("/")),
            key_command=_fingerprint(settings.api_key_command or "") if uses_key else None,
            provider=settings.provider,
            account={name: _fingerprint(environ[name]) for name in names if environ.get(name)},
            workspace=settings.workspace_id if uses_key else None,
            telemetry=_fingerprint("\0".join(map("=".join, variables(environ).items()))),
        )

    def knowing(self, key_command: str, printed: str) -> Self:
        """Put the key that this command prints in the command's place, so that it can be compared."""
        uses_it = not self.key and self.key_command == _fingerprint(key_command)
        return self.model_copy(update={"key": _fingerprint(printed)}) if uses_it else self

    @property
    def has_credentials(self) -> bool:
        return bool(self.key or self.key_command or self.provider != "anthropic")

    @property
    def has_secrets(self) -> bool:
        """Tell whether it has credentials for any model, and not only for Claude."""
        return self.has_credentials or bool(self.variables.keys() - OPENAI_VARIABLES[1:])

    def lacks(self, other: Self) -> list[str]:
        """Name the variables that only the other has."""
        key = [KEY_VARIABLE] if other.has_credentials and not self.has_credentials else []
        return [*key, *sorted(other.variables.keys() - self.variables.keys())]


class RestartDecision(NamedTuple):
    replace: bool = False
    message: str | None = None


def review(worker: WorkerIdentity, caller: WorkerIdentity) -> RestartDecision:
    """Replace a worker only by one with credentials, if it has any. Unfinished work is not weighed here."""
    from packaging.version import Version  # It is slow to load, and only a start needs it.

    is_older = Version(worker.version) < Version(caller.version)
    if caller.has_credentials and not worker.has_credentials:
        return RestartDecision(True, "Replacing the worker, which has no API key")
    if caller.has_secrets and (differing := differences(worker, caller)):
        return RestartDecision(True, f"Replacing the worker, which has another {differing}")
    if (needed := worker.lacks(caller)) and not caller.lacks(worker):
        return RestartDecision(True, f"Replacing the worker, which has no {needed[0]}")
    if (lost := caller.lacks(worker)) and is_older:
        return RestartDecision(
            message=f"Warning: the worker runs the older version {worker.version}. It is kept because it has "
            f"an API key and this shell has none. Set {lost[0]}, then run `loopwright up --restart`."
        )
    if is_older:
        return RestartDecision(True, f"Replacing the worker, which runs the older version {worker.version}")
    if caller.telemetry and caller.telemetry != worker.telemetry:
        return RestartDecision(
            message="Warning: the running worker has other OTEL_* variables than this shell, and runs use "
            "the worker's. To switch, run `loopwright up --restart`."
        )
    return RestartDecision()


def differences(worker: WorkerIdentity, caller: WorkerIdentity) -> str:
    """Name what would differ if the caller's run went to this worker, as in "API key and endpoint".

    A caller that names no account accepts the worker's. One that names a part of it must match all of it.
    """
    ours, theirs = worker.variables, caller.variables
    compared = ours.keys() & theirs.keys()
    if _OPENAI_KEY in ours:
        compared |= {*OPENAI_VARIABLES} if _OPENAI_KEY in theirs else theirs.keys() & OPENAI_VARIABLES
    found = [
        _claude_differences(worker, caller),
        *(n for n in sorted(compared) if ours.get(n) != theirs.get(n)),
    ]
    if not any(found) and (lost := caller.lacks(worker)) and (needed := worker.lacks(caller)):
        return f"set of keys ({needed[0]}, but no {lost[0]})"
    return " and ".join(filter(None, found))


def _claude_differences(worker: WorkerIdentity, caller: WorkerIdentity) -> str:
    if not worker.has_credentials:
        return ""  # It sends nothing anywhere.
    if caller.provider != worker.provider:
        return "provider" if caller.has_credentials or caller.endpoint or caller.account else ""
    has_key = bool(caller.key or caller.key_command)
    differs = {
        # The variable wins over the command, so the command counts only without it.
        "API key": has_key and (caller.key or caller.key_command) != (worker.key or worker.key_command),
        "endpoint": (has_key or caller.account or caller.endpoint)
        and (caller.endpoint or _USUAL_ENDPOINT) != (worker.endpoint or _USUAL_ENDPOINT),
        "workspace_id": (has_key or caller.workspace) and caller.workspace != worker.workspace,
    }
    if worker.account is not None and caller.account is not None and (has_key or caller.account):
        names = sorted(worker.account | caller.account)
        differs |= {name: worker.account.get(name) != caller.account.get(name) for name in names}
    return " and ".join(name for name, is_different in differs.items() if is_different)


def objection(
    held: WorkerIdentity, caller: WorkerIdentity, work: Sequence[str], in_a_terminal: bool
) -> str | None:
    """Say why the worker can neither serve the caller nor be replaced. `work` was started as `held`."""
    if not (differing := differences(held, caller)):
        return None
    fault = f"This shell has another {differing} than the worker"
    if not caller.has_credentials and _claude_differences(held, caller):
        return f"{fault}, and no key for it. Set {KEY_VARIABLE}, or unset the variable that differs."
    if _OPENAI_KEY in caller.lacks(held) and any(name in differing for name in OPENAI_VARIABLES[1:]):
        return f"{fault}, and no key for it. Set {_OPENAI_KEY}, or unset the variable that differs."
    if work:
        more = f" and {len(work) - _WORK_NAMED} more" if len(work) > _WORK_NAMED else ""
        return (
            f"{fault}, which still has {', '.join(work[:_WORK_NAMED])}{more}. "
            "Let runs end or cancel them, and pause routines; or set another LOOPWRIGHT_HOME. "
            "To move them to this shell's, run `loopwright up --restart`."
        )
    if held.has_credentials and not caller.has_credentials:
        return f"{fault}, whose API key it lacks. Set {KEY_VARIABLE}, or run `loopwright up --restart`."
    return (
        f"{fault} that runs in a terminal. Stop that, or run `loopwright up --restart`."
        if in_a_terminal
        else None
    )


def with_printed_key(
    command: str | None, held: WorkerIdentity, caller: WorkerIdentity
) -> tuple[WorkerIdentity, WorkerIdentity]:
    """A shell's variable and the service's key command often give one key. Only running it can tell."""
    if command and bool(held.key) != bool(caller.key):
        with contextlib.suppress(LoopwrightError):
            printed = run_key_command(command)
            return held.knowing(command, printed), caller.knowing(command, printed)
    return held, caller


def _fingerprint(secret: str) -> str | None:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()[:16] if secret else None


_USUAL_ENDPOINT = _fingerprint("https://api.anthropic.com")
