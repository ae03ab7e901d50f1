# Prints the events of `go test -json` as `go test` would have.
# `shown` is "json", "all" for -v, "packages" if the command names any, or else "folder".

function field(name,    text, plain, code) {
    if (!match($0, "\"" name "\":\"([^\"\\\\]|\\\\.)*\"")) return ""
    text = substr($0, RSTART + length(name) + 4, RLENGTH - length(name) - 5)
    for (plain = ""; match(text, /\\(u....|.)/); text = substr(text, RSTART + RLENGTH)) {
        code = substr(text, RSTART + 1, RLENGTH - 1)
        plain = plain substr(text, 1, RSTART - 1) (code in escapes ? escapes[code] : code)
    }
    return plain text
}

function indented(text) {
    gsub(/\n/, "\n    ", text)
    return "    " substr(text, 1, length(text) - 4)
}

# The events of packages are mixed. One package speaks at a time, and the others wait for its end.
function say(text) {
    if (speaker == "") speaker = package
    if (package == speaker) { printf "%s", text; fflush(); return }
    if (!(package in waiting)) queue[last++] = package
    waiting[package] = waiting[package] text
}

function pass_the_turn() {
    while ((speaker in ended) && first < last) {
        delete ended[speaker]
        speaker = queue[first++]
        printf "%s", waiting[speaker]; fflush()
        delete waiting[speaker]
    }
    if (speaker in ended) { delete ended[speaker]; speaker = "" }
}

BEGIN {
    first = last = 0
    escapes["n"] = "\n"; escapes["t"] = "\t"; escapes["r"] = "\r"; escapes["ufffd"] = "\357\277\275"
    for (code = 1; code < 128; code++) escapes[sprintf("u%04x", code)] = sprintf("%c", code)
}

shown == "json" || !/^\{/ { print; fflush(); next }

{ action = field("Action"); package = field("Package"); test = field("Test"); text = field("Output") }

action == "build-output" { printf "%s", text > "/dev/stderr"; next }
action == "fail" { failed = 1 }
test == "" && action ~ /^(pass|fail|skip)$/ { ended[package] = 1; pass_the_turn(); next }
shown == "all" { if (text != "") say(text); next }

# What a test logs is held back until it is known to have failed.
test != "" {
    key = package " " test
    if (action == "run") running[key] = package
    if (text ~ /^ *--- FAIL: /) { sub(/^ */, "", text); held[key] = text held[key] }
    else if (text ~ /^(=== (RUN|PAUSE|CONT|NAME) | *--- (PASS|SKIP): )/) next
    else if (shown == "folder" && text !~ /^    / && held[key] == "") say(text)
    else held[key] = held[key] text
    if (action == "fail") {
        for (parent = test; sub(/\/[^\/]*$/, "", parent) && !((package " " parent) in running);) continue
        if (parent != test && (package " " parent) in running) {
            held[package " " parent] = held[package " " parent] indented(held[key])
        } else say(held[key])
    }
    if (action ~ /^(pass|fail|skip)$/) { delete held[key]; delete running[key] }
    next
}

# A test that crashed or timed out has no event to end it.
text ~ /^FAIL\t/ { for (key in running) if (running[key] == package) say(held[key]) }
text != "" && (shown == "folder" || (text != "PASS\n" && text !~ /^coverage: /)) { say(text) }

END {
    while (first < last) printf "%s", waiting[queue[first++]]
    if (failed && shown != "folder") print "FAIL"
}
