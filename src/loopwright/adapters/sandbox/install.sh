# These functions drive the package managers that need more than one line, on a copy of the user's environment.
root=$PWD

pip_install() {
    own_python || return
    if python -m pip --version >/dev/null 2>&1; then
        python -m pip install --disable-pip-version-check -- "$@"
    else
        uv pip install --python "$(command -v python)" -- "$@"
    fi
}

# Make sure that `python` is one that we may install into, and give it pip if possible.
own_python() {
    case $(command -v python) in
        "$root"/*) ;;
        *) extend_python || return ;;
    esac
    python -m pip --version >/dev/null 2>&1 || python -m ensurepip --default-pip >/dev/null 2>&1 || :
}

# The Python in use lies outside the checkout: make a .venv that has its packages and its programs.
extend_python() {
    "$(command -v python || command -v python3)" - "$root/.venv" <<'PYTHON' && hash -r
import shlex, site, sys, sysconfig, venv
from pathlib import Path

new = Path(sys.argv[1])
venv.create(new, symlinks=True)
sites = [site.getusersitepackages()] * bool(site.ENABLE_USER_SITE) + site.getsitepackages()
lines = "".join(f"import site; site.addsitedir({folder!a})\n" for folder in sites)
(next(new.glob("lib/*/site-packages")) / "outer.pth").write_text(lines)
for script in Path(sysconfig.get_path("scripts")).glob("*"):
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
