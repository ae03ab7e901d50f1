"""Programs that follow the docs keep working. `infra/test -m record -k surface` adds to the list."""

from pathlib import Path

import pytest
from surface import documented, surface

SNAPSHOT = Path(__file__).with_name("surface.txt")


def promised():
    return set(SNAPSHOT.read_text().splitlines())


def test_the_public_surface_is_the_promised_one():
    today = surface()
    once = {line.removesuffix("...") for line in today}  # What may be repeated may be given once.
    assert sorted(promised() - today - once) == [], "these were released, and must keep working"
    assert sorted(documented(today) - promised()) == [], "the docs or --help show these: record them"


@pytest.mark.record
def test_record_what_is_new_in_the_surface():
    """It only adds, so that recording cannot hide a break."""
    SNAPSHOT.write_text("".join(f"{line}\n" for line in sorted(promised() | documented(surface()))))
    assert promised() <= {each for line in surface() for each in (line, line.removesuffix("..."))}
