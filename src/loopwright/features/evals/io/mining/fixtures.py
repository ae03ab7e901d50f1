"""Find the data that a change adds for its tests outside their folders. Every call blocks."""

from loopwright.adapters.git.command import Git
from loopwright.adapters.git.reading import file_tree, search
from loopwright.features.evals.logic.mining.files import (
    may_read_data,
    names_for,
    only_tests_read,
    possible_data,
)

_MOST_READERS = 200


def data_among(git: Git, commit: str, paths: list[str]) -> list[str]:
    """List those of the changed paths that only the commit's tests read."""
    if not (possible := possible_data(paths)):
        return []
    names = list(dict.fromkeys(name for path in possible for name in names_for(path)))
    exact = {names_for(path)[0] for path in possible}
    found = sorted(set(search(git, commit, names)), key=lambda f: (f[1] not in exact, f[0] not in paths, f))
    readers = list(filter(may_read_data, dict.fromkeys(path for path, _ in found)))[:_MOST_READERS]
    tree = file_tree(git, commit)
    texts = {path: tree.read(path) for path in readers}
    return [path for path in possible if only_tests_read(path, texts)]
