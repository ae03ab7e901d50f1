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

BEGIN {
    escapes["n"] = "\n"; escapes["t"] = "\t"; escapes["r"] = "\r"; escapes["ufffd"] = "\357\277\275"
    for (code = 1; code < 128; code++) escapes[sprintf("u%04x", code)] = sprintf("%c", code)
}

shown == "json" || !/^\{/ { print; fflush(); next }

{ action = field("Action"); package = field("Package"); test = field("Test"); text = field("Output") }

action == "build-output" { printf "%s", text > "/dev/stderr"; next }
action == "fail" { failed = 1 }
shown == "all" { printf "%s", text; fflush(); next }

# What a test logs is held back until it is known to have failed.
test != "" {
    key = package " " test
    if (action == "run") running[key] = package
    if (text ~ /^ *--- FAIL: /) { sub(/^ */, "", text); held[key] = text held[key] }
    else if (text ~ /^(=== (RUN|PAUSE|CONT|NAME) | *--- (PASS|SKIP): )/) next
    else if (shown == "folder" && text !~ /^    / && held[key] == "") printf "%s", text
    else held[key] = held[key] text
    if (action == "fail") {
        for (parent = test; sub(/\/[^\/]*$/, "", parent) && !((package " " parent) in running);) continue
        if (parent != test && (package " " parent) in running) {
            held[package " " parent] = held[package " " parent] indented(held[key])
        } else printf "%s", held[key]
    }
    if (action ~ /^(pass|fail|skip)$/) { delete held[key]; delete running[key] }
    next
}

# A test that crashed or timed out has no event to end it.
text ~ /^FAIL\t/ { for (key in running) if (running[key] == package) printf "%s", held[key] }
shown == "folder" || (text != "PASS\n" && text !~ /^coverage: /) { printf "%s", text; fflush() }

END { if (failed && shown != "folder") print "FAIL" }
