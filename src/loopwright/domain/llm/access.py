"""Where a model is served, in which API, and which variables hold the secrets for it."""

import re
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import AfterValidator, Field, model_validator

from loopwright.domain.common.base import UserInput
from loopwright.domain.common.secrets import holds_secret

Api = Literal["anthropic", "openai"]
Wire = Literal["messages", "responses", "chat"]
"""The form of a call: Anthropic's Messages, or OpenAI's Responses or Chat Completions."""

KEY_VARIABLES: dict[Api, str] = {"anthropic": "ANTHROPIC_API_KEY", "openai": "OPENAI_API_KEY"}
URL_VARIABLES: dict[Api, str] = {"anthropic": "ANTHROPIC_BASE_URL", "openai": "OPENAI_BASE_URL"}
SECRET_FIELDS = ("api_key", "auth_token")
"""People write these, and each is refused in favour of its `_env` form."""

_WIRES: dict[Api, tuple[Wire, ...]] = {"anthropic": ("messages",), "openai": ("responses", "chat")}
_URL = re.compile(r"https?://([\w.-]+|\[[\w:.]+\])(:(?P<port>\d{1,5}))?(/[!-~]*)?", re.IGNORECASE | re.ASCII)
SECRET_HEADER = re.compile(r"auth|key|token|secret|cookie|password|credential", re.IGNORECASE)


# No message below quotes its value, which may be a secret that was pasted in the wrong place.
def _plain_url(url: str) -> str:
    if re.search(r"//[^/]*@|[?#]", url):
        raise ValueError("it is stored with each run, so it may hold no password or query; use `api_key_env`")
    if not (found := _URL.fullmatch(url)) or int(found["port"] or 0) > 65535:
        raise ValueError("give a URL that begins with https:// or http://, such as http://localhost:8080/v1")
    if path := re.search(r"[^/](/chat/completions|/responses|/messages)/*$", url):
        raise ValueError(f"leave {path[1]} off its end, and let `api` say which API the server speaks")
    return url.rstrip("/")


def _variable(name: str) -> str:
    if not re.fullmatch(r"[A-Z_][A-Z0-9_]{0,99}", name):
        raise ValueError("give the name of a variable in capitals, such as MY_API_KEY, and not its value")
    return name


def _header_text(text: str) -> str:
    if not re.fullmatch(r"[!-~]([ -~]*[!-~])?", text):
        raise ValueError("a header's value is one line of ASCII, with no space at either end")
    return text


_Variable = Annotated[str, AfterValidator(_variable)]
_Header = Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]{1,100}$")]


class Access(UserInput):
    """The part of a model's entry that says how to reach it. Runs store it, so it holds no secret."""

    api: Api | None = None
    base_url: Annotated[str, AfterValidator(_plain_url)] | None = None
    id: Annotated[str, Field(min_length=1)] | None = None
    """The server knows the model by this id, if not by the entry's name."""
    api_key_env: _Variable | None = None
    auth_token_env: _Variable | None = None
    headers: dict[_Header, Annotated[str, AfterValidator(_header_text)]] = {}
    headers_env: dict[_Header, _Variable] = {}
    """Each of these headers takes its value from a variable."""

    @model_validator(mode="before")
    @classmethod
    def _holds_no_key(cls, fields: Any) -> Any:
        for name in SECRET_FIELDS:
            if isinstance(fields, dict) and name in fields:
                raise ValueError(
                    f"`{name}` would be stored with runs. Export it, and name the variable in `{name}_env`"
                )
        for name in ("headers", "headers_env"):
            if isinstance(fields, dict) and not isinstance(fields.get(name, {}), dict):
                raise ValueError(f'`{name}` is a table, as in `{name} = {{ X-Name = "…" }}`')
        return fields

    @model_validator(mode="after")
    def _secrets_have_one_way(self) -> Self:
        secrets = (
            name for name, text in self.headers.items() if SECRET_HEADER.search(name) or holds_secret(text)
        )
        if secret := next(secrets, None):
            raise ValueError(
                f"the header {secret} would be stored with each run. "
                f'Export its value, and write `headers_env = {{ {secret} = "VARIABLE" }}`'
            )
        if self.api_key_env and self.auth_token_env:
            raise ValueError("give `api_key_env` or `auth_token_env`, not both")
        if (self.own_key or self.headers_env) and not (self.api or self.base_url):
            raise ValueError("it names a key, so say where that may go, with `base_url` or `api`")
        return self

    @property
    def own_key(self) -> str | None:
        return self.api_key_env or self.auth_token_env

    @property
    def is_elsewhere(self) -> bool:
        """Tell whether something other than the worker's Claude API or cloud serves loopwright's calls."""
        return bool(self.base_url) or self.api == "openai"

    @property
    def uses_claude_account(self) -> bool:
        """Tell whether loopwright's own calls go with ANTHROPIC_API_KEY, its command or a cloud's sign-in."""
        return not (self.is_elsewhere or self.own_key)

    @property
    def server(self) -> str:
        """Name what serves loopwright's own calls, for a message."""
        if self.base_url:
            return f"the server at {self.base_url}"
        return "the OpenAI API" if self.api == "openai" else "the Claude API"

    def secret_variables(self) -> list[str]:
        """Name the variables that its calls need, beside the Claude account's."""
        usual = KEY_VARIABLES["openai"] if self.api == "openai" and not self.base_url else None
        return list(dict.fromkeys(filter(None, [self.own_key or usual, *self.headers_env.values()])))


A = TypeVar("A", bound=Access)


def wires_of(name: str, access: Access) -> tuple[Wire, ...]:
    """Name the wires in which a model can be called."""
    if access.api:
        return _WIRES[access.api]
    if _is_claude(name, access):
        return ("messages", "chat")
    return ("messages", "responses", "chat")


def vendor_of(name: str, access: Access, wire: Wire) -> Api:
    """Say whose usual endpoint and key serve a call, where the entry names none of its own."""
    return access.api or ("anthropic" if wire == "messages" or _is_claude(name, access) else "openai")


def as_called(name: str, access: A, wire: Wire) -> A:
    """Fill in the `api` that an outside agent's wire implies, so that the right key and server are named."""
    is_implied = not access.base_url and vendor_of(name, access, wire) == "openai"
    return access.model_copy(update={"api": "openai"}) if is_implied else access


def _is_claude(name: str, access: Access) -> bool:
    return name.startswith("claude-") and not access.base_url
