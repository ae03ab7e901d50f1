"""Finds a commit's instructions for coding agents where Claude Code and Codex look for them."""

import posixpath
import re
from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace

from markdown_it import MarkdownIt

from loopwright.domain.agent.instructions import Scope
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.common.frontmatter import split_front_matter
from loopwright.domain.common.text import unix_lines
from loopwright.domain.workspace.credentials import is_credentials_file

PERSONAL_FILES = ("AGENTS.override.md", "CLAUDE.local.md")
"""People keep these out of git."""

MAIN_FILES = ("CLAUDE.md", ".claude/CLAUDE.md", "AGENTS.md", *PERSONAL_FILES)
_FILE = re.compile(
    rf"(?:(?P<folder>.+?)/)??(?P<name>{'|'.join(map(re.escape, MAIN_FILES))}|\.claude/rules/.+\.md)"
)
_OTHERS_CODE = re.compile(r"(?:^|/)node_modules/")
_MOST_HOPS = 5
_MOST_LINKS = 10
_MOST_PATTERNS = 1000
_IMPORT = re.compile(r"(?<![\w@./\\+-])@((?:\\ |[^\s\\`])+)")
_COMMENT = re.compile(r"<!--.*?-->", re.DOTALL)
_BRACES = re.compile(r"\{([^{}]*,[^{}]*)\}")
_PATTERN = re.compile(r"(?:\{[^}]*\}+|[^,])+")
_PROSE = re.compile(r"(?:.*/)?(?!readme|change|history|news)[^/]*\.(?:md[cx]?|markdown)", re.IGNORECASE)
# Without these rules, a path keeps its underscores and backslashes.
_MARKDOWN = MarkdownIt("commonmark").disable(["emphasis", "escape", "entity"])


@dataclass(frozen=True)
class Files:
    paths: Collection[str]
    links: Collection[str]
    read: Callable[[str], str]
    """This gives a file's text or a link's target, and raises `LoopwrightError` for what is not text."""
    enter: Callable[[str], None] = lambda _: None
    """This adds to `paths` and `links` those of any submodule on the way to a path."""
    why_absent: Callable[[str], str] = lambda _: ""
    """This says why a file that the owner may expect is not among `paths`. It is empty for any other."""

    def follow(self, path: str) -> str:
        """Return where a path leads through links, or "" if that is outside the repository."""
        for _ in range(_MOST_LINKS):
            parts = posixpath.normpath(path).split("/")
            if parts[0] in ("", ".."):
                return ""
            self.enter("/".join(parts))
            steps = ("/".join(parts[: count + 1]) for count in range(len(parts)))
            if not (link := next((step for step in steps if step in self.links), None)):
                return "/".join(parts)
            path = posixpath.join(posixpath.dirname(link), self.read(link), *parts[link.count("/") + 1 :])
        return ""


@dataclass(frozen=True)
class InstructionFile:
    name: str
    source: str
    """The text is in this file, which differs from `name` if that is a link."""
    scope: Scope
    text: str


@dataclass
class Instructions:
    at_start: list[InstructionFile] = field(default_factory=list)
    later: list[InstructionFile] = field(default_factory=list)
    left_out: dict[str, str] = field(default_factory=dict)
    """Each file that should have been given has the reason why it was not."""

    def to_protect(self, wanted: str) -> list[str]:
        """Return patterns for the files that are instructions only because a link or an import leads there.

        People also import a README or a manifest, which ordinary work changes, and a goal may name a file.
        """
        sources = dict.fromkeys(each.source for each in (*self.at_start, *self.later))
        prose = (path for path in sources if _PROSE.fullmatch(path) and not _FILE.fullmatch(path))
        unnamed = (path for path in prose if posixpath.basename(path) not in wanted)
        return ["/" + re.sub(r"([\\*?\[])", r"\\\1", path) for path in unnamed]


def find_instructions(files: Files, start: str) -> Instructions:
    """List them from the root down, each before its imports. The user started in the folder `start`."""
    found, by_folder = Instructions(), _by_folder(files)
    for folder in sorted(by_folder, key=lambda folder: (not _is_within(start, folder), folder.split("/"))):
        names = by_folder[folder]
        loaded = {name: file for name in names if (file := _load(files, name, Scope(folder=folder), found))}
        if posixpath.join(folder, "AGENTS.override.md") in loaded:
            loaded.pop(posixpath.join(folder, "AGENTS.md"), None)
        for file in loaded.values():
            is_due = _is_within(start, folder) and not file.scope.patterns
            _add(files, file, found.at_start if is_due else found.later, found)
    return found


def instruction_folders(paths: Collection[str]) -> set[str]:
    return {
        match["folder"] or "" for path in paths if path.endswith(".md") and (match := _FILE.fullmatch(path))
    }


def _is_within(path: str, folder: str) -> bool:
    return not folder or f"{path}/".startswith(f"{folder}/")


def _by_folder(files: Files) -> Mapping[str, list[str]]:
    names, links = [path for path in files.paths if path.endswith(".md")], sorted(files.links)
    for link in links:  # A folder of rules is often a link to one that several tools share.
        if ".claude" in link.split("/") and (target := files.follow(link)):
            names += [
                link + path.removeprefix(target) for path in files.paths if path.startswith(f"{target}/")
            ]
    matches = [match for name in names if (match := _FILE.fullmatch(name)) and not _OTHERS_CODE.search(name)]
    order = {name: rank for rank, name in enumerate(MAIN_FILES)}
    folders: dict[str, list[str]] = {}
    # The rules come after the project's main files, and before the owner's personal ones.
    for match in sorted(matches, key=lambda match: (order.get(match["name"], 2.5), match[0])):
        folders.setdefault(match["folder"] or "", []).append(match[0])
    return folders


def _load(files: Files, name: str, scope: Scope, found: Instructions) -> InstructionFile | None:
    try:
        if (source := files.follow(name)) not in files.paths:
            raise LoopwrightError("It is a link to something that is not in the repository.")
        text = unix_lines(files.read(source))
        if is_credentials_file(source, text):
            raise LoopwrightError("It holds credentials.")
    except LoopwrightError as error:
        found.left_out[name] = str(error)
        return None
    if ".claude/rules/" in name:
        text, scope = split_front_matter(text).body, Scope(folder=scope.folder, patterns=_patterns(text))
    text = _without_comments(text) if _is_markdown(name) else text
    return InstructionFile(name, source, scope, text.strip("\n")) if text.strip() else None


def _add(files: Files, first: InstructionFile, to: list[InstructionFile], found: Instructions) -> None:
    """Add a file and its imports. The nearest come first, so that each is reached in the fewest hops."""
    given = [*found.at_start, *(each for each in found.later if each.scope == first.scope)]
    sources, texts = (
        {each.source for each in given},
        {each.text for each in given if each.scope == first.scope},
    )
    waiting = deque([(first, 0)])
    while waiting:
        file, hops = waiting.popleft()
        if file.source in sources:
            continue
        sources.add(file.source)
        if file.text not in texts:  # AGENTS.md is often a copy of CLAUDE.md.
            texts.add(file.text)
            to.append(file)
        for name in _imported(files, file, found):
            if files.follow(name) in sources:
                continue
            if hops == _MOST_HOPS:
                found.left_out[name] = f"It is more than {_MOST_HOPS} imports away."
            elif imported := _load(files, name, first.scope, found):
                waiting.append((replace(imported, scope=first.scope), hops + 1))


def _imported(files: Files, file: InstructionFile, found: Instructions) -> Iterator[str]:
    """Yield the files that it imports. A word such as @types/node or @alice names none."""
    for word in imports_in(file.text) if _is_markdown(file.source) else ():
        bare = re.split(r"""[#)\]"'’”*,;]""", word)[0]
        forms = (word, word.rstrip(".:!?"), bare, bare.rstrip(".:!?_"))
        folders = (posixpath.dirname(file.source), posixpath.dirname(file.name))
        paths = [posixpath.normpath(posixpath.join(folder, form)) for folder in folders for form in forms]
        if word.startswith("~/") or paths[0].startswith("../"):
            found.left_out[forms[-1]] = "It is outside the repository."
        elif path := next((path for path in paths if files.follow(path) in files.paths), None):
            yield path
        elif path := next((p for p in map(files.follow, paths) if p and files.why_absent(p)), None):
            found.left_out[path] = files.why_absent(path)


def imports_in(text: str) -> list[str]:
    """Return what follows each @ that begins a word, outside code and comments."""
    pieces = []
    for block in _MARKDOWN.parse(text) if "@" in text else ():
        pieces += [_COMMENT.sub("", block.content)] if block.type == "html_block" else []
        pieces += [each.content for each in block.children or () if each.type == "text"]
    prose = (re.sub(r"(`+)[^`].*?\1", " ", piece, flags=re.DOTALL) for piece in pieces)  # HTML has code too.
    return [word.replace("\\ ", " ") for piece in prose for word in _IMPORT.findall(piece)]


def _is_markdown(path: str) -> bool:
    return posixpath.splitext(path)[1].lower() in ("", ".md", ".mdc", ".mdx", ".markdown", ".txt")


def _without_comments(text: str) -> str:
    """A comment between paragraphs is a note for the file's maintainers."""
    lines = text.split("\n")
    for block in reversed(_MARKDOWN.parse(text)) if "<!--" in text else ():
        if block.type == "html_block" and block.map and block.content.lstrip().startswith("<!--"):
            rest = _COMMENT.sub("", "\n".join(lines[slice(*block.map)]))
            lines[slice(*block.map)] = [rest] if rest.strip() else []
    return "\n".join(lines)


def _patterns(rule: str) -> list[str]:
    """Read a rule's `paths`. YAML refuses an unquoted `*`, so a list may arrive as one text."""
    written = split_front_matter(re.sub(r"[ \t]#.*", "", rule)).text("paths")
    if written.startswith("[") and written.endswith("]"):
        written = written[1:-1]
    items = _PATTERN.findall(re.sub(r"(?:^|\s)-\s", ",", written))
    waiting, patterns = [item.strip(" \"'“”‘’") for item in items], list[str]()
    while waiting and len(patterns) < _MOST_PATTERNS:
        pattern = waiting.pop(0)
        if group := _BRACES.search(pattern):
            before, after = pattern[: group.start()], pattern[group.end() :]
            waiting[:0] = [before + choice.strip() + after for choice in group[1].split(",")]
        elif pattern and _is_pattern(pattern := re.sub(r"^\./", "/", pattern)):
            patterns.append(pattern)
    return [] if "**" in patterns or "**/*" in patterns else patterns


def _is_pattern(pattern: str) -> bool:
    try:
        Scope(patterns=[pattern]).covers(["a"])
    except (ValueError, re.error):
        return False
    return True
