# These functions drive the package managers that need more than one line, on a copy of the user's environment.
root=$PWD

pip_install() {
    [ "$PWD" = "$root" ] || [ ! -e .venv/bin/python ] || activate .venv
    own_python && install_with_pip -- "$@"
}

install_with_pip() {
    if python -m pip --version >/dev/null 2>&1; then
        python -m pip install --disable-pip-version-check "$@"
    else
        uv pip install --python "$(command -v python)" "$@"
    fi
}

activate() {
    VIRTUAL_ENV=$(cd -- "$(dirname -- "$1")" && pwd)/${1##*/}
    export VIRTUAL_ENV PATH=$VIRTUAL_ENV/bin:$PATH
}

# Make sure that `python` is one that we may install into, and give it pip if possible.
own_python() {
    case $(command -v python) in
        "$root"/*) ;;
        *) extend_python "$root/.venv" || return ;;
    esac
    python -m pip --version >/dev/null 2>&1 || python -m ensurepip --default-pip >/dev/null 2>&1 || :
}

# The Python in use lies outside the checkout: make a .venv that has its packages and its programs.
extend_python() {
    "$(command -v python || command -v python3)" - "$1" <<'PYTHON' && hash -r
import importlib.util, shlex, shutil, site, sys, sysconfig, venv
from pathlib import Path

new = Path(sys.argv[1])
venv.create(new, symlinks=True)
sites = [site.getusersitepackages()] * bool(site.ENABLE_USER_SITE) + site.getsitepackages()
lines = "".join(f"import site; site.addsitedir({folder!a})\n" for folder in sites)
# These files are read in the order of their names, and an editable install must come first.
(next(new.glob("lib/*/site-packages")) / "zz_outer.pth").write_text(lines)
scripts = list(Path(sysconfig.get_path("scripts")).glob("*"))
if importlib.util.find_spec("pytest") and shutil.which("pytest"):
    scripts.append(Path(shutil.which("pytest")))  # Debian and `pip install --user` put it elsewhere.
for script in scripts:
    copy = new / "bin" / script.name
    if script.is_file() and script.stat().st_size < 10_000 and not copy.exists():
        if b"python" in script.read_bytes()[:300] and script.read_bytes().startswith(b"#!"):
            copy.write_text(f'#!/bin/sh\nexec "${{0%/*}}/python" {shlex.quote(str(script))} "$@"\n')
            copy.chmod(0o755)
# Debian's pip is not among those scripts, and would install into the system.
for name in ("pip", "pip3"):
    (new / "bin" / name).write_text('#!/bin/sh\nexec "${0%/*}/python" -m pip "$@"\n')
    (new / "bin" / name).chmod(0o755)
PYTHON
}

# pnpm will not add to a node_modules that was linked from a store out of reach, so it starts anew.
pnpm_add() {
    (cd "$root" && CI=1 pnpm install --no-frozen-lockfile --config.confirmModulesPurge=false) &&
        pnpm add --config.ignore-workspace-root-check=true -- "$@"
}

yarn_add() {
    case $(yarn --version) in
        1.*) yarn add --ignore-workspace-root-check -- "$@" ;;
        *) yarn add -- "$@" ;;
    esac
}

# The rest serve a setup that was worked out from the commit. Each project has a subshell of its own.
unattended() {
    export CI=1 COREPACK_ENABLE_DOWNLOAD_PROMPT=0 COREPACK_ENABLE_AUTO_PIN=0 PIP_RETRIES=2
    export npm_config_audit=false npm_config_fund=false npm_config_fetch_retry_mintimeout=1000
    export npm_config_fetch_retry_maxtimeout=4000
}

# Each of these three makes its manager install into the environment $1, and into no other.
pip_into() {
    [ -e "$1/bin/python" ] || { rm -rf -- "$1" && extend_python "$PWD/$1"; } || return
    activate "$1" && own_python
    pip() { shift && install_with_pip "$@"; }
}

uv_into() {
    activate "$1"
    export UV_PROJECT_ENVIRONMENT=$VIRTUAL_ENV
    # Without --inexact, uv would remove the packages that the owner added by hand.
    uv() { if [ "$1" = sync ]; then command uv "$@" --inexact; else command uv "$@"; fi; }
}

poetry_into() {
    unset CONDA_PREFIX
    activate "$1"
    [ -e "$1/bin/python" ] || unset VIRTUAL_ENV
}

ensure_pytest() {
    hash -r
    python -c "import pytest" 2>/dev/null || pip_install pytest
}

# Run the version of a package manager that package.json names, through Corepack if PATH has another.
pin_manager() {
    if [ "$("$1" --version 2>/dev/null)" != "$2" ] && [ "$1" != bun ] && command -v corepack >/dev/null; then
        eval "$1() { corepack $1 \"\$@\"; }"
    fi
}
