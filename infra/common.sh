# Shared by the scripts beside this file, which set $root first.

# Sets $python to an interpreter that is new enough. PYTHON names one.
find_python() {
    if [ -n "${PYTHON:-}" ]; then set -- "$PYTHON"; else set -- python3 python3.14 python3.13 python3.12 python3.11; fi
    for python; do
        "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && return
    done
    echo "loopwright needs Python 3.11 or later, and found none among: $*." >&2
    echo "Install one, or set PYTHON to its path." >&2
    exit 2
}

# Brings .venv up to date. Takes the extras to install, if any.
prepare_venv() {
    find_python
    "$python" "$root/infra/make_venv.py" "$@"
}
