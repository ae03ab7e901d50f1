"""Small imitations of package managers and their environments, which install nothing but names."""

import json

SITE = "lib/python3.11/site-packages"
# `python -m pip install` records each package as version 1, and `python -m NAME` finds it.
PYTHON = f"""#!/bin/sh
site="${{0%/*}}/../{SITE}"
if [ "$2" != pip ]; then
    cd "$site" && ls -d "$2"-* 2>/dev/null && exit
    echo "No module named '$2'"; exit 1
fi
[ "$3" = install ] || exit 0
shift 4
[ "$1" = -r ] && set -- $(cat "$2")
for name; do
    case $name in --) ;; broken) exit 3 ;; *) mkdir -p "$site/$name-1.dist-info" ;; esac
done
"""
# It makes a folder for each dependency in package.json, and leaves a build and a stamp.
NPM = r"""#!/bin/sh
grep -q broken package.json && { echo "no such package"; exit 3; }
grep -o '"[a-z]*": "[0-9.]*"' package.json | tr -d '":' | while read name version; do
    mkdir -p node_modules/$name dist; echo "{\"version\": \"$version\"}" > node_modules/$name/package.json
done
echo "$* $$ $(date +%N)" | tee dist/built > node_modules/stamp
"""
# It has its downloads if the repository holds a file that says so.
CARGO = """#!/bin/sh
case $1 in tree) test -e downloaded ;; fetch) mkdir ~/.cargo && touch ~/.cargo/fetched ;; esac
"""


def make_programs(folder):
    folder.mkdir()
    for name, text in {"npm": NPM, "cargo": CARGO}.items():
        (folder / name).write_text(text)
        (folder / name).chmod(0o755)
    return str(folder)


def make_venv(folder, *packages):
    """Each package is a name and a version, as in `six-1`."""
    for name in ("bin", SITE, *(f"{SITE}/{each}.dist-info" for each in packages)):
        (folder / name).mkdir(parents=True, exist_ok=True)
    (folder / "pyvenv.cfg").write_text("include-system-site-packages = false\nversion = 3.11.2\n")
    (folder / "bin/python").write_text(PYTHON)
    (folder / "bin/python").chmod(0o755)


def package_json(**dependencies):
    return json.dumps({"dependencies": dependencies})


def node_modules(folder="", **versions):
    path = f"{folder}/node_modules".lstrip("/")
    return {f"{path}/{name}/package.json": json.dumps({"version": v}) for name, v in versions.items()}
