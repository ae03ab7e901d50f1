"""Which files are tests, and which configure, wrap or could stand in for what a check runs."""

import posixpath
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from pathspec import GitIgnoreSpec

from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.verify.runners import any_runner, of_all_runners
from loopwright.domain.workspace.check_folders import entered

_TESTS = GitIgnoreSpec.from_lines(
    (
        *("tests", "test", "__tests__", "/testing/", "/t/", "e2e/", "*_tests/", "*.Tests/"),
        *("test_*", "test-*", "test.*", "tests.*", "*_test.*", "*-test.*", "*_tests.*", "*.test.*"),
        *("*.spec.*", "*.bats", "*.feature", "testutil*", "testhelper*"),
        *("fixtures/", "__fixtures__/", "testdata/", "__mocks__/", "__snapshots__/", "snapshots/", "golden/"),
        *("*.snap", "*.snapshot", "*.ambr", "*.golden", "*.expected", "expected*", "*.approved.*"),
        *of_all_runners(lambda runner: runner.test_files),
    )
)
_RUNNER_CONFIG = GitIgnoreSpec.from_lines(
    (
        *("tox.ini", "tox.toml", "noxfile.py", ".coveragerc", "sitecustomize*", "usercustomize*", "/*.pth"),
        *("entry_points.txt", ".gitattributes", "*.setup.*", "babel.config.*", ".babelrc*", ".nycrc*"),
        *(".c8rc*", ".npmrc", ".yarnrc*", ".pnpmfile.cjs", "pnpm-workspace.yaml", "node_modules", ".venv"),
        *(".env.test", *of_all_runners(lambda runner: runner.config_files)),
    )
)
_TASK_FILES = {
    "make": r"(?:GNUm|[Mm])akefile|.*\.mk",
    "just": r"\.?[Jj]ustfile",
    "task": r"Taskfile\.ya?ml",
    "rake": r"Rakefile",
    "tox": r"tox\.ini",
    "tsc": r"tsconfig.*\.json",
    **dict.fromkeys(("npm", "pnpm", "yarn", "bun"), r"package\.json"),
    **dict.fromkeys(("gradle", "gradlew"), r"(?:build|settings)\.gradle(?:\.kts)?"),
    "mvn": r"pom\.xml",
}
_RUNNER_MODULES = {"coverage", "tox", "nox", "ruff", "mypy", *of_all_runners(lambda runner: runner.modules)}
_TOOL_CONFIG = re.compile(r"\.?([a-z0-9]+?)(?:rc(?:\.\w+)?|ignore|\.?config\.\w+|\.toml|\.ini)|\.(\w+)")

_LAUNCHERS = (
    r"(?:ba|z|da)?sh|source|exec|env|time|timeout +\w+|python[\d.]*|node|tsx|ruby|perl|run|then|do|if"
)
_COMMAND_START = rf"""[\n;&|(`]|: *"|(?:\b(?:{_LAUNCHERS})|\$[({{]\w+[)}}]|(?<!\S)\.)[ \t]"""
_OPTIONS = r"""[ \t@<"']*(?:(?:-\S*|\w+=\S*|pipefail)[ \t]+)*["']?"""
_OWN_FOLDER = r"""(?:\$\(dirname [^)]*\)"?/|\$\{?\w+\}?"?/)?"""

# This is a lookahead, so that matches overlap: in `sh a.sh`, both words are started.
_STARTED = re.compile(rf"(?=(?:{_COMMAND_START}){_OPTIONS}{_OWN_FOLDER}([\w./-]+)([^;&\n]*))")
_CHECKING_NAME = re.compile(r"test|check|verif|valid|lint|grade|smoke|accept|(?:\b|_)(?:ci|qa)(?:\b|_)", re.I)
_CHECKING_TEXT = re.compile(rf"{any_runner(lambda runner: runner.in_script).pattern}|^assert\b", re.MULTILINE)

ALWAYS_PROTECTED = (
    *("/.github/workflows/", "/.github/actions/", "/.gitlab-ci.yml", "/.circleci/", "/.buildkite/"),
    *("/azure-pipelines.yml", "/Jenkinsfile", "/loopwright.toml", "/.loopwright/"),
    *("/.claude/agents/", "/.claude/settings*.json", "CLAUDE.md", "AGENTS.md"),
    *("**/.claude/rules", "CLAUDE.local.md", "AGENTS.override.md"),
)


@dataclass(frozen=True)
class FileTree:
    entries: Mapping[str, str]
    """Each path has a value that changes when the file does."""
    read: Callable[[str], str]
    """This returns an empty text for what is not a file."""


def changed_paths(base: FileTree, new: FileTree) -> list[str]:
    return sorted({path for path, _ in base.entries.items() ^ new.entries.items()})


def is_test(path: str) -> bool:
    """Helpers, fixtures and snapshots count as tests too."""
    return _TESTS.match_file(path)


def words_of(text: str) -> set[str]:
    return set(re.findall(r"\w+", text))


@dataclass(frozen=True)
class Wrappers:
    """What stands between the checks' commands and their runners, at the base commit."""

    scripts: set[str]
    text: str
    """This joins the commands, and the scripts and task files that they lead to."""
    words: set[str]
    folders: set[str]
    """The commands run in these."""

    @classmethod
    def find(cls, commands: list[str], base: FileTree) -> "Wrappers":
        scripts: set[str] = set()
        texts, unread = [], [("", command) for command in commands]
        while unread:
            folder, text = unread.pop()
            texts.append(text)
            for path in sorted({*_scripts(text, folder, base), *_task_files(text, base)} - scripts):
                scripts.add(path)
                unread.append((posixpath.dirname(path), base.read(path)))
        return cls(scripts, "\n".join(texts), words_of("\n".join(texts)), {"", *entered("\n".join(texts))})

    def include(self, path: str) -> bool:
        name = posixpath.basename(path)
        config = _TOOL_CONFIG.fullmatch(name)
        return (
            path in self.scripts
            or _RUNNER_CONFIG.match_file(path)
            or bool(config and (config[1] or config[2]) in self.words)
            or any(tool in self.words and re.fullmatch(file, name) for tool, file in _TASK_FILES.items())
        )


def shadows_a_runner(path: str, base: FileTree, folder: str = "") -> bool:
    """Tell whether Python, run in `folder`, would import this new module in place of the runner's own."""
    inside = path.removeprefix(posixpath.join(folder, "")).removeprefix("src/")
    module = re.split(r"[./]", inside)[0]
    if module not in _RUNNER_MODULES and module not in sys.stdlib_module_names:
        return False
    prefix = path.removesuffix(inside) + module
    known = any(old.startswith((f"{prefix}/", f"{prefix}.py")) for old in base.entries)
    return not known and path.endswith((".py", ".pyc", ".so"))


def _task_files(text: str, base: FileTree) -> list[str]:
    words = words_of(text)
    files = re.compile("|".join(file for tool, file in _TASK_FILES.items() if tool in words))
    return [path for path in base.entries if files.fullmatch(posixpath.basename(path))]


def _scripts(text: str, folder: str, base: FileTree) -> Iterator[str]:
    """Yield the files that a text runs, except the program under test, which the maker must change."""
    folders = {"", folder, *entered(text)}
    for match in _STARTED.finditer(text := f"\n{text}"):
        before = text[text.rfind("\n", 0, match.start(1)) + 1 : match.start(1)]
        piped = re.search(r"(?<!\|)\|(?!\|)|> *[\w/]", match[2])
        output_read = piped or re.search(r"[$<]\([\w ]*$", before)
        name = match[1].replace(".", "/") + ".py" if before.endswith("-m ") else match[1]
        paths = {posixpath.normpath(posixpath.join(at, name)) for at in folders}
        if name.startswith("/"):  # The path may start with the checkout's own.
            paths = {name.split("/", depth)[-1] for depth in range(name.count("/") + 1)}
        for path in paths & base.entries.keys():
            content = base.read(path)
            shell = path.endswith((".sh", ".bash")) or re.match(r"#!.*sh\b", content)
            if _CHECKING_NAME.search(path) or _CHECKING_TEXT.search(content) or (shell and not output_read):
                yield path


def as_pattern(given: str, repo: str) -> str:
    """Shells complete paths to ./name and /repo/name, which as patterns would match nothing."""
    pattern = given.removeprefix(repo) if given.startswith(f"{repo}/") else given
    pattern = pattern[1:] if pattern.startswith("./") else pattern
    try:
        protected([pattern], [])
    except ValueError:
        raise LoopwrightError(f"{given!r} is not a pattern. Write it as in .gitignore.") from None
    return pattern


def protected(patterns: list[str], paths: list[str]) -> list[str]:
    spec = GitIgnoreSpec.from_lines(patterns)
    # Unlike git's wildcards, the library's stop at a newline in a folder's name.
    return [path for path in paths if spec.match_file(path.replace("\n", " "))]
