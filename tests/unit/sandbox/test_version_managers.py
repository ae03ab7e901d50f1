"""Version managers and the shell's variables behave in a worktree as they do for the owner."""

import hashlib
import json
import shutil
import subprocess
import tomllib
from pathlib import Path

import pytest
from test_sandbox_toolchain import script, shell  # noqa: F401

from loopwright.adapters.host.differences import obstacles_of
from loopwright.adapters.sandbox.indexes import index_endpoints
from loopwright.adapters.test_reports.running import run_check
from loopwright.adapters.test_reports.wrapping import WrappedCheck

MISE = shutil.which("mise")
SECRET = "dummy-secret"
# This finds a version file as pyenv and asdf do, in the current folder or above it.
FIND_VERSION = 'at=$PWD; while [ -n "$at" ] && [ ! -f "$at/$1" ]; do at=${at%/*}; done; cat "$at/$1"'


@pytest.fixture
def use(shell):  # noqa: F811
    def capture(project, *folders, **variables):
        shell(project, *folders, **{name: str(value) for name, value in variables.items()})
        assert SECRET not in project.site.model_dump_json()

    return capture


async def leaks(project):
    folders = (
        f"{Path.home()} /loopwright '{project.path.parent}'" if project.site.capabilities.mounts else "."
    )
    return (await project.run(f"env | grep {SECRET}; grep -rls {SECRET} {folders}")).output


async def as_a_check(project, command):
    check = WrappedCheck(command)
    return check.unwrap((await project.run(check.script, timeout=20)).output, {}).output


@pytest.mark.skipif(not MISE, reason="mise is not on PATH")
@pytest.mark.parametrize(
    ("either", "activated"),
    [("bubblewrap", False), ("bubblewrap", True), ("none", False)],
    indirect=["either"],
)
async def test_the_real_mise_chooses_by_folder_among_the_trusted_configs(either, use, activated):
    either.plainly()
    home, data = Path.home(), Path.home() / "data"
    for version in "123":
        script(data / f"installs/node/{version}.0.0/bin/node", f"#!/bin/sh\necho {version} $MODE $MINE")
    config = '[tools]\nnode = "{}.0.0"\n[env]\nMODE = "{}"\n'
    script(home / ".config/mise/config.toml", f'{config.format(3, "default")}MY_TOKEN = "{SECRET}"')
    folders = {"": config.format(1, "root"), "api/": config.format(2, "api"), "new/": config.format(2, "new")}
    either.commit_as_user({f"{folder}mise.toml": text for folder, text in folders.items()})
    either.put({"mise.local.toml": f'[env]\nMINE = "local"\nAPI_KEY = "{SECRET}"'})
    variables = {"MISE_DATA_DIR": str(data), "MISE_OFFLINE": "1", "MISE_GITHUB_TOKEN": SECRET}
    for words in ("trust", "trust api", "reshim"):
        owners = {"HOME": str(home), **variables}
        subprocess.run([MISE, *words.split()], cwd=either.path, env=owners, check=True, capture_output=True)
    if activated:
        variables["__MISE_ORIG_PATH"] = f"{Path(MISE).parent}:/usr/bin:/bin"
    use(
        either,
        *([data / "installs/node/2.0.0/bin", Path(MISE).parent] if activated else [data / "shims"]),
        **variables,
    )

    seen = await as_a_check(either, "node; cd api; node; cd /; node")
    assert seen.splitlines() == ["1 root local", "2 api local", "3 default"]
    assert "not trusted" in await as_a_check(either, "cd new; node")
    assert await leaks(either) == "" and await either.commit() == either.base


async def test_mise_is_told_the_owners_trust_and_no_more(either, use):
    either.plainly()
    home, state = Path.home(), Path.home() / ".local/state/mise"
    script(home / "bin/mise", '#!/bin/bash\necho "$2 ${3#"$PWD"/}" >>"$HOME/told"')
    either.commit_as_user({f"{name}/mise.toml": "" for name in ("api", "new", "off", "same", "edited")})
    decided = {"root": ".", "api": "api", "same": "same/mise.toml", "edited": "edited/mise.toml", "out": home}
    for name, path in decided.items():
        (state / "trusted-configs").mkdir(parents=True, exist_ok=True)
        (state / "trusted-configs" / name).symlink_to(either.path / path)
    for name, content in (("same", b""), ("edited", b"as it was")):
        (state / f"trusted-configs/{name}.hash").write_text(hashlib.sha256(content).hexdigest())
    (state / "ignored-configs").mkdir()
    (state / "ignored-configs/off").symlink_to(either.path / "off")
    settings = f'[settings]\ntrusted_config_paths = ["~/other", "{either.repo}/sub"]\n'
    script(home / ".config/mise/config.toml", f'{settings}[env]\nMODE = "fast"\nDB = "pg://me:{SECRET}@db"')
    (either.path.parent / "mise.toml").write_text('[tools]\nnode = "untrusted"')
    use(either, home / "bin")

    await either.sh("true")
    told = await either.sh('cat ~/told; echo "${MISE_TRUSTED_CONFIG_PATHS#"$PWD"/}"')
    assert told.splitlines() == ["--quiet api", "--quiet .", "--quiet same/mise.toml", "--ignore off", "sub"]
    assert tomllib.loads(await either.sh('cat "$MISE_CONFIG_DIR/config.toml"')) == {"env": {"MODE": "fast"}}


async def test_mises_config_stays_hidden_where_it_lies_among_the_installations(boxed, use):
    both = Path.home() / ".mise"
    for name in ("shims/node", "installs/node/1/bin/node"):
        script(both / name, "#!/bin/sh\necho node")
    for name in ("config.toml", "conf.d/a.toml", "age.txt"):
        script(both / name, f'env.A_TOKEN = "{SECRET}"')
    use(boxed, both / "shims", MISE_DATA_DIR=both, MISE_CONFIG_DIR=both)
    assert await boxed.sh("node") == "node\n" and await leaks(boxed) == ""


async def test_version_files_above_the_checkout_and_out_of_git_apply(either, use):
    either.plainly()
    home = Path.home()
    script(home / ".asdf/shims/version", f"#!/bin/sh\n{FIND_VERSION}")
    script(home / ".asdf/installs/node/1/bin/node", "")
    script(home / ".asdf/plugins/node/.git/config", f"url = https://{SECRET}@example.com/plugin")
    script(home / ".asdfrc", f"legacy_version_file = yes\npre_asdf_install = login {SECRET}\n")
    script(home / ".tool-versions", f"\ufeffnode 1 # {SECRET}\r\n")
    script(either.path.parent / ".python-version", "3.10\n")
    either.commit_as_user({"api/pyproject.toml": "", "web/package.json": "{}", "web/.nvmrc": "20\n"})
    either.put({"api/.python-version": "3.12\n"})
    use(either, home / ".asdf/shims")

    seen = await either.sh("version .python-version; cd api; version .python-version; cat ~/.tool-versions")
    assert seen == "3.10\n3.12\nnode 1\n"
    assert await either.sh('cat "$ASDF_CONFIG_FILE"') == "legacy_version_file = yes\n"
    assert await leaks(either) == ""
    work = await either.commit("rm web/.nvmrc")
    assert await either.changed(work) == ["web/.nvmrc"]
    await either.afresh(work)
    assert await either.sh("ls -A web") == "package.json\n"


async def test_a_check_may_switch_versions_with_nvm(either, use):
    either.plainly()
    nvm = Path.home() / ".nvm"
    for version in ("v20", "v22"):
        script(nvm / f"versions/node/{version}/bin/node", f"#!/bin/sh\necho {version}")
        script(nvm / f"versions/node/{version}/etc/npmrc", f"_authToken={SECRET}")
    script(
        nvm / "nvm.sh",
        'nvm() { PATH=${PATH/"$NVM_DIR"\\/versions\\/node\\/v22/$NVM_DIR/versions/node/v$2}; }',
    )
    use(either, nvm / "versions/node/v22/bin", NVM_DIR=nvm, NVM_AUTH_HEADER=SECRET)
    seen = await as_a_check(either, "node; (nvm use 20; node); . ~/.nvm/nvm.sh; nvm use 20; node")
    assert seen.split() == ["v22", "v20", "v20"] and await leaks(either) == ""


async def test_a_shim_that_falls_back_to_the_next_node_on_the_path_ends(boxed, use):
    home = Path.home()
    script(home / "tool/shims/node", '#!/bin/bash\nexec "$(PATH=${PATH//"${0%/*}:"/} type -P node)"')
    script(home / "bin/node", "#!/bin/sh\necho system")
    use(boxed, home / "tool/shims", home / "bin")
    assert await as_a_check(boxed, "node") == "system\n"


async def test_cargo_gets_its_sources_and_rustup_its_overrides_but_neither_a_token(either, use):
    either.plainly()
    home = Path.home()
    config = f"""
        [source]
        crates-io.replace-with = "kept"
        kept.directory = "vendor"
        mirror.registry = "sparse+https://me:{SECRET}@mirror.internal/index/"
        [registries.corp]
        index = "sparse+https://corp.internal/"
        token = "{SECRET}"
    """
    script(either.path.parent / ".cargo/config.toml", config)
    script(either.path.parent / "vendor/crate", "vendored\n")
    script(home / ".cargo/git/checkouts/dep/lib.rs", "from git\n")
    script(home / ".cargo/git/db/dep/FETCH_HEAD", f"abc https://me:{SECRET}@example.com/dep")
    script(home / ".rustup/settings.toml", f'[overrides]\n"{either.repo}/api" = "nightly"\n')
    either.settle_in(home / "loopwright")
    use(either)

    copy = tomllib.loads(await either.sh("cat ../.cargo/config.toml"))
    assert copy["source"]["mirror"] == {"registry": "sparse+https://mirror.internal/index/"}
    assert copy["registries"] == {"corp": {"index": "sparse+https://corp.internal/"}}
    assert "mirror.internal" in [each.host for each in index_endpoints(either.site)]
    files = f"""'{copy["source"]["kept"]["directory"]}/crate' $CARGO_HOME/git/checkouts/dep/lib.rs"""
    assert await either.sh(f"cat {files}") == "vendored\nfrom git\n"
    assert "nightly" in await either.sh('grep -F "$PWD/api" "$RUSTUP_HOME/settings.toml"')
    assert await leaks(either) == ""


async def test_go_finds_its_modules_and_settings_and_a_stranger_gets_nothing_private(boxed, use):
    home = Path.home()
    script(home / "go/pkg/mod/example.com/m@v1/m.go", "module\n")
    script(home / "go/pkg/mod/cache/vcs/a/config", SECRET)
    script(home / "go/src/other/main.go", SECRET)
    script(home / ".cargo/git/checkouts/dep/lib.rs", "")
    script(home / ".cargo/config.toml", '[alias]\nt = "test"')
    script(home / ".config/go/env", f"GOFLAGS=-tags=a -mod=mod\nCGO_ENABLED=1\nGOAUTH=echo {SECRET}\n")
    use(boxed, CGO_ENABLED=0)
    shown = f"echo $GOFLAGS $CGO_ENABLED; ls -d {home}/go/pkg/mod {home}/.cargo/git ../.cargo 2>/dev/null"

    assert await boxed.sh("cat $GOMODCACHE/example.com/m@v1/m.go") == "module\n"
    assert (await boxed.sh(shown)).splitlines()[0] == "-tags=a -mod=mod 0" and await leaks(boxed) == ""
    boxed.configure(stranger_run="fork")
    await boxed.afresh()
    assert (await boxed.run(shown)).output == "\n"


async def test_conda_keeps_its_activation_and_shows_the_environments_that_are_named(boxed, use):
    home, base = Path.home(), Path.home() / "miniforge"
    for prefix in (base, base / "envs/active", home / "more/named", home / "more/other"):
        script(prefix / "bin/tool", f"#!/bin/sh\necho {prefix.name}")
        script(prefix / "conda-meta/state", json.dumps({"env_vars": {"MODE": "fast", "VENDOR_KEY": SECRET}}))
        script(prefix / "etc/conda/activate.d/mine.sh", f"export LEVEL=3\nexport DB_PW={SECRET}\n")
        script(prefix / "etc/conda/activate.d/gdal.sh", 'export GDAL_DATA="$CONDA_PREFIX/share"\n')
    script(base / "etc/profile.d/conda.sh", 'conda() { echo "conda $1"; }')
    script(home / ".condarc", f"envs_dirs:\n  - ~/more\nchannels:\n  - https://{SECRET}@example.com\n")
    active = base / "envs/active"
    activated = {
        "MODE": "fast",
        "LEVEL": 3,
        "GDAL_DATA": active / "share",
        "VENDOR_KEY": SECRET,
        "DB_PW": SECRET,
    }
    use(
        boxed, active / "bin", CONDA_EXE=base / "bin/conda", CONDA_PREFIX=active, UNRELATED="yes", **activated
    )
    boxed.configure(checks=["conda run -n named pytest"])

    seen = await boxed.sh("tool; echo $MODE $LEVEL $GDAL_DATA $UNRELATED; conda activate")
    assert seen.splitlines() == ["active", f"fast 3 {active}/share", "conda activate"]
    seen = await boxed.sh('cd "${CONDA_ENVS_PATH%%:*}"; ls; cat named/{conda-meta/state,etc/conda/*/mine.sh}')
    assert seen == 'named\n{"env_vars": {"MODE": "fast"}}export LEVEL=3\n' and await leaks(boxed) == ""


async def test_the_shells_variables_lead_to_the_worktree_and_to_libraries_alone(either, use):
    either.plainly()
    home = Path.home()
    either.commit_as_user({"src/mine.py": "checkout"})
    (home / "link").symlink_to(either.path)
    script(home / "lib/libx.so.1", "library")
    script(home / "lib/wallet", SECRET)
    (home / "lib/libx.so").symlink_to("libx.so.1")
    libraries = f"{home}/lib:build"
    use(either, PYTHONPATH=f"/a:{home}/link/src", LD_LIBRARY_PATH=libraries, TZ="Asia/Tokyo", LC_ALL="xx_XX")

    await either.write("src/mine.py", b"worktree")
    seen = await either.sh(
        f'cat "${{PYTHONPATH#*:}}/mine.py" {home}/lib/libx.so; echo " $TZ $LD_LIBRARY_PATH"'
    )
    assert seen == f"worktreelibrary Asia/Tokyo {libraries}\n" and await leaks(either) == ""
    # The sandbox's own program starts in the worktree, and must load nothing from there.
    _, launch = await either.worktrees.enter(*await either.handle())
    assert "LD_LIBRARY_PATH" not in launch.environment


async def test_a_password_of_ordinary_words_stays_out_and_a_check_that_lacks_it_says_so(boxed, use):
    boxed.plainly()
    home, conda, words = Path.home(), Path.home() / "conda", "correct horse battery"
    script(home / "bin/mise", "#!/bin/sh")
    script(home / ".config/mise/config.toml", f'env.IN_MISE = "{words}"')
    script(home / ".cargo/config.toml", f'env.IN_CARGO = {{ value = "{words}" }}')
    boxed.put({"mise.local.toml": f'env.IN_LOCAL = "{words}"'})
    script(conda / "bin/tool", "#!/bin/sh")
    script(conda / "conda-meta/state", json.dumps({"env_vars": {"IN_STATE": words}}))
    script(conda / "etc/conda/activate.d/mine.sh", f"export IN_SCRIPT='{words}'\n")
    script(conda / "etc/conda/activate.d/gcc.sh", "export HOST=conda-linux\n")
    script(conda / "conda-meta/gcc-1.json", json.dumps({"files": ["etc/conda/activate.d/gcc.sh"]}))
    activated = {"IN_STATE": words, "IN_SCRIPT": words, "HOST": "conda-linux"}
    use(boxed, home / "bin", conda / "bin", CONDA_PREFIX=conda, **activated)
    boxed.configure(base=boxed.base)

    found = await boxed.run(f"env | grep horse; grep -rls horse {home} /loopwright '{boxed.path.parent}'")
    assert found.output == "" and words not in boxed.site.model_dump_json()
    assert (
        await boxed.sh(f"echo $HOST; cat {conda}/etc/conda/*/gcc.sh")
        == "conda-linux\nexport HOST=conda-linux\n"
    )
    for name in ("IN_MISE", "IN_CARGO", "IN_LOCAL", "IN_STATE", "IN_SCRIPT"):
        run = await run_check(WrappedCheck(f"set -u; echo ${name}"), boxed.run, {})
        [lack] = await obstacles_of(run, *await boxed.handle(), boxed.worktrees, boxed.mirrors)
        assert lack.certain and lack.setting == f'pass_env = ["{name}"]'
