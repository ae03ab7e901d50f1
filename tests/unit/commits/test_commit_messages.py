"""Messages from models, and the harness's own."""

import random
import re

import pytest

from loopwright import LoopwrightError
from loopwright.domain.commits.messages import cleaned, split_message, unverified
from loopwright.domain.commits.style import CommitStyle, plain_message, section_on_commits
from loopwright.domain.common.base import parse
from loopwright.domain.runs.options import REPOSITORY_MAY_SET, Options


@pytest.mark.parametrize(
    ("words", "rest", "message"),
    [
        ("Done.", "Done.", ""),
        ("A\r\n```commit\r\nOld\r\n```\r\nB\r\n~~~commit\r\nNew\r\n~~~", "A\nB", "New"),
        ("```commit\nS\n\n```py\nx\n```\nend\n```\nAfter", "After", "S\n\n```py\nx\n```\nend"),
        ("Done.\n```commit\nLeft open", "Done.", "Left open"),
    ],
)
def test_the_last_block_is_the_message(words, rest, message):
    assert split_message(words) == (rest, message)


@pytest.mark.parametrize(
    ("given", "safe"),
    [
        ("Mend\x1b[31m it\x07\u202e\nSigned-off-by: X <x@y>\nLoopwright-Run: other", "Mend it"),
        ("Mend it\n\nCloses:\n#1, fixes a/b#2, fi\u200bxes GH-3", "Mend it\n\nSee:\n#1, see a/b#2, see GH-3"),
        ("fixup! Unverified: Mend it [skip ci]\n\n---\nMore", "Mend it (skip ci)\n\nMore"),
        ("Mend it\n\nBREAKING CHANGE: it is gone", "Mend it\n\nBREAKING CHANGE: it is gone"),
        ("Co-authored-by: X <x@y>", ""),
    ],
)
def test_a_message_only_describes(given, safe):
    assert cleaned(given) == safe


def test_secrets_are_masked_and_an_outsider_mentions_nobody():
    text = cleaned("Ask @ada\n\nIt is swordfish-1234, says a@b.org.", ["swordfish-1234"], untrusted=True)
    assert text.startswith("Ask ada\n") and "swordfish" not in text and "a@b.org" in text


def test_any_text_gives_a_safe_message_with_whole_words():
    parts = ["alpha", "between", "Fixes", "#12", "Acked-by:", "\n", "\n\n", "\r", "\0", "- ", "```", "fixup!"]
    chance = random.Random(1)
    for _ in range(300):
        text = cleaned(" ".join(chance.choices(parts, [20, 20, *[1] * 10], k=chance.randrange(80))))
        assert not re.search(r"(?m)^\s*Acked-by:|Fixes\s+#|[\0\r]|\Afixup!", text)
        subject, *body = text.split("\n")
        assert len(subject) <= 100 and body[:1] in ([], [""])
        assert all(len(line) <= 72 or line.startswith("    ") for line in body)
        marked = unverified(text, "Why.", "run").partition("\n")[0]
        assert len(marked) <= 72 and set(re.findall(r"\b[ab]\w*", marked)) <= {"alpha", "between", "by"}


@pytest.mark.parametrize(
    ("subjects", "goal", "subject"),
    [
        ([], "make the parser strict. It is lax.", "Make the parser strict"),
        (["fix(a): mend x", "feat: add y"], "Fix the crash on empty input", "fix: the crash on empty input"),
        (["fix: Mend x", "feat: Add y"], "add weeks", "feat: Add weeks"),
        (["net: mend x", "os: add y"], "Accept weeks", "dates: accept weeks"),
        (["Mended x.", "Added y."], "parse_date must accept weeks", "parse_date must accept weeks."),
        (["Mend x"], "When I call it with a week " * 9, "Update dates.py"),
        (["Mend x"], "", "Update dates.py"),
    ],
)
def test_the_harness_writes_like_the_neighbours(subjects, goal, subject):
    assert plain_message(goal, ["src/dates.py"], CommitStyle(subjects=subjects)).split("\n")[0] == subject


@pytest.mark.parametrize(
    ("goal", "closing_words", "message"),
    [
        ("# Bug: ordinal is wrong\n\n11 gives 11st.", "Done.", "Fix: ordinal is wrong\n\n11 gives 11st."),
        ("Task: add weeks\r\n===\r\n\r\n## Why\r\nWe need them.", "", "Add weeks\n\nWe need them."),
        ("Add weeks", "parse() now takes them.\n\nBye.", "Add weeks\n\nparse() now takes them."),
        (long := "Accept ISO weeks, so that " + "it " * 20 + "works.", "", f"Accept ISO weeks\n\n{long}"),
        ("", "I fixed the version bits.", "Fix the version bits"),
        ("Why?", "All the tests pass now.", "Update a.py\n\nWhy?\n\nAll the tests pass now."),
    ],
)
def test_the_harness_says_what_it_knows(goal, closing_words, message):
    assert plain_message(goal, ["a.py"], CommitStyle(), closing_words=closing_words) == message


def test_only_a_guides_words_on_commits_are_taken():
    guide = "# Help\r\n## Commit messages\r\nShort.\r\n"
    guide += "```\r\n# Not one\r\n```\r\n### Types\r\nfix\r\n## Tests\r\nRun."
    assert section_on_commits(guide).split("\n")[::6] == ["## Commit messages", "fix"]
    assert "Tests" not in section_on_commits(guide)
    assert section_on_commits("Commits\n-------\nShort.\n\nTests\n-----\nRun.") == "Commits\n-------\nShort."
    assert section_on_commits("Be kind.\n\nA commit message is short.") == "A commit message is short."


@pytest.mark.parametrize("prefix", ["", "bot", "-x/", "a..b/", "a b/", "a.lock/", "refs/heads/", "a//", "*/"])
def test_a_prefix_must_begin_a_branchs_name(prefix):
    with pytest.raises(LoopwrightError, match="branch_prefix"):
        parse(Options, branch_prefix=prefix)


def test_a_repository_cannot_sign_off_for_the_owner():
    assert "sign_off" not in REPOSITORY_MAY_SET
