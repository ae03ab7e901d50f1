import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from loopwright import LoopwrightError
from loopwright.domain.common.base import parse
from loopwright.domain.runs.landing import check_landable, joint_criteria
from loopwright.domain.runs.receipts import Receipt
from loopwright.domain.runs.status import RunStatus
from loopwright.domain.verify.criteria import Criterion, criteria_for
from loopwright.domain.verify.verdicts import CriterionResult
from loopwright.features.publishing.logic import drafts, next_wait, token_url
from loopwright.features.publishing.schema.posts import GITHUB_API, TRIES, Publication, repository_in
from loopwright.features.triage.schema.findings import TriageFinding
from loopwright.settings import load_settings

ENTERPRISE = "https://git.example/api/v3"


def flake(*tests, error="boom"):
    facts = {"cause": "timing", "evidence": [], "repro": None, "action": "documented", "next_step": ""}
    return TriageFinding(tests=list(tests), kind="flake", error=error, **facts)


def prose(markdown):
    """What is rendered outside code, where a mention would ping and `Closes #1` would act."""
    inline = (token.children for token in MarkdownIt().parse(markdown) if token.type == "inline")
    return " ".join(child.content for children in inline for child in children if child.type != "code_inline")


@pytest.mark.parametrize(
    ("remote", "api", "name"),
    [
        ("https://github.com/octo/wid.gets.git", GITHUB_API, "octo/wid.gets"),
        ("https://me:pw@github.com/octo/.github/", GITHUB_API, "octo/.github"),
        ("git@github-work:octo/widgets.git", GITHUB_API, "octo/widgets"),
        ("ssh://git@ssh.github.com:443/octo/widgets", GITHUB_API, "octo/widgets"),
        ("git@git.example:octo/widgets.git", ENTERPRISE, "octo/widgets"),
        ("git@git.example:octo/widgets.git", GITHUB_API, None),
        ("/srv/octo/widgets.git", GITHUB_API, None),
        ("https://github.com/octo/..", GITHUB_API, None),
        ("https://[", GITHUB_API, None),
    ],
)
def test_the_repository_is_read_from_the_remote(remote, api, name):
    assert repository_in(remote, api) == name


@pytest.mark.parametrize(
    ("remote", "api", "url"),
    [
        ("https://me:pw@github.com/o/w.git", GITHUB_API, "https://github.com/o/w.git"),
        ("https://git.example/o/w", ENTERPRISE, "https://git.example/o/w"),
        ("https://github.com/o/w", ENTERPRISE, None),
        ("http://github.com/o/w", GITHUB_API, None),
        ("https://github.com.example/o/w", GITHUB_API, None),
        ("https://github.com@git.example/o/w", GITHUB_API, None),
        ("git@github.com:o/w", GITHUB_API, None),
    ],
)
def test_the_token_goes_only_to_its_own_server(remote, api, url):
    assert token_url(remote, api) == url


def test_only_the_user_names_the_api_and_never_in_the_clear(tmp_path):
    with pytest.raises(LoopwrightError, match="https://"):
        load_settings(github_api="http://git.example")
    (tmp_path / "loopwright.toml").write_text(f"github_api = '{ENTERPRISE}'")
    with pytest.raises(LoopwrightError, match="may not decide"):
        load_settings(tmp_path)


@pytest.mark.parametrize("name", ["widgets", "a/b/c", "../b", "a/..", "a/b?x=1", "a/b\n"])
def test_a_repository_is_only_a_name(name):
    with pytest.raises(LoopwrightError, match="repository"):
        parse(Publication, repository=name)


def test_waits_grow_obey_github_and_end():
    assert [next_wait(attempt, 0, 1) for attempt in range(1, TRIES + 1)] == [1, 4, 16, 64, None]
    assert (next_wait(1, 900, 1), next_wait(1, 86400, 1)) == (900, None)


@given(st.lists(st.sampled_from(["@all", "\n", "\r", "\n\n", "`", "```", " ", "<!--", "- "])).map("".join))
def test_what_others_wrote_stays_in_code(text):
    receipt = Receipt(id="r", goal=f"Go {text}", reason=text, answer=text)
    for draft in (drafts.comment("key", receipt), drafts.flake(flake(text or "t", error=text))):
        draft = draft.without([])
        assert draft.body.startswith("<!-- loopwright") and "@all" not in prose(draft.body) + draft.title


def test_a_huge_receipt_fits_and_holds_no_secret():
    criteria = [CriterionResult(id=f"c{n}", text="@all " * 90, evidence="e\n" * 999) for n in range(99)]
    draft = drafts.comment("key", Receipt(id="r", goal="Use hunter22", criteria=criteria)).without(
        ["hunter22"]
    )
    assert len(draft.body) < 65_536 and "@all" not in prose(draft.body)
    assert "hunter22" not in draft.body + draft.title


def test_a_flake_is_known_by_any_of_its_tests_but_not_by_a_quote():
    posted = drafts.flake(flake("a", "b")).body
    assert drafts.flake(flake("b")).is_posted_as(posted.replace("\n", "\r\n"))
    assert not drafts.flake(flake("c")).is_posted_as(posted)
    assert not drafts.flake(flake("b")).is_posted_as(f"See\n{posted}")


def test_landed_results_keep_every_criterion_and_share_their_checks():
    staged = [Criterion(id="c1", text="Documented", stage=2)]
    results = [("One", criteria_for(["a", "b"], staged, 2)), ("Two", criteria_for(["b", "c"], staged, 2))]
    joint = joint_criteria(criteria_for(["a"], [], 0), results)

    assert [each.command for each in joint if each.command] == ["a", "b", "c"]
    assert [each.text.split()[-1] for each in joint if not each.command] == ["Documented", "One", "Two"]
    assert len({each.id for each in joint}) == 6 and {each.stage for each in joint} == {0}


@pytest.mark.parametrize(
    ("change", "why"),
    [
        ({"status": "stalled"}, "ended as stalled"),
        ({"branch": None}, "no branch"),
        ({"discarded": "No"}, "discarded"),
        ({"repo": "/other"}, "a run of /other"),
    ],
)
def test_only_verified_results_land(change, why):
    with pytest.raises(LoopwrightError, match=why):
        check_landable(
            RunStatus(**{"id": "r", "status": "verified", "branch": "b", "repo": "/r"} | change), "/r"
        )
