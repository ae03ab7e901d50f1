"""With no `setup`, commands get the owner's environments while those serve the commit, and else new ones."""

import subprocess
import sys
from pathlib import Path

import pytest
from package_managers import SITE, make_programs, make_venv, node_modules, package_json
from wheels import add_wheel

from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.workspace.environment import Toolchain

IGNORED = {".gitignore": ".venv\nvenv\nnode_modules\n"}
VERSION = "cat node_modules/left/package.json"


def prepare(project, files, *checks):
    project.plainly()
    project.commit_as_user(IGNORED | files)
    programs = make_programs(project.path.with_name("programs"))
    project.configure(toolchain=Toolchain(path=[programs]), checks=checks)


def layers(project):
    return list(project.home.glob("environments/setup-*/layer.json"))


async def test_each_check_gets_the_environment_of_the_folder_that_it_enters(either):
    checks = ["cd backend && python -m flask", "cd jobs && python -m celery"]
    prepare(either, {"backend/requirements.txt": "flask", "jobs/requirements.txt": "celery"}, *checks)
    make_venv(either.path / "backend/.venv", "flask-2")
    make_venv(either.path / "jobs/venv", "celery-5")

    assert [await either.sh(check) for check in checks] == ["flask-2.dist-info\n", "celery-5.dist-info\n"]
    assert not layers(either)


async def test_a_linked_worktree_borrows_from_the_main_checkout_and_imports_its_own_code(either):
    prepare(
        either, {"package.json": package_json(left="1"), "pyproject.toml": "", "src/a.py": "print('main')"}
    )
    either.put(node_modules(left="1"))
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", either.path / ".venv"], check=True)
    link = next(either.path.glob(".venv/lib/*/site-packages")) / "a.pth"
    link.write_text(f"{either.path}/src\n")
    either.git("worktree", "add", ".worktrees/side")
    main = either.path
    either.move_to(main / ".worktrees/side")

    said = await either.sh(f"echo 'print(\"run\")' > src/a.py; python -c 'import a'; {VERSION}")
    assert said == 'run\n{"version": "1"}'
    assert link.read_text() == f"{main}/src\n" and not layers(either)


async def test_an_old_commit_gets_its_own_versions_once_and_no_old_build(either):
    prepare(either, {"package.json": package_json(left="1"), "package-lock.json": "{}"})
    old = either.base
    either.commit_as_user({"package.json": package_json(left="2")})
    either.put(node_modules(left="2"))
    assert '"2"' in await either.sh(VERSION) and not layers(either)

    before = either.fingerprint()
    await either.afresh(old)
    first = await either.sh(f"{VERSION} node_modules/stamp; test ! -e dist")
    await either.afresh(old)
    assert (
        first.startswith('{"version": "1"}\nci ')
        and await either.sh(f"{VERSION} node_modules/stamp") == first
    )
    assert either.fingerprint() == before


async def test_an_owner_who_pulled_and_did_not_sync_keeps_what_they_added_by_hand(either):
    prepare(either, {"requirements.txt": "old\nnew"}, "python -m new")
    make_venv(either.path / ".venv", "old-1", "byhand-1")

    await either.sh("python -m new; python -m byhand")
    assert not (either.path / ".venv" / SITE / "new-1.dist-info").exists()


async def test_pip_installs_the_declared_test_packages_and_leaves_the_owners_python_alone(project):
    add_wheel(project.path, "shiny", "")
    prepare(project, {"requirements-dev.txt": "--no-index\n--find-links wheels\nshiny\n"}, "python -m pytest")
    project.configure(toolchain=Toolchain(path=[str(Path(sys.executable).parent)]))

    await project.sh("python -c 'import shiny, pytest'")
    assert subprocess.run([sys.executable, "-c", "import shiny"], capture_output=True).returncode == 1


async def test_a_python_behind_a_shim_that_has_the_packages_needs_no_install(project):
    prepare(project, {"requirements.txt": "--no-index\npytest"}, "python -m pytest")
    shim = Path(project.site.toolchain.path[0], "python")
    shim.write_text(f'#!/bin/sh\nexec "{sys.executable}" "$@"\n')
    shim.chmod(0o755)

    await project.sh("test ! -e .venv")
    assert not list(project.home.glob("environments/*"))


@pytest.mark.parametrize("refusal", [{"setup": ""}, {"stranger_run": "fork"}])
async def test_nothing_is_installed_if_the_owner_says_so_or_for_a_stranger(project, refusal):
    prepare(project, {"package.json": package_json(left="1")})
    project.configure(**refusal)
    await project.sh("test ! -e node_modules")


async def test_a_failed_install_stops_only_a_check_that_needs_it(project):
    prepare(
        project, {"a/package.json": package_json(left="1"), "b/package.json": package_json(broken="1.0.0")}
    )

    await project.sh(f"cd a; {VERSION}")
    assert (await project.run("echo 'expected 42'; false")).exit_code == 1
    with pytest.raises(LoopwrightError, match=r'(?s)b/package.json.*setup = "\(cd b && npm install.*no such'):
        await project.run("echo \"Cannot find module 'broken'\"; false")


async def test_no_failure_counts_in_an_environment_for_other_versions(project):
    prepare(project, {"package.json": package_json(broken="1.0.0")})
    project.put({"package.json": package_json(broken="2"), **node_modules(broken="2")})

    with pytest.raises(LoopwrightError, match=r"broken is 2, not 1.0.0"):
        await project.run("false")


async def test_a_missing_manager_is_named(project):
    files = {"pyproject.toml": '[project]\nname = "a"\ndependencies = ["six"]', "poetry.lock": ""}
    prepare(project, files, "poetry run pytest")
    with pytest.raises(LoopwrightError, match="it needs `poetry`, which was not found"):
        await project.run("poetry run pytest")


async def test_the_pinned_manager_is_downloaded_beside_borrowed_packages(project):
    prepare(project, {"package.json": '{"packageManager": "pnpm@9.1.0", "dependencies": {"left": "1"}}'})
    project.put(node_modules(left="1"))
    pnpm = Path(project.site.toolchain.path[0], "pnpm")
    pnpm.write_text('#!/bin/sh\n[ -z "$CI" ] || touch ~/pinned\ntest -e ~/pinned && echo 9.1.0\n')
    pnpm.chmod(0o755)

    assert await project.sh(f"pnpm --version; {VERSION}") == '9.1.0\n{"version": "1"}'


async def test_crates_are_fetched_only_if_the_owners_downloads_lack_them(project):
    prepare(project, {"Cargo.toml": "", "Cargo.lock": '[[package]]\nsource = "registry"'}, "cargo test")
    await project.sh("test -e ~/.cargo/fetched")

    project.commit_as_user({"downloaded": ""})
    await project.afresh()
    await project.sh("test ! -e ~/.cargo")
