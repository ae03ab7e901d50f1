"""Cargo: the owner's settings that apply to a checkout from outside it."""

from collections.abc import Collection
from pathlib import Path

from loopwright.account import user_home
from loopwright.adapters.sandbox.installations import matches
from loopwright.adapters.sandbox.settings_files import table_of
from loopwright.domain.workspace.environment import CommandEnvironment
from loopwright.domain.workspace.tool_settings import CARGO_FILES, Table, merged, public_cargo


def cargo_config(site: CommandEnvironment, left_out: Collection[Path] = ()) -> Table:
    """Merge the owner's own Cargo settings with those above the checkout, less their secrets."""
    kept = (file for file in cargo_files(site) if file.parent not in left_out)
    return merged((public_cargo(table_of(file), str(file.parent.parent)) for file in kept), join_lists=True)


def cargo_files(site: CommandEnvironment) -> list[Path]:
    home = Path(
        site.toolchain.variables.get("CARGO_HOME", Path(site.toolchain.home or user_home(), ".cargo"))
    )
    folders = dict.fromkeys((home, *(folder / ".cargo" for folder in reversed(Path(site.repo).parents))))
    names = [Path(name).name for name in CARGO_FILES]
    files = (matches(folder, names)[-1:] for folder in folders)
    return [file for found in files for file in found]
