"""pip installs a package without declaring it. This declares it, or finds that a result has not."""

import re
import tomllib
from collections.abc import Collection

from loopwright.domain.verify.guard.change import Change
from loopwright.domain.verify.guard.files import FileTree
from loopwright.domain.verify.guard.report import Concern
from loopwright.domain.workspace.installs import OTHER_MANIFESTS, GrantedPackage
from loopwright.domain.workspace.manifests.finding import find_projects
from loopwright.domain.workspace.manifests.project import strings, table, text_of
from loopwright.domain.workspace.manifests.requirements import dependency_of

_DEPENDENCIES = re.compile(
    r"""^dependencies *= *\[(?P<items>(?:\s|,|#.*|"(?:[^"\\]|\\.)*"|'[^']*')*+)\]""", re.MULTILINE
)
_LAST_ITEM = re.compile(r"""#.*|(?P<item>"(?:[^"\\]|\\.)*"|'[^']*'|,)""")


def declare(path: str, text: str, packages: list[str]) -> str | None:
    """Return the manifest with these packages added, or None if that takes judgement or is done already."""
    named = {
        each.name
        for project in find_projects(FileTree({path: ""}, lambda _: text), ["python"])
        for each in project.dependencies
    }
    new = [each for each in packages if dependency_of(each, "run").name not in {"", *named}]
    newline = "\r\n" if "\r\n" in text else "\n"
    if not new:
        return None
    if path.endswith("pyproject.toml"):
        return _in_pyproject(text, new, newline)
    # A file with hashes, or one that a tool wrote, has to be made again by that tool.
    if not path.endswith(".txt") or re.search("--hash|(?i:generated)", text):
        return None
    start = text if text.endswith("\n") or not text else text + newline
    return start + "".join(each + newline for each in new)


def _in_pyproject(text: str, packages: list[str], newline: str) -> str | None:
    """Edit the text, so that its comments and layout stay. The edit counts only if it parses as meant."""
    try:
        before = tomllib.loads(text.removeprefix("\ufeff"))
    except ValueError:
        return None
    project = table(before, "project")
    wanted = before | {
        "project": project | {"dependencies": [*strings(project.get("dependencies")), *packages]}
    }
    for match in _DEPENDENCIES.finditer(text):
        edited = (
            text[: match.start("items")]
            + _with_items(match["items"], packages, newline)
            + text[match.end("items") :]
        )
        if tomllib.loads(edited.removeprefix("\ufeff")) == wanted:
            return edited
    return None


def _with_items(items: str, packages: list[str], newline: str) -> str:
    quoted = [f'"{each}"' for each in packages]
    last = next((each for each in reversed(list(_LAST_ITEM.finditer(items))) if each["item"]), None)
    if last and last["item"] != ",":
        items = f"{items[: last.end()]},{items[last.end() :]}"
    if "\n" not in items:
        return f"{items.rstrip()} {', '.join(quoted)}".lstrip()
    indent = found[1] if (found := re.search(r"""\n([ \t]*)["']""", items)) else "    "
    body = items.rstrip()
    return body + "".join(f"{newline}{indent}{each}," for each in quoted) + items[len(body) :]


def undeclared(
    packages: list[GrantedPackage], runs: Collection[str], change: Change, result: FileTree
) -> list[Concern]:
    """Refuse each package that one of `runs` asked for, or that the change uses, unless it is declared.

    The runs of a tree share their installs, and a result need not declare what only another one uses.
    """
    declared = {each.name for project in find_projects(result, ["python"]) for each in project.dependencies}
    others = "\n".join(text_of(result, path) for path in result.entries if OTHER_MANIFESTS.search(path))
    code = "\n".join(change.new.read(path) for path in change.paths if path.endswith(".py"))
    concerns = {}
    for each in packages:
        word = "[-_.]".join(map(re.escape, each.name.split("-")))
        is_declared = each.name in declared or re.search(rf"(?i)(?<![\w-]){word}(?![\w-])", others)
        if not is_declared and (each.run in runs or re.search(rf"(?im)^\s*(import|from) +{word}\b", code)):
            text = (
                f"{each.name} was installed for this run, but no manifest names it, so the owner's checkout "
                f"would lack it. Declare it in {each.manifest}."
            )
            concerns[each.name] = Concern(subject=each.name, text=text, action="refuse")
    return list(concerns.values())
