"""`gc` takes away the copies of /etc that newer ones replaced."""

import os

from loopwright.client.cleanup import _drop_unused


def test_old_copies_go_and_the_newest_stays(tmp_path):
    old, newest = tmp_path / "etc/b", tmp_path / "etc/a"
    for made, copy in enumerate((old, newest)):
        copy.mkdir(parents=True)
        os.utime(copy, (made, made))

    assert _drop_unused(tmp_path, before=0, dry_run=False) == []
    assert _drop_unused(tmp_path, before=9, dry_run=True) == [str(old)] and old.exists()
    assert _drop_unused(tmp_path, before=9, dry_run=False) == [str(old)]
    assert list(newest.parent.iterdir()) == [newest]
