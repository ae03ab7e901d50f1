"""The learning benchmark: thirty questions in sequence about a shop's database, all made from a seed."""

import json
from dataclasses import dataclass
from pathlib import Path
from random import Random

from loopwright.adapters.git.command import Git
from loopwright.domain.common.errors import LoopwrightError
from loopwright.features.evals.io.learning_benchmark.questions import draw
from loopwright.features.evals.io.learning_benchmark.shop import migrate, write_database

_README = """\
# Shop records

`shop.db` is the SQLite database of a small shop. Python's `sqlite3` module reads it.
"""

# The dates are fixed so that a seed gives the same commit ids each time.
_GIT_ENVIRONMENT = {
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_ATTR_NOSYSTEM": "1",
    "GIT_AUTHOR_DATE": "2025-06-01T00:00:00Z",
    "GIT_COMMITTER_DATE": "2025-06-01T00:00:00Z",
}


@dataclass(frozen=True)
class Benchmark:
    repo: Path
    suite: Path


def build(folder: Path, seed: int) -> Benchmark:
    """Make the repository under `folder`, and beside it the suite, which holds the answers."""
    repo, suite = folder.absolute() / "shop", folder.absolute() / "suite.jsonl"
    if repo.exists() or suite.exists():
        raise LoopwrightError(f"{folder} already holds {repo.name} or {suite.name}. Choose an empty folder.")
    try:
        repo.mkdir(parents=True)
    except OSError as error:
        raise LoopwrightError(f"Cannot create {repo}: {error.strerror}. Choose another folder.") from error

    shop, questions = draw(Random(str(seed)))  # As a number, the seed would lose its sign.
    git = Git(repo, _GIT_ENVIRONMENT)
    git("init", "--template=", "--initial-branch=main")
    (repo / "README.md").write_text(_README)
    write_database(repo / "shop.db", shop)
    before = _commit(git, "Add the shop's records")
    migrate(repo / "shop.db", shop)
    after = _commit(git, "Update the shop's records")

    cases = (
        {
            "id": f"q{number:02}",
            "goal": question.goal,
            "expected": question.expected,
            "commit": after if question.migrated else before,
            "tags": question.traps,
        }
        for number, question in enumerate(questions, start=1)
    )
    suite.write_text("".join(json.dumps(case) + "\n" for case in cases))
    return Benchmark(repo, suite)


def _commit(git: Git, subject: str) -> str:
    git("add", "--all")
    git("commit", "--message", subject)
    return git("rev-parse", "HEAD")
