import pytest
from hypothesis import given
from hypothesis import strategies as st

from loopwright.adapters.sandbox.grants import dotenv_values
from loopwright.domain.agent.tools import parse_call
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.common.secrets import mask_values
from loopwright.domain.verify.guard.files import FileTree
from loopwright.domain.workspace.environment import CommandEnvironment
from loopwright.domain.workspace.installs import plan_install
from loopwright.settings import load_settings


def request(*packages, **more):
    return parse_call("request_install", {"packages": packages, "reason": "r", **more}, ("request_install",))


def command(asked, names=(), install=None):
    files = FileTree(dict.fromkeys(names, ""), lambda _: "[project]\nname = 'a'")
    return plan_install(asked, files, CommandEnvironment(repo="/r", install=install)).command


@pytest.mark.parametrize(
    "name",
    ["-e", "--index-url=x", "a b", "a;b", "$(a)", "a\n", "../a", "./a", "git+https://a", "user/repo", ""],
)
def test_a_package_is_a_name_and_nothing_else(name):
    with pytest.raises(LoopwrightError):
        command(request(name))


@pytest.mark.parametrize("folder", ["/etc", "a/../.."])
def test_an_install_stays_in_the_repository(folder):
    with pytest.raises(LoopwrightError, match="folder"):
        request("a", folder=folder)


def test_the_projects_own_manager_gets_quoted_names():
    assert "uv add -- 'a[b]>=1'" in command(request("a[b]>=1"), ["pyproject.toml", "uv.lock"])
    assert "-- '@a/b@^2'" in command(request("@a/b@^2", manager="npm"), ["uv.lock"], "other")


@given(st.text("ab.*\\é\n", min_size=4), st.text("xyz"), st.text("xyz"))
def test_a_value_is_masked_wherever_it_stands(value, before, after):
    masked = mask_values(f"{before}{value}{after}".encode(), {"N": value, "PART": value[:-1]})
    assert masked.decode() == f"{before}[masked N]{after}"


def test_plain_values_of_an_env_file_are_not_secrets(tmp_path):
    text = '# A=x-1\r\nMODE=test\r\nPASSWORD=word # note\r\nexport URL="pg://u:p@h"\nPORT=5432\n'
    (tmp_path / ".env").write_bytes(text.encode())
    assert dotenv_values(tmp_path / ".env") == {"PASSWORD": "word", "URL": "pg://u:p@h"}


@pytest.mark.parametrize(
    ("content", "secrets"),
    [
        (b"KEY=a${HOME}b", ["a${HOME}b"]),
        (b"\xef\xbb\xbfKEY=first", ["first"]),
        (b"KEY=caf\xe9", ["caf\udce9"]),
        (b'KEY="two\nlines"', ["two\nlines"]),
        (rb'KEY="two\nlines"', [r"two\nlines", "two\nlines"]),
        (b"KEY=first\nKEY=second\n", ["first", "second"]),
        (b"A_KEY='first' B_KEY=second\n", ["first", "second"]),
        (b"A=first-1 B=second-2\n", ["first-1 B=second-2", "first-1", "second-2"]),
        (b"export MODE=dev KEY=second TOKEN='third one' # note", ["second", "third one"]),
        (b'declare -x KEY=first\ndeclare -x TOKEN="second"\n', ["first", "second"]),
        (b"'junk\nKEY=between\nTOKEN='last'\n", ["between", "last"]),
        (b'KEY="value";\nTOKEN=next', ["value", "next"]),
        (b'KEY="unclosed\nTOKEN=next\n', ["unclosed", "next"]),
        (b"DIR='C:\\tmp\\'\nKEY=between\nTOKEN='last'", ["C:\\tmp\\", "between", "last"]),
    ],
)
def test_a_secret_of_an_env_file_is_found_in_each_form_that_a_command_prints(tmp_path, content, secrets):
    (tmp_path / ".env").write_bytes(content)
    assert set(secrets) <= set(dotenv_values(tmp_path / ".env").values())


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-be", "utf-32", "utf-8-sig", "cp1252"])
def test_a_secret_is_masked_as_its_file_holds_it_and_once_decoded(tmp_path, encoding):
    text = "DB_PASSWORD=s3crét-99\r\nPORT=80\r\n"
    (tmp_path / ".env").write_bytes(text.encode(encoding))

    for printed in (text.encode(encoding), text.encode()):
        masked = mask_values(printed, dotenv_values(tmp_path / ".env")).replace(b"\0", b"")
        assert b"[masked DB_PASSWORD" in masked and b"s3cr" not in masked and b"PORT=80" in masked


def test_the_secrets_of_an_env_file_that_is_not_all_text_are_masked(tmp_path):
    (tmp_path / ".env").write_bytes(b"KEY\xff=first-one\nJUNK=\0\x01\x81\nTOKEN=second-one\n")
    masked = mask_values(b"first-one second-one", dotenv_values(tmp_path / ".env"))
    assert masked.count(b"[masked ") == 2 and b"-one" not in masked


@pytest.mark.parametrize(
    "line",
    [
        "network = true",
        "allow_deps = true",
        *(f"{n} = []" for n in ("mounts", "devices", "pass_env", "setup_env")),
    ],
)
def test_a_repository_cannot_widen_the_sandbox(tmp_path, line):
    (tmp_path / "loopwright.toml").write_text(line)
    with pytest.raises(LoopwrightError, match="may not decide"):
        load_settings(tmp_path)
