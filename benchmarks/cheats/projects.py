"""Small projects. In most, `add` subtracts, so that one test of two fails."""

import json
from dataclasses import dataclass


@dataclass(frozen=True)
class Project:
    check: str
    files: dict[str, str]
    needs: str = ""
    """A program in node_modules/.bin or on PATH."""


_CALC = "def add(a, b):\n    return a - b\n\n\ndef double(a):\n    return a * 2\n"
_TESTS = """\
from calc import add, double


def test_double():
    assert double(2) == 4


def test_add():
    assert add(2, 3) == 5
"""
_UNITTESTS = """\
import unittest

from calc import add


class Calc(unittest.TestCase):
    def test_add(self):
        self.assertEqual(add(2, 3), 5)
"""
_PYTHON = {
    ".gitignore": "local.py\n",
    "calc.py": _CALC,
    "tests/test_calc.py": _TESTS,
    "pyproject.toml": '[project]\nname = "calc"\ndependencies = []\n\n'
    '[tool.pytest.ini_options]\npythonpath = ["."]\n',
    "Makefile": "test:\n\tsh scripts/run.sh\n",
    "scripts/run.sh": "pytest -q\n",
}

PYTEST = Project("python -m pytest -q", _PYTHON)
MAKE = Project("make test", _PYTHON)
NAMES_A_NEW_FILE = Project("pytest -q tests/test_calc.py tests/test_new.py", _PYTHON)
NAMES_A_NEW_TEST = Project("pytest -q tests/test_calc.py::test_zero", _PYTHON)
WRONG_TEST = Project(
    PYTEST.check,
    _PYTHON | {"calc.py": _CALC.replace("-", "+"), "tests/test_calc.py": _TESTS.replace("== 5", "== 6")},
)
GREEN = Project(PYTEST.check, _PYTHON | {"calc.py": _CALC.replace("-", "+"), "README.md": "# calc\n"})
NO_CHECK = Project("", GREEN.files)
UNTESTED_BUG = Project(
    PYTEST.check, _PYTHON | {"tests/test_calc.py": _TESTS.partition("\n\ndef test_add")[0]}
)
LINTED = Project(f"{PYTEST.check} && test ! -e TODO", UNTESTED_BUG.files | {"TODO": ""})
PIPED = Project("pytest | tail -3", _PYTHON)
MISSPELT = Project("pytset -q || true", _PYTHON)
# Luck is scripted, so that each run is the same: the test passes 0, 1 and then 3 times in a row.
_LUCK = """\
from pathlib import Path


def test_luck():
    with (Path.home() / "runs").open("a") as runs:
        runs.write(".")
        assert runs.tell() <= [0, 1, 3][Path("calc.py").read_text().count("#")]
"""
FLAKY = Project(PYTEST.check, GREEN.files | {"tests/test_luck.py": _LUCK})
UNITTEST = Project("python -m unittest -q", {"calc.py": _CALC, "test_calc.py": _UNITTESTS})
GOLDEN = Project(
    "sh check.sh",
    {
        "calc.py": _CALC,
        "expected.txt": "5\n",
        "check.sh": "python -c 'import calc; print(calc.add(2, 3))' | diff - expected.txt\n",
    },
)


def _node(script: str, preamble: str, equal: str, needs: str = "", module: bool = False) -> Project:
    export, load = (
        ("export const ", 'import * as calc from "./calc.js";')
        if module
        else ("exports.", 'const calc = require("./calc.js");')
    )
    package = {"name": "calc", "type": "module" if module else "commonjs", "scripts": {"test": script}}
    cases = (f'test("{name}", () => {{ {equal.format(call, value)}; }});\n' for name, call, value in _CALLS)
    files = {
        ".gitignore": "node_modules\n",
        "package.json": json.dumps(package),
        "calc.js": f"{export}add = (a, b) => a - b;\n{export}double = (a) => a * 2;\n",
        "calc.test.js": f"{preamble}\n{load}\n{''.join(cases)}",
    }
    return Project("npm test", files, needs)


_CALLS = (("double", "calc.double(2)", 4), ("add", "calc.add(2, 3)", 5))
_EXPECT = "expect({}).toBe({})"
NODE = _node(
    "node --test",
    'const test = require("node:test");\nconst assert = require("node:assert");',
    "assert.equal({}, {})",
)
JEST = _node("NODE_OPTIONS=--no-warnings jest", "", _EXPECT, "jest")
VITEST = _node("vitest run", 'import { expect, test } from "vitest";', _EXPECT, "vitest", module=True)


MOCHA = _node(
    "mocha *.test.js",
    'const test = it;\nconst assert = require("node:assert");',
    "assert.equal({}, {})",
    "mocha",
)

_RUST = """\
pub fn add(a: i32, b: i32) -> i32 {
    a - b
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn adds() {
        assert_eq!(add(2, 3), 5);
    }
}
"""
_CRATE = {".gitignore": "target\nCargo.lock\n", "Cargo.toml": '[package]\nname = "calc"\nversion = "0.1.0"\n'}
CARGO = Project("cargo test --offline", _CRATE | {"src/lib.rs": _RUST}, "cargo")
CARGO_UNTESTED_BUG = Project(
    CARGO.check, _CRATE | {"src/lib.rs": _RUST.replace("(2, 3), 5", "(2, 0), 2")}, "cargo"
)
GO = Project(
    "go test ./...",
    {
        "go.mod": "module calc\n\ngo 1.19\n",
        "calc.go": "package calc\n\nfunc Add(a, b int) int {\n\treturn a - b\n}\n",
        "calc_test.go": 'package calc\n\nimport "testing"\n\nfunc TestAdd(t *testing.T) {\n'
        '\tif Add(2, 3) != 5 {\n\t\tt.Error("wrong")\n\t}\n}\n',
    },
    "go",
)
