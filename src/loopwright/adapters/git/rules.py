"""Reads the owner's git configuration and rules, and makes git directories that follow them. Calls block."""

import codecs
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

from loopwright.adapters.git.command import Git

OWNERS_IGNORES = "owners-ignores"
_CARRIED = ("core.autocrlf", "core.eol", "core.abbrev")
_SPARSE = ("core.sparsecheckout", "core.sparsecheckoutcone")


@dataclass(frozen=True)
class Rules:
    """What git knows in a checkout beyond its commits."""

    root: Path
    common_dir: Path
    config: dict[str, str] = field(default_factory=dict)
    ignores: bytes = b""
    global_attributes: bytes = b""
    """A commit's own attributes win over these, and lose to `local_attributes`."""
    local_attributes: bytes = b""
    sparse: bytes = b""

    @classmethod
    def of(cls, root: Path) -> "Rules":
        git = Git.as_user(root)
        common = git.common_dir()
        rows = (os.fsdecode(row).partition("\n") for row in git.entries("config", "--list", "-z"))
        config = {key: value if has_value else "true" for key, has_value, value in rows}
        defaults = Path(os.environ.get("XDG_CONFIG_HOME") or "~/.config", "git")

        def named(key: str, default: str) -> bytes:
            return _lines(root / os.path.expanduser(config.get(key, defaults / default)))  # noqa: PTH111

        is_sparse = is_true(config.get(_SPARSE[0], ""))
        return cls(
            root=root,
            common_dir=common,
            config=config,
            ignores=named("core.excludesfile", "ignore") + _lines(common / "info/exclude"),
            global_attributes=named("core.attributesfile", "attributes"),
            local_attributes=_lines(common / "info/attributes"),
            sparse=_lines(git.own_dir() / "info/sparse-checkout") if is_sparse else b"",
        )

    def for_a_stranger(self) -> "Rules":
        """Leave out the files that the owner keeps to themselves."""
        return Rules(self.root, self.common_dir, self.config)

    def showing(self, paths: Iterable[str]) -> "Rules":
        """Widen a sparse checkout to these files."""
        added = os.fsencode("".join(f"{exact_pattern(path)}\n" for path in paths))
        return replace(self, sparse=self.sparse + added, config=self.config | {_SPARSE[1]: "false"})

    def write(self, git_dir: Path, commit: str, seen_at: Path, more: dict[str, str] | None = None) -> None:
        """Make a git directory for commits like this one. The git that uses it finds it as `seen_at`."""
        for folder in ("refs/heads", "refs/tags", "objects/info", "info"):
            (git_dir / folder).mkdir(parents=True, exist_ok=True)
        carried = (*_CARRIED, *(_SPARSE if self.sparse else ()))
        config = {"core.repositoryformatversion": "0", "core.bare": "false", "core.filemode": "true"}
        if len(commit) == 64:
            config |= {"core.repositoryformatversion": "1", "extensions.objectformat": "sha256"}
        config |= {key: self.config[key] for key in carried if key in self.config} | (more or {})
        config["core.excludesfile"] = str(seen_at / "info" / OWNERS_IGNORES)
        config["core.attributesfile"] = str(seen_at / "info/owners-attributes")
        files = {
            "HEAD": b"ref: refs/heads/work\n",
            "config": os.fsencode("".join(_setting(key, value) for key, value in config.items())),
            f"info/{OWNERS_IGNORES}": self.ignores,
            "info/owners-attributes": self.global_attributes,
            "info/attributes": self.local_attributes,
            "info/sparse-checkout": self.sparse,
        }
        for name, content in files.items():
            if content:
                (git_dir / name).write_bytes(content)


def is_true(value: str) -> bool:
    return value.lower() in ("true", "yes", "on", "1")


def exact_pattern(path: str) -> str:
    """Return the pattern, as in .gitignore, for this one path."""
    return "/" + re.sub(r"([\\*?\[ ])", r"\\\1", path).replace("\n", "?")


def _lines(file: Path) -> bytes:
    try:
        return file.read_bytes().removeprefix(codecs.BOM_UTF8) + b"\n"
    except OSError:  # Git does without a file that it cannot read, too.
        return b""


def _setting(key: str, value: str) -> str:
    section, _, rest = key.partition(".")
    subsection, _, name = rest.rpartition(".")
    header = f"{section} {_quoted(subsection)}" if subsection else section
    return f"[{header}]\n\t{name} = {_quoted(value)}\n"


def _quoted(text: str) -> str:
    return '"' + re.sub(r'(["\\])', r"\\\1", text).replace("\n", "\\n") + '"'
