"""What is kept of a check's output."""

import random
import re

import pytest

from loopwright.adapters.sandbox.process import as_text
from loopwright.domain.verify.output import as_shown, excerpt

LEFT_OUT = re.compile(r'\n\[… ([\d,]+) characters left out; .* read_output\(id="r", offset=(\d+)\) …\]\n')
FAILURES = {
    "pytest": ("____ {} ____", "=== short test summary info ==="),
    "unittest": ("FAIL: {} (m.C)", "Ran 9 tests in 1s"),
    "jest": ("  ● {}", "Test Suites: 1 failed"),
    "tap": ("not ok 1 - {}", "ok 2 - next"),
    "mocha": ("  1) {}", " "),
    "cargo": ("---- {} stdout ----", "failures:"),
    "go": ("--- FAIL: {} (0.00s)", "FAIL"),
}
ESCAPES = ["\x1b[31m", "\x1b[0m", "\x1b[38:5:1m", "\x1b[2K", "\x1b[?25l", "\x1b(B", "\x1b]0;t\x07", "\x1b7"]


def restored(kept, output):
    """Put back what each note says is left out, as a reader who follows the notes would."""
    return LEFT_OUT.sub(lambda note: output[int(note[2]) :][: int(note[1].replace(",", ""))], kept)


@pytest.mark.parametrize("runner", FAILURES)
def test_failures_are_kept_and_the_rest_can_be_read(runner):
    heading, closing = FAILURES[runner]
    for seed in range(25):
        chance = random.Random(seed)
        count = chance.choice([0, 1, 2, 5, 60])
        lines = ["first", *["." * 70] * chance.randrange(400)]
        for number in range(count):
            body = ["    some code"] * chance.choice([0, 3, 900])
            lines += [heading.format(f"test_{number}_"), *body, f"    reason {number}."]
        lines += [closing, *["a warning " * 7] * (chance.randrange(400) if closing.strip() else 0), "last"]
        raw = "".join(f"10%\r99%\r{line.join(chance.choices(ESCAPES, k=2))}\r\n" for line in lines)

        output = as_shown(raw)
        kept = excerpt(output, 8000, "r")

        assert output == "".join(f"{line}\n" for line in lines)
        assert len(kept) <= 8000 and restored(kept, output) == output, seed
        assert kept.startswith("first") and kept.endswith("last\n")
        for number in range(min(count, 5)):
            assert f"test_{number}_" in kept and f"reason {number}." in kept, seed


def test_any_output_fits_and_can_be_restored():
    pieces = [f"{text.format('a')}\n" for pair in FAILURES.values() for text in pair] + ["x" * 900, "\n"]
    for seed in range(200):
        chance = random.Random(seed)
        output, limit = "".join(chance.choices(pieces, k=chance.randrange(600))), chance.randrange(500, 9000)
        kept = excerpt(output, limit, "r")
        assert len(kept) <= limit and restored(kept, output) == output, seed


def test_an_agents_command_has_no_escape_codes_but_keeps_its_line_ends():
    assert as_text(b"\x1b[1;31mred\x1b[0m \x1b]8;;http://a\x1b\\link\x1b]8;;\x1b\\\r\n") == "red link\r\n"
