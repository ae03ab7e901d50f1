import struct
import sys
import time
import zlib
from itertools import pairwise

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from pictures import RED, WHITE, decoded, encoded, noise, page
from PIL import Image

from loopwright.adapters.browser.images import is_image, keep, prepare
from loopwright.adapters.store.database import Store
from loopwright.adapters.store.schema import results
from loopwright.adapters.store.sweeping import sweep
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.llm import attachments
from loopwright.domain.llm.images import MAX_TILES, OVERLAP, bytes_for_each, picture_blocks, tiles
from loopwright.domain.llm.transcripts import TranscriptEntry, outside_text, readable, text_block

SIDES = st.integers(1, 2500) | st.integers(1, 100_000)


@pytest.fixture
async def store(tmp_path):
    store = Store(tmp_path)
    await store.migrate()
    yield store
    store.close()


def sent(data):
    [(_, part)] = prepare(data).parts
    return decoded(part.data)


@given(SIDES, SIDES)
@example(1280, 12_000)
@example(1, 2001)
@settings(derandomize=True, max_examples=300, deadline=None)
def test_tiles_cover_every_pixel_within_the_limits(width, height):
    regions = tiles(width, height)
    boxes = [box for box, _ in regions]

    assert len(boxes) <= MAX_TILES
    assert (boxes[0][:2], boxes[-1][2:]) == ((0, 0), (width, height))
    for one, other in pairwise(boxes):
        if height > width:
            assert (one.left, one.right) == (0, width) and one.top < other.top <= one.bottom - OVERLAP
        else:
            assert (one.top, one.bottom) == (0, height) and one.left < other.left <= one.right - OVERLAP
    for box, (across, down) in regions:
        assert 1 <= across <= min(2000, box.size[0]) and 1 <= down <= min(2000, box.size[1])
        assert across * down <= 4784 * 750
        assert abs(across * box.size[1] - down * box.size[0]) <= max(box.size)  # the shape is kept
        if 1 < len(boxes) < MAX_TILES and min(width, height) <= 2000:
            assert (across, down) == box.size


@pytest.mark.parametrize("kind", ["png", "jpeg", "gif", "webp"])
def test_each_format_is_read_and_a_cut_file_is_explained(kind):
    data = encoded(noise(60, 40), kind)
    assert is_image(data) and prepare(data).original.media_type == f"image/{kind}"
    assert sent(data).size == (60, 40)
    with pytest.raises(LoopwrightError, match="damaged"):
        prepare(data[: len(data) // 2])


@pytest.mark.parametrize("data", [b"", b"<svg/>", b"RIFF1234WAVE"])
def test_other_files_are_not_images(data):
    assert not is_image(data)
    with pytest.raises(LoopwrightError, match="not a PNG"):
        prepare(data)


@pytest.mark.parametrize("side", [9000, 100_000])
def test_a_small_file_that_claims_a_huge_size_is_not_decoded(side):
    data = encoded(page(1, 1))
    header = b"IHDR" + struct.pack(">II", side, side) + data[24:29]
    with pytest.raises(LoopwrightError, match="pixels"):
        prepare(data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:])


def test_a_photo_is_turned_upright():
    exif = Image.Exif()
    exif[0x0112] = 6
    image = sent(encoded(page(30, 20), exif=exif))
    assert (image.size, image.getpixel((0, 15)), dict(image.getexif())) == ((20, 30), RED, {})


@pytest.mark.parametrize("ink", [(0, 0, 0), WHITE])
def test_black_and_white_both_show_on_a_transparent_ground(ink):
    image = Image.new("RGBA", (2, 1), (*ink, 0))
    image.putpixel((0, 0), (*ink, 255))
    shown = sent(encoded(image))
    assert shown.getpixel((0, 0)) == ink and abs(shown.getpixel((1, 0))[0] - ink[0]) > 64


def test_sixteen_bit_grey_keeps_its_shade():
    assert sent(encoded(Image.new("I;16", (2, 2), 100 * 257))).getpixel((0, 0)) == (100, 100, 100)


@pytest.mark.parametrize(
    ("ink", "side", "blank"), [(RED, 0, True), (RED, 2, True), ((253, 253, 253), 90, True), (RED, 8, False)]
)
def test_only_one_colour_or_nearly_is_blank(ink, side, blank):
    image = Image.new("RGB", (600, 600), WHITE)
    image.paste(ink, (0, 0, side, side))
    assert prepare(encoded(image)).blank == blank


def test_an_image_that_does_not_compress_is_made_to_fit():
    [(_, part)] = prepare(encoded(noise(800, 800))).parts
    assert len(part.data) <= bytes_for_each(1) and decoded(part.data).size == (800, 800)
    assert part.media_type == decoded(part.data).get_format_mimetype()


def test_without_pillow_the_install_line_is_given(monkeypatch):
    data = encoded(page(1, 1))
    monkeypatch.setitem(sys.modules, "PIL", None)
    with pytest.raises(LoopwrightError, match=r"`vision` extra.*pip install .*pillow>=.*playwright>="):
        prepare(data)


async def test_captions_place_each_tile_and_admit_to_scaling(store):
    async def captions(height):
        picture = await store.write(lambda tx: keep(tx, prepare(encoded(page(50, height)))))
        return [block["text"] for block in picture_blocks(picture, "Home") if block["type"] == "text"]

    assert await captions(3000) == [
        "Home (50x3000 px, in 2 overlapping tiles)",
        "Tile 1 of 2: x 0-50, y 0-1550",
        "Tile 2 of 2: x 0-50, y 1450-3000",
    ]
    assert "in 10 overlapping tiles, scaled to 49%" in (await captions(40_000))[0]


async def test_a_sweep_keeps_only_the_images_that_a_record_leads_to(store):
    files = [encoded(page(9, 9), "gif"), encoded(page(8, 8), "gif")]

    def fill_and_sweep(tx):
        kept, dropped = (keep(tx, prepare(data)) for data in files)
        row = {column.name: 0 for column in results.columns} | {"content": f'["{tx.blobs.put(kept)}"]'}
        tx.db.execute(results.insert(), row)
        sweep(tx, time.time() + 60, dry_run=False)
        return kept, dropped

    kept, dropped = await store.write(fill_and_sweep)
    assert await store.read(lambda tx: tx.blobs.bytes(kept.ref)) == files[0]
    assert is_image(await store.read(lambda tx: tx.blobs.bytes(kept.parts[0].ref)))
    with pytest.raises(LoopwrightError, match="not text"):
        await store.read(lambda tx: tx.blobs.text(kept.ref))
    with pytest.raises(LoopwrightError, match="Nothing is stored"):
        await store.read(lambda tx: tx.blobs.bytes(dropped.ref))


def _shown(size):
    image = {"type": "image", "ref": str(size), "media_type": "image/png", "bytes": size, "tokens": 1}
    return {"role": "user", "content": [{"type": "tool_result", "content": [text_block("a.png"), image]}]}


@given(st.lists(st.integers(1, 1_500_000), max_size=30), st.integers(0, 110), st.integers(0, 140))
@settings(derandomize=True, max_examples=50, deadline=None)
def test_a_request_fits_and_later_images_never_change_its_start(sizes, small, earlier):
    def request(messages):
        return attachments.attached(messages, {i["ref"]: i["ref"] for i in attachments.carried(messages)})

    messages = [_shown(size) for size in [1] * small + sizes]
    whole = request(messages)
    carried = [int(image["source"]["data"]) for image in attachments.images_in(whole)]

    assert len(carried) <= 100 and sum(carried) * 4 / 3 < 17_000_000
    assert str(whole).count(attachments.LEFT_OUT) == len(messages) - len(carried)
    assert request(messages[:earlier]) == whole[:earlier]


def test_many_bytes_call_for_compaction_unless_all_are_in_the_opening():
    opening = {"role": "user", "content": _shown(1_500_000)["content"] * 6}
    assert attachments.crowded([opening, _shown(1)]) and not attachments.crowded([opening])
    assert not attachments.crowded([_shown(1_500_000)] * 4)


def test_an_opening_fits_only_if_all_its_images_do():
    def opening(count):
        return {"role": "user", "content": _shown(1_500_000)["content"] * count}

    assert attachments.opening_fits([opening(8), _shown(1)]) and not attachments.opening_fits([opening(9)])


def test_a_result_with_an_image_reads_as_text():
    content = _shown(1)["content"]
    assert (
        [readable(content[0])]
        == list(outside_text([TranscriptEntry(1, "c", "user", content)]))
        == ["a.png\n[image]"]
    )
