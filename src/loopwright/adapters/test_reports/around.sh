# Runs a check with test reports switched on, then prints them after its output, as base64 between markers.
# The caller sets check, watched, marker, pattern, afresh, only, only_files and pytest_options, and for each
# file beside this one a variable that holds its text, such as node_sh.

# A rerun must not meet what the last run left behind. What was there before the first one stays.
before="${LOOPWRIGHT_UNTRACKED:-$HOME/.loopwright-untracked}"
if [ ! -e "$before" ]; then
    git ls-files -z --others --directory >"$before" 2>/dev/null
elif [ -n "$afresh" ]; then
    keep=()
    while IFS= read -r -d '' name; do keep+=(-e "/${name//[\[*?\\]/?}"); done <"$before"
    git clean -fdxq "${keep[@]}" >/dev/null 2>&1
fi

folder=$(mktemp -d "${TMPDIR:-/tmp}/loopwright-reports.XXXXXX") || exit
mkdir "$folder"/{out,python,node,cargo,go}
pwd -P >"$folder/out/root"

# Each block below makes a runner write its report into $folder/out, in a format that `formats.py` knows by the
# file's ending. A runner creates the file as it starts, so an empty *.json is a run that never finished.
export LOOPWRIGHT_REPORTS="$folder"
# The same hooks have a runner leave out the tests whose names, or whose files, are not among these.
[ -z "$only" ] || export LOOPWRIGHT_ONLY="$only" LOOPWRIGHT_ONLY_FILES="$only_files"

# Puts a script ($2) on PATH, in a folder ($1), in the place of each program ($3...) that is installed.
# The script is given `folder`, and the program as `real`. That is looked up again when the script runs, since
# a version manager may have changed the rest of PATH.
look_again='[[ $PATH = *"${0%/*}:"* ]] && later=$(PATH=${PATH##*"${0%/*}:"} type -P "${0##*/}") && real=$later'
shims=() shimmed=
shim() {
    local home=$folder/$1 script=$2 name real found=
    shift 2
    for name; do
        type -P "$name" >"$folder/found" && IFS= read -r real <"$folder/found" || continue
        printf '#!%s\nfolder=%q real=%q\n%s\n%s' "$BASH" "$folder" "$real" "$look_again" "$script" >"$home/$name"
        shims+=("$home/$name") found=1
    done
    [ -n "$found" ] && shimmed+=$home:
}

# pytest takes one path, so a pipe gathers the reports of all its runs. It expands variables in the path,
# and only a pytest that a test started has this one set: those reports go elsewhere.
pipe="$folder/pytest-\$PYTEST_CURRENT_TEST"
mkfifo "$pipe"
exec 8<>"$pipe" 7<"$pipe"
cat <&7 >"$folder/out/pytest.xml" 8>&- &
gatherer=$!
if [ -n "$pytest_options" ]; then
    export PYTEST_ADDOPTS="${PYTEST_ADDOPTS:-} \"--junitxml=$pipe\" $pytest_options"
fi

printf %s "$python_hook_py" >"$folder/python/sitecustomize.py"
export PYTHONPATH="$folder/python${PYTHONPATH:+:$PYTHONPATH}"
shim python "$python_sh" python python3 pytest coverage uv poetry

if shim node "$node_sh" node; then
    printf %s "$hook_cjs" >"$folder/hook.cjs"
    printf %s "$mocha_cjs" >"$folder/mocha.cjs"
    printf %s "$reporter_cjs" >"$folder/reporter.cjs"
fi
shim cargo "$cargo_sh" cargo
shim go "$go_sh" go && printf %s "$go_awk" >"$folder/go.awk"
[ -n "$shimmed" ] && chmod +x "${shims[@]}"

# The check may throw away both the message and the status of a program that is not there.
command_not_found_handle() {
    [ -n "${LOOPWRIGHT_REPORTS:-}" ] && printf '%s\n' "$1" >>"$LOOPWRIGHT_REPORTS/out/not-found"
    printf '%s: line %s: %s: command not found\n' "$0" "${BASH_LINENO[0]}" "$1" >&2
    return 127
}
export -f command_not_found_handle

each_report() {
    local IFS= file
    shopt -s nullglob globstar 2>/dev/null
    for file in $pattern $pattern/*.xml; do [ -f "$file" ] && "$1" "$file"; done
}
# A report counts only if this run wrote it.
age() { touch -t 198001020000 -- "$1"; }
take() { [ "$1" -nt "$folder/old" ] && cp -- "$1" "$folder/out/$((taken += 1)).xml"; }
if [ -n "$pattern" ]; then
    touch -t 199001020000 "$folder/old"
    each_report age
fi

# A syntax error must be reported in the check's own words.
[ "$watched" = "$check" ] || bash --norc -n -c "$watched" 2>/dev/null || watched=$check
PATH=$shimmed$PATH bash --norc -c "$watched" bash 7<&- 8>&-
status=$?
times >"$folder/out/times"

exec 8>&-
wait "$gatherer"
[ -n "$pattern" ] && each_report take
printf %s "$marker"
tar -czf - -C "$folder/out" . 2>/dev/null | base64 | fold -w 3 # Such short lines are never masked.
printf %s "$marker"
rm -rf "$folder"
exit "$status"
