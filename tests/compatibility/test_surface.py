"""Programs written against a release keep working. `infra/test -m record -k surface` adds to the list."""

from pathlib import Path

import pytest
from surface import surface

SNAPSHOT = Path(__file__).with_name("surface.txt")


def promised():
    return set(SNAPSHOT.read_text().splitlines())


def test_the_public_surface_is_the_promised_one(tmp_path):
    today = surface(tmp_path)
    assert sorted(promised() - today) == [], "these were released, and must keep working"
    assert sorted(today - promised()) == [], "these are new: make them private, or record them"


@pytest.mark.record
def test_record_what_is_new_in_the_surface(tmp_path):
    """It only adds, so that recording cannot hide a break."""
    SNAPSHOT.write_text("".join(f"{line}\n" for line in sorted(promised() | surface(tmp_path))))
    assert promised() == surface(tmp_path)
