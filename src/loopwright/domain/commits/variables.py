"""The variables of the owner's shell that git reads when it commits."""

from collections.abc import Mapping

_IDENTITY = ("GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL", "GIT_COMMITTER_NAME", "GIT_COMMITTER_EMAIL", "EMAIL")
FINDS_CONFIG = ("HOME", "XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL")
FINDS_KEYS = ("GNUPGHOME", "SSH_AUTH_SOCK", "XDG_RUNTIME_DIR")


def git_variables(environ: Mapping[str, str]) -> dict[str, str]:
    return {name: environ[name] for name in (*_IDENTITY, *FINDS_CONFIG, *FINDS_KEYS) if environ.get(name)}
