"""Paths that a maker may not change without a person's word."""

from pathspec import GitIgnoreSpec

from loopwright.domain.errors import LoopwrightError

ALWAYS_PROTECTED = (
    *("/.github/workflows/", "/.github/actions/", "/.gitlab-ci.yml", "/.circleci/", "/.buildkite/"),
    *("/azure-pipelines.yml", "/Jenkinsfile", "/loopwright.toml", "/.loopwright/"),
    *("/.claude/agents/", "/.claude/settings*.json", "CLAUDE.md", "AGENTS.md"),
)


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
    """Patterns are as in .gitignore."""
    spec = GitIgnoreSpec.from_lines(patterns)
    # Unlike git's wildcards, the library's stop at a newline in a folder's name.
    return [path for path in paths if spec.match_file(path.replace("\n", " "))]
