"""A test that lacks a name is told from one that fails."""

import pytest

from loopwright.domain.verify.guard.results import says_a_name_is_missing


@pytest.mark.parametrize(
    "line",
    [
        "ImportError: cannot import name 'sub' from 'calc'",
        "E   ModuleNotFoundError: No module named 'calc'",
        "NameError: name 'sub' is not defined",
        "AttributeError: module 'calc' has no attribute 'sub'",
        "AttributeError: 'Calc' object has no attribute 'sub'",
        "    TypeError: calc.sub is not a function",
        "TypeError [Error]: calc.sub is not a function",
        "TypeError: Calc is not a constructor",
        "Error: Cannot find module './calc'",
        "SyntaxError: The requested module './calc.js' does not provide an export named 'sub'",
        "error[E0425]: cannot find function `sub` in this scope",
        "./calc_test.go:6:5: undefined: Sub",
        "check.sh: 2: sub: not found",
    ],
)
def test_a_missing_name_is_recognised(line):
    assert says_a_name_is_missing(f"before\n{line}\nafter")


@pytest.mark.parametrize(
    "line",
    [
        "AssertionError: 'NameError: x' != ''",
        "AttributeError: 'NoneType' object has no attribute 'group'",
        "    except ImportError:",
        "Failed: DID NOT RAISE <class 'ImportError'>",
        "TypeError: Cannot read properties of undefined (reading 'a')",
        "ZeroDivisionError: division by zero",
    ],
)
def test_any_other_failure_is_not(line):
    assert not says_a_name_is_missing(line)
