"""Which of the shell's variables commands get. They are stored with the run, so none may be secret."""

import re
from collections.abc import Collection, Mapping

from loopwright.domain.common.secrets import holds_secret, looks_random

# These locate toolchains and choose their versions. A stranger's code gets no others.
_LOCATING = re.compile(
    r"VIRTUAL_ENV|PYTHONUSERBASE|JAVA_HOME|GOROOT|COREPACK_HOME|CARGO_HOME|RUSTUP_(HOME|TOOLCHAIN)"
    r"|CONDA_(PREFIX(_\d+)?|DEFAULT_ENV|SHLVL|(PYTHON_)?EXE|ENVS_(PATH|DIRS))|MAMBA_(EXE|ROOT_PREFIX)"
    r"|PYENV_(ROOT|VERSION|VIRTUAL_ENV)|NVM_(DIR|BIN|INC)|(ASDF|MISE)_\w+_VERSION"
    r"|ASDF_(DIR|DATA_DIR|CONFIG_FILE|(DEFAULT_)?TOOL_VERSIONS_FILENAME)"
    r"|MISE_(\w+_DIR|(GLOBAL_)?CONFIG_FILE|\w+_CONFIG_PATHS|SHELL|ENV)|__MISE_ORIG_PATH"
)
# These change what a compiler, a runtime or a test runner does.
_BEHAVIOUR = re.compile(
    r"TZ|LANG|LC_(ALL|COLLATE|CTYPE|MESSAGES|MONETARY|NUMERIC|TIME)|SOURCE_DATE_EPOCH"
    r"|(LD_|DYLD_(FALLBACK_)?)?LIBRARY_PATH|CPATH|C(PLUS)?_INCLUDE_PATH|PKG_CONFIG_PATH|CMAKE_(PREFIX_PATH|ARGS)"
    r"|CC|CXX|FC|AR|LD|(C|CXX|CPP|F|LD)FLAGS|(OMP|MKL|OPENBLAS)_NUM_THREADS|CUDA_(HOME|VISIBLE_DEVICES)"
    r"|PYTHON(PATH|HASHSEED|UTF8|IOENCODING|WARNINGS|DEVMODE|OPTIMIZE|NOUSERSITE|SAFEPATH)|MYPYPATH|MPLBACKEND"
    r"|PYTEST_(ADDOPTS|PLUGINS|DISABLE_PLUGIN_AUTOLOAD)|DJANGO_SETTINGS_MODULE|QT_QPA_PLATFORM"
    r"|NODE_(ENV|OPTIONS|PATH|NO_WARNINGS)|(RAILS|RACK|MIX)_ENV"
    r"|RUST(DOC)?FLAGS|RUST_(BACKTRACE|LOG|MIN_STACK|TEST_THREADS)|RUSTC_BOOTSTRAP"
    r"|CARGO_(BUILD_(JOBS|TARGET|RUSTFLAGS)|INCREMENTAL|NET_OFFLINE|PROFILE_\w+|TARGET_\w+_(LINKER|RUSTFLAGS))"
    r"|GO(PATH|MODCACHE|FLAGS|TOOLCHAIN|EXPERIMENT|DEBUG|WORK|OS|ARCH|AMD64|ARM|ARM64|MAXPROCS|111MODULE)"
    r"|CGO_(ENABLED|\w+FLAGS)"
)
# An environment's activation may set these too, but commands have their own.
_RESERVED = re.compile(
    r"_|PATH|HOME|TMPDIR|TERM|PS1|(OLD)?PWD|(BASH|GIT|LD|XDG|LOOPWRIGHT)_\w+|\w+_PROXY", re.I
)
# These need a debugger, a compiler cache or an editor's hook, which commands lack.
_NEEDS_THE_DESKTOP = re.compile(
    r"""--inspect|--pdb\b|\bs?ccache\b|(?:--require|--import|-r)[= ]["']?(?:file:)?/"""
)

_SECRET_WORD = re.compile(
    r"key|token|secret|pass|cred|auth|cookie|session|private|licen[cs]e|salt|dsn|webhook"
    r"|(?<![a-z])(?:pwd?|pin|pat|sk)(?![a-z])",
    re.IGNORECASE,
)
_LOGIN = re.compile(r"://[^/\s]*@")
_PATH = re.compile(
    r"""(?:^|(?<=[\s:=,])|(?<=-[IL]))(?:file://)?(?:/[\w.@~-][\w.@~+ -]*?(?=[/:,"']| -|$)){2,}"""
)
_ORDINARY = re.compile(r"(?:[A-Z]?[a-z]{2,20}){1,3}|[A-Z]{1,20}|\d{1,5}|[A-Za-z\d]{1,4}|[a-z]+(?:32|64)")
# A password can be any words, so a private value passes only in one of these forms.
_FOLDERS = r"(?:/[\w.@~+-]+(?: [\w.]+)*(?=/))*/[\w.@~+-]*"
_EVIDENT = re.compile(
    r"(?i:true|false|yes|no|on|off|always|never|auto|none|default|dev(?:elopment)?|test(?:ing)?|local(?:host)?"
    r"|staging|prod(?:uction)?|ci|release|fast|full|strict|trace|debug|info|warn(?:ing)?|error|json|utf-?8|utc)"
    r"|-?\d{0,3}|v?\d{1,3}(?:\.\d{1,3}){1,3}|[a-z]{2}-[a-z]{4,9}-\d"
    r"|(?:[a-z+]+://)?(?:localhost|127\.0\.0\.1)(?::\d+)?(?:/\w*)?"
    rf"|(?:(?:~|\.\.?|(?=/[^/:]+/)){_FOLDERS}(?::+|$))+"
)
_COMPUTED = re.compile(r"\{[{%]|`|\$\(")
_NAMES_A_NUMBER = re.compile(r"(?:^|_)(?:PORT|TIMEOUT|SIZE|LIMIT|MS|SECONDS)$")
_ENGLISH = re.compile(r"en|C\b|POSIX")


def carried(
    shell: Mapping[str, str], activated: Collection[str] = (), private: Collection[str] = ()
) -> dict[str, str]:
    """Choose the known variables, and the safe ones among those that an environment has `activated`.

    The owner set the `private` ones, and an installed package the others.
    """

    def is_carried(name: str, value: str) -> bool:
        if _LOCATING.fullmatch(name):
            return not (holds_secret(value) or _LOGIN.search(value))
        if _BEHAVIOUR.fullmatch(name):
            return is_harmless(value) and not _NEEDS_THE_DESKTOP.search(value)
        is_wanted = name in activated or name.startswith("MISE_")
        passes = is_evidently_harmless if name in private else is_plain
        return is_wanted and not _RESERVED.fullmatch(name) and passes(name, value)

    printable = {name: value for name, value in shell.items() if value and value.isprintable()}
    return {name: value for name, value in printable.items() if is_carried(name, value)}


def for_a_stranger(variables: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in variables.items() if _LOCATING.fullmatch(name)}


def with_english_messages(variables: Mapping[str, str]) -> dict[str, str]:
    """Keep the locale but for its messages, since the harness reads those of the shell and of compilers."""
    chosen = dict(variables)
    if _ENGLISH.match(chosen.get("LC_ALL") or chosen.get("LC_MESSAGES") or chosen.get("LANG", "C")):
        return chosen
    if everything := chosen.get("LC_ALL"):
        chosen = {name: value for name, value in chosen.items() if not name.startswith("LC_")}
        chosen["LANG"] = everything
    return chosen | {"LC_MESSAGES": "C"}


def is_secret_name(name: str) -> bool:
    return bool(_SECRET_WORD.search(name))


def is_harmless(value: str) -> bool:
    """Judge the value of a setting that is not meant for secrets, such as a compiler's flags."""
    names = re.findall(r"\w+(?==)|(?<=--)[\w-]+", value)
    has_a_token = _has_a_token(_PATH.sub("", value)) or any(map(is_secret_name, names))
    return not (holds_secret(value) or _LOGIN.search(value) or has_a_token)


def is_evidently_harmless(name: str, value: str) -> bool:
    """Judge a variable in the owner's private configuration, which could be anything."""
    if _LOCATING.fullmatch(name) or _BEHAVIOUR.fullmatch(name):
        return is_harmless(value) and not _COMPUTED.search(value)
    is_evident = _EVIDENT.fullmatch(value) or (value.isdecimal() and _NAMES_A_NUMBER.search(name))
    return bool(is_evident) and is_plain(name, value)


def is_plain(name: str, value: str) -> bool:
    """Judge a tool's setting, or what a package sets. Only paths, ordinary words and short numbers pass."""
    rest = _PATH.sub("", value)
    is_ordinary = all(_ORDINARY.fullmatch(word) for word in re.findall(r"[^\W_]+", rest))
    is_odd = re.search(r"[@!#$%^&*?`]|\{\{", rest) or _has_a_token(re.sub(r"/nix/store/\w+", "", value))
    return is_ordinary and is_harmless(value) and not (is_odd or is_secret_name(f"{name} {rest}"))


def _has_a_token(text: str) -> bool:
    return any(map(looks_random, re.findall(r"[A-Za-z\d]{16,}", text)))
