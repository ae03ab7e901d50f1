"""Settings: flags, then LOOPWRIGHT_* variables, the repository's file, the user's file, defaults."""

from pathlib import Path
from typing import Any

import platformdirs
from pydantic import Field

from loopwright.domain.options import Options


class Settings(Options):
    """A run's options, plus what belongs to this machine and never enters a history."""

    home: Path = Field(default_factory=lambda: platformdirs.user_data_path("loopwright"))
    cache: Path = Field(default_factory=lambda: platformdirs.user_cache_path("loopwright"))
    temporal_path: Path | None = None
    bwrap_path: Path | None = None


def load_settings(repo: Path | None = None, **flags: Any) -> Settings:
    import os

    env = {n: os.environ[k] for n in Settings.model_fields if (k := f"LOOPWRIGHT_{n.upper()}") in os.environ}
    return Settings.model_validate(env | flags)
