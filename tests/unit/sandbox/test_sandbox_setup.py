"""`setup`, installs and submodules: what a worktree gets beside its commit."""

import asyncio
import subprocess
import sys
from pathlib import Path

import pytest
from wheels import OFFLINE_PIP, add_wheel

from loopwright.adapters.git.layers import FailedInstall, Layer, Layers
from loopwright.adapters.host.progress import Progress
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.workspace.environment import CommandEnvironment, CommandResult, Toolchain

STAMP = "mkdir deps ~/.tool; echo $RANDOM$RANDOM | tee deps/stamp ~/.tool/stamp > stamp"


async def test_setup_runs_once_for_each_set_of_dependency_files(either):
    either.configure(setup=STAMP)
    first = await either.sh("cat stamp deps/stamp ~/.tool/stamp")
    assert len(first.split()) == 3 and len(set(first.split())) == 1
    await either.run("rm deps/stamp ~/.tool/stamp; echo spoilt > stamp")
    assert await either.commit() == either.base

    either.commit_as_user({"a.txt": "two"})
    await either.afresh()
    assert await either.sh("cat stamp deps/stamp ~/.tool/stamp") == first
    either.commit_as_user({"web/package-lock.json": "{}"})
    await either.afresh()
    assert await either.sh("cat stamp") not in first


async def test_setup_never_runs_on_the_makers_files(boxed):
    boxed.commit_as_user({"get.sh": "echo base > made"})
    work = await boxed.commit("echo 'echo maker > made' > get.sh")
    boxed.configure(setup="sh get.sh", base=boxed.base)
    await boxed.afresh(work)
    assert await boxed.sh("cat made") == "base\n"


async def test_a_link_that_setup_leaves_is_not_followed(boxed, tmp_path):
    (tmp_path / "private").mkdir()
    (tmp_path / "private/key").write_text("dummy-secret")
    boxed.configure(setup=f"ln -s {tmp_path}/private deps; ln -s {tmp_path}/private/key ~/key")
    assert "dummy-secret" not in (await boxed.run("cat deps/key ~/key")).output


async def test_a_failed_setup_is_explained_and_not_cached(boxed):
    boxed.configure(setup="echo no such package; exit 7")
    for _ in range(2):
        await boxed.afresh()
        with pytest.raises(LoopwrightError, match=r"(?s)`setup` command failed with exit status 7.*no such"):
            await boxed.run("true")


async def test_runs_that_wait_for_an_install_share_its_failure(tmp_path):
    built = []

    async def build(site, run, *_):
        built.append(run)
        await asyncio.sleep(0.05)
        return CommandResult(exit_code=7, output="no such package", seconds=0), Layer()

    layers, site = Layers(tmp_path, build, Progress(None)), CommandEnvironment(repo="/shop")
    sites = {"first": site, "waiting": site, "online": site.model_copy(update={"network": True})}

    async def install(run):
        with pytest.raises(FailedInstall, match="no such package"):
            await layers.make(sites.get(run, site), run, "key", None, "npm ci", "The install")

    await asyncio.gather(*map(install, sites))
    await install("later")
    assert built == ["first", "online", "later"]


async def test_installs_add_up_and_stay_within_their_run(either):
    either.commit_as_user({"package.json": "", "add": 'echo "$1" | tee -a package.json > node_modules/"$1"'})
    either.put({"node_modules/old": "old\n"})
    either.configure(install="sh add", base=either.base)
    before = either.fingerprint()
    await either.install("one")
    assert (await either.install("two>=2")).updated == ["package.json"]
    with pytest.raises(LoopwrightError, match="The install failed"):
        await either.install("no/such")
    assert await either.sh("cat package.json") == "one\ntwo>=2\n"
    work, run = await either.commit(), either.workspace.run
    assert await either.changed(work) == ["package.json"]

    await either.afresh(work, run)
    assert await either.sh("cat node_modules/*") == "old\none\ntwo>=2\n"
    await either.afresh(work)
    assert await either.sh("cat node_modules/*") == "old\n"
    either.configure(inherits=run)
    await either.afresh(work)
    assert await either.sh("cat node_modules/one") == "one\n"
    assert either.fingerprint() == before

    either.settle_in(either.home.with_name("another host"))
    await either.afresh(run=run)
    assert await either.sh("cat node_modules/*") == "old\none\ntwo>=2\n"


async def test_an_install_keeps_a_manifest_that_the_maker_has_edited(boxed):
    boxed.configure(install="echo >> a.txt")
    await boxed.write("a.txt", b"mine")
    assert (await boxed.install("one")).updated == []
    assert await boxed.read("a.txt") == b"mine"


async def test_pip_extends_a_python_outside_the_checkout(either):
    either.plainly()
    add_wheel(either.path, "early", "")
    add_wheel(either.path, "shiny", "")
    either.commit_as_user({"test_it.py": "import early, shiny\ndef test_it(): pass"})
    either.configure(
        setup=f"{OFFLINE_PIP}; pip install early",
        toolchain=Toolchain(path=[str(Path(sys.executable).parent)]),
    )
    await either.install("shiny")
    assert "1 passed" in await either.sh("PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 pytest -q")
    assert subprocess.run([sys.executable, "-c", "import early"], capture_output=True).returncode == 1


async def test_a_bare_pip_install_stays_out_of_the_systems_python(boxed):
    boxed.plainly()
    if subprocess.run(["/usr/bin/env", "/usr/bin/python3", "-m", "pip"], capture_output=True).returncode:
        pytest.skip("the system's Python has no pip")
    add_wheel(boxed.path, "early", "")
    boxed.commit_as_user({"README": ""})
    boxed.configure(setup=f"{OFFLINE_PIP}; pip install early", toolchain=Toolchain(path=["/usr/bin"]))
    assert ".venv/" in await boxed.sh("python -c 'import early; print(early.__file__)'")


async def test_submodules_are_checked_out_and_never_changed(either, tmp_path):
    outer = either.path
    for name in ("inner", "middle"):
        either.path = tmp_path / name
        either.path.mkdir()
        either.git("init")
        if name == "middle":
            either.git("-c", "protocol.file.allow=always", "submodule", "add", tmp_path / "inner")
        either.commit_as_user({"name": name})
    either.path = outer
    either.git("-c", "protocol.file.allow=always", "submodule", "add", tmp_path / "middle", "lib/middle")
    either.git("-c", "protocol.file.allow=always", "submodule", "update", "--init", "--recursive")
    either.commit_as_user({})
    either.put({"lib/middle/name": "uncommitted"})

    assert await either.sh("cat lib/middle/{,inner/}name; git status -s") == "middleinner"
    with pytest.raises(LoopwrightError, match="submodule"):
        await either.write("lib/middle/name", b"")
    work = await either.commit("touch b lib/middle/new")
    assert await either.changed(work) == ["b"]
    assert await either.mirrors.publish(either.repo, work, "x", "x") == "loopwright/x"
