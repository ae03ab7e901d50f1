"""The loopwright.toml that `init` writes."""

import json


def starter_settings(checks: list[str], setup: str, is_installed: bool) -> str:
    """Write a first loopwright.toml. A JSON string is a TOML string too.

    If the checkout's dependencies are installed, `setup` is only shown, so that runs go on borrowing them.
    """
    setting = f"setup = {json.dumps(setup or 'make deps', ensure_ascii=False)}"
    lines = [
        "# loopwright's settings for this repository. `loopwright doctor` tries them, at no model cost.",
        "",
        "# What must pass, unless a run is given --check.",
        f"checks = {json.dumps(checks, ensure_ascii=False)}" if checks else '# checks = ["make test"]',
        "",
        "# Installs dependencies, in the sandbox with network. Without it, a run borrows your .venv and",
        '# node_modules while they match its commit, and otherwise works this out. "" installs nothing.',
        setting if setup and not is_installed else f"# {setting}",
        "",
        "# Paths that a run may not change without asking.",
        '# protect = ["migrations/"]',
        "",
        "# An empty PostgreSQL for each command, at $DATABASE_URL.",
        "# [services.postgres]",
    ]
    return "\n".join(lines) + "\n"
