"""The shell code that gives an empty folder a command's interpreters, and none of the project's packages.

With the packages, honest evidence could import an installed copy of the project there. Without the
interpreters, `.venv/bin/python -c "print(50)"` would fail there, and so seem to prove something.
"""

import posixpath
import re
import shlex

_INTERPRETER = re.compile(r"(?<![\w./$~-])((?:[\w./-]*/)?(?:python[\d.]*|node))(?![\w./-])")
_ACTIVATION = re.compile(r"(?<![\w./$~-])\w?[\w.-][\w./-]*/bin/activate\b")
_PYTHON = (
    "import os, sys; inside = sys.prefix.startswith(os.getcwd() + os.sep); "
    "print(os.path.realpath(sys._base_executable) if inside else sys.executable)"
)
_SET_UP = """\
_bin=$(mktemp -d); PATH="$_bin:$PATH"
for _tool in poetry pipenv pdm bundle; do
  printf '#!/bin/sh\\ncase $1 in run|exec) shift; exec "$@";; esac; exit 1\\n' > "$_bin/$_tool"
  chmod +x "$_bin/$_tool"
done
"""
"""These tools refuse to start a program outside a project."""


def interpreters_in(command: str) -> list[str]:
    return [name for name in dict.fromkeys(_INTERPRETER.findall(command)) if ".." not in name]


def locating(interpreter: str) -> str:
    """Return a command that prints, in the project, the installation behind an interpreter's name."""
    asking = ["-p", "process.execPath"] if interpreter.endswith("node") else ["-I", "-c", _PYTHON]
    return f"{shlex.join([interpreter, *asking])} 2>/dev/null"


def with_interpreters(command: str, programs: dict[str, str]) -> str:
    """Put before the command what makes each name in `programs` start the program at that path."""
    lines = [_SET_UP] if programs or re.search(r"\b(?:run|exec)\b", command) else []
    for name, program in programs.items():
        if "/" in name:
            lines.append(_making(name, shlex.join(["ln", "-s", program, name])))
        else:
            lines.append(f'ln -s {shlex.quote(program)} "$_bin"/{shlex.quote(name)}')
    scripts = (path for path in _ACTIVATION.findall(command) if ".." not in path)
    lines += [_making(path, f": > {shlex.quote(path)}") for path in scripts]
    return "\n".join([*lines, command])


def _making(path: str, how: str) -> str:
    return f"{{ mkdir -p -- {shlex.quote(posixpath.dirname(path))} && {how}; }} 2>/dev/null"
