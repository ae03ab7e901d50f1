# Stands in for `node` on PATH: `node --test` takes reporters only as flags, and scripts overwrite NODE_OPTIONS.
case ${NODE_OPTIONS:-} in
*"$folder"*) ;;
*) export NODE_OPTIONS="${NODE_OPTIONS:-} --require \"$folder/hook.cjs\"" ;;
esac

testing= reporter= destination=
for argument; do
    case $argument in
    --test) testing=1 ;;
    --test-reporter-destination*) destination=1 ;;
    --test-reporter*) reporter=1 ;;
    *.js | *.cjs | *.mjs | */.bin/*) [ -z "$testing" ] && [ "$argument" = "$1" ] && break ;;
    esac
done

# Reporters and destinations pair up in order, so one that is chosen in NODE_OPTIONS is left alone.
case $NODE_OPTIONS in *--test-reporter*) testing= ;; esac
if [ -n "$testing" ] && [ -n "${LOOPWRIGHT_REPORTS:-}" ] && [ -z "${PYTEST_CURRENT_TEST:-}" ]; then
    [ -z "$destination" ] && set -- --test-reporter-destination=stdout "$@"
    [ -z "$reporter" ] && set -- --test-reporter=spec "$@"
    set -- "--test-reporter=$folder/reporter.cjs" "--test-reporter-destination=$folder/out/$$.json" "$@"
    [ -z "${LOOPWRIGHT_ONLY:-}" ] || set -- "--test-name-pattern=$LOOPWRIGHT_ONLY" "$@"
    : >"$folder/out/$$.json"
    unset LOOPWRIGHT_REPORTS # Runners that the tests start must not report.
fi
case $real in */shims/*) PATH=${PATH//"$folder/node:"/} ;; esac # A version manager would find this script again.
exec "$real" "$@"
