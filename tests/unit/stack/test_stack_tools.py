import asyncio
import os

import pytest

from loopwright.adapters.stack import tools
from loopwright.adapters.stack.tools import find_bwrap, find_temporal
from loopwright.domain.common.errors import LoopwrightError
from loopwright.settings import Settings

CURRENT = "echo 'temporal version 1.7.0 (Server 1.31.0, UI 2.49.1)'"
OLD = "echo 'temporal version 1.1.0 (Server 1.25.0, UI 2.30.3)'"


def test_the_setting_comes_before_path_and_path_before_the_cache(script, monkeypatch, tmp_path):
    on_path, named = script("temporal", CURRENT), script("mine", CURRENT)
    monkeypatch.setenv("PATH", str(on_path.parent))
    assert find_temporal(Settings(cache=tmp_path, temporal_path=named)) == named
    assert find_temporal(Settings(cache=tmp_path)) == on_path


@pytest.mark.parametrize("body", [OLD, "exit 1"])
def test_an_unusable_program_on_path_is_passed_over(script, monkeypatch, body):
    monkeypatch.setenv("PATH", str(script("temporal", body).parent))
    cache = os.environ["LOOPWRIGHT_CACHE"]
    assert find_temporal(Settings(cache=cache)).is_relative_to(cache)


def test_a_wrong_setting_is_an_error(tmp_path):
    with pytest.raises(LoopwrightError, match=r"temporal_path names .*absent"):
        find_temporal(Settings(temporal_path=tmp_path / "absent"))


def test_no_sandbox_gives_every_remedy(script):
    with pytest.raises(LoopwrightError) as raised:
        find_bwrap(Settings(bwrap_path=script("bwrap", "exit 1")))
    for remedy in ("macOS", "seccomp=unconfined", "apparmor_restrict", 'sandbox = "none"'):
        assert remedy in str(raised.value)


async def test_racing_callers_fetch_once_over_an_interrupted_download(bwrap, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    partial = tmp_path / "tools" / f"bubblewrap-{tools.BUBBLEWRAP.version}.partial"
    (partial / "prefix" / "half").mkdir(parents=True)
    said = []
    settings = Settings(cache=tmp_path)
    paths = await asyncio.gather(*(asyncio.to_thread(find_bwrap, settings, said.append) for _ in range(3)))
    assert len(set(paths)) == 1
    assert paths[0].is_relative_to(tmp_path)
    assert len(said) == 1
    assert not list(tmp_path.rglob("half"))


def test_a_failed_fetch_names_the_alternatives_and_leaves_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    unfetchable = tools.Tool("the Temporal CLI", "temporal", "temporal_path", "temporalio-cli", "[")
    monkeypatch.setattr(tools, "TEMPORAL", unfetchable)
    with pytest.raises(LoopwrightError, match=r"(?s)Could not fetch.*on PATH.*temporal_path"):
        find_temporal(Settings(cache=tmp_path))
    assert not [path for path in (tmp_path / "tools").iterdir() if path.is_dir()]
