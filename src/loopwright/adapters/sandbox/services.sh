# start_service NAME START READY SECONDS, with SERVICE_DIR set. The service ends with the command.
start_service() {
    bash --norc -c "$2" >"$SERVICE_DIR/log" 2>&1 &
    local pid=$! deadline=$((SECONDS + $4)) told=$SECONDS line=
    until bash --norc -c "$3" >"$SERVICE_DIR/ready" 2>&1; do
        # A service that puts itself in the background exits with 0.
        if { ! kill -0 $pid 2>/dev/null && ! wait $pid; } || [ $SECONDS -gt $deadline ]; then
            echo "A service did not start: $1. See \`services\` in the settings."
            tail -qn 20 "$SERVICE_DIR/log" "$SERVICE_DIR/ready"
            exit 125
        fi
        if [ $SECONDS != $told ]; then
            told=$SECONDS line=$(tail -n 1 "$SERVICE_DIR/log" | LC_ALL=C sed $'s/\e\\[[0-9;]*m//g')
            [ ${#line} -lt 1000 ] || line=
            say_aside "Waiting for the service $1${line:+: $line}"
        fi
        sleep 0.05
    done
    say_aside ""
    disown -a  # Otherwise a `wait` in the command would never return.
}

# Only someone who watches the command sees this. It is an escape code, so its result leaves it out.
say_aside() { printf '\e_loopwright %s\e\\' "${1//[[:cntrl:]]/ }"; }
