"""Which of the owner's variables and settings commands may see."""

import tomllib

import pytest
import tomli_w
from hypothesis import given
from hypothesis import strategies as st

from loopwright.domain.workspace.tool_settings import merged_tool_versions, public_cargo, public_mise
from loopwright.domain.workspace.variables import (
    carried,
    is_evidently_harmless,
    is_plain,
    with_english_messages,
)

RANDOM = "q7Xk2Lp9Zr4Tm8Vb3Nc6"


def test_variables_that_change_a_check_are_carried():
    shell = {
        "RUSTFLAGS": "-C target-cpu=x86-64-v3 -Clink-arg=-fuse-ld=mold --cfg tokio_unstable",
        "CFLAGS": "-O2 -D_FORTIFY_SOURCE=2 -fno-omit-frame-pointer -isystem /opt/my env/include",
        "CC": "x86_64-conda-linux-gnu-cc",
        "LD_LIBRARY_PATH": "/nix/store/0c5z9k2v7w1q8r3m6n4b5x7y9p2d4f6h-zlib-1.3/lib:/opt/lib",
        "NODE_OPTIONS": "--max-old-space-size=4096 --experimental-vm-modules",
        "GOFLAGS": "-tags=integration,sqlite_fts5 -mod=vendor",
        "RUSTUP_TOOLCHAIN": "nightly-2025-01-01-x86_64-unknown-linux-gnu",
        "CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_LINKER": "clang",
        "TZ": "America/Argentina/Buenos_Aires",
        "ASDF_NODEJS_VERSION": "22.1.0",
        "MISE_EXPERIMENTAL": "1",
    }
    assert carried(shell) == shell


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("EDITOR", "vi"), ("MISE_GITHUB_TOKEN", "abc"), ("MISE_AGE_KEY", "abc"), ("__MISE_DIFF", "abc")),
        *(("GOFLAGS", "-ldflags=-X=main.apiKey=abc"), ("CFLAGS", f"-DVENDOR={RANDOM}"), ("TZ", "a\nb")),
        *(
            ("PYTEST_ADDOPTS", "--db=pg://me:abc@db"),
            ("PYTEST_ADDOPTS", "--api-token abc"),
            ("CC", "ccache gcc"),
        ),
        *(
            ("NODE_OPTIONS", '--require "/editor/hook.js"'),
            ("NODE_OPTIONS", "--inspect"),
            ("BASH_ENV", "/a/b"),
        ),
        *(("LD_PRELOAD", "/a/b.so"), ("CARGO_TARGET_DIR", "/a/b"), ("CFLAGS", f"-DVENDOR_{RANDOM}")),
    ],
)
def test_secrets_and_what_would_break_a_command_are_not(name, value):
    assert carried({name: value}, activated={"BASH_ENV", "LD_PRELOAD"}) == {}


@pytest.mark.parametrize(
    "value", ["development", "eu-west-1", "http://localhost:8080/api", "/opt/a b/share", "1"]
)
def test_an_ordinary_value_is_plain_unless_its_name_says_otherwise(value):
    assert is_plain("SETTING", value)
    assert not [name for name in ("API_KEY", "DB_PW", "GH_PAT", "sentry_dsn") if is_plain(name, value)]


@pytest.mark.parametrize(
    "value",
    [
        RANDOM,
        "hunter2",
        "s3cr3t!",
        "9876543210",
        "pg://me:abc@db",
        f"https://a.example/{RANDOM}",
        f"/{RANDOM}/a",
    ],
)
def test_a_value_that_could_be_a_secret_is_not_plain(value):
    assert not is_plain("SETTING", value)


def test_a_private_value_passes_only_in_a_form_that_no_password_has():
    forms = ["development", "True", "8", "3.12", "eu-west-1", "postgres://localhost:5432/shop", "~/data"]
    forms += ["/opt/a b/share", "/a/b:./c"]
    known = [("DB_PORT", "5432"), ("TZ", "Asia/Tokyo"), *(("SETTING", each) for each in forms)]
    assert [each for each in known if not is_evidently_harmless(*each)] == []
    words = ["swordfish", "correct horse", "Open-Sesame", "red/green/blue", "4821", "/swordfish"]
    words += ["/bin/login open sesame", "https://example.com/open/sesame", "http://localhost/?a=swordfish"]
    assert [each for each in words if is_evidently_harmless("SETTING", each)] == []


def test_a_locale_keeps_all_but_its_messages():
    german = with_english_messages({"LANG": "en_US.UTF-8", "LC_ALL": "de_DE.UTF-8", "LC_TIME": "fr_FR"})
    assert german == {"LANG": "de_DE.UTF-8", "LC_MESSAGES": "C"}
    assert with_english_messages({"LC_ALL": "en_GB.UTF-8"}) == {"LC_ALL": "en_GB.UTF-8"}


def test_the_nearest_version_of_each_tool_wins():
    merged = merged_tool_versions(["node 22 20 # New\n\n", "node 18\nruby 3"])
    assert sorted(merged.splitlines()) == ["node 22 20", "ruby 3"]


def test_mise_keeps_its_tools_and_plain_variables():
    config = tomllib.loads(f"""
        tools = {{ node = ["22", "20"], "npm:keytar" = "7", a = {{ version = "1.0.0-rc1", token = "abc" }} }}
        settings = {{ experimental = true, github.credential_command = "pass show gh" }}
        tasks.deploy = "deploy {RANDOM}"
        [[env]]
        STAGING_DB = "open sesame"
        MODE = {{ value = "fast", tools = true }}
        HIDDEN = {{ value = "word", redact = true }}
        RUN = "{{{{exec(command='op read')}}}}"
        SRC = "{{{{config_root}}}}/src"
        _ = {{ file = "~/.secrets", path = ["./bin"], python.venv = ".venv" }}
    """)
    assert public_mise(config) == {
        "tools": {"node": ["22", "20"], "npm:keytar": "7", "a": {"version": "1.0.0-rc1"}},
        "settings": {"experimental": True, "github": {}},
        "env": {
            "MODE": {"value": "fast", "tools": True},
            "SRC": "{{config_root}}/src",
            "_": {"path": ["./bin"], "python": {"venv": ".venv"}},
        },
    }
    assert "env" not in public_mise(config, with_variables=False)


KEYS = st.sampled_from(["env", "tools", "settings", "source", "registries", "value", "relative", "_"])
VALUES = st.recursive(
    st.sampled_from([True, 1, "word", ""]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=8,
)


@given(st.dictionaries(KEYS, VALUES), st.lists(KEYS, max_size=3))
def test_any_config_can_be_copied_and_a_token_anywhere_in_it_is_not(config, place):
    table = config
    for key in place:
        table[key] = table[key] if isinstance(table.get(key), dict) else {}
        table = table[key]
    table["token"] = {"token": "abc"} if place == ["tools"] else "abc"
    for public in (public_mise(config), public_cargo(config, "/home")):
        assert "abc" not in tomli_w.dumps(public)
