# Runs a check with test reports switched on, then prints them after its output, as base64 between markers.
# The caller sets: check, marker, pattern, afresh, pytest_options, node_shim, node_hook, node_reporter.

# A rerun must not meet what the last run left behind. What was there before the first one stays.
before="$HOME/.loopwright-untracked"
if [ ! -e "$before" ]; then
    git ls-files -z --others --directory >"$before" 2>/dev/null
elif [ -n "$afresh" ]; then
    keep=()
    while IFS= read -r -d '' name; do keep+=(-e "/${name//[\[*?\\]/?}"); done <"$before"
    git clean -fdxq "${keep[@]}" >/dev/null 2>&1
fi

folder=$(mktemp -d "${TMPDIR:-/tmp}/loopwright-reports.XXXXXX") || exit
mkdir "$folder/out" "$folder/bin"
pwd -P >"$folder/out/root"

# Each block below makes a runner write its report into $folder/out: JUnit as *.xml, or Jest's JSON as *.json.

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

if node=$(command -v node); then
    printf %s "$node_hook" >"$folder/hook.cjs"
    printf %s "$node_reporter" >"$folder/reporter.cjs"
    printf %s "$node_shim" >"$folder/bin/node"
    chmod +x "$folder/bin/node"
    export LOOPWRIGHT_REPORTS="$folder" LOOPWRIGHT_NODE="$node" PATH="$folder/bin:$PATH"
fi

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

bash --norc -c "$check" bash 7<&- 8>&-
status=$?

exec 8>&-
wait "$gatherer"
[ -n "$pattern" ] && each_report take
printf %s "$marker"
tar -czf - -C "$folder/out" . 2>/dev/null | base64 | fold -w 3 # Such short lines are never masked.
printf %s "$marker"
rm -rf "$folder"
exit "$status"
