# This stands in for a virtual environment's `activate` to which its owner has added a secret.
# Only bash can tell where a sourced file is. Other shells keep the PATH that the command began with.
if [ -n "${BASH_SOURCE:-}" ]; then
    VIRTUAL_ENV=$(CDPATH= cd -- "$(dirname -- "$BASH_SOURCE")/.." && pwd)
    export VIRTUAL_ENV PATH="$VIRTUAL_ENV/bin:$PATH"
fi
deactivate() { :; }
