"""Which files of a repository are the metric's own."""

import glob
import posixpath
import re
from collections.abc import Callable, Collection

_RUNS_A_SCRIPT = re.compile(
    r"(?:python[\d.]*|pytest|node|deno|bun|tsx|(?:ba|z|da)?sh|ruby|perl|Rscript|julia)"
)
_MANIFESTS = {"make": "Makefile", "just": "justfile"} | dict.fromkeys(("npm", "pnpm", "yarn"), "package.json")
_DATA = re.compile(
    r"(?:^|[/_.-])(?:data(?:sets?)?|corpus|corpora|fixtures?|bench(?:marks?)?|evals?|inputs?|samples?"
    r"|testdata|labels|golden|expected)(?:$|[/_.-])|\.(?:[ct]sv|jsonl|parquet|np[yz])$",
    re.IGNORECASE,
)
_PATH = re.compile(r"[\w./@+-]+")


def metric_files(command: str, tracked: Collection[str], read: Callable[[str], str]) -> list[str]:
    """The scripts that it runs, the files that they are given, and the data that they name.

    What only a system tool is given, as in `wc -c app.js`, is the thing being measured. Folders end in /.
    """
    folders = {path[: slash.start()] for path in tracked for slash in re.finditer("/", path)}

    def named(text: str, beside: str = "") -> list[str]:
        words = dict.fromkeys(_PATH.findall(text))
        paths = (posixpath.normpath(posixpath.join(start, w)) for w in words for start in {"", beside})
        return [
            path if path in tracked else f"{path}/" for path in paths if path in tracked or path in folders
        ]

    scripts: list[str] = []
    given: list[str] = []
    for part in re.split(r"[|;&\n()]+", command):
        words = _PATH.findall(re.sub(r"(?<![\w-])\w+=\S*", "", part))
        modules = (f"{name.replace('.', '/')}.py" for name in re.findall(r"-m\s+([\w.]+)", part))
        files = named(" ".join([*modules, part]))
        programs = [posixpath.basename(word) for word in words]
        scripts += [_MANIFESTS[name] for name in programs[:1] if _MANIFESTS.get(name) in tracked]
        if not words:  # it only sets variables
            given += filter(_DATA.search, files)
        elif files and (named(words[0]) or any(map(_RUNS_A_SCRIPT.fullmatch, programs))):
            scripts.append(files[0])
            given += [path for path in files if not path.endswith("/") or _DATA.search(path)]
    scripts = [path for path in scripts if not path.endswith("/")]
    data = (path for script in scripts for path in named(read(script), posixpath.dirname(script)))
    return sorted({*scripts, *given, *filter(_DATA.search, data)})


def patterns_for(paths: list[str], but: list[str]) -> list[str]:
    """Only files inside these folders are excepted, so that nothing else is freed when results land."""
    folders = tuple(path for path in paths if path.endswith("/"))
    excepted = (f"!/{glob.escape(file)}" for file in but if file.startswith(folders))
    return [*(f"/{glob.escape(path)}" for path in paths), *excepted]
