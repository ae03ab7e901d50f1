"""Which command a project's files point to, when a run is given no check."""

import json

import pytest

from loopwright.domain.verify.guard.files import FileTree
from loopwright.domain.workspace.evident_checks import evident_checks

PYTEST, UNITTEST = "def test_it():\n    pass\n", "import unittest\n"
PYTHON = {"pyproject.toml": "", "tests/test_a.py": PYTEST}


def node(test="vitest", **more):
    return {"package.json": json.dumps({"scripts": {"test": test}, **more})}


def under(folder, files):
    return {f"{folder}/{path}": text for path, text in files.items()}


def commands(files, folder=""):
    return [
        each.command for each in evident_checks(FileTree(files, lambda path: files.get(path, "")), folder)
    ]


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (PYTHON, ["python3 -m pytest"]),
        ({"test_a.py": PYTEST}, ["python3 -m pytest"]),
        ({"test_a.py": UNITTEST}, ["python3 -m unittest"]),
        ({"setup.py": "", "tests/test_a.py": UNITTEST}, ["python3 -m unittest discover -s tests"]),
        ({"setup.py": "", "tests/__init__.py": "", "tests/test_a.py": UNITTEST}, ["python3 -m unittest"]),
        ({"tox.ini": "deps = pytest", "tests/test_a.py": UNITTEST}, ["python3 -m pytest"]),
        ({"manage.py": "", "shop/tests.py": "from django.test import TestCase"}, ["python3 manage.py test"]),
        (node(), ["npm test"]),
        (node() | {"yarn.lock": ""}, ["yarn test"]),
        (node(packageManager="pnpm@9.1.0"), ["pnpm test"]),
        ({"package.json": "\ufeff" + node()["package.json"]}, ["npm test"]),
        (node("jest --watchAll=false"), ["npm test"]),
        (node("react-scripts test"), ["CI=true npm test"]),
        ({"package.json": '{"workspaces": ["a"]}'}, ["npm test --workspaces --if-present"]),
        ({"package.json": "{}", "pnpm-workspace.yaml": ""}, ["pnpm -r test"]),
        ({"package.json": '{"name": "a"}', "a.test.js": "require('node:test')"}, ["node --test"]),
        ({"Cargo.toml": "[package]"}, ["cargo test"]),
        ({"Cargo.toml": "[workspace]", "a/Cargo.toml": ""}, ["cargo test --workspace"]),
        ({"go.mod": ""}, ["go test ./..."]),
        ({"Makefile": "all:\n\tcc a.c\ntest: all\n\t./a.out\n"}, ["make test"]),
        ({"Makefile": "test:\n\tdocker run x\n", "go.mod": ""}, ["go test ./..."]),
        (PYTHON | node(), ["python3 -m pytest", "npm test"]),
        (
            under("backend", PYTHON) | under("web", node()) | under("examples/a", node()),
            ["cd backend && python3 -m pytest", "cd web && npm test"],
        ),
    ],
)
def test_the_evident_command(files, expected):
    assert commands(files) == expected


@pytest.mark.parametrize(
    "files",
    [
        {"README.md": ""},
        {"pyproject.toml": "[tool.pytest]", "a.py": ""},
        {"scripts/test_camera.py": PYTEST},
        {"test_camera.py": "print('smile')"},
        node('echo "Error: no test specified" && exit 1'),
        node("echo none yet"),
        node("jest --watch"),
        {"package.json": "{broken"},
        {"package.json": '{"scripts": []}'},
        {"Makefile": "test := 1\n"},
        {f"day{number}/go.mod": "" for number in range(25)},
    ],
)
def test_nothing_is_evident(files):
    assert commands(files) == []


def test_the_project_of_the_starting_folder_is_chosen():
    files = node("turbo test") | {"pnpm-lock.yaml": ""} | under("pkg/api", PYTHON) | under("pkg/web", node())
    assert commands(files, "pkg/api/tests") == ["cd pkg/api && python3 -m pytest"]
    assert commands(files, "pkg/web") == ["cd pkg/web && pnpm test"]
    assert commands(files, "pkg") == ["cd pkg/api && python3 -m pytest", "cd pkg/web && pnpm test"]
    assert commands(files, "docs") == commands(files) == ["pnpm test"]
