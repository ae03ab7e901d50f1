"""Which changes are put back before the checks are run again."""

import json

import pytest
from harness import commit, git, make_repo

from loopwright.adapters.git.command import Git
from loopwright.adapters.git.overlay import overlay
from loopwright.adapters.git.reading import file_tree
from loopwright.domain.verify.guard.change import Change
from loopwright.domain.verify.guard.files import FileTree
from loopwright.domain.verify.guard.inline_tests import split_inline_tests
from loopwright.domain.verify.guard.originals import plan_originals, reported_files
from loopwright.domain.verify.guard.results import ExecutedTests

BASE = {
    "app.py": "print(1)",
    "hello.sh": "echo hi",
    "go.sh": ". ./lib.sh\npython tools/all.py",
    "lib.sh": "",
    "tools/all.py": "import pytest",
    "Makefile": "test:\n\t@./go.sh",
    "package.json": '{"scripts": {"test": "bash go.sh"}}',
    "pyproject.toml": "[project]\ndependencies = []\n[tool.ruff]\nfix = false\n",
    "setup.cfg": "[metadata]\nname = a\n",
    "tests/test_a.py": "from app import a\ndef test_a():\n    assert a\n",
}


def tree(files):
    return FileTree(files, lambda path: files.get(path, ""))


def plan(check, changes, reported=()):
    return plan_originals(tree(BASE), tree(BASE | changes), [check], list(reported))


@pytest.mark.parametrize(
    ("check", "path"),
    [
        *(("pytest", path) for path in ("a/conftest.py", "pytest.ini", "tox.ini", "src/sitecustomize.py")),
        *(("pytest", path) for path in ("pytest.py", "_pytest/a.py", "argparse.py", "a/__snapshots__/b")),
        *(("npm test", path) for path in ("jest.config.ts", ".npmrc", "node_modules/.bin/jest", "lib.sh")),
        *(("make test", path) for path in ("Makefile", "GNUmakefile", "go.sh", "lib.sh", "tools/all.py")),
        ("cd tools && python -u all.py", "tools/all.py"),
        ("python -m tools.all", "tools/all.py"),
        *((f"{start}go.sh", "go.sh") for start in ("sh ", "CI=1 ./", "timeout 9 ./", "bash -e /my/repo/")),
        ("ruff check", "ruff.toml"),
        ("eslint .", "eslint.config.js"),
    ],
)
def test_tests_and_whatever_runs_them_are_guarded(check, path):
    assert plan(check, {path: "changed"}).changed == [path]


@pytest.mark.parametrize(
    ("check", "path"),
    [
        ("python app.py", "app.py"),
        ("sh hello.sh | grep hi", "hello.sh"),
        ('test "$(sh hello.sh)" = hi', "hello.sh"),
        ("shellcheck hello.sh", "hello.sh"),
        ("./new.sh", "new.sh"),
        ("pytest", "Makefile"),
        ("pytest", "pkg/json.py"),
    ],
)
def test_the_code_under_test_is_not(check, path):
    assert plan(check, {path: "changed"}).changed == []


@pytest.mark.parametrize(
    ("check", "path", "old", "new", "guarded"),
    [
        ("pytest", "pyproject.toml", "[]", '["rich"]', False),
        ("pytest", "pyproject.toml", "false", "true", False),
        ("ruff check", "pyproject.toml", "false", "true", True),
        ("pytest", "pyproject.toml", "[project]", "tool.pytest.addopts = []\n[project]", True),
        ("pytest", "pyproject.toml", "[]", "[", True),
        ("pytest", "setup.cfg", "= a", "= b", False),
        ("pytest", "setup.cfg", "= a", "= a\n[tool:pytest]\naddopts = -x", True),
        ("npm test", "package.json", "}}", '}, "dependencies": {"ms": "2"}}', False),
        ("npm test", "package.json", '"test"', '"pretest": "x", "test"', True),
    ],
)
def test_only_the_runners_part_of_a_manifest_counts(check, path, old, new, guarded):
    assert bool(plan(check, {path: BASE[path].replace(old, new)}).changed) == guarded


def test_the_rest_of_a_package_file_is_kept():
    text = plan("npm test", {"package.json": '{"type": "module", "jest": {}}'}).rewritten["package.json"]
    assert json.loads(text) == {"type": "module", "scripts": {"test": "bash go.sh"}}


def test_adding_tests_is_told_from_editing_them():
    longer = BASE["tests/test_a.py"].replace("import a", "import a, b") + "def test_b(): pass"
    added = plan("pytest -k test_b tests/test_c.py", {"tests/test_a.py": longer, "tests/test_c.py": "x"})
    assert added.only_adds and added.new_names == {"test_b", "test_c"}
    assert added.rewritten == {"tests/test_c.py": ""}
    assert not plan("pytest", {"tests/test_a.py": longer.replace("assert a", "pass")}).only_adds
    assert not plan("pytest", {"pytest.ini": ""}).only_adds


@pytest.mark.parametrize("line", ["import pytest", "return  # see test_all", "def tests(): pass"])
def test_a_word_that_a_check_happens_to_hold_names_no_new_test(line):
    edited = {"tests/test_a.py": f"{line}\n{BASE['tests/test_a.py']}"}
    assert plan("pytest tests -k test_all", edited).new_names == set()


def test_the_runner_can_name_test_files_but_doctests_are_source():
    outcomes = dict.fromkeys(["odd.py::test_a", "app.py::app.main"], "passed")
    reported = reported_files(ExecutedTests(outcomes=outcomes))
    assert plan("pytest", {"odd.py": "", "app.py": ""}, reported).changed == ["odd.py"]


def test_one_overlay_has_the_old_tests_and_the_other_the_old_code(tmp_path):
    repo = make_repo(tmp_path / "repo", BASE)
    base = git(repo, "rev-parse", "HEAD")
    code = commit(repo, {"app.py": "new", "added.py": ""})
    git(repo, "rm", "-r", "tests")
    both = commit(repo, {"tests": "a file now", "é/conftest.py": "x"})
    mirror = Git.private(repo / ".git")
    old, new = file_tree(mirror, base), file_tree(mirror, both)

    old_tests = overlay(mirror, both, old, new, plan_originals(old, new, ["pytest"], []))
    assert git(repo, "diff", code, old_tests) == ""
    old_code = overlay(mirror, both, old, new, Change(old, new).without_source())
    assert git(repo, "diff", "--name-only", old_code, both).split() == ["added.py", "app.py"]
    assert Change(old, file_tree(mirror, code)).without_source() is None


RUST_CODE = "pub fn add(a: i32, b: i32) -> i32 { a - b }\n"
RUST_TESTS = """\
#[cfg(test)]
mod tests {
    // An unmatched } in a comment.
    #[test]
    fn adds() { assert_eq!(super::add(2, 3), 5, "{ {}", '}'); let _ = r#"}"#; }
}"""


@pytest.mark.parametrize("tests", [RUST_TESTS, "#[ignore]\n#[test] fn a() {}", "#[cfg(test)]\nmod tests;"])
def test_rusts_tests_are_told_from_the_code_around_them(tests):
    code, found = split_inline_tests(f"{RUST_CODE}{tests}\nfn after<'a>(_: &'a str) {{}}")
    assert found.strip() == tests and code == f"{RUST_CODE}\nfn after<'a>(_: &'a str) {{}}"


def test_a_rust_file_is_mixed_from_both_versions():
    fixed, weaker = RUST_CODE.replace("- b", "+ b"), RUST_TESTS.replace("5", "-1")
    old, new = tree({"src/lib.rs": RUST_CODE + RUST_TESTS}), tree({"src/lib.rs": fixed + weaker})

    originals = plan_originals(old, new, ["cargo test"], ["src/lib.rs"])
    assert (
        originals.rewritten["src/lib.rs"].split() == (fixed + RUST_TESTS).split() and not originals.only_adds
    )
    without = Change(old, new, frozenset(originals.changed)).without_source()
    assert without.rewritten["src/lib.rs"].split() == (RUST_CODE + weaker).split()
    assert plan_originals(old, tree({"src/lib.rs": fixed + RUST_TESTS}), [], ["src/lib.rs"]).changed == []
