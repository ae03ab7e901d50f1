import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.verify.criteria import criteria_for
from loopwright.domain.verify.rubrics.reading import criteria_in_goal, read_rubric
from loopwright.domain.verify.scenes import CaptureResult, Scene
from loopwright.domain.verify.verdicts import after_checks, after_judgement
from loopwright.features.memory.logic.skills import is_tokens_file, tokens_in


def test_items_inherit_a_scene_and_may_change_it():
    rubric = """
## Shop (serve: npm start -- --port $(echo $PORT)) (viewports: 1280 × 800, 390x844)
- Cards line up
- The cart is empty (path: /cart) (ready: li:not(.x))
- It builds (run: npm run build)
- Bars rise (draw: python chart.py) (image: out/a.png)
## Code
- No global state (path: src/)
"""
    cards, cart, builds, bars, code = read_rubric(rubric).criteria
    shop = Scene(serve="npm start -- --port $(echo $PORT)", viewports=["1280x800", "390x844"])
    assert (cards.scene, cards.group) == (shop, "Shop")
    assert cart.scene == shop.model_copy(update={"path": "/cart", "ready": "li:not(.x)"})
    assert cart.text == "The cart is empty"
    assert bars.scene == Scene(draw="python chart.py", image="out/a.png")
    assert (builds.scene, code.scene, code.text) == (None, None, "No global state (path: src/)")


def test_a_command_and_a_scene_make_two_criteria_and_code_only_mentions_one():
    both = read_rubric("- It works (run: make) (serve: make serve)").criteria
    assert [(c.id, c.command, bool(c.scene)) for c in both] == [("r1", "make", False), ("r2", None, True)]
    assert criteria_in_goal("Document the `(serve: CMD)` bracket") == []


@pytest.mark.parametrize(
    ("brackets", "message"),
    [
        ("(serve: x) (viewport: wide)", "such as 1280x800"),
        ("(serve: x) (viewport: 10x10)", "100 to 4000"),
        ("(serve: x) (draw: y)", "not both"),
        ("(serve: x) (serve: y)", "twice"),
        ("(serve: x) (port: 80)", "1024"),
        ("(serve: x) (path: http://localhost/a)", "follows the server's address"),
        ("(serve: x) (reference: ../a.png)", "inside it"),
        ("(serve: x) (reference: /a.png)", "inside it"),
        ("(draw: x)", "go together"),
        ("(draw: x) (image: ../a.png)", "inside it"),
        ("(draw: x) (image: a.png) (ready: p)", "only with `serve`"),
        ("(serve:)", "no value"),
        ("(serve: x", "never closed"),
    ],
)
def test_a_faulty_scene_names_its_line(brackets, message):
    with pytest.raises(LoopwrightError, match=f"Line 2: .*{message}"):
        read_rubric(f"- Fine\n- Not fine {brackets}")


PIECES = ["(serve: ", "(draw:", "(image: a)", "(path: ", "(run: ", ")", "`", "'", "x", "\n- ", "\n## ", ":\n"]


@given(st.lists(st.sampled_from(PIECES), max_size=12))
def test_any_mix_of_brackets_is_read_or_refused(pieces):
    try:
        criteria = read_rubric("- a " + "".join(pieces)).criteria
    except LoopwrightError as error:
        assert "ine" in str(error)
    else:
        assert all(criterion.text and not (criterion.scene and criterion.command) for criterion in criteria)


def test_a_difference_outweighs_a_pass_and_no_screenshot_is_no_pass():
    criteria = criteria_for([], read_rubric("- Even (serve: x)").criteria, 0, has_goal=False)
    assert after_checks("c", criteria, {}).outcome == "gaps"
    checked = after_checks("c", criteria, {}, sights={criteria[0].scene.key: CaptureResult()})
    for differences, outcome in [([], "passed"), ([{"where": "top", "expected": "a", "seen": "b"}], "gaps")]:
        finding = {"id": "r1", "evidence": "Seen", "met": True, "differences": differences}
        said = json.dumps({"criteria": [finding], "summary": "", "verdict": "PASS"})
        assert after_judgement(checked, said, "vision").outcome == outcome


def test_design_tokens_are_a_section_or_a_file_of_that_name():
    skill = "# Style\nIntro\n## Design tokens\n- red\n### Dark\n```\n# not a heading\n```\n## Other\nNo"
    assert tokens_in(skill) == "- red\n### Dark\n```\n# not a heading\n```"
    names = ["tokens.json", "assets/design-tokens.css", "brand.tokens.json", "api_tokens.json", "tokens.py"]
    assert list(filter(is_tokens_file, names)) == names[:3]
