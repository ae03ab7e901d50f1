# Stands in for `go` on PATH. Only `go test -json` names every test, and go.awk turns that back into the usual text.
PATH=${PATH//"$folder/go:"/} # A version manager would find this script again.

before=1
[ "${1:-}" = -C ] && before=3
[ "${!before:-}" = test ] && [ -n "${LOOPWRIGHT_REPORTS:-}" ] && [ -z "${PYTEST_CURRENT_TEST:-}" ] || exec "$real" "$@"
[ "${2:-}" = -C ] && before=3 # It must be the first flag.

shown=folder
for argument in ${GOFLAGS:-} "$@"; do
    case ${argument/#--/-} in
    -c | -h | -help | -n | -list | -list=* | -bench | -bench=* | -fuzz | -fuzz=*) exec "$real" "$@" ;;
    -run='^$' | '^$') exec "$real" "$@" ;; # This is the usual way to only compile the tests.
    -json | -json=true) shown=json ;;
    -v | -v=true | -test.v) [ "$shown" = json ] || shown=all ;;
    . | ./* | ../* | *... | [a-z]*.*/*) [ "$shown" = folder ] && shown=packages ;;
    esac
done
unset LOOPWRIGHT_REPORTS # Runners that the tests start must not report.

# The report is completed even if the reader of the output has gone.
"$real" "${@:1:before}" -json ${LOOPWRIGHT_ONLY:+"-run=$LOOPWRIGHT_ONLY"} "${@:before+1}" | tee "$folder/out/$$.go" | {
    LC_ALL=C awk -v shown="$shown" -f "$folder/go.awk"
    cat >/dev/null
}
exit "${PIPESTATUS[0]}"
