import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from loopwright.adapters.sandbox import toolchain
from loopwright.adapters.sandbox.toolchain import capture_toolchain
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.verify.checks import CheckResult, why_unrunnable


@pytest.fixture
def shell(monkeypatch):
    """Gives a project the toolchain of a shell with these folders on PATH."""

    def use(project, *folders, **variables):
        with monkeypatch.context() as patch:
            patch.setattr(os, "environ", {"HOME": str(Path.home()), **variables})
            os.environ["PATH"] = os.pathsep.join(map(str, (*folders, "/usr/bin", "/bin")))
            project.site = project.site.model_copy(update={"toolchain": capture_toolchain()})

    return use


def make_venv(path, *options):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", *options, path], check=True)
    return next(path.glob("lib/python*/site-packages"))


def script(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)


async def test_an_activated_venv_runs_pytest(either, shell):
    shell(either, Path(sys.executable).parent, VIRTUAL_ENV=sys.prefix, MY_TOKEN="dummy-secret")
    assert "dummy-secret" not in either.site.model_dump_json()
    await either.write("test_it.py", b"def test_it(): assert 1 + 1 == 2")
    assert "1 passed" in await either.sh("PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 pytest -q")
    assert await either.changed(await either.commit()) == ["test_it.py"]


@pytest.mark.parametrize("options", [(), ("--copies",)])
async def test_an_editable_install_imports_the_worktree(boxed, tmp_path, options):
    boxed.move_to(boxed.path.rename(tmp_path / "mon dépôt"))  # PATH cannot hold a colon
    boxed.commit_as_user({"src/thing.py": "print('checkout')"})
    (make_venv(boxed.path / ".venv", *options) / "thing.pth").write_text(f"{boxed.repo}/src")
    await boxed.write("src/thing.py", b"print('worktree')")
    assert await boxed.sh("python -c 'import thing'") == "worktree\n"
    await boxed.run("touch .venv/mark")
    assert not (boxed.path / ".venv/mark").exists()
    with pytest.raises(LoopwrightError, match="dependencies"):
        await boxed.write(".venv/mark", b"")
    assert await boxed.changed(await boxed.commit()) == ["src/thing.py"]


@pytest.mark.parametrize("pointer", ["thing.pth", "__editable___thing_finder.py"])
async def test_scripts_and_editable_installs_lead_to_the_worktree(either, pointer):
    either.plainly()
    ignored = {".gitignore": "_version.py\n", "pyproject.toml": ""}
    either.commit_as_user({"src/thing.py": "print('checkout')", **ignored})
    either.put({"src/_version.py": "print('1.0')"})
    site, source = make_venv(either.path / ".venv"), f"{either.repo}/src"
    (site / "thing.pth").write_text("import __editable___thing_finder")
    (site / pointer).write_text(source if "pth" in pointer else f"import sys; sys.path.append({source!r})")
    launcher = f"#!/bin/sh\n'''exec' '{either.repo}/.venv/bin/python' \"$0\"\n' '''\nimport thing, _version"
    script(either.path / ".venv/bin/thing", launcher)
    before = either.fingerprint()

    await either.write("src/thing.py", b"print('worktree')")
    assert await either.sh("thing; .venv/bin/thing") == "worktree\n1.0\n" * 2
    await either.run("touch .venv/mark; rm .venv/bin/thing")
    assert await either.changed(await either.commit()) == ["src/thing.py"]
    assert either.fingerprint() == before


async def test_a_copy_of_the_project_in_the_venv_stops_the_run(either):
    either.plainly()
    either.commit_as_user({"pyproject.toml": ""})
    record = make_venv(either.path / ".venv") / "thing-1.dist-info/direct_url.json"
    script(record, json.dumps({"url": either.path.as_uri(), "dir_info": {}}))
    with pytest.raises(LoopwrightError, match="pip install -e"):
        await either.run("true")


async def test_an_editable_install_outside_the_checkout_needs_the_sandbox(either, shell, tmp_path):
    either.commit_as_user({"src/thing.py": "print('checkout')"})
    (make_venv(tmp_path / "env") / "thing.pth").write_text(f"{either.repo}/src\n")
    shell(either, tmp_path / "env/bin")
    command = "echo 'print(1)' > src/thing.py; python -c 'import thing'"
    if not either.site.capabilities.mounts:
        with pytest.raises(LoopwrightError, match="imports this project from your checkout"):
            await either.run(command)
    else:
        assert await either.sh(command) == "1\n"


async def test_a_workspace_link_leads_to_the_worktree(either):
    either.commit_as_user({"package.json": "{}", "packages/a/index.js": "checkout"})
    (either.path / "node_modules/@us").mkdir(parents=True)
    (either.path / "node_modules/@us/a").symlink_to("../../packages/a")
    (either.path / "node_modules/b").symlink_to(either.path / "packages/a")
    await either.write("packages/a/index.js", b"worktree")
    assert await either.sh("cat node_modules/{@us/a,b}/index.js") == "worktree" * 2


async def test_a_venv_of_any_name_in_the_checkout_is_provided(either, shell):
    either.plainly()
    make_venv(either.path / "envs/my [env]")
    shell(either, either.path / "envs/my [env]/bin")
    assert "my [env]" in await either.sh("python -c 'import sys; print(sys.prefix)'")
    assert await either.commit() == either.base


async def test_nested_node_modules_are_provided(either):
    either.commit_as_user({"package.json": "{}", "packages/a/package.json": "{}"})
    either.put({"node_modules/dep": "1", "packages/a/node_modules/dep": "2"})
    assert await either.sh("cat node_modules/dep packages/a/node_modules/dep; git status -s") == "12"
    assert await either.commit() == either.base


async def test_a_link_in_place_of_a_package_gets_no_mount(boxed):
    boxed.commit_as_user({"packages/a/package.json": "{}"})
    boxed.put({"packages/a/node_modules/dep": "2"})
    await boxed.sh("mv packages moved; mkdir -p other/a; ln -s other packages")
    assert await boxed.sh("ls other/a") == ""


async def test_tools_in_the_home_run_without_its_secrets(boxed, shell):
    home = Path.home()
    local, pipx = home / ".local/bin", home / ".local/share/pipx/venvs/tool"
    (make_venv(pipx) / "tool.py").write_text("print('pipx')")
    script(pipx / "bin/tool", f"#!{pipx}/bin/python\nimport tool")
    user_site = home / f".local/lib/python3.{sys.version_info.minor}/site-packages"
    script(user_site / "mine.py", "print('user')")
    script(local / "mine", f"#!{Path(sys.executable).resolve()}\nimport mine")
    (local / "tool").symlink_to(pipx / "bin/tool")
    nvm = home / ".nvm/versions/node/v22"
    script(nvm / "lib/node_modules/pm/bin/cli", "#!/bin/sh\necho nvm")
    (nvm / "bin").mkdir()
    (nvm / "bin/pm").symlink_to("../lib/node_modules/pm/bin/cli")
    script(home / ".rustup/toolchains/stable/bin/rustc", "#!/bin/sh\necho rustup")
    script(home / ".cargo/bin/proxy", '#!/bin/sh\nexec "$RUSTUP_HOME/toolchains/stable/bin/rustc"')
    script(home / "conda/lib/data", "conda\n")
    (home / "conda/conda-meta").mkdir()
    script(home / "conda/bin/snake", f"#!/bin/sh\ncat {home}/conda/lib/data")
    secrets = (".cargo/credentials.toml", ".local/share/keyrings/a", "conda/.condarc", ".ssh/id", "lib/a")
    for name in secrets:
        script(home / name, "dummy-secret")
    script(home / "bin/own", "#!/bin/sh\necho own")
    (boxed.path / ".env").write_text("dummy-secret")
    script(boxed.home / "bin/key", "dummy-secret")
    tools = (local, nvm / "bin", home / ".cargo/bin", home / "conda/bin", home / "bin")
    shell(boxed, *tools, home, home / ".local", boxed.path, boxed.path.parent)
    boxed.site.toolchain.path.append(str(boxed.home / "bin"))

    output = await boxed.sh("tool; mine; pm; proxy; snake; own")
    assert output.split() == ["pipx", "user", "nvm", "rustup", "conda", "own"]
    assert (await boxed.run(f"grep -rl dummy-secret {home} {boxed.path.parent}")).output == ""


@pytest.mark.parametrize("count", [1, 40])
async def test_a_plain_folder_on_the_path_shows_only_its_programs(boxed, shell, count):
    home = Path.home()
    for number in range(count):
        script(home / f"scripts/tool{number}", "#!/bin/sh\necho tool")
    script(home / "scripts/bare", "echo bare")
    script(home / "dotfiles/bin/dot", "#!/bin/sh\necho dot")
    script(home / "other/bin/linked", '#!/bin/sh\nreadlink -f "$0"')
    (home / "scripts/link").symlink_to("../other/bin/linked")
    beside = ("scripts/.env", "scripts/notes.txt", "scripts/api_token", "scripts/keys/a", "other/bin/a.conf")
    beside += ("scripts/kubeconfig", "scripts/netrc", "scripts/env.sh", "dotfiles/.git/a")
    beside += ("dotfiles/lib/a.jar",)
    above = (
        "dotfiles/ssl/client.key",
        "dotfiles/share/a",
        "dotfiles/lib/a",
        "dotfiles/shims/a",
        "other/lib/a",
    )
    for name in (*beside, *above):
        script(home / name, "dummy-secret")  # On a Windows disk, every file is executable.
    (home / "scripts/config").symlink_to("notes.txt")
    shell(boxed, home / "scripts", home / "dotfiles/bin")

    assert (await boxed.sh("tool0; bare; dot; link")).split() == [
        "tool",
        "bare",
        "dot",
        f"{home}/other/bin/linked",
    ]
    (home / "scripts/later").write_text("dummy-secret")
    assert (await boxed.run(f"grep -Rls dummy-secret {home}")).output == ""

    boxed.configure(mounts=["~/scripts"])
    assert await boxed.sh(f"tool0; cat {home}/scripts/notes.txt") == "tool\ndummy-secret"


async def test_an_installation_is_shown_without_its_credential_files(boxed, shell):
    boxed.plainly()
    home = Path.home()
    for folder in (home / "env", home / "app", boxed.path / ".venv"):
        (make_venv(folder) / "mine.py").write_text("print('mine')")
    script(home / ".pyenv/shims/shim", f"#!/bin/sh\ncat {home}/.pyenv/versions/3/data")
    script(home / ".pyenv/versions/3/data", "shim\n")
    (home / "app/.git").mkdir()
    (home / "env-link").symlink_to("env")
    secrets = (
        "env/pip.conf",
        "env/bin/postactivate",
        "env/.env",
        "app/settings.ini",
        ".pyenv/versions/3/pip.conf",
    )
    for path in (*(home / name for name in secrets), boxed.path / ".venv/pip.conf"):
        path.write_text("dummy-secret")
    shell(boxed, home / "env-link/bin", home / "app/bin", home / ".pyenv/shims")
    search = f"grep -rls dummy-secret {home} '{boxed.repo}'"

    output = await boxed.sh(
        f"for at in .venv {home}/app {home}/env-link; do $at/bin/python -m mine; done; shim"
    )
    assert output.split() == ["mine", "mine", "mine", "shim"]
    assert (await boxed.run(search)).output == ""
    with pytest.raises(LoopwrightError, match=r"printed:\nnothing$"):
        boxed.configure(install="cat .venv/pip.conf; echo nothing; false")
        await boxed.install("shiny")


@pytest.mark.parametrize("line", ["export VENDOR_KEY=dummy-secret", "export DB=pg://me:dummy-secret@db/a"])
async def test_a_secret_in_an_activate_script_is_hidden_and_the_script_still_activates(boxed, shell, line):
    boxed.plainly()
    outside, plain = Path.home() / "env", Path.home() / "plain"
    for folder in (outside, plain, boxed.path / ".venv"):
        make_venv(folder)
        with (folder / "bin/activate").open("a") as file:
            file.write("\nexport MODE=kept\n" if folder == plain else f"\n{line}\n")
    shell(boxed, plain / "bin", outside / "bin")
    for folder in (outside, boxed.path / ".venv"):
        seen = await boxed.sh(f"cd '{folder}'; . bin/activate; command -v python; env; cat bin/activate")
        assert seen.startswith(f"{folder}/bin/python\n") and "dummy-secret" not in seen
    assert await boxed.sh(f". {plain}/bin/activate; echo $MODE") == "kept\n"


@pytest.mark.parametrize("marker", ["pyvenv.cfg", "lib/a.jar", "libexec/a", "pkg/tool/a"])
async def test_credentials_near_the_top_of_any_installation_are_hidden(boxed, shell, marker):
    prefix, key = Path.home() / "tool", "-----BEGIN PRIVATE KEY-----\ndummy-secret"
    script(prefix / marker, "")
    script(prefix / "bin/tool", '#!/bin/bash\ncat "${0%/*}"/../lib/{data,ca.pem,go.env}')
    for name in ("lib/data", "lib/ca.pem", "lib/go.env"):
        script(prefix / name, "needed\n")
    names = "id_rsa .git-credentials pip.conf.bak service-account.json bin/client.key bin/credentials.json"
    for name in f"{names} lib/.env lib/secrets.yml share/ssl/client.key ssl/a.p12".split():
        script(prefix / name, key)
    if marker == "pyvenv.cfg":
        script(prefix / "config.json", key)
    shell(boxed, prefix / "bin")
    assert (await boxed.sh("tool")).split() == ["needed"] * 3
    assert (await boxed.run(f"grep -rls dummy-secret {prefix}")).output == ""


@pytest.mark.parametrize("interpreter", ["/bin/sh", "/bin/bash"])
async def test_a_wrapper_whose_program_is_hidden_cannot_run(boxed, shell, interpreter):
    home = Path.home()
    script(home / "opt/real", "#!/bin/sh\n")
    script(home / "scripts/tool", f"#!{interpreter}\nexec {home}/opt/real")
    shell(boxed, home / "scripts")
    ran = await boxed.run("tool")
    facts = ran.model_dump(include={"exit_code", "timed_out", "seconds"})
    assert "`mounts`" in why_unrunnable(
        CheckResult(command="tool", excerpt=ran.output, output="", **facts), ""
    )


async def test_private_folders_inside_a_system_folder_stay_hidden(boxed, tmp_path, monkeypatch):
    monkeypatch.setattr(toolchain, "_SYSTEM", (*toolchain._SYSTEM, str(tmp_path.relative_to("/"))))
    (tmp_path / "public").touch()
    boxed.put({".env": "dummy-secret"})
    assert await boxed.sh(f"test -e ../public; test ! -e .env; git status -s; ls '{boxed.home}'") == ""
