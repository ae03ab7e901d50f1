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

# Brings .venv up to the versions in constraints.txt. Takes the extras to install, if any.
# PYTHON counts only when .venv is first made, so delete that to change the interpreter.
prepare_venv() {
    find_python
    "$python" "$root/infra/make_venv.py" "$@"
}

# uv reads none of pip's configuration, so it is told pip's index and certificates unless it has its own.
# Takes an interpreter that has pip.
configure_uv() {
    configured=$("$1" -m pip config list)
    index=${UV_DEFAULT_INDEX:-${UV_INDEX_URL:-$(from_pip index-url)}}
    certificates=${SSL_CERT_FILE:-$(from_pip cert)}
    [ -z "$index" ] || export UV_DEFAULT_INDEX="$index"
    [ -z "$certificates" ] || export SSL_CERT_FILE="$certificates"
}

from_pip() {
    for section in :env: install global; do
        printf '%s\n' "$configured" | sed -n "s/^$section\.$1='\(.*\)'\$/\1/p"
    done | head -n 1
}
