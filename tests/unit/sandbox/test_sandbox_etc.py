"""The one copy of /etc that stands for many mounts."""

import os
import subprocess
from pathlib import Path

import pytest

from loopwright.adapters.sandbox import etc
from loopwright.adapters.sandbox.backends import sandboxes
from loopwright.adapters.sandbox.contract import Mount, WorktreeFolders
from loopwright.adapters.sandbox.etc import with_etc_copy
from loopwright.domain.workspace.environment import CommandEnvironment
from loopwright.settings import Settings


@pytest.fixture
def part(tmp_path):
    (tmp_path / "php").mkdir()
    (tmp_path / "php/ini").write_text("one")
    return Mount(tmp_path / "php", Path("/etc/php"))


def test_a_change_gives_a_new_copy(part, tmp_path):
    [before] = with_etc_copy([part], tmp_path / "copies")
    (part.source / "more").write_text("two")
    [after] = with_etc_copy([part], tmp_path / "copies")
    assert (after.source / "php/more").read_text() == "two" and not (before.source / "php/more").exists()


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
def test_another_users_private_file_is_never_copied(part, tmp_path):
    (part.source / "ini").chmod(0o600)
    os.chown(part.source / "ini", 33, 33)
    assert with_etc_copy([part], tmp_path / "copies") == [part]


def test_a_checkout_in_etc_can_be_mounted(tmp_path, bwrap):
    (tree := tmp_path / "tree").mkdir()
    folders = WorktreeFolders(
        "run", Path("/etc/nixos"), tree, tree, tree, tree, etc_copies=tmp_path / "copies"
    )
    launch = sandboxes(Settings(bwrap_path=bwrap))["bubblewrap"].prepare(
        CommandEnvironment(repo="/etc/nixos"), folders
    )
    done = subprocess.run([*launch.wrapper, "/bin/sh", "-c", "pwd"], capture_output=True, text=True)
    assert done.stdout == "/etc/nixos\n", done.stderr


def test_commands_that_copy_at_once_share_one_copy(tmp_path, monkeypatch):
    (source := tmp_path / "hosts").write_text("one")
    parts, copy, first = [Mount(source, Path("/etc/hosts"))], etc._copy, []

    def overtaken(*arguments):
        monkeypatch.setattr(etc, "_copy", copy)
        first.extend(with_etc_copy(parts, tmp_path / "copies"))
        copy(*arguments)

    monkeypatch.setattr(etc, "_copy", overtaken)
    assert with_etc_copy(parts, tmp_path / "copies") == first != parts
