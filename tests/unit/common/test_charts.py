"""Charts, read back as XML."""

import math
import re
from itertools import pairwise
from xml.etree.ElementTree import fromstring

import pytest
from hypothesis import given
from hypothesis import strategies as st

from loopwright.domain.common.charts import Chart, Level, Point, Series, as_svg, ticks

FINITE = st.floats(allow_nan=False, allow_infinity=False)


def draw(values, **more):
    points = [Point(x, y, f"point {x}") for x, y in enumerate(values)]
    return fromstring(as_svg(Chart("Title", [Series("loss", points, joined="steps")], **more)))


def titled(svg, title):
    return [each for each in svg.findall("{*}path") if each.findtext("{*}title", "").startswith(title)]


def places(svg):
    found = (re.match(r"translate\((\S+) (\S+)\)", each.get("transform")) for each in titled(svg, "point"))
    return [(float(each[1]), float(each[2])) for each in found]


def texts(svg):
    return [each.text for each in svg.findall(".//{*}text")]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([3, 97], [0, 20, 40, 60, 80, 100]),
        ([-0.25, 0.1], [-0.3, -0.2, -0.1, 0, 0.1]),
        ([0], [-1, -0.5, 0, 0.5, 1]),
    ],
)
def test_ticks_are_round(values, expected):
    assert list(map(float, ticks(values))) == expected


@given(st.lists(FINITE, min_size=1, max_size=5))
def test_any_values_lie_within_the_ticks_and_in_order(values):
    marks, spots = ticks(values), places(draw(values))
    assert float(marks[0]) <= min(values) and max(values) <= float(marks[-1]) and 2 <= len(set(marks)) <= 8
    assert len(spots) == len(values) and all(0 < x < 480 and 50 <= y <= 250 for x, y in spots)
    heights = [y for _, (_, y) in sorted(zip(values, spots, strict=True))]
    assert all(lower >= higher for lower, higher in pairwise(heights))


def test_a_point_with_no_value_is_on_the_axis_and_not_on_the_line():
    svg = draw([1, None, math.nan, 0])
    assert [y for _, y in places(svg)] == [50, 250, 250, 234]
    assert re.fullmatch(r"M\S+ 50.0H\S+V234.0", titled(svg, "loss")[0].get("d"))


def test_the_axis_makes_room_for_a_target_and_a_band():
    svg = draw([5], levels=[Level("target", 0, 0), Level("band", 5, 10)])
    assert " 250.0H" in titled(svg, "target")[0].get("d") and places(svg)[0][1] == 150
    assert re.search(r" 50.0H\d+V150.0", titled(svg, "band")[0].get("d"))


def test_crowded_names_are_thinned_and_huge_numbers_are_short():
    shown = texts(draw([n * 1e30 for n in range(500)], x_names={n: f"Day {n}" for n in range(500)}))
    assert "5e32" in shown and 3 <= sum(str(each).startswith("Day") for each in shown) <= 10


def test_text_stays_text_even_with_nothing_to_draw():
    text = '</title><script>"&\x00\uffff'
    svg = fromstring(as_svg(Chart(text, [], text, text, shapes={"square": text})))
    assert texts(svg).count('</title><script>"&\ufffd\ufffd') == 4 and not svg.findall(".//{*}script")
