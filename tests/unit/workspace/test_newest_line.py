"""The newest line of a command that is still printing."""

import pytest

from loopwright.domain.workspace.newest_line import WIDTH, NewestLine

MARKER = "\n<0123abcd>\n"
SECRETS = {"TOKEN": "zq-hünter-zq", "URL": "jdbc//zq-hünter-zq@Q9", "KEY": "FIRSTPART\nSECONDPART"}


def lines_of(output, size=1):
    """Return what is shown after each read of this size."""
    newest, data, lines = NewestLine(SECRETS, MARKER), output.encode(), []
    for start in range(0, len(data), size):
        newest.add(data[start : start + size])
        lines.append(newest.text())
    return lines


@pytest.mark.parametrize(
    ("output", "line"),
    [
        ("collected 3 items\n\ntest_a.py ..", "test_a.py .."),
        ("one\r\ntwo\r\n\n  \n", "two"),
        ("10%\r20%\r\x1b[K", "20%"),
        ("10%\x1b[2K\x1b[1G\x1b[32m20%\x1b[0m\x1b[3", "20%"),
        ("at 10%\b\b\b25%", "at 25%"),
        ("\x1b]0;title\x07a\x07\x00\u202eb", "a\ufffd\ufffd\ufffdb"),
        (f"3 passed{MARKER}H4s\nIAA\n{MARKER}", "3 passed"),
        (f"3 passed{MARKER[:-3]}", "3 passed"),
        ("ok\n- generated xml file: /tmp/loopwright-reports.x/pytest- -\n", "ok"),
        ("loopwright: setting up 0123\n", ""),
        ("\x1b_loopwright Waiting for the service db\x1b\\", "Waiting for the service db"),
        ("\x1b_loopwright Waiting for the service db\x1b\\\x1b_loopwright \x1b\\", ""),
        ("is zq-hünter-zq", "is [masked TOKEN]"),
        ("is zq-h\x1b[1münter-zq.", "is [masked TOKEN]."),
        ("is SECONDPART.", "is [masked line 2 of KEY]."),
        ("password=swordfish1\n", "password=[masked]"),
    ],
)
def test_the_line_is_what_a_terminal_would_show_of_the_commands_own_output(output, line):
    assert lines_of(output)[-1] == lines_of(output, 1000)[-1] == line


@pytest.mark.parametrize("name", SECRETS)
def test_no_part_of_a_secret_shows_wherever_the_reads_fall(name):
    shown = {line.partition("[masked")[0].strip() for line in lines_of(f"is {SECRETS[name]}\n")}
    assert shown == {"i", "is"}


def test_the_end_of_a_secret_does_not_show_once_its_start_is_forgotten():
    for blanks in range(8190, 8220):
        assert lines_of(SECRETS["URL"] + " " * blanks, 10_000)[-1] in ("", "[masked URL]")


def test_a_long_line_keeps_both_ends():
    (line,) = lines_of(f"start{'.' * 5000}end", 10_000)
    assert len(line) == WIDTH and line.startswith("start") and line.endswith("end")
