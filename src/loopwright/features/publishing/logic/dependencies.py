"""The dependencies that a change adds, by its manifests."""

import posixpath
import re
from collections.abc import Iterator

from loopwright.domain.common.markdown import span
from loopwright.domain.verify.guard.files import FileTree
from loopwright.domain.workspace.manifests.finding import find_projects
from loopwright.domain.workspace.manifests.project import data_of, table, text_of

_READ = re.compile(r"\.(?:toml|txt|in|cfg|ini)$|(?:^|/)(?:package\.json|setup\.py|Pipfile|go\.mod)$")
_UNREAD = re.compile(
    r"(?:^|/)(?:Gemfile|composer\.json|pom\.xml|build\.gradle(?:\.kts)?|Package\.swift|mix\.exs|pubspec\.yaml"
    r"|environment\.ya?ml|libs\.versions\.toml|[^/]+\.(?:gemspec|csproj))$"
)
_CARGO_TABLES = ("dependencies", "dev-dependencies", "build-dependencies")
_GO_BLOCK = re.compile(r"^require\s*(\((?s:.*?)^\)|.*)", re.MULTILINE)
_GO_MODULE = re.compile(r"^\s*(\S+)[ \t]+(v\S+)(?!.*// indirect)(?!\S)", re.MULTILINE)


def added_dependencies(before: FileTree, after: FileTree) -> list[str]:
    """Return a line of Markdown for each, and for each changed manifest of a kind that is not read."""
    changed = sorted(path for path, entry in after.entries.items() if before.entries.get(path) != entry)
    lines = []
    if any(map(_READ.search, changed)):
        known = {(folder, name) for folder, name, _ in _declared(before, changed)}
        lines = [
            f"Adds {span(text, 200)}" + (f" in {span(folder, 200)}" if folder else "")
            for folder, name, text in _declared(after, changed)
            if (folder, name) not in known
        ]
    unread = [f"{span(path, 200)} has changed, and may add some" for path in changed if _UNREAD.search(path)]
    return [*dict.fromkeys(lines), *unread]


def _declared(tree: FileTree, changed: list[str]) -> Iterator[tuple[str, str, str]]:
    """Yield each dependency's folder, name and whole requirement."""
    for project in find_projects(tree, ["python", "node"]):
        for each in project.dependencies:
            yield each.folder or project.folder, f"{project.language}:{each.name or each.text}", each.text
    for path in changed:
        folder, name = posixpath.split(path)
        if name == "Cargo.toml":
            yield from ((folder, f"rust:{crate}", text) for crate, text in _crates(data_of(tree, path)))
        elif name == "go.mod":
            for block in _GO_BLOCK.findall(text_of(tree, path)):
                yield from ((folder, f"go:{each[0]}", " ".join(each)) for each in _GO_MODULE.findall(block))


def _crates(manifest: dict[str, object]) -> Iterator[tuple[str, str]]:
    for scope in (manifest, table(manifest, "workspace"), *table(manifest, "target").values()):
        for kind in _CARGO_TABLES:
            for name, wanted in table(scope, kind).items():
                version = wanted if isinstance(wanted, str) else table(wanted).get("version", "")
                yield name, f"{name} {version}".strip()
