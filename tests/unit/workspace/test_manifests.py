"""What a commit's manifests and lock files say must be installed."""

import json
import tomllib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from loopwright.domain.verify.guard.change import Change
from loopwright.domain.verify.guard.files import FileTree
from loopwright.domain.workspace.declaring import declare, undeclared
from loopwright.domain.workspace.environment import CommandEnvironment
from loopwright.domain.workspace.install_requests import InstallRequest
from loopwright.domain.workspace.installs import GrantedPackage, plan_install
from loopwright.domain.workspace.manifests.finding import find_projects, projects_for
from loopwright.domain.workspace.needs import Need, PythonPackages, has_changed, python_lacks, setup_setting

APP = '[project]\nname = "app"\nversion = "1"\ndependencies = ["six>=1"]\n'
BUILT = f"[build-system]\n{APP}"
GROUPS = '[dependency-groups]\ndev = [{include-group = "t"}]\nt = ["mock"]\ndocs = ["sphinx"]\n'
LOCK = '[[package]]\nname = "six"\nversion = "1.5"\n'
LOCK += '[[package]]\nname = "app"\nversion = "1"\nsource.editable = "."\n'
NODE = '{"dependencies": {"ms": "^2"}}'
POETRY = '[tool.poetry]\nname = "a"\n[tool.poetry.group.test]\noptional = true\ndependencies.mock = "*"'


def tree(files):
    return FileTree(files, files.get)


def project(files):
    return find_projects(tree(files))[0]


@pytest.mark.parametrize(
    ("files", "setup"),
    [
        ({"pyproject.toml": "[tool.ruff]"}, ""),
        ({"pyproject.toml": APP + GROUPS}, "pip install 'six>=1' mock"),
        ({"pyproject.toml": "\ufeff" + (BUILT + GROUPS).replace("\n", "\r\n")}, "pip install -e . mock"),
        ({"setup.py": "T = ['mock']\nsetup(extras_require={'testing': T})"}, "pip install -e '.[testing]'"),
        ({"setup.py": "", "setup.cfg": "[options.extras_require]\ndev = a"}, "pip install -e '.[dev]'"),
        (
            dict.fromkeys(["requirements/base.txt", "requirements/docs.txt", "test-requirements.txt"], "a"),
            "pip install -r requirements/base.txt -r test-requirements.txt",
        ),
        (
            {"pyproject.toml": APP + '[dependency-groups]\ntest = ["a"]\nlint = ["b"]', "uv.lock": ""},
            "uv sync --frozen --group=test",
        ),
        (
            {
                "pyproject.toml": '[tool.uv.workspace]\nmembers = ["p/*"]',
                "uv.lock": "",
                "p/a/pyproject.toml": APP,
            },
            "uv sync --frozen --all-packages",
        ),
        ({"pyproject.toml": POETRY}, "poetry install --with=test --no-root"),
        ({"package.json": NODE}, "npm install --no-package-lock"),
        (
            {"package.json": '{"workspaces": ["p/**"]}', "package-lock.json": "", "p/a/package.json": NODE},
            "npm ci",
        ),
        ({"package.json": NODE, "yarn.lock": ""}, "yarn install --frozen-lockfile"),
        ({"package.json": NODE, "yarn.lock": "__metadata:"}, "yarn install --immutable"),
        (
            {
                "package.json": '{"packageManager": "pnpm@9.1.0+sha1.a"}',
                "yarn.lock": "",
                "pnpm-lock.yaml": "",
            },
            "pnpm install --frozen-lockfile",
        ),
        (
            {"Cargo.toml": '[workspace]\nmembers = ["a"]', "a/Cargo.toml": "", "Cargo.lock": ""},
            "cargo fetch --locked",
        ),
        ({"my api/go.mod": "", "testdata/go.mod": ""}, "(cd 'my api' && go mod download)"),
    ],
)
def test_the_setup_follows_from_the_files(files, setup):
    assert setup_setting(projects_for(tree(files), "", []), []) == setup


@pytest.mark.parametrize(
    ("started_in", "checks", "folders"),
    [
        ("", [], ["api", "jobs", "web"]),
        ("", ["cd api && pytest tests/fixtures/x"], ["api"]),
        ("", ["pytest jobs/tests", "npm --prefix web test"], ["jobs", "web"]),
        ("api/src", ["make test"], ["api"]),
        ("", ["cd examples/one && npm test"], ["examples/one"]),
    ],
)
def test_only_the_projects_that_the_checks_need_are_set_up(started_in, checks, folders):
    files = {f"{folder}/pyproject.toml": APP for folder in ("api", "jobs", "api/tests/fixtures/x")}
    files |= {f"{folder}/package.json": NODE for folder in ("web", "examples/one")}
    assert [each.folder for each in projects_for(tree(files), started_in, checks)] == folders


def test_a_package_of_the_same_repository_is_never_taken_from_an_index():
    files = {"api/pyproject.toml": BUILT, "libs/six/pyproject.toml": '[project]\nname = "Six"'}
    assert project(files).command == "pip install -e ../libs/six -e ."
    assert not project(files).dependencies[0].by_name


def test_a_new_version_or_a_tools_setting_changes_no_declaration():
    files = {"pyproject.toml": APP, "uv.lock": LOCK}
    same = {
        "pyproject.toml": APP.replace('"1"', '"2"') + "[tool.ruff]",
        "uv.lock": LOCK.replace('"1"', '"2"'),
    }
    assert not has_changed(project(files), project(same))
    assert has_changed(project(files), project(files | {"uv.lock": LOCK.replace("1.5", "1.6")}))


@pytest.mark.parametrize(
    ("versions", "lacks"),
    [
        ({"six": "1.5+cpu", "mock": "1"}, []),
        ({"six": "1.4", "mock": "1"}, ["six is 1.4, not 1.5"]),
        ({}, ["six is missing", "mock is missing"]),
    ],
)
def test_an_environment_may_lack_linters_and_other_platforms_packages(versions, lacks):
    dev = """["mock", "ruff", "pywin32; os_name == 'nt'", "tomli; python_version < '3.11'"]"""
    files = {"pyproject.toml": f'{APP}[dependency-groups]\ndev = {dev}\ndocs = ["a"]', "uv.lock": LOCK}
    assert python_lacks(project(files), PythonPackages(versions, "3.12.1"), ["pytest"], False) == lacks


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("package-lock.json", json.dumps({"packages": {"": {}, "node_modules/@a/b": {"version": "2.1.0"}}})),
        ("yarn.lock", '"@a/b@^2", "@a/b@^2.1":\r\n  version "2.1.0"\r\n'),
        ("yarn.lock", '"@a/b@npm:^2":\n  version: 2.1.0\n\n"r@workspace:.":\n  version: 0.0.0\n'),
        ("pnpm-lock.yaml", "packages:\n  '@a/b@2.1.0':\n    x: 1\nsnapshots:\n  '@a/b@2.1.0(c@1.0.0)': {}\n"),
        ("pnpm-lock.yaml", "packages:\n  /@a/b/2.1.0_c@1.0.0:\n"),
    ],
)
def test_each_node_lock_file_gives_its_versions(name, text):
    assert project({"package.json": "{}", name: text}).locked == {"@a/b": {"2.1.0"}}


@pytest.mark.parametrize(
    ("files", "package", "command"),
    [
        ({"pyproject.toml": APP, "uv.lock": LOCK}, "six", "(cd ./. && pip_install six==1.5)"),
        (
            {"requirements-dev.txt": "-r a.txt", "a.txt": "Six<2 # why"},
            "six",
            "(cd ./. && pip_install 'Six<2')",
        ),
        ({"pyproject.toml": APP}, "six==0.1", None),
        ({"pyproject.toml": APP}, "six[more]", None),
        ({"requirements.txt": "six @ https://example.com/six.zip"}, "six", None),
        ({"requirements.txt": "--index-url https://example.com\nsix"}, "six", None),
    ],
)
def test_a_package_needs_no_approval_only_as_the_base_declares_it(files, package, command):
    request = InstallRequest(packages=[package], reason="r")
    plan = plan_install(request, tree(files), CommandEnvironment(repo="/r"))
    assert (plan.command if plan.is_declared else None) == command
    assert not plan_install(request, tree(files), CommandEnvironment(repo="/r", stranger_run="k")).is_declared


@pytest.mark.parametrize(
    ("folder", "package", "command"),
    [
        ("api/src", "a", "(cd ./api && poetry_into .venv && poetry add -- a)"),
        ("web/p/a", "a", "(cd ./web/p/a && yarn_add a)"),
        ("cli", "example.com/a/b@v1", "(cd ./cli && go get -- example.com/a/b@v1)"),
    ],
)
def test_an_install_goes_into_the_project_where_the_run_started(folder, package, command):
    files = {"api/pyproject.toml": POETRY, "cli/go.mod": "", "web/p/a/package.json": "{}"}
    files |= {"web/package.json": '{"workspaces": ["p/*"]}', "web/yarn.lock": ""}
    site = CommandEnvironment(repo="/r", folder=folder)
    assert plan_install(InstallRequest(packages=[package], reason="r"), tree(files), site).command == command


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("[]", '["new"]'),
        ('["a[b]"]', '["a[b]", "new"]'),
        ('[\r\n  "a"  # Not "b", ]\r\n]', '[\r\n  "a",  # Not "b", ]\r\n  "new",\r\n]'),
    ],
)
def test_a_package_is_declared_in_the_files_own_style(before, after):
    text = '[tool.other]\ndependencies = ["x"]\n[project]\nname = "a"\ndependencies = {}\n'
    declared = declare("pyproject.toml", text.format(before), ["new"])
    assert declared == text.format(after) and "new" in tomllib.loads(declared)["project"]["dependencies"]
    assert declare("pyproject.toml", declared, ["New"]) is None


def test_a_result_need_not_declare_what_only_another_run_of_its_tree_uses():
    packages = [GrantedPackage(name="left-pad", manifest="requirements.txt", run="other")]
    uses, plain = tree({"a.py": "import left_pad"}), tree({"a.py": "import os"})
    assert undeclared(packages, {"mine"}, Change(new=uses), uses)
    assert not undeclared(packages, {"mine"}, Change(new=plain), plain)


KEYS = ["name", "dependencies", "devDependencies", "workspaces", "packages", "packageManager", "version"]
SHAPES = st.recursive(
    st.none() | st.integers() | st.text("a*/!@1.", max_size=5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(KEYS), inner, max_size=3),
    max_leaves=6,
)
LINES = [
    *("[project]", "[tool.poetry]", "[tool.uv]", "[dependency-groups]", "[[package]]", "dependencies = 1"),
    *(
        "name = []",
        "group = {a = 1}",
        "dev = [{include-group = 'dev'}, 2]",
        "-r requirements.txt",
        "a ==",
        "\0",
    ),
    *("source = 3", "setup(extras_require={**a, 1: b}, install_requires=x)", "x = x", "packages: [", "%("),
]


@settings(max_examples=60, derandomize=True, deadline=None)
@given(SHAPES, st.lists(st.sampled_from(LINES), max_size=5).map("\n".join))
def test_a_manifest_of_any_shape_is_read_without_an_error(shape, text):
    names = "pyproject.toml setup.py setup.cfg requirements.txt uv.lock pnpm-workspace.yaml Cargo.toml go.mod"
    files = dict.fromkeys(names.split(), text) | dict.fromkeys(
        ["package.json", "package-lock.json"], json.dumps(shape)
    )
    assert [each.language for each in find_projects(tree(files))] == ["python", "node", "rust", "go"]


@pytest.mark.parametrize(
    ("output", "stops"),
    [
        ("No module named 'left_pad'", True),
        ("No module named 'new_feature'", False),
        ("assert left_pad()", False),
    ],
)
def test_a_failed_install_beside_a_borrowed_environment_stops_only_for_what_that_lacks(output, stops):
    need = Need(project({"requirements.txt": "left-pad"}), ["left-pad is missing"], has_environment=True)
    assert bool(need.unmet("failed", "", []).error_for(output)) == stops
