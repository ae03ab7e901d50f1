"""Lists and hides the packages of a project's Python. It runs there, so it needs only the standard library.

With no arguments it lists them. Given names, it copies itself into the environment, to hide those packages
whenever Python starts. They cannot be uninstalled, since they may belong to a Python outside the checkout.

A tool that only reads a package's files, such as mypy, still finds it. So does a Python outside the checkout
that a check starts by its full path, or with `conda run`.
"""

from __future__ import annotations

import sys
from importlib.machinery import FileFinder, PathFinder

MODULE = "_loopwright_dropped"


def hide(names: set[str], files: set[str]) -> None:
    """The search goes on past a hidden file, so a copy in the project is still found."""
    find_spec, find_distributions = FileFinder.find_spec, PathFinder.find_distributions

    def visible_spec(finder: FileFinder, name: str, target: None = None) -> object:
        spec = find_spec(finder, name, target)
        return None if spec and (spec.origin or "").rpartition("-packages/")[2] in files else spec

    def visible_distributions(*args: None, **kwargs: None) -> object:
        found = find_distributions(*args, **kwargs)  # type: ignore[arg-type]
        return (each for each in found if names.isdisjoint(each.metadata.get_all("Name", ())))

    FileFinder.find_spec = visible_spec  # type: ignore[assignment]
    PathFinder.find_distributions = staticmethod(visible_distributions)  # type: ignore[assignment]


def main(source: str, names: set[str]) -> None:
    # These are imported late, or every start of Python would pay for them.
    import json
    import platform
    import re
    import subprocess
    import sysconfig
    from importlib.metadata import Distribution, distributions
    from pathlib import Path

    def files_of(each: Distribution) -> set[str]:
        if each.read_text("RECORD"):
            return set(map(str, each.files or ()))
        tops = (each.read_text("top_level.txt") or "").split()  # A system's packages list no files.
        return {top + ending for top in tops for ending in (".py", "/__init__.py")}

    found = [(each.metadata["Name"], each) for each in distributions() if "Name" in each.metadata]
    if not names:
        grep = ["git", "grep", "-hE", r"^\s*(import|from) ", "--", "*.py"]
        lines = subprocess.run(grep, capture_output=True).stdout.decode(errors="replace")
        imported = set(re.findall(r"(?m)(?:^\s*import|^\s*from|,) +(\w+)", lines))
        listed = [
            {
                "name": name,
                "requires": each.requires or [],
                "is_imported": any(point.group == "pytest11" for point in each.entry_points)
                or any(re.split("[./]", file)[0] in imported for file in files_of(each)),
            }
            for name, each in found
        ]
        sys.stdout.write("\n" + json.dumps({"python": platform.python_version(), "installed": listed}))
        return
    files = {file for name, each in found if name in names for file in files_of(each)}
    # Two packages may own the same files, as psycopg2 and psycopg2-binary do.
    files -= {file for name, each in found if name not in names for file in files_of(each)}
    scripts = {Path(file).name for file in files if file.startswith("../") and "/bin/" in file}
    for script in Path(sysconfig.get_path("scripts")).iterdir():
        if script.name in scripts:
            script.unlink()
    modules = {file for file in files if file.endswith((".py", ".so"))}
    site = Path(sysconfig.get_path("purelib"))
    (site / f"{MODULE}.py").write_text(f"{source}\nhide({names!a}, {modules!a})\n")
    (site / f"{MODULE}.pth").write_text(f"import {MODULE}\n")


if __name__ == "__main__":
    main(sys.argv[1], set(sys.argv[2:]))
