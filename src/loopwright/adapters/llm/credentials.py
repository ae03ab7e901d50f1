"""How a worker gets access to the models: a key, a command that prints one, or a cloud's own sign-in."""

import asyncio
import contextlib
import os
import re
import signal
import subprocess
from collections.abc import Mapping

from loopwright.adapters.host.extras import require
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.llm.access import KEY_VARIABLES, URL_VARIABLES, Access, vendor_of
from loopwright.domain.llm.models import Provider
from loopwright.domain.llm.routing import owners_access
from loopwright.settings import Settings

KEY_VARIABLE = KEY_VARIABLES["anthropic"]
OPENAI_VARIABLES = (KEY_VARIABLES["openai"], URL_VARIABLES["openai"], "OPENAI_ORG_ID", "OPENAI_PROJECT_ID")
"""These name one account at one endpoint. Only the first is a secret."""
COMMAND_SECONDS = 30
NO_KEY_VARIABLE = "_LOOPWRIGHT_NO_KEY"
"""The launcher sets this for a worker that must not call Claude, whatever key its settings could give it."""

_CLOUD_VARIABLES = {
    "bedrock": (
        "AWS_REGION",
        "AWS_DEFAULT_REGION",
        "AWS_PROFILE",
        "AWS_ACCESS_KEY_ID",
        "AWS_SECRET_ACCESS_KEY",
        "AWS_BEARER_TOKEN_BEDROCK",
    ),
    "vertex": ("CLOUD_ML_REGION", "ANTHROPIC_VERTEX_PROJECT_ID", "GOOGLE_APPLICATION_CREDENTIALS"),
    "foundry": ("ANTHROPIC_FOUNDRY_API_KEY", "ANTHROPIC_FOUNDRY_RESOURCE"),
}
_LIBRARIES = {"bedrock": "boto3", "vertex": "google.auth"}
_URL = re.compile(r"https?://(\S*@)?([^\s/:@\[]+|\[[\w:.]+\])(:\d{1,5})?(/\S*)?", re.IGNORECASE)
_KEY = re.compile(r"[!-~]{1,8192}")


def has_credentials(settings: Settings, environ: Mapping[str, str]) -> bool:
    """Tell whether a worker started with these has the Claude credentials that it needs. Contact nothing."""
    key = environ.get(KEY_VARIABLE, "").strip()
    return bool(key or settings.api_key_command or settings.provider != "anthropic") or not calls_claude(
        settings
    )


def calls_claude(settings: Settings) -> bool:
    """Tell whether a run with these settings would need the Claude account."""
    with contextlib.suppress(LoopwrightError):  # A run reports a fault in the settings when it starts.
        return any(info.uses_claude_account for info in settings.lineup.models.values())
    return True


def model_variables(settings: Settings) -> list[str]:
    """Name the variables, beside the Claude account's, that decide where the owner's models are called."""
    names: list[str] = []
    for options in (settings, *settings.repos.values()):
        with contextlib.suppress(LoopwrightError):  # A run reports a fault in an entry when it starts.
            merged = {name: settings.models.get(name, {}) | own for name, own in options.models.items()}
            for name, access in owners_access(options.model_copy(update={"models": merged})).items():
                is_openais = not access.base_url and vendor_of(name, access, "chat") == "openai"
                names += [*access.secret_variables(), *(OPENAI_VARIABLES if is_openais else ())]
    return list(dict.fromkeys(names))


def model_secrets(settings: Settings, environ: Mapping[str, str]) -> list[str]:
    """Return every model's secrets, which are masked in whatever leaves a run."""
    names = {*KEY_VARIABLES.values(), *model_variables(settings)} - {*OPENAI_VARIABLES[1:]}
    return [environ.get(name, "").strip() for name in sorted(names)]


def require_variables(models: Mapping[str, Access], environ: Mapping[str, str], then: str) -> None:
    """Raise if a model's own key is missing or cannot work. `then` says what to do once it is exported."""
    for name, access in models.items():
        try:
            for variable in access.secret_variables():
                secret_in(variable, name, environ)
            if access.api == "openai" and not access.base_url:
                base_url_in(URL_VARIABLES["openai"], environ)
        except LoopwrightError as error:
            raise LoopwrightError(f"{error}. Export it, {then}.") from None


def endpoint_variable(provider: Provider) -> str:
    return "ANTHROPIC_BASE_URL" if provider == "anthropic" else f"ANTHROPIC_{provider.upper()}_BASE_URL"


def account_variables(provider: Provider) -> tuple[str, ...]:
    """Name what else, beside the key and the endpoint, decides who gets a call and who pays for it."""
    return (*_CLOUD_VARIABLES.get(provider, ()), "ANTHROPIC_CUSTOM_HEADERS")


def check_key(key: str) -> str:
    """Return the key, unless it is plain that the Messages API would not take it. No error quotes it."""
    if not _KEY.fullmatch(key):
        raise LoopwrightError(f"{KEY_VARIABLE} holds a space, a line break or a character that no key has")
    if key.startswith("sk-ant-admin"):
        raise LoopwrightError("the key is an Admin API key, which cannot call models")
    return key


def check_endpoint(provider: Provider, environ: Mapping[str, str]) -> None:
    base_url_in(endpoint_variable(provider), environ)


def base_url_in(variable: str, environ: Mapping[str, str] = os.environ) -> str | None:
    """No error quotes the URL, which may hold a password."""
    if (url := environ.get(variable)) and not _URL.fullmatch(url):
        raise LoopwrightError(f"{variable} is not a URL that begins with https:// or http://")
    return url


def secret_in(variable: str, model: str, environ: Mapping[str, str] = os.environ) -> str:
    """Return a secret that goes into a header of the model's calls. No error quotes it."""
    if not (secret := environ.get(variable, "").strip()):
        raise LoopwrightError(f"{model} needs {variable}, which is not set")
    if not (secret.isascii() and secret.isprintable()):
        raise LoopwrightError(f"{variable} holds a line break or a character that no key has")
    return secret


def require_extra(provider: Provider) -> None:
    if library := _LIBRARIES.get(provider):
        require(provider, library, f"The provider {provider}")


def require_library(model: str, access: Access) -> None:
    if access.api == "openai":
        require("openai", "openai", f"The model {model}")


class ApiKey:
    """The variable's key, or else the one that `api_key_command` prints, kept until it is rejected."""

    def __init__(self, command: str | None) -> None:
        self._command = command
        self._printed: str | None = None
        self._lock = asyncio.Lock()

    async def get(self) -> str:
        if key := os.environ.get(KEY_VARIABLE, "").strip():
            return check_key(key)
        if not self._command or os.environ.get(NO_KEY_VARIABLE):
            raise LoopwrightError(f"the call needs {KEY_VARIABLE}, and the worker has none")
        async with self._lock:
            self._printed = self._printed or await asyncio.to_thread(run_key_command, self._command)
            return self._printed

    def reject(self, key: str) -> None:
        if key == self._printed:  # A slower call may report a key that has been replaced already.
            self._printed = None


def run_key_command(command: str) -> str:
    """No error quotes the command or what it printed: any of that may hold the key."""
    try:
        process = subprocess.Popen(
            command,
            shell=True,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
    except (OSError, ValueError) as error:
        raise LoopwrightError(f"api_key_command could not start: {type(error).__name__}") from None
    with process:
        try:
            printed = process.communicate(timeout=COMMAND_SECONDS)[0].strip()
        except subprocess.TimeoutExpired:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            raise LoopwrightError(f"api_key_command took more than {COMMAND_SECONDS} seconds") from None
    if process.returncode != 0:
        raise LoopwrightError(f"api_key_command exited with {process.returncode}; run it yourself to see why")
    if not _KEY.fullmatch(key := printed.decode(errors="replace")):
        raise LoopwrightError("api_key_command must print the key and nothing else")
    return check_key(key)
