"""mise: the owner's global settings, and which of a repository's configs they have trusted.

mise itself never runs outside the sandbox, since reading a config can run its code.
"""

import hashlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from loopwright.adapters.sandbox.installations import matches, start_of
from loopwright.adapters.sandbox.settings_files import table_of
from loopwright.domain.workspace.environment import CommandEnvironment, Toolchain
from loopwright.domain.workspace.tool_settings import Table, merged, public_mise

FOLDERS = {"MISE_CONFIG_DIR", "MISE_DATA_DIR", "MISE_STATE_DIR"}
"""A toolchain has all of these variables if its owner uses mise."""

_PROJECT_FILES = (".config/mise/config", ".config/mise/mise", ".config/mise", ".mise/config", "mise/config")
_LARGEST_CONFIG = 1_000_000


class Mise:
    def __init__(self, site: CommandEnvironment) -> None:
        self._site, self._variables, self._repo = site, site.toolchain.variables, Path(site.repo)
        self._home, self._state = Path(site.toolchain.home), Path(self._variables["MISE_STATE_DIR"])
        self._global = [table_of(file) for file in self._global_files()]

    def config(self) -> Table:
        """Merge the owner's `files`, less their secrets."""
        config = merged(public_mise(table_of(file), not self._site.stranger_run) for file in self.files())
        config.get("settings", {}).pop("trusted_config_paths", None)  # A variable gives these.
        return {name: table for name, table in config.items() if table}

    def files(self) -> list[Path]:
        """List the global configs, and the trusted ones above the checkout."""
        roots = [*self.trusted_paths(), *self._links("trusted-configs").values()]
        trusted = [
            file
            for folder in reversed(self._repo.parents)
            for file in matches(folder, config_names(self._site.toolchain))
            if folder in roots or any(map(file.is_relative_to, self.trusted_paths())) or file in roots
        ]
        return [*self._global_files(), *trusted]

    def trusted_paths(self) -> list[Path]:
        """Every config under one of these is trusted."""
        settings = merged(self._global).get("settings")
        listed = settings.get("trusted_config_paths") if isinstance(settings, dict) else None
        exported = self._variables.get("MISE_TRUSTED_CONFIG_PATHS")
        paths = exported.split(os.pathsep) if exported else listed if isinstance(listed, list) else []
        expanded = (
            self._home / path[2:] if path[:2] in ("~", "~/") else Path(path) for path in map(str, paths)
        )
        return [Path(os.path.realpath(path)) for path in expanded if path.is_absolute()]

    def decisions(self, tree: Path) -> Iterator[tuple[str, Path]]:
        """Yield the owner's decisions, each as a flag of `mise trust` and a path in the repository."""
        for flag, kind in (("--quiet", "trusted-configs"), ("--ignore", "ignored-configs")):
            for link, target in self._links(kind).items():
                if target.is_relative_to(self._repo):
                    path = target.relative_to(self._repo)
                    if _is_as_trusted(tree / path, link.with_name(f"{link.name}.hash")):
                        yield flag, path

    def program(self) -> str | None:
        """With only its shims on PATH, mise is what they lead to."""
        shims = matches(Path(self._variables["MISE_DATA_DIR"]), ["shims/*"])
        on_path = shutil.which("mise", path=os.pathsep.join(self._site.toolchain.path))
        return on_path or next((str(shim.resolve()) for shim in shims if shim.is_symlink()), None)

    def _links(self, kind: str) -> dict[Path, Path]:
        return {
            link: link.readlink() for link in sorted(matches(self._state / kind, "*")) if link.is_symlink()
        }

    def _global_files(self) -> list[Path]:
        names = ["conf.d/*.toml", *_forms(("config", "mise"), self._site.toolchain)]
        named = self._variables.get("MISE_GLOBAL_CONFIG_FILE") or self._variables.get("MISE_CONFIG_FILE")
        system = Path(self._variables.get("MISE_SYSTEM_CONFIG_DIR", "/etc/mise"))
        folders = [system] if named else [system, Path(self._variables["MISE_CONFIG_DIR"])]
        files = [file for folder in folders for name in names for file in sorted(matches(folder, [name]))]
        return [*files, Path(named)] if named else files


def config_names(toolchain: Toolchain) -> list[str]:
    """List the names of a folder's configs. A later one wins."""
    return _forms((*_PROJECT_FILES, "mise", ".mise"), toolchain)


def _forms(stems: tuple[str, ...], toolchain: Toolchain) -> list[str]:
    environments = [
        f".{name}" for name in toolchain.variables.get("MISE_ENV", "").split(",") if name.isalnum()
    ]
    kinds = ("", *environments, ".local", *(f"{each}.local" for each in environments))
    return [f"{stem}{kind}.toml" for kind in kinds for stem in stems]


def _is_as_trusted(path: Path, digest: Path) -> bool:
    """In its paranoid mode, mise trusts only the content that the owner saw."""
    if path.is_dir() or not digest.exists():
        return path.exists()
    is_plain = path.resolve() == path and path.is_file()
    content = start_of(path, _LARGEST_CONFIG) if is_plain else b""
    return hashlib.sha256(content).hexdigest().encode() == start_of(digest).strip()
