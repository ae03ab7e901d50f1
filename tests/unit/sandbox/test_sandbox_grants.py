"""The settings that widen or narrow what commands get."""

import os
import sys
from pathlib import Path

import pytest

from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.workspace.environment import Toolchain

SECRET = "dummy-s3cret"


async def test_a_passed_variable_is_usable_masked_and_never_committed(either, monkeypatch):
    monkeypatch.setenv("TOKEN", SECRET)
    either.configure(pass_env=["TOKEN"])
    assert await either.sh("echo ${#TOKEN} $TOKEN | tee a.txt new") == "12 [masked TOKEN]\n"
    assert await either.read("new") == b"12 [masked TOKEN]\n"
    await either.worktrees.edit(*await either.handle(), "new", lambda data: data.replace(b"12", b"13"))
    await either.sh("grep -q $TOKEN new")

    work = await either.commit("touch named-$TOKEN; ln -s $TOKEN link")
    assert await either.changed(work) == ["a.txt", "new"]
    assert SECRET not in await either.mirrors.diff(either.repo, either.base, work)


async def test_a_value_that_a_file_always_had_is_left_in_it(boxed, monkeypatch):
    monkeypatch.setenv("REGION", "eu-west-1")
    boxed.commit_as_user({"a.txt": "eu-west-1\n"})
    boxed.configure(pass_env=["REGION"])
    work = await boxed.commit("echo more >> a.txt")
    assert await boxed.mirrors.read(boxed.repo, work, "a.txt") == b"eu-west-1\nmore\n"


async def test_a_variable_that_the_worker_lacks_is_named(boxed):
    boxed.configure(pass_env=["NOT_SET_ANYWHERE"])
    with pytest.raises(LoopwrightError, match=r"NOT_SET_ANYWHERE.*up --restart"):
        await boxed.run("true")


async def test_an_ignored_env_file_can_be_mounted(either):
    either.put({".env": f"export API_KEY='{SECRET}'\nHOST=localhost\n"})
    either.configure(mounts=[".env", "only-in-another-project"])
    await either.afresh()
    assert await either.sh(". ./.env; echo $API_KEY $HOST") == "[masked API_KEY] localhost\n"
    work = await either.commit("rm .gitignore; cp .env copy")
    assert await either.changed(work) == [".gitignore", "copy"]
    assert SECRET not in await either.mirrors.diff(either.repo, either.base, work)


async def test_mounts_are_read_only(boxed):
    (Path.home() / "data").mkdir()
    boxed.put({".env": "A=1"})
    boxed.configure(mounts=["~/data", ".env"])
    output = await boxed.sh(f"ls {Path.home()}; ! touch {Path.home()}/data/x .env")
    assert output.startswith("data\n") and output.count("Read-only") == 2


@pytest.mark.parametrize(("mount", "words"), [("/no/such", "cannot be read"), ("..", "would show")])
async def test_a_mount_that_is_missing_or_too_wide_is_refused(boxed, mount, words):
    boxed.configure(mounts=[mount])
    with pytest.raises(LoopwrightError, match=words):
        await boxed.run("true")


async def test_setup_lacks_the_checks_secrets(boxed, monkeypatch):
    monkeypatch.setenv("TOKEN", SECRET)
    monkeypatch.setenv("REGISTRY", "dummy-registry")
    boxed.put({".env": "A=1"})
    setup = "(echo ${#TOKEN} ${#REGISTRY}; cat .env 2>/dev/null; :) > seen"
    boxed.configure(setup=setup, pass_env=["TOKEN"], setup_env=["REGISTRY"], mounts=[".env"])
    assert await boxed.sh("cat seen; echo ${#REGISTRY}") == "0 14\n0\n"


async def test_a_device_is_there_only_when_named(boxed):
    path = next((p for p in ("/dev/fuse", "/dev/loop-control", "/dev/kmsg") if os.access(p, os.F_OK)), None)
    if path is None:
        pytest.skip("no device to show")
    await boxed.sh(f"test ! -e {path}")
    boxed.configure(devices=[f"{path[:-1]}*"])
    await boxed.sh(f"test -c {path}")


async def test_the_memory_limit_holds(either):
    either.configure(memory_limit="200MB", toolchain=Toolchain(path=[str(Path(sys.executable).parent)]))
    await either.sh("python -c 'bytearray(10**7)'")
    result = await either.run("ulimit -d unlimited; python -c 'bytearray(3 * 10**8)'")
    assert "MemoryError" in result.output or (either.site.sandbox == "none" and os.geteuid() == 0)


async def test_each_command_gets_an_empty_postgres(boxed, postgres_bin):
    boxed.configure(services={"postgres": {}}, toolchain=Toolchain(path=[str(postgres_bin)]))
    for address in ("$DATABASE_URL", ""):
        assert await boxed.sh(f"psql -qAt {address} -c 'create table t (a int); select 42'; wait") == "42\n"


async def test_a_declared_service_is_awaited_and_a_broken_one_explained(either, nap):
    service = {"start": f"echo up > $SERVICE_DIR/up; {nap}", "ready": "test -s $FLAG"}
    either.configure(services={"mine": service | {"env": {"FLAG": "$SERVICE_DIR/up", "TEXT": "$(id)"}}})
    assert await either.sh('cat $FLAG; echo "$TEXT"') == "up\n$(id)\n"
    either.configure(
        services={"mine": {"start": "echo bad port; exit 1", "ready": "false"}}, base=either.base
    )
    with pytest.raises(LoopwrightError, match=r"(?s)did not start: mine.*bad port"):
        await either.run("true")
