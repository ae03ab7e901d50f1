"""Paths that a maker may not change without a person's word."""

from pathspec import GitIgnoreSpec

ALWAYS_PROTECTED = (
    *("/.github/workflows/", "/.github/actions/", "/.gitlab-ci.yml", "/.circleci/", "/.buildkite/"),
    *("/azure-pipelines.yml", "/Jenkinsfile", "/loopwright.toml", "/.loopwright/"),
    *("/.claude/agents/", "/.claude/settings*.json", "CLAUDE.md", "AGENTS.md"),
)


def protected(patterns: list[str], paths: list[str]) -> list[str]:
    """Patterns are as in .gitignore."""
    return list(GitIgnoreSpec.from_lines(patterns).match_files(paths))
