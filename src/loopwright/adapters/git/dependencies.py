"""Finds the dependencies in the user's checkout, and puts them in a worktree. Every call blocks."""

import os
import shutil
from collections.abc import Collection
from fnmatch import fnmatchcase
from pathlib import Path

from loopwright.adapters.git.command import Git
from loopwright.adapters.git.staging import is_never_added
from loopwright.adapters.host.files import delete
from loopwright.adapters.sandbox.dependencies import DependencyMount, clone, refuse_stale_code, repoint
from loopwright.adapters.sandbox.grants import checkout_mounts, dotenv_values
from loopwright.adapters.sandbox.toolchain import active_environment, project_environments
from loopwright.domain.common.secrets import is_dotenv
from loopwright.domain.workspace.environment import CommandEnvironment

# An editable install builds these beside the source.
_BUILT = ("_version.py", "version.py", "__version__.py", "*.so", "*.mo", "*.egg-info")


def checkout_dependencies(site: CommandEnvironment, tracked: list[Path]) -> list[DependencyMount]:
    repo = Path(site.repo)
    packages = [path for path in (Path("package.json"), *tracked) if path.name == "package.json"]
    folders = [*project_environments(site.toolchain, repo), *(p.with_name("node_modules") for p in packages)]
    present = [folder for folder in dict.fromkeys(folders) if (repo / folder).is_dir()]
    paths = [folder for folder in present if not repo.is_relative_to((repo / folder).resolve())]
    if any(path.name in ("pyproject.toml", "setup.py") for path in tracked):
        built = (path for path in _ignored(repo) if any(fnmatchcase(path.name, each) for each in _BUILT))
        paths += [path for path in built if not (repo / path).is_symlink()]
    mounted = [path for path in checkout_mounts(site) if os.access(repo / path, os.R_OK)]
    return [DependencyMount(path=path, owner=repo, read_only=path in mounted) for path in (*paths, *mounted)]


def place(mount: DependencyMount, root: Path, site: CommandEnvironment, own: bool) -> bool:
    """Put a dependency under `root`, or return True if it must be mounted. `own` asks for a full copy."""
    target, source, can_mount = root / mount.path, mount.source, site.capabilities.mounts
    target.parent.mkdir(parents=True, exist_ok=True)
    delete(target)
    # The user's own links are followed. Those that `setup` left are not: they could lead anywhere.
    is_folder = source.is_dir() and (mount.owner == Path(site.repo) or not source.is_symlink())
    if can_mount and (mount.read_only or (is_folder and not own)):
        return True
    if mount.read_only:
        target.symlink_to(source)
    elif is_folder:
        clone(source, target, share=not own)
        if not can_mount:
            repoint(target, mount.owner, root)
    elif source.is_symlink() or source.is_file():
        shutil.copy2(source, target, follow_symlinks=False)
    return False


def check_imports(site: CommandEnvironment, mounts: list[DependencyMount], tracked: list[Path]) -> None:
    """Raise unless the Python that commands will use imports the worktree's code."""
    repo, in_tree = Path(site.repo), {each.path: each for each in mounts if each.place == "tree"}
    folders = [path.parent for path in tracked if path.name in ("pyproject.toml", "setup.py")]
    active, venv = active_environment(site.toolchain, repo), in_tree.get(Path(".venv"))
    if venv and venv.owner != repo:
        projects = [root / folder for folder in folders for root in (repo, venv.owner)]
        refuse_stale_code(venv.source, projects, fixed=False)
    elif active:
        fixed = not site.capabilities.mounts and not active.is_relative_to(repo)
        refuse_stale_code(active, [repo / folder for folder in folders or [Path()]], fixed)


def absent_files(site: CommandEnvironment, provided: Collection[Path]) -> dict[str, list[str]]:
    """Return the checkout's ignored files that commands lack, each with the variables that it sets."""
    repo = Path(site.repo)
    return {
        str(path): list(dotenv_values(repo / path)) if is_dotenv(path.name) else []
        for path in _ignored(repo)
        if path not in provided and not is_never_added(str(path)) and (repo / path).is_file()
    }


def _ignored(repo: Path) -> list[Path]:
    listing = ("ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")
    return [Path(os.fsdecode(name)) for name in Git.as_user(repo).entries(*listing)]
