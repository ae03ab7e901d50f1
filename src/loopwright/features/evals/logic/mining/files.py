"""What a changed file is to a case: a test, source, data that only tests read, or upkeep of the project."""

import ast
import posixpath
import re
import warnings
from collections.abc import Mapping

from pathspec import GitIgnoreSpec

from loopwright.domain.verify.guard.change import Edit
from loopwright.domain.verify.guard.files import is_test
from loopwright.domain.workspace.changes import is_prose

_UPKEEP = GitIgnoreSpec.from_lines(
    (
        *("*requirements*.txt", "*requirements*.in", "constraints*.txt", "**/requirements/*.txt"),
        *("**/requirements/*.in", "*.lock", "*.lockb", "*[-.]lock.json", "*-lock.yaml", "*shrinkwrap.*"),
        *("pyproject.toml", "/setup.py", "setup.cfg", "MANIFEST.in", "Pipfile", "environment*.y*ml"),
        *("package.json", "bower.json", "component.json", "composer.json", "Cargo.toml", "go.mod", "go.sum"),
        *("Gemfile", "*.gemspec", "pom.xml", "*.gradle", "*.gradle.kts", "*.csproj", "py.typed"),
        *("tox.ini", "tox.toml", "noxfile.py", "pytest.ini", "mypy.ini", "ruff.toml", "tsconfig*.json"),
        *("/*.config.*", "/*.conf.js", "Makefile", "[Jj]ustfile", "Dockerfile*", "*compose.y*ml"),
        *(".*", "/ci/", "appveyor.yml", "codecov.y*ml", "renovate.json*", "mkdocs.y*ml", "/doc/", "/docs/"),
        *("README*", "CHANGE[LS]*", "HISTORY*", "LICEN[CS]E*", "COPYING*", "AUTHORS*", "/changelog.d/"),
    )
)
_CODE = re.compile(
    r"\.(?:py[ixw]?|[cm]?[jt]sx?|vue|svelte|go|rs|rb|php|java|kts?|scala|cs|swift|[ch](?:c|pp|xx)?|mm?|dart"
    r"|exs?|erl|hs|ml|clj[cs]?|lua|p[lm]|[rR]|jl|zig|(?:ba|z)?sh|ps1)$"
)
_DATA = re.compile(
    r"\.(?:json[l5]?|ndjson|ya?ml|toml|ini|xml|[ct]sv|txt|md|rst|log|dat|bin|in|out|svg|png|jpe?g|gif|pdf"
    r"|zip|gz|db|sqlite3?|pem)$|(?:^|/)(?:samples?|examples?|corpus|test[-_]?(?:data|files|cases))/"
)


def is_upkeep(path: str, folder: str = "") -> bool:
    """Tell a manifest, a list of dependencies, a tool's settings or a document, whatever it is named."""
    above = posixpath.dirname(path)
    if lies_with_tests(above) or re.search(r"(?:fixtures?|testdata|golden)_*$", above):
        return False  # A fixture may be any kind of file.
    is_document = is_prose(path) and not (lies_with_tests(path) or "expected" in path or ".approved." in path)
    return is_document or _UPKEEP.match_file(path.removeprefix(posixpath.join(folder, "")))


def lies_with_tests(path: str) -> bool:
    return "/" in path and is_test(f"{posixpath.dirname(path)}/x")


def possible_data(paths: list[str]) -> list[str]:
    """List those of a change's files, other than tests, that may be their input or expected output."""
    paths = [path for path in paths if not is_test(path) and (is_prose(path) or not is_upkeep(path))]
    # Unless some known language is changed, a file of an unknown kind is probably the source.
    has_code = any(_CODE.search(path) and not _DATA.search(path) for path in paths)
    unknown = (path for path in paths if has_code and posixpath.splitext(path)[1] and not _CODE.search(path))
    return sorted({*unknown, *filter(_DATA.search, paths)})


def names_for(path: str) -> list[str]:
    """List what code could call the file, the most exact first."""
    *folders, name = path.split("/")
    return [name, posixpath.splitext(name)[0], *reversed(folders)]


def may_read_data(path: str) -> bool:
    return not is_upkeep(path) and (is_test(path) or bool(_CODE.search(path) and not _DATA.search(path)))


def only_tests_read(path: str, readers: Mapping[str, str]) -> bool:
    """Decide by the most exact of the file's names that any of these texts, by path, has."""
    name, *others = map(re.escape, names_for(path))
    for pattern in (rf"(?<![\w.-]){name}(?!\w)", *(rf"""["'`/]{o}["'`/]|(?<![\w.-]){o}/""" for o in others)):
        if found := [each for each, text in readers.items() if each != path and re.search(pattern, text)]:
            return all(map(is_test, found))
    return False


def changes_nothing(edit: Edit) -> bool:
    """Tell whether Python was only given another layout, comments or docstrings."""
    if not (edit.path.endswith(".py") and edit.before and edit.after) or edit.before == edit.after:
        return False
    try:
        return _program(edit.before) == _program(edit.after)
    except (SyntaxError, ValueError, RecursionError):
        return False


def _program(text: str) -> str:
    with warnings.catch_warnings(action="ignore"):  # Old code has escapes that Python now warns of.
        tree = ast.parse(text)
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant):
            node.kind = None
        elif isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef):
            words = ast.get_docstring(node)
            node.body = node.body[1:] if words is not None and ">>>" not in words else node.body
    return ast.dump(tree)
