"""Commands can run the scripts that a worktree's manifests declare, with no install."""

import json
import subprocess
import sys

import pytest

from loopwright.domain.verify.guard.files import FileTree
from loopwright.domain.workspace.manifests.scripts import python_scripts

CODE = (
    "import sys\ndef old(): print('old')\ndef main(): print('hello', *sys.argv[1:])\ndef fail(): return 3\n"
)


def manifest(**scripts):
    lines = (f'{name} = "calc:{function}"' for name, function in scripts.items())
    return "\n".join(['[project]\nname = "greet"\n[project.scripts]', *lines])


def install(project, name, editable_from, **scripts):
    """Leave what an installer does. Each script prints the name of its function."""
    record = next(project.path.glob(".venv/lib/*/site-packages")) / f"{name}-1.dist-info"
    record.mkdir()
    lines = (f"{script} = calc:{function}" for script, function in scripts.items())
    (record / "entry_points.txt").write_text("\n".join(["[console_scripts]", *lines]))
    origin = {"url": editable_from.as_uri(), "dir_info": {"editable": True}}
    (record / "direct_url.json").write_text(json.dumps(origin))
    project.put({f".venv/bin/{k}": f"#!/bin/sh\necho {v}" for k, v in scripts.items()}, 0o755)


async def test_a_new_or_changed_script_runs_and_takes_no_other_programs_place(either):
    either.plainly()
    either.commit_as_user({".gitignore": ".venv", "pyproject.toml": manifest(hi="old"), "calc.py": CODE})
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", either.path / ".venv"], check=True)
    install(either, "greet", either.path, hi="old")
    install(either, "judge", either.path.parent, judge="strict")
    assert await either.sh("hi; ! command -v greet") == "old\n"

    scripts = dict.fromkeys(["hi", "greet", "judge", "git", "python", "rspec"], "main") | {"bad": "fail"}
    await either.write("pyproject.toml", manifest(**scripts).encode())
    check = "greet you; hi there; judge; bad || echo $?; git --version; python -V; ! rspec 2>&-"
    said = (await either.sh(check)).splitlines()
    assert said[:4] == ["hello you", "hello there", "strict", "3"] and "hello" not in "".join(said[4:])

    await either.afresh(await either.commit())
    assert await either.sh("greet; git status --porcelain; rm pyproject.toml") == "hello\n"
    await either.sh("! command -v greet")


async def test_a_workspace_members_bin_runs_but_not_as_a_missing_dependency(project):
    project.plainly()
    root = {"workspaces": ["packages/*"], "devDependencies": {"judge": "1"}}
    project.commit_as_user({"package.json": json.dumps(root)})
    project.configure(setup="")
    for name in ("cli", "judge"):
        await project.write(f"packages/{name}/package.json", b'{"name": "@a/%s", "bin": "x"}' % name.encode())
        await project.write(f"packages/{name}/x", b'#!/bin/sh\necho "ran $1"')
    assert await project.sh("chmod +x packages/*/x; cli it; ! command -v judge") == "ran it\n"


async def test_no_script_hides_a_program_that_is_added_to_the_end_of_path(project):
    project.plainly()
    project.configure(setup="")
    project.commit_as_user({"pyproject.toml": manifest(judge="main", **{"loopwright-target": "main"})})
    await project.sh("command -v judge; ! command -v loopwright-target")
    project.configure(checks=['export PATH="${PATH}:tools"; judge'])
    await project.sh("! command -v judge")


async def test_a_manifest_behind_a_link_is_not_read(project, tmp_path):
    project.plainly()
    (tmp_path / "private.toml").write_text(manifest(greet="main"))
    await project.sh(f"ln -s '{tmp_path}/private.toml' pyproject.toml")
    await project.sh("! command -v greet")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("pyproject.toml", '\ufeff[project.gui-scripts]\r\ngreet = "a.b:c.d [extra]"\r\n'),
        ("pyproject.toml", '[tool.poetry.scripts]\ngreet = "a.b:c.d"\n"../up" = "a:b"\nbad = "a; b:c"'),
        ("pyproject.toml", '[tool.poetry.scripts]\ngreet = {reference = "a.b:c.d", type = "console"}'),
        ("setup.cfg", "[options.entry_points]\nconsole_scripts =\n  greet = a.b:c.d  # why\n"),
        ("setup.py", "setup(entry_points={'console_scripts': ['greet=a.b:c.d'], 'other': computed()})"),
    ],
)
def test_each_manifest_declares_scripts(name, text):
    assert python_scripts(FileTree({f"api/{name}": ""}, lambda _: text), "api") == {"greet": "a.b:c.d"}
