"""Runs the owner's clean and smudge filters as their own git would. Every call blocks.

A filter's command comes from the owner's configuration and starts in the owner's checkout. So a script,
a key or an .lfsconfig that it reads is the owner's, and never a maker's copy.
"""

import os
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from loopwright.adapters.git.command import Git, GitError
from loopwright.adapters.git.remotes import online
from loopwright.adapters.git.rules import Rules, is_true
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.common.secrets import mask
from loopwright.domain.common.text import one_line
from loopwright.domain.workspace.credentials import encrypts

LFS = "lfs"
_WAYS = ("clean", "smudge", "process")
_FINDS_KEYS = ("USER", "GNUPGHOME", "XDG_RUNTIME_DIR", "SOPS_AGE_KEY_FILE", "AWS_PROFILE")
_OURS = (
    *("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY"),
    *("GIT_CONFIG_COUNT", "GIT_CONFIG_NOSYSTEM", "GIT_ATTR_NOSYSTEM"),
)
_SILENCE = 120.0


class Drivers:
    def __init__(self, rules: Rules, allowed: Collection[str], path: Sequence[str]) -> None:
        """Only the filters named in `allowed` can run. `path` is the PATH of the owner's shell."""
        self.rules, self._path = rules, path
        self.names = {name for name in allowed if any(self._setting(name, way) for way in _WAYS)}

    def run(self, git: Git, *arguments: str, stdin: bytes = b"") -> str:
        """Run a git of ours, which must not be confined, with these filters."""
        root = self.rules.root
        finds_config, theirs = Git.as_user(root).environment, online(root).environment
        variables = {name: value for name, value in theirs.items() if name not in finds_config}
        variables |= {name: os.environ[name] for name in _FINDS_KEYS if name in os.environ}
        variables |= {f"OWNERS_{name}": value for name, value in finds_config.items()}
        variables["PATH"] = os.pathsep.join([*self._path, *os.get_exec_path()])
        exports = "".join(f'export {name}="$OWNERS_{name}"; ' for name in finds_config)
        prelude = f'cd "$OWNERS_CHECKOUT" || exit; unset {" ".join(_OURS)}; {exports}'
        config = {}
        for name in self.names:
            is_required = is_true(self._setting(name, "required")) or encrypts(name)
            config[f"filter.{name}.required"] = str(is_required)
            for way in _WAYS:
                if command := self._setting(name, way) or ("" if way == "process" else "cat"):
                    config[f"filter.{name}.{way}"] = prelude + command
        git = git.using(OWNERS_CHECKOUT=root, **variables).configured(config)
        try:
            return replace(git, idle_timeout=_SILENCE)(*arguments, stdin=stdin)
        except GitError as error:
            detail = one_line(mask(error.detail.replace(prelude, "")), 600)
            raise LoopwrightError(f"A git filter failed: {detail} {_remedy(root, error.detail)}") from None

    def _setting(self, name: str, key: str) -> str:
        return self.rules.config.get(f"filter.{name}.{key}", "")


def _remedy(root: Path, detail: str) -> str:
    if f"smudge filter {LFS} failed" in detail:
        return f"Run `git lfs fetch --all` in {root}, then try again."
    return f"Make it work in {root}, where `git config --get-regexp ^filter` shows it, then try again."
