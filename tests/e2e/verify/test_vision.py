"""Visual criteria, with a real browser. The verifier is a script that reads the pixels, not a model."""

import json
import shutil
from pathlib import Path

import pytest
from harness import CHECKOUT, commit, history_bytes
from pages import BUTTON
from pictures import decoded

from loopwright.testing import answer, bash, call, steps, verdict

pytestmark = pytest.mark.usefixtures("chromium")

EXAMPLE = CHECKOUT / "examples/page"
MEND = "sed -i 's/width: 380px; //; s/repeat(3, 240px)/repeat(auto-fit, minmax(240px, 1fr))/' style.css"
GAP = {"where": "1280x800, the cards", "expected": "three equal buttons", "seen": "two are covered"}


def button_widths(image):
    """Along the row that has the most of the buttons' colour."""
    image = decoded(image)
    rows = (
        "".join(" #"[image.getpixel((x, y)) == BUTTON] for x in range(image.width)) for y in range(0, 400, 8)
    )
    return [len(run) for run in max(rows, key=lambda row: row.count("#")).split()]


def judge_the_cards(request):
    widths = button_widths(request.images[0])
    if len(widths) == 3 and max(widths) - min(widths) <= 1:
        return verdict(request)
    said = json.loads(verdict(request, {"r1": f"The buttons are {widths} wide."}).content[0]["text"])
    said["criteria"][0]["differences"] = [GAP]
    return answer(said)


async def test_the_example_is_mended_from_what_the_verifier_saw_and_the_next_run_gets_the_result(
    world, tmp_path
):
    shutil.copytree(EXAMPLE, world.repo, dirs_exist_ok=True)
    commit(world.repo, {})
    world.script(
        maker=steps(
            bash("echo >> style.css"), "Done.", bash(MEND), call("screenshot", viewport="500x400"), "Done."
        ),
        verifier=judge_the_cards,
        distiller=answer({"proposals": []}),
    )
    status = await world.run("Mend the cards", checks=[], rubric=world.repo / "rubric.md", learn=True)

    assert (status.status, status.iterations) == ("verified", 2)
    first, second, seconded = world.requests("verifier")
    assert seconded.images == second.images and seconded.criteria[-1] == "doubt-1"
    assert first.model == "claude-fable-5-2" and first.criteria == ["r1", "r2", "r3", "goal"]
    assert "| Button | `#0b7a75`" in first.last and "differences" in json.dumps(first.schema)
    assert decoded(first.images[1]).width > 390
    assert [decoded(image).width for image in second.images] == [1280, 390]
    _, _, told, _, looked = world.requests("maker")
    assert "Where: 1280x800, the cards\nExpected: three equal buttons\nSeen: two are covered" in told.last
    assert told.images[2:] == first.images
    assert decoded(looked.images[-1]).width == 500 and len(button_widths(looked.images[-1])) == 1
    assert not any(b"iVBOR" in history_bytes(history) for history in await world.histories(status.id))

    kept = sorted((world.repo / ".claude/memory/screenshots").iterdir())
    assert all(file.name in (world.repo / "STATE.md").read_text() for file in kept)
    assert f"loopwright screenshots {status.id}" in world.cli("status", status.id).stdout
    written = world.json("screenshots", status.id, "--output", tmp_path / "seen")["files"]
    assert [Path(file).read_bytes() for file in written] == [file.read_bytes() for file in kept]

    again = world.cli("verify", "--ref", "main", "--base", "main", "--rubric", "rubric.md")
    assert again.returncode == 1 and "≠ 1280x800, the cards: expected three equal buttons" in again.stdout
    assert world.requests("verifier")[-1].images == [*first.images, *second.images]
