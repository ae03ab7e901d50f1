"""Says where a model's call goes, and with which secrets. No secret is given for another's endpoint."""

import os
import re
from dataclasses import dataclass, field

from loopwright.adapters.llm.credentials import ApiKey, base_url_in, secret_in
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.llm.access import (
    KEY_VARIABLES,
    SECRET_HEADER,
    URL_VARIABLES,
    Api,
    Wire,
    vendor_of,
    wires_of,
)
from loopwright.domain.llm.models import ModelInfo
from loopwright.settings import Settings

PATHS: dict[Wire, str] = {"messages": "/v1/messages", "responses": "/responses", "chat": "/chat/completions"}
_WIRE_NAMES: dict[Wire, str] = {
    "messages": "Anthropic's Messages API",
    "responses": "OpenAI's Responses API",
    "chat": "OpenAI's Chat Completions API",
}
_USUAL_URLS: dict[Api, str] = {
    "anthropic": "https://api.anthropic.com",
    "openai": "https://api.openai.com/v1",
}
_OPENAI_ACCOUNT = {"openai-organization": "OPENAI_ORG_ID", "openai-project": "OPENAI_PROJECT_ID"}
_SHORTEST_SECRET = 4


@dataclass(frozen=True)
class Endpoint:
    base_url: str = field(repr=False)  # One that comes from a variable may hold a password.
    """This is as the wire's own SDK takes it."""
    wire: Wire
    model: str
    """Send this id."""
    headers: dict[str, str] = field(repr=False)
    """Send these, in place of any credentials that the request had. Their names are in lower case."""
    secrets: tuple[str, ...] = field(repr=False)

    @property
    def url(self) -> str:
        return self.base_url + PATHS[self.wire]

    def masked(self, text: str) -> str:
        """Take the secrets out of an error's text, since a gateway may quote them."""
        for secret in sorted(self.secrets, key=len, reverse=True):
            text = text.replace(secret, "[the key]") if len(secret) >= _SHORTEST_SECRET else text
        return text


class Endpoints:
    """A worker has one of these, so that `api_key_command` runs once for all its calls."""

    def __init__(self, settings: Settings) -> None:
        self._provider, self._workspace = settings.provider, settings.workspace_id
        self.key = ApiKey(settings.api_key_command)
        self.secrets: set[str] = set()
        """These were handed out. A run's entries may name variables that the worker's settings do not."""

    async def resolve(self, name: str, info: ModelInfo, wire: Wire) -> Endpoint:
        """Raise `LoopwrightError` if the call cannot be made. Its text is a clause with no secret."""
        if wire not in (wires := wires_of(name, info)):
            served = " or ".join(_WIRE_NAMES[each] for each in wires)
            raise LoopwrightError(f"{name} is served in {served}, not in {_WIRE_NAMES[wire]}")
        vendor = vendor_of(name, info, wire)
        key = await self._key_for(name, info, vendor)
        secret = {header: secret_in(variable, name) for header, variable in info.headers_env.items()}
        headers = self._account_headers(info, vendor)
        custom = [value for header, value in headers.items() if SECRET_HEADER.search(header)]
        if key:
            headers["authorization"] = f"Bearer {key}"
            if info.api_key_env and wire == "messages":  # Servers differ in which of the two they read.
                headers["x-api-key"] = key
        headers |= {header.lower(): value for header, value in (info.headers | secret).items()}
        url = info.base_url or base_url_in(URL_VARIABLES[vendor]) or _USUAL_URLS[vendor]
        base_url = _for_wire(url.rstrip("/"), wire, vendor, is_own=bool(info.base_url))
        secrets = tuple(filter(None, [key, *secret.values(), *custom]))
        self.secrets.update(secrets)
        return Endpoint(base_url, wire, info.id_at("anthropic", name), headers, secrets)

    def reject(self, endpoint: Endpoint) -> None:
        """Note that the endpoint answered 401. If `api_key_command` gave the key, it is run again."""
        for secret in endpoint.secrets:
            self.key.reject(secret)

    async def _key_for(self, name: str, info: ModelInfo, vendor: Api) -> str | None:
        if info.own_key:
            return secret_in(info.own_key, name)
        if info.base_url:
            return None
        if vendor == "openai":
            return secret_in(KEY_VARIABLES[vendor], name)
        if self._provider != "anthropic":
            raise LoopwrightError(
                f"an outside agent cannot call {name} through {self._provider} in this API; "
                f'give [models."{name}"] a `base_url` or an `api_key_env`, or use the built-in maker'
            )
        return await self.key.get()

    def _account_headers(self, info: ModelInfo, vendor: Api) -> dict[str, str]:
        """Return what goes to the vendor's usual endpoint alone. A workspace belongs to its key."""
        if info.base_url:
            return {}
        lines = os.environ.get(f"{vendor.upper()}_CUSTOM_HEADERS", "").splitlines()
        pairs = (line.partition(":") for line in lines if ":" in line)
        headers = {header.strip().lower(): value.strip() for header, _, value in pairs}
        if info.own_key:
            return headers
        if vendor == "openai":
            return headers | {h: os.environ[v] for h, v in _OPENAI_ACCOUNT.items() if os.environ.get(v)}
        return headers | ({"anthropic-workspace-id": self._workspace} if self._workspace else {})


def _for_wire(url: str, wire: Wire, vendor: Api, is_own: bool) -> str:
    """Anthropic's SDK adds /v1 and OpenAI's does not, and people give an entry's URL in either form."""
    if wire == "messages":
        return url.removesuffix("/v1") if is_own else url
    has_path = bool(re.search(r"//[^/]+/", url))
    return f"{url}/v1" if not has_path or (vendor == "anthropic" and not is_own) else url
