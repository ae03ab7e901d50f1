"""Makes version managers resolve in a worktree as they do in the owner's shell. Every call blocks.

They run as they are, on the owner's installations. Commands have another HOME and see nothing above the
checkout, so the settings that lie there are copied, less their secrets, beside the worktree.
"""

import os
import re
import shlex
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import tomli_w

from loopwright.adapters.sandbox import conda
from loopwright.adapters.sandbox.cargo import cargo_config
from loopwright.adapters.sandbox.contract import Mount, WorktreeFolders
from loopwright.adapters.sandbox.installations import matches
from loopwright.adapters.sandbox.mise import FOLDERS, Mise
from loopwright.adapters.sandbox.settings_files import keep, table_of, text_of
from loopwright.adapters.sandbox.shell import START, script
from loopwright.domain.workspace import tool_settings
from loopwright.domain.workspace.environment import CommandEnvironment
from loopwright.domain.workspace.tool_settings import VERSION_FILES, Table

_INSIDE = Path("/loopwright")
# The programs that start the sandbox must not load libraries from the worktree, which is their folder.
_SET_INSIDE = ("LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH", "DYLD_FALLBACK_LIBRARY_PATH")
_REPLACED = ("MISE_GLOBAL_CONFIG_FILE", "MISE_CONFIG_FILE", "MISE_CACHE_DIR", "MISE_TMP_DIR", "MISE_LOG_FILE")


@dataclass
class ManagerSetup:
    """What one worktree's commands need. `arrange` fills it in."""

    site: CommandEnvironment
    folders: WorktreeFolders
    variables: dict[str, str]
    mounts: list[Mount] = field(default_factory=list)
    """These hold the copies of settings."""
    installations: list[Path] = field(default_factory=list)
    """The settings lead to these installations and folders of packages, which PATH does not."""
    _start: list[str] = field(default_factory=list)

    def arrange(self) -> "ManagerSetup":
        if not self.site.capabilities.mounts:
            own = self.variables.keys() & self.site.toolchain.variables.keys() - set(self.site.pass_env)
            self.variables |= {name: self._in_worktree(self.variables[name]) for name in own}
        if self.site.toolchain.home:
            for step in (self._version_files, self._asdf, self._mise, self._rustup, self._cargo, self._conda):
                step()
            self._shell_functions()
        inner = {name: self.variables.pop(name) for name in _SET_INSIDE if name in self.variables}
        exports = [shlex.join(["export", f"{name}={value}"]) for name, value in inner.items()]
        if lines := [*exports, *([script("managers")] if self._start else []), *self._start]:
            self.variables[START] = "\n".join(lines)
        return self

    def _version_files(self) -> None:
        """Tools look in each folder above the one that they run in."""
        above = list(map(str, self.folders.checkout.parents))  # Paths are slow to join, and few files exist.
        for name in VERSION_FILES:
            files = (file for folder in above if os.access(file := f"{folder.rstrip('/')}/{name}", os.F_OK))
            texts = [text for file in files if (text := text_of(Path(file)))]
            if texts and name == ".tool-versions":
                self._put_above(name, tool_settings.merged_tool_versions(texts))
            elif texts:
                self._put_above(name, tool_settings.versions_only(texts[0]))

    def _asdf(self) -> None:
        """mise reads the home's `.tool-versions` too."""
        if not self.variables.keys() & {"ASDF_DATA_DIR", "MISE_DATA_DIR"}:
            return
        if text := text_of(self._home / ".tool-versions"):
            copy = self._put("tool-versions", tool_settings.versions_only(text))
            self._call("_link_in_home", copy, ".tool-versions")
        if text := text_of(Path(self.variables.get("ASDF_CONFIG_FILE", self._home / ".asdfrc"))):
            kept = re.findall(r"^\s*(legacy_version_file\s*=\s*\w+)", text, re.MULTILINE)
            self.variables["ASDF_CONFIG_FILE"] = str(
                self._put("asdfrc", "".join(f"{line}\n" for line in kept))
            )

    def _mise(self) -> None:
        if not self.site.toolchain.variables.keys() >= FOLDERS or not (
            program := (mise := Mise(self.site)).program()
        ):
            return
        config, state = (
            self._put("mise/config.toml", self._toml(mise.config())),
            self._own("mise-state", "write"),
        )
        root = self.folders.checkout if self.site.capabilities.mounts else self.folders.tree
        trusted = [
            root
            if self.folders.checkout.is_relative_to(path)
            else root / path.relative_to(self.folders.checkout)
            for path in mise.trusted_paths()
            if self.folders.checkout.is_relative_to(path) or path.is_relative_to(self.folders.checkout)
        ]
        for name in (*_REPLACED, "MISE_TRUSTED_CONFIG_PATHS"):
            self.variables.pop(name, None)
        self.variables |= {"MISE_CONFIG_DIR": str(config.parent), "MISE_STATE_DIR": str(state)}
        self.variables |= {"MISE_TRUSTED_CONFIG_PATHS": os.pathsep.join(map(str, trusted))} if trusted else {}
        self.variables |= {"MISE_SYSTEM_CONFIG_DIR": str(config.parent / "system"), "_MISE_PROGRAM": program}
        if not self.site.capabilities.mounts:  # The folders above the worktree are not the checkout's.
            self.variables["MISE_CEILING_PATHS"] = str(self.folders.tree.parent.parent)
        self._call(
            "_repeat_mise_trust", *(each for pair in mise.decisions(self.folders.tree) for each in pair)
        )
        if "__MISE_ORIG_PATH" in self.variables:
            self._call("_activate_mise")

    def _rustup(self) -> None:
        """rustup keeps its overrides by path, which only the sandbox preserves."""
        if self.site.capabilities.mounts or "RUSTUP_HOME" not in self.variables:
            return
        home, checkout = Path(self.variables["RUSTUP_HOME"]), self.folders.checkout
        settings = table_of(home / "settings.toml")
        overrides = {}
        for path, toolchain in sorted(settings.get("overrides", {}).items()):
            if Path(path).is_relative_to(checkout):
                overrides[self._in_worktree(path)] = toolchain
            elif checkout.is_relative_to(path):
                overrides[str(self.folders.tree.parent)] = toolchain
        if overrides:
            copy = self._put(
                "rustup/settings.toml", tomli_w.dumps(settings | {"overrides": overrides})
            ).parent
            if not (copy / "toolchains").is_symlink():
                (copy / "toolchains").symlink_to(home / "toolchains")
            self.variables["RUSTUP_HOME"] = str(copy)

    def _cargo(self) -> None:
        """A copy above the worktree applies whichever CARGO_HOME commands have."""
        if self.site.stranger_run:
            return
        already_read = list[Path]()
        if not self.site.capabilities.mounts:
            already_read += [folder / ".cargo" for folder in self.folders.tree.parents]
            already_read += [Path(home)] if (home := self.variables.get("CARGO_HOME")) else []
        if config := cargo_config(self.site, already_read):
            self._put_above(".cargo/config.toml", self._toml(config))
            self.installations += map(
                Path, tool_settings.cargo_sources(config, "directory", "local-registry")
            )
        if home := self.variables.get("CARGO_HOME"):
            self.installations += matches(Path(home), ["git"])

    def _conda(self) -> None:
        self.installations += (named := conda.named_environments(self.site))
        active = [Path(prefix)] if (prefix := self.site.toolchain.variables.get("CONDA_PREFIX")) else []
        root = conda.root_of(self.variables)
        self.installations += [root] if root and matches(root, ["conda-meta"]) else []
        if self.site.capabilities.mounts and not self.site.stranger_run:
            prefixes = dict.fromkeys((*active, *named, *filter(None, [root])))
            files = (each for prefix in prefixes for each in conda.plain_activation(prefix))
            for number, (file, text) in enumerate(files):
                if file.resolve() == file and not file.is_relative_to(self.folders.checkout):
                    self.mounts.append(Mount(keep(self._beside / f"conda/{number}", text), file))

    def _shell_functions(self) -> None:
        roots = {"nvm": self.variables.get("NVM_DIR"), "pyenv": self.variables.get("PYENV_ROOT")}
        roots["conda"] = str(conda.root_of(self.variables)) if "CONDA_EXE" in self.variables else None
        marks = {"nvm": "nvm.sh", "pyenv": "shims", "conda": "etc/profile.d/conda.sh"}
        for tool, root in roots.items():
            if root and matches(Path(root), [marks[tool]]):
                self._call(f"_define_{tool}")
                if Path(root).parent == self._home:
                    self._call("_link_in_home", root, Path(root).name)

    @property
    def _home(self) -> Path:
        return Path(self.site.toolchain.home)

    @property
    def _beside(self) -> Path:
        return self.folders.tree.parent

    def _call(self, *words: str | Path) -> None:
        self._start.append(shlex.join(map(str, words)))

    def _in_worktree(self, text: str) -> str:
        tree, checkout = str(self.folders.tree), str(self.folders.checkout)
        mention = rf"{re.escape(tree)}|{re.escape(checkout)}(?=[/:\"' ]|$)"
        return text if self.site.capabilities.mounts else re.sub(mention, lambda _: tree, text)

    def _toml(self, table: Table) -> str:
        return self._in_worktree(tomli_w.dumps(table))

    def _own(self, name: str, access: Literal["read", "write"]) -> Path:
        """Make a folder beside the worktree, and return where commands find it."""
        (self._beside / name).mkdir(exist_ok=True)
        if (mount := Mount(self._beside / name, _INSIDE / name, access)) not in self.mounts:
            self.mounts.append(mount)
        return mount.target if self.site.capabilities.mounts else mount.source

    def _put(self, name: str, text: str) -> Path:
        keep(self._beside / "settings" / name, text)
        return self._own("settings", "read") / name

    def _put_above(self, name: str, text: str) -> None:
        self.mounts.append(Mount(keep(self._beside / name, text), self.folders.checkout.parent / name))
