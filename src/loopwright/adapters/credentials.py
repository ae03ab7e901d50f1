"""How a worker gets access to the models: a key, a command that prints one, or a cloud's own sign-in."""

from collections.abc import Mapping

from loopwright.settings import Settings

KEY_VARIABLE = "ANTHROPIC_API_KEY"


def has_credentials(settings: Settings, environ: Mapping[str, str]) -> bool:
    """Whether a worker started with these would have something to try. Runs and contacts nothing."""
    key = environ.get(KEY_VARIABLE, "").strip()
    return bool(key or settings.api_key_command or settings.provider != "anthropic")
