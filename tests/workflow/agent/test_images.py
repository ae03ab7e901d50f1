"""Images on their way from a worktree to the model."""

import base64

from harness import FIX, commit, history_bytes
from pictures import RED, decoded, encoded, noise, page
from PIL.PngImagePlugin import PngInfo

from loopwright.domain.common.names import EDITOR
from loopwright.domain.llm.attachments import LEFT_OUT
from loopwright.testing import by_turn, call, calls, steps


def _add(real_flow, files):
    for name, data in files.items():
        (real_flow.repo / name).write_bytes(data)
    commit(real_flow.repo, {})


def _view(path):
    return call(EDITOR, command="view", path=path)


async def test_long_pages_are_tiled_and_requests_go_on_past_twenty_images(real_flow):
    real_flow.local_activities = False
    sizes = {"wide.png": (2400, 1300), "strip.png": (4, 12_000), "long.png": (1280, 12_000)}
    _add(real_flow, {name: encoded(page(*size)) for name, size in sizes.items()})
    flood = calls(*map(_view, ["strip.png", "strip.png", "long.png"]))
    real_flow.script(maker=by_turn(_view("wide.png"), flood, FIX, "Done."))
    result = await real_flow.run()

    _, _, tiled, last = real_flow.requests("maker")
    assert result.status == "verified" and len(last.images) == 22
    bottom = decoded(tiled.images[-1])
    assert bottom.size == (1280, 1800) and bottom.getpixel((1279, 1799)) == RED
    assert "Tile 7 of 7: x 0-1280, y 10200-12000" in tiled.last
    assert last.usage["cache_read_input_tokens"] > 7 * 1280 * 1800 // 750
    history = b"".join(map(history_bytes, await real_flow.histories(result.id)))
    assert b"long.png" in history and b"IHDR" not in history and b"iVBORw0KGgo" not in history
    logs = (await real_flow.cli("logs", result.id)).stdout
    assert "[image]" in logs and base64.b64encode(last.images[0])[:12].decode() not in logs


async def test_too_many_images_are_left_out_and_the_conversation_is_compacted(real_flow):
    _add(real_flow, {"strip.png": encoded(page(4, 19_000))})
    flood = calls(*[_view("strip.png")] * 11)
    real_flow.script(maker=steps(flood, FIX, "A summary.", _view("strip.png"), "Done."))
    result = await real_flow.run(model="claude-haiku-4-5")

    requests = real_flow.requests("maker")
    assert [len(request.images) for request in requests] == [0, 100, 100, 0, 10]
    assert requests[1].last.count(LEFT_OUT) == 10 and result.status == "verified"


async def test_images_count_in_a_reservation(real_flow):
    _add(real_flow, {"long.png": encoded(page(1280, 7700))})
    real_flow.script(maker=by_turn(_view("long.png"), FIX, "Done."))
    result = await real_flow.run(budget=0.07)

    assert (result.status, len(real_flow.requests("maker"))) == ("out_of_budget", 1)


async def test_the_viewer_shows_pixels_only_and_explains_a_damaged_file(real_flow, monkeypatch):
    secret, notes = "hunter2-in-a-comment", PngInfo()
    notes.add_text("Comment", secret)
    image = noise(20, 20)
    _add(
        real_flow,
        {"a.png": encoded(image, pnginfo=notes), "cut.png": encoded(image)[:99], "a.svg": b"<svg/>"},
    )
    (real_flow.repo / ".env").write_text(f"TOKEN={secret}\n")
    monkeypatch.setenv("LOOPWRIGHT_MOUNTS", '[".env"]')
    real_flow.script(maker=by_turn(calls(*map(_view, ["a.png", "cut.png", "a.svg", ".env"])), FIX, "Done."))
    await real_flow.run()

    request = real_flow.requests("maker")[1]
    [shown] = request.images
    assert decoded(shown).tobytes() == image.tobytes() and secret.encode() not in shown
    assert all(words in request.last for words in ("damaged", "1\t<svg/>", "[masked TOKEN]"))
