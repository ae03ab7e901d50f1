"""Reading patches, and the figures about fates."""

import difflib
import random

from loopwright.domain.workspace.likeness import Patch, resembles
from loopwright.features.reports.io.pages import trend_page
from loopwright.features.reports.logic.markdown import trend_markdown
from loopwright.features.reports.logic.trends import PastResult, PastRun, trend_of


def test_any_patch_is_read_whole_and_resembles_itself():
    chance = random.Random(5)
    starts = ["", "++ ", "-- ", "@@ ", "diff --git ", " ", "\\ ", "\r"]
    for _ in range(200):
        old, new = (
            [f"{chance.choice(starts)}{side}{n}" for n in range(chance.randint(1, 5))] for side in "ab"
        )
        name = chance.choice(["a b", "é", '"x\\ty"'])
        hunks = "\n".join(difflib.unified_diff(old, new, name, name, lineterm=""))
        patch = Patch.read(f"diff --git {name} {name}\n{hunks}\n")
        assert patch.files == {name: [*(f"-{line}" for line in old), *(f"+{line}" for line in new)]}
        assert resembles(patch, patch) and not resembles(patch, Patch({"other": patch.files[name]}))


def trend(*fates):
    runs = [PastRun(10, "goal", "verified", 1, 2.0), PastRun(20, "goal", "stalled", 1, 4.0)]
    return trend_of(runs, [], 0, 100, None, [PastResult(10, fate) for fate in fates])


def test_the_trend_leads_with_the_share_merged_without_edits_and_the_cost():
    found = trend("merged", "edited", "edited", "discarded", "open")
    assert next(iter(found.model_dump())) == "results"
    assert (found.results.merged_without_edits_rate, found.results.cost_per_merged_usd) == (0.25, 2.0)
    for text in (trend_page(found), trend_markdown(found)):
        lead = text.index("Merged without edits: 25% (1 of 4 decided results). A merged result cost $2.00.")
        assert lead < text.index("Too few goals") and "all spend, on failed and open work too" in text


def test_the_trend_gives_no_figure_while_nothing_is_decided():
    found = trend("open")
    assert (found.results.merged_without_edits_rate, found.results.cost_per_merged_usd) == (None, None)
    assert "No result has been merged or discarded yet. 1 is open." in trend_page(found)
    assert trend("discarded").results.cost_per_merged_usd is None
