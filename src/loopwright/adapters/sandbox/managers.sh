# Shell functions that stand for those of the owner's shell. Each is called only if the owner has that tool.

# mise keeps its trust by path, so the owner's decisions are repeated once for each worktree.
# The arguments are pairs of a flag and a path.
_repeat_mise_trust() {
    [ -e "$MISE_STATE_DIR/repeated" ] && return
    while [ $# -gt 0 ]; do
        "$_MISE_PROGRAM" trust "$1" "$PWD/$2" </dev/null >/dev/null 2>&1
        shift 2
    done
    : >"$MISE_STATE_DIR/repeated"
}

# PATH holds the tools of the folder that the owner was in. mise now chooses them again, here and at each `cd`.
_activate_mise() {
    local entry entries kept=
    IFS=: read -r -a entries <<<"$PATH"
    for entry in "${entries[@]}"; do
        case $entry in "${MISE_INSTALLS_DIR:-$MISE_DATA_DIR/installs}"/*) ;; *) kept+=:$entry ;; esac
    done
    PATH=${kept#:}
    # The owner's scripts do not inherit the hook, and only a script has another $0.
    _mise_hook() { [ "$0" != bash ] || eval "$("$_MISE_PROGRAM" hook-env -s bash </dev/null)"; }
    cd() { builtin cd "$@" && _mise_hook; }
    pushd() { builtin pushd "$@" && _mise_hook; }
    popd() { builtin popd "$@" && _mise_hook; }
    export -f _mise_hook cd pushd popd
    _mise_hook 2>/dev/null # The owner sees its warnings at their prompt, and not in a check's output.
}

# nvm and conda are slow to load, so each is loaded when it is first called.
_define_nvm() {
    nvm() { unset -f nvm && . "$NVM_DIR/nvm.sh" --no-use && nvm "$@"; }
    export -f nvm
}

_define_conda() {
    conda() { unset -f conda && . "${CONDA_EXE%/*/*}/etc/profile.d/conda.sh" && conda "$@"; }
    export -f conda
}

_define_pyenv() {
    pyenv() {
        case ${1:-} in
        activate | deactivate | shell) eval "$(PYENV_SHELL=bash command pyenv "sh-$1" "${@:2}")" ;;
        *) command pyenv "$@" ;;
        esac
    }
    export -f pyenv
}

# Checks and scripts name some tools by their usual place, as in `. ~/.nvm/nvm.sh`.
_link_in_home() {
    [ "$1" -ef "$HOME/$2" ] || { [ -e "$HOME/$2" ] && [ ! -L "$HOME/$2" ]; } || ln -sfn "$1" "$HOME/$2"
}
