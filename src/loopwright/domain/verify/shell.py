"""Reads a check as shell code, for the ways in which a failure can fall out of its exit status."""

import re

_QUOTED = re.compile(r"""\\.|'[^']*'|"(?:\\.|[^"\\])*"|`[^`]*`|(?<!\S)#[^\n]*|[<>]&|&>""", re.DOTALL)
_INNERMOST = re.compile(r"[$<>]\((?:[^()]|\([^()]*\))*\)")
# These pass text on and succeed whatever it says. A pipeline that ends in `grep` is judged by that.
_PASSES_ON = r"awk|cat|cut|column|fold|grep +-E?vE?|head|less|more|nl|sed|sort|tail|tee|tr|uniq|wc"
_FILTER = rf"\|&?\s*(?:\S*/)?(?:{_PASSES_ON})(?![\w.-])"
_WORDS = r"[^|&;\n()#]*"
_FILTERS = re.compile(rf"(?<!\|)(?:{_FILTER}{_WORDS})++(?!\|)")
_ONLY_AND = re.compile(r"(?:[\s;)}#]|\b(?:fi|done)\b)*(?:&&\s*(?:&&\s*|\|(?!\|)|[^;\n|])*[\s;)}#]*)?")
_HEAD = re.compile(rf"\|&?\s*(head\b{_WORDS})")
_NO_WORK = r"[\s{(]*(?:true|false|:|exit|echo|printf)(?![\w.-])"
_IDLE_ENDING = re.compile(rf"(\|\||;|\n)(\s*(?:true|:|exit +0|echo|printf)(?![\w.-]){_WORDS})[\s;#]*\Z")
_COULD_NOT_RUN = "2|126|127"  # Most tools exit with 2 when they are used wrongly.
_BROKEN_PIPE = 141
_DRAINED = 2**23


def _blanked(command: str) -> str:
    """Fill in quotes, substitutions and comments, so that each operator that is left is the shell's own."""
    text = _QUOTED.sub(lambda found: ("#" if found[0][0] == "#" else "_") * len(found[0]), command)
    while (filled := _INNERMOST.sub(lambda found: "_" * len(found[0]), text)) != text:
        text = filled
    return text


def watching_pipes(command: str, file: str) -> str:
    """Make each pipeline that decides the check, and ends in filters, add its statuses to `file`.

    The check keeps its output and its exit status, which `set -o pipefail` would change.
    """
    text = _blanked(command)
    if "<<" in text.replace("<<<", "") or "pipefail" in text or "PIPESTATUS" in command:
        return command
    for found in reversed(list(_FILTERS.finditer(text))):
        filters, rest = found[0].rstrip(), text[found.end() :]
        start, end = found.start(), found.start() + len(filters)
        is_data = ">" in filters and "&&" in rest  # A later command judges the file.
        judges = ("awk" in filters and "exit" in command[start:end]) or ("grep" in filters and "!" in text)
        if is_data or judges or not (_ONLY_AND.fullmatch(rest) or _IDLE_ENDING.fullmatch(rest.lstrip(" "))):
            continue
        watched = command[start:end]
        for head in reversed(list(_HEAD.finditer(filters))):
            # Reading on lets the program reach its end, and its own status. One with no end is still stopped.
            first, last = head.span(1)
            draining = f"{{ {watched[first:last]} && head -c {_DRAINED} >/dev/null; }}"
            watched = watched[:first] + draining + watched[last:]
        record = f' && echo "${{PIPESTATUS[@]: -{filters.count("|") + 1}}}" >>{file}'
        command = command[:start] + watched + record + command[end:]
    return command


def watching_the_end(command: str, file: str) -> str:
    """Add to `file` a status that means "could not run", if an ending such as `|| true` throws it away."""
    text = _blanked(command)
    expects_failure = re.search(r"\$\?|&&\s*(?:exit|false)\b", command)
    if "<<" in text or expects_failure or not (found := _IDLE_ENDING.search(text)):
        return command
    start, end = found.span(2)
    record = f"case $? in {_COULD_NOT_RUN}) echo $? >>{file} ;; esac"
    return f"{command[:start]} {{ {record}; {command[start:end].strip()}; }} {command[end:]}"


def ends_idly(command: str) -> bool:
    """Tell whether the check ends in something like `|| true`, so that its exit status says nothing."""
    return bool(_IDLE_ENDING.search(_blanked(command)))


def first_failure(recorded: str) -> int:
    """Return the first failure among the statuses that were recorded, or 0."""
    statuses = (int(status) for status in re.findall(r"[0-9]{1,3}", recorded))
    return next((status for status in statuses if status not in (0, _BROKEN_PIPE)), 0)


def with_python_path(command: str, folder: str) -> str:
    """Keep a folder on the PYTHONPATH that the check sets for a program which it names by its path."""
    text = _blanked(command)
    settings = re.finditer(r"(?<![^\s;&|(])PYTHONPATH=(?=\S+ +(?:\w+=\S* +)*[^\s=]*/)", text)
    for found in reversed(list(settings)) if "<<" not in text else ():
        command = f"{command[: found.end()]}{folder}:{command[found.end() :]}"
    return command


def mentions(command: str, name: str) -> bool:
    return bool(re.search(_word(name), command))


def has_fallback(command: str, name: str) -> bool:
    """Tell whether the check does something else if `name` fails. `|| true` does nothing."""
    word = _word(name)
    either = rf"{word}[^;\n]*\|\|(?!{_NO_WORK})|\$\([^()]*{word}[^()]*\|\|"
    return bool(re.search(rf"{either}|\b(?:el)?if\b[^;\n]*{word}(?s:.*)\bel(?:se|if)\b", command))


def ignores_failure(command: str, word: str) -> bool:
    """Tell whether nothing looks at the status or the output of the command that has this word in it."""
    ending = rf"{_word(word)}{_WORDS}(?:{_FILTER}{_WORDS})*(?:\|\||;|\n){_NO_WORK}{_WORDS}[\s;#]*"
    return "$?" not in command and bool(re.search(rf"{ending}\Z", _blanked(command)))


def _word(name: str) -> str:
    return rf"(?<![\w.-]){re.escape(name)}(?![\w.-])"
