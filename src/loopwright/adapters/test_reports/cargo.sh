# Stands in for `cargo` on PATH. Stable Rust writes no report, so this keeps a copy of what `cargo test` prints.
PATH=${PATH//"$folder/cargo:"/} # A version manager would find this script again.

arguments=() subcommand= previous= quiet= stops=1 toolchain=
for argument; do
    case $previous:$argument in
    *:-q | *:--quiet) quiet=1 && continue ;; # A quiet run names no test.
    *:--no-run | *:--list | *:-h | *:--help | *:--format*) exec "$real" "$@" ;;
    *:--no-fail-fast) stops= ;;
    :+*) toolchain=$argument ;;
    --color:* | --config:* | -Z:* | *:-*) ;;
    *) : "${subcommand:=$argument}" ;;
    esac
    arguments+=("$argument") previous=$argument
done
case $subcommand in test | t) ;; *) exec "$real" "$@" ;; esac
[ -n "${LOOPWRIGHT_REPORTS:-}" ] && [ -z "${PYTEST_CURRENT_TEST:-}" ] || exec "$real" "$@"
unset LOOPWRIGHT_REPORTS # Runners that the tests start must not report.

# Cargo does not say which package a test program belongs to, so a runner in front of each one does.
# A runner of the project's own stays, and its tests are then named without their target.
host=$("$real" $toolchain -vV 2>/dev/null | sed -n 's/^host: //p' | tr a-z.- A-Z__)
runner=CARGO_TARGET_${host}_RUNNER
if [ -z "${!runner:-}" ] && ! grep -qs '^ *runner *=' {.,..,../..}/.cargo/config* "${CARGO_HOME:-$HOME/.cargo}"/config*; then
    mkdir -p "$folder/targets"
    [ -x "$folder/targets/loopwright-target" ] || cat >"$folder/targets/loopwright-target" <<'END'
#!/bin/sh
[ -f "$1.d" ] && read -r rule <"$1.d" && sources=${rule#*: } &&
    echo "loopwright-target $CARGO_PKG_NAME::${sources%%.rs*}.rs"
exec "$@"
END
    chmod +x "$folder/targets/loopwright-target"
    export "$runner=loopwright-target" PATH=$PATH:$folder/targets # Cargo would split a path at its spaces.
fi

report=$folder/out/$$.cargo
hidden='^loopwright-target '
[ -n "$quiet" ] && hidden+='|^test .* \.\.\. (ok|ignored.*)$|^ +(Compiling|Finished|Running|Doc-tests|Locking|Blocking) '
# The report is completed even if the reader of the output has gone.
copy() { tee -a "$1" | { grep --line-buffered -avE "$hidden"; cat >/dev/null; }; }
if [ /dev/fd/1 -ef /dev/fd/2 ]; then
    "$real" "${arguments[@]}" 2>&1 | copy "$report"
    status=${PIPESTATUS[0]}
else
    # Two copies into one file would break each other's lines. Errors matter only if no test could start.
    errors=$folder/cargo/$$.errors
    {
        "$real" "${arguments[@]}" 2>&1 >&3 3>&- | copy "$errors" >&2 3>&-
        exit "${PIPESTATUS[0]}"
    } 3>&1 | copy "$report"
    status=${PIPESTATUS[0]}
    grep -aq '^running [0-9]' "$report" || cat "$errors" >>"$report"
fi
# Without --no-fail-fast, cargo leaves out the targets after the first that fails.
[ "$status" = 0 ] || [ -z "$stops" ] && printf '\nloopwright-finished\n' >>"$report"
exit "$status"
