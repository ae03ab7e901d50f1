"""The paths of the repository that an agent's command may be about."""

import posixpath
import re

from loopwright.domain.workspace.check_folders import entered

_MOST_WORDS, _MOST_FOLDERS = 300, 8
_WORD = re.compile(r"""'([^'\n]+)'|"([^"\n]+)"|([^\s'"`<>|&;()=,]+)""")


def paths_named(command: str, repo: str) -> list[str]:
    """List what may be paths in a shell command, also as seen from each folder to which it changes."""
    quoted = ("".join(parts) for parts in _WORD.findall(command))
    words = dict.fromkeys((*quoted, *re.findall(r"[\w./@+-]+", command)))
    likely = sorted(words, key=lambda word: ("/" not in word, "." not in word))[:_MOST_WORDS]
    folders = ["", *entered(command.replace(f"{repo}/", ""))[:_MOST_FOLDERS]]
    paths = (in_repository(posixpath.join(folder, word), repo) for folder in folders for word in likely)
    return list(dict.fromkeys(filter(None, paths)))


def in_repository(path: str, repo: str) -> str:
    """Return the path from the repository's root, or "" for the root itself and for what lies outside."""
    path = posixpath.normpath(path).removeprefix(f"{repo}/")
    return "" if path.split("/")[0] in ("", ".", "..") else path
