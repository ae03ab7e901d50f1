"""A pull request's title and description, and the template that they follow."""

import re

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from loopwright.domain.commits.series import Commit, Person
from loopwright.domain.runs.receipts import Receipt
from loopwright.domain.verify.guard.files import FileTree
from loopwright.domain.verify.proof.report import Proof
from loopwright.domain.verify.verdicts import CriterionResult
from loopwright.domain.workspace.changes import FileChange
from loopwright.features.publishing.logic.dependencies import added_dependencies
from loopwright.features.publishing.logic.description import Proposal, pull_request
from loopwright.features.publishing.logic.prose import as_prose
from loopwright.features.publishing.logic.template import filled, template_among
from loopwright.features.publishing.schema.issues import Issue

ISSUE = Issue(repository="octo/widgets", number=7, title="Weeks")
PARTS = {"summary": "SUMMARY", "issues": "Closes #7", "proof": "PROOF", "changes": "CHANGES"}


def made(message, run="one", parents=("p",)):
    owner = Person("Ann", "ann@example.com")
    return Commit("c", "t", list(parents), owner, owner, "", f"{message}\n\nLoopwright-Run: {run}\n")


def described(*commits, secrets=(), issues=(), template="", **fields):
    receipt = Receipt(**{"id": "r", "goal": "Accept weeks", "status": "verified"} | fields)
    return pull_request(Proposal(receipt, "Octo/Widgets", commits, issues, template=template), secrets)


def above_the_fold(draft):
    return draft.text.partition("<details>")[0].strip()


def test_it_reads_as_the_commit_then_the_proof_and_the_changes():
    draft = described(
        made("Parse ISO weeks\n\nThe parser took `W05` for\na month, as in #3.\n\n- one_two\n- <b>"),
        issues=[ISSUE, ISSUE.model_copy(update={"repository": "up/stream", "in_part": True})],
        proof=Proof(level="tested", summary="1 test fails without it.", tests=["test_week"]),
        changes=[FileChange(path="dates.py", added=3, removed=1)],
    )
    assert draft.title == "Parse ISO weeks"
    assert above_the_fold(draft) == (
        "The parser took `W05` for a month, as in `#3`.\n\n- one_two\n- \\<b\\>\n\n"
        "Closes #7\nPart of up/stream#7\n\n"
        "### Proof\n\n- 1 test fails without it.\n- Not passing without the change: `test_week`\n\n"
        "### Files changed\n\n1 file, +3 -1\n\n```text\ndates.py  +3 -1\n```"
    )
    assert re.search(r"</summary>\n\n# verified.*\n\n</details>$", draft.text, re.DOTALL)


def test_a_revision_describes_every_commit_and_keeps_the_title():
    commits = made("First\n\nWhy."), made("Merge main", "two", "ab"), made("Second\n\nAsked for.", "two")
    draft = described(*commits, continues="one", closing_words="I renamed it.")
    assert (draft.title, above_the_fold(draft)) == ("First", "Why.\n\n**Second**\n\nAsked for.")


def test_titles_and_summaries_with_several_commits_or_none():
    assert described(made("Stage one"), made("Stage two")).title == "Accept weeks"
    assert described(made("One"), made("Two", "two"), kind="verify").title == "One, and 1 more change"
    plain = described(goal="word " * 50, closing_words="I did it.")
    assert plain.title.endswith("word…") and above_the_fold(plain) == "I did it."


_PIECES = [
    "@all",
    "Fixes #1",
    "fixes GH-1",
    "<img src=x>",
    "[a](//b)",
    "&#64;all",
    "http://x.y",
    "</details>",
]
_PIECES += [
    "\n",
    "\n\n",
    "\r",
    "`",
    "``",
    "```",
    "~~~",
    "\\",
    " ",
    "    ",
    "<!--",
    "- ",
    "[x] ",
    "a",
    "*",
    "|",
]


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(_PIECES)).map("".join), st.sampled_from(["", "## Summary\n", "```\nopen"]))
@example("`a`@all``@all\\`@all`", "")
def test_what_a_model_wrote_does_nothing(text, template):
    proof = Proof(level="judged", summary=text, tests=[text], doubts=[f"x{text}y"])
    commits = made(f"Go {text}\n\n{text}"), made(f"More {text}", "two")
    draft = described(*commits, goal=f"Go {text}", answer=text, proof=proof, template=template).without([])
    tokens = MarkdownIt().parse(draft.text)
    inline = [child for token in tokens for child in token.children or [] if child.type != "code_inline"]

    assert not re.search(r"@all|#1|GH-1|://", " ".join(each.content for each in inline))
    assert not {each.type for each in inline} & {"html_inline", "link_open", "image"}
    assert [each.content[:9] for each in tokens if each.type == "html_block"] == ["<details>", "</details"]
    assert not re.search(r"(?i)\bfixes (#|GH-)1", draft.title + draft.body) and "@all" not in draft.title


def test_code_in_a_message_stays_code():
    assert as_prose("Run:\n\n    a <b>\n    c\n\nDone") == "Run:\n\n```text\na <b>\nc\n```\n\nDone"
    assert as_prose("`a`@all") == "`a` `@all`"


def test_a_long_template_leaves_less_room_for_the_receipt():
    criteria = [CriterionResult(id=f"c{n}", text="Met", evidence="e" * 2000) for n in range(28)]
    assert len(described(criteria=criteria, template="word " * 2900).body) < 65_536


def test_the_largest_description_fits_and_holds_no_secret():
    noise, key = "<*" * 9000, "-----BEGIN PRIVATE KEY-----"
    criteria = [CriterionResult(id=f"c{n}", text=noise, evidence="e\n" * 999) for n in range(40)]
    commits = [made(f"Use my_*pass\n\nmy_*pass {key}"), *[made(f"More\n\n{noise}", "two")] * 30]
    changes = [FileChange(path=f"{n}{noise}", added=1, removed=1) for n in range(60)]
    proof = Proof(level="judged", summary=noise, doubts=[f"x{n}{noise}" for n in range(30)])
    fields = {"criteria": criteria, "changes": changes, "proof": proof, "answer": key, "issues": [ISSUE]}
    draft = described(*commits, secrets=["my_*pass"], template="word\n" * 2900, **fields).without([])

    assert len(draft.body) < 65_536 and "Closes #7" in draft.body and draft.body.endswith("</details>")
    assert "*pass" not in draft.title + draft.body


def test_a_description_is_ours_until_somebody_edits_it():
    first, newer = described(made("A\n\nOne.")), described(made("A\n\nTwo."))
    assert newer.is_posted_as(first.body.replace("\n", "\r\n") + "\r\n")
    assert not newer.is_posted_as(first.body.replace("One.", "One, and mine."))


@pytest.mark.parametrize(
    ("paths", "chosen"),
    [
        (["docs/pull_request_template.md", "PULL_REQUEST_TEMPLATE", ".github/Pull_Request_Template.txt"], 2),
        (["docs/pull_request_template.md", "PULL_REQUEST_TEMPLATE.md"], 1),
        ([".github/PULL_REQUEST_TEMPLATE/a.md", "docs/PULL_REQUEST_TEMPLATE.md"], 1),
        ([".github/PULL_REQUEST_TEMPLATE/only.md", "src/pull_request_template.md"], 0),
        ([".github/PULL_REQUEST_TEMPLATE/a.md", ".github/PULL_REQUEST_TEMPLATE/default.md"], 1),
        ([".github/PULL_REQUEST_TEMPLATE/a.md", ".github/PULL_REQUEST_TEMPLATE/b.md"], None),
    ],
)
def test_the_template_is_found_where_github_looks(paths, chosen):
    assert template_among(paths) == (None if chosen is None else paths[chosen])


def test_a_template_is_filled_by_its_headings_and_keeps_the_rest():
    template = (
        "\ufeff---\r\nname: Change\r\n---\r\n<!-- ## Summary\r\n-->\r\n## Type of change\n- [x] Feature\n\n"
        "Description\n---\nPlease describe your change.\n\n**How was it tested?**\n\n### Related issues\n"
        "```\n<!-- kept -->\n```\n## Checklist\n"
        "- [ ] Added **tests** for changed code.\n- [ ] Tests and docs added\n"
    )
    assert filled(template, PARTS, adds_tests=True) == (
        "## Type of change\n- [ ] Feature\n\nDescription\n---\n\nSUMMARY\n\n"
        "**How was it tested?**\n\nPROOF\n\n"
        "### Related issues\n\nCloses #7\n\n```\n<!-- kept -->\n```\n## Checklist\n"
        "- [x] Added **tests** for changed code.\n- [ ] Tests and docs added\n\n### Files changed\n\nCHANGES"
    )
    assert "[x]" not in filled(template, PARTS, adds_tests=False)


@pytest.mark.parametrize(
    "line",
    [
        "Fixes #",
        "Fixes # (issue)",
        "Closes #123",
        "- resolves #<number>",
        "**Fixes:** #XXXX",
        "o/w#XXXX",
        "Fixes:",
    ],
)
def test_a_placeholder_names_the_issue_or_goes(line):
    assert filled(f"Hello\n\n{line}\n", {"issues": "Closes #7"}, False) == "Hello\n\nCloses #7"
    assert filled(f"Hello\n\n{line}\n", {}, False) == "Hello"


def test_a_templates_example_closes_nothing():
    assert "Closes #12" not in filled('Write, say, "Closes #12" here.', {}, False)


def tree(files):
    return FileTree({path: f"100644 {hash(text)}" for path, text in files.items()}, files.get)


def test_added_dependencies_are_named_and_new_versions_are_not():
    before = {
        "pyproject.toml": "[project]\nname = 'w'\ndependencies = ['attrs']",
        "web/package.json": '{"dependencies": {"vue": "2"}}',
        "Cargo.toml": "[dependencies]\nlog = '0.3'",
        "go.mod": "module w\nrequire a.org/old v1.0.0\n",
    }
    after = {
        "pyproject.toml": "[project]\nname = 'w'\ndependencies = ['Attrs>=23', 'isoweek>=1']",
        "web/package.json": '{"dependencies": {"vue": "3"}, "devDependencies": {"luxon": "^3"}}',
        "Cargo.toml": "[dependencies]\nlog = '0.4'\ntime = { version = '0.3' }",
        "go.mod": "module w\nrequire (\n\ta.org/old v1.1.0\n"
        "\ta.org/new v2.0.0\n\ta.org/far v1.0.0 // indirect\n)\n",
        "Gemfile": "gem 'rake'",
    }
    assert added_dependencies(tree(before), tree(after)) == [
        "Adds `isoweek>=1`",
        "Adds `luxon@^3` in `web`",
        "Adds `time 0.3`",
        "Adds `a.org/new v2.0.0`",
        "`Gemfile` has changed, and may add some",
    ]
