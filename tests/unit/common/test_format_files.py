"""Encodings, front matter and agent files."""

import codecs
import gzip

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from loopwright.adapters.host.files import decode, read_text
from loopwright.domain.agent.agent_files import read_agent_file
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.common.frontmatter import split_front_matter
from loopwright.domain.common.names import EDITOR

TEXT = "# Café\r\n• costs 5 €\n"


@pytest.mark.parametrize(
    ("bom", "encoding"),
    [
        *((b"", name) for name in ("utf-8", "utf-16-le", "utf-16-be", "cp1252")),
        (codecs.BOM_UTF8, "utf-8"),
        (codecs.BOM_UTF16_LE, "utf-16-le"),
        (codecs.BOM_UTF16_BE, "utf-16-be"),
        (codecs.BOM_UTF32_LE, "utf-32-le"),
    ],
)
def test_a_file_keeps_its_encoding(bom, encoding):
    decoded = decode(bom + TEXT.encode(encoding))
    assert decoded.text == TEXT
    assert decoded.encode(TEXT + "é") == bom + (TEXT + "é").encode(encoding)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("text", ["", "é", "- £5\n", "- Größe\n", "It’s “done”", "\x1b[31mFAILED\x1b[0m\n"])
def test_short_files_and_coloured_logs_are_read_rightly(text, encoding):
    assert decode(text.encode(encoding)).text == text


def test_the_whole_of_a_long_file_decides_its_encoding():
    text = "plain\n" * 50_000 + "café\n"
    assert decode(text.encode()).text == decode(text.encode("cp1252")).text == text


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_unmarked_utf16_with_little_ascii(encoding):
    assert decode("- 一切測試都通過了\n".encode(encoding)).text == "- 一切測試都通過了\n"


def test_text_that_the_encoding_cannot_hold_becomes_utf8():
    assert decode(b"caf\xe9").encode("café →") == "café →".encode()
    assert decode(b"cafe").encode("café") == "café".encode()


@settings(derandomize=True, deadline=None)
@given(st.binary())
def test_bytes_are_refused_or_come_back_the_same(data):
    try:
        decoded = decode(data)
    except LoopwrightError:
        return
    assert decoded.encode(decoded.text) == data


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\0\1", "not text"),
        (gzip.compress(b"- a criterion", mtime=0), "not text"),
        (b"\0" * 64, "not text"),
        (b"one NUL \0" + b" in a text" * 9, "not text"),
        (b"x" * 101, "larger than 100 bytes"),
    ],
)
def test_files_that_are_refused(tmp_path, data, message):
    (tmp_path / "file").write_bytes(data)
    with pytest.raises(LoopwrightError, match=message):
        read_text(tmp_path / "file", 100)


def test_reading_a_path(tmp_path):
    (tmp_path / "file").write_bytes("a\r\nb\rc".encode("utf-16"))
    assert read_text(tmp_path / "file", 14) == "a\nb\nc"
    for path, message in {".": "is a folder", "none": "does not exist", "file/x": "cannot be read"}.items():
        with pytest.raises(LoopwrightError, match=message):
            read_text(tmp_path / path, 100)


@pytest.mark.parametrize(
    ("head", "description"),
    [
        ("---name: x\ndescription: Plain\n---", "Plain"),
        ("\ufeff\r\n---\r\nName: x\r\nDESCRIPTION: Plain\r\n--- ", "Plain"),
        ("---\nname: x # short\ndescription: Use when: bug #1 is back\n---", "Use when: bug #1 is back"),
        ("---\ndescription: Runs on\nto here\nname: x\n---", "Runs on to here"),
        ("---\nname: x\ndescription:\n\tStarts: below\n---", "Starts: below"),
        ('---\nname: "x"\ndescription: "A" and "B" too\n---', '"A" and "B" too'),
        ('---\nname: x\ndescription: "Stray\n---', "Stray"),
        ("---\nname: x\ndescription: |\n  One\n  ---\n  Two\n---", "One\n---\nTwo"),
        ("---\nname: x\ndescription: Never closed\n", "Never closed"),
        ("My agent\n\n---\nname: x\ndescription: Below a title\n---", "Below a title"),
    ],
)
def test_front_matter_as_people_write_it(head, description):
    front = split_front_matter(f"{head}\n# Body\n\n---\nEnd")
    assert front.fields == {"name": "x", "description": description}
    assert front.body.strip() == "# Body\n\n---\nEnd"


@pytest.mark.parametrize("text", ["", "# Title\n", "---\n- a\n---\n", "Title\n---\nNote: this\n---\n"])
def test_a_rule_is_not_front_matter(text):
    front = split_front_matter(text)
    assert (front.present, front.fields, front.body) == (False, {}, text)


@settings(derandomize=True, deadline=None)
@given(st.lists(st.sampled_from([*"\n\n \"'[]{}|>&*!#-:?\\%\x07", "a: ", "tools: ", "model: ", "b"])))
def test_a_broken_field_spoils_no_other(parts):
    assert read_agent_file(f"---\nname: x\nother: {''.join(parts)}\n---\n", "unnamed").name == "x"


@pytest.mark.parametrize(
    ("line", "model", "tier"),
    [("Haiku", None, "grader"), ("opus", None, "expert"), ("inherit", None, None), ("my-id", "my-id", None)],
)
def test_an_agents_model(line, model, tier):
    agent = read_agent_file(f"---\nmodel: {line}\n---\nBe strict.\n", "verifier")
    assert (agent.name, agent.model, agent.tier, agent.prompt) == ("verifier", model, tier, "Be strict.")


@pytest.mark.parametrize(
    ("line", "tools", "read_only"),
    [
        ("color: red", None, False),
        ("tools: '*'", None, False),
        ("tools: []", (), True),
        ("tools: Read, Grep, WebFetch", (EDITOR, "read_output"), True),
        ("allowed-tools: Bash(git diff:*) Write", ("bash", EDITOR, "read_output"), False),
        ("tools:\n- Bash", ("bash", "read_output"), True),
        ("disallowedTools: [Write, Edit]", ("bash", EDITOR, "read_output"), True),
    ],
)
def test_an_agents_tools(line, tools, read_only):
    agent = read_agent_file(f"---\n{line}\n---\n", "x")
    assert (agent.tools, agent.read_only) == (tools, read_only)
