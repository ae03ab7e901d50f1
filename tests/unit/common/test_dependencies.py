"""pyproject.toml declares the packages that the code imports, and no others."""

import ast
import sys
import tomllib
from functools import cache
from importlib.metadata import packages_distributions
from pathlib import Path

from harness import CHECKOUT
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import loopwright

PACKAGE = Path(loopwright.__file__).parent
PROJECT = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]

NEEDED_WITHOUT_AN_IMPORT = {
    "opentelemetry-exporter-otlp-proto-grpc": "It is loaded by name, if the user chooses this protocol.",
    "opentelemetry-exporter-otlp-proto-http": "It is loaded by name, if the user chooses this protocol.",
    "psycopg": "SQLAlchemy loads it for a PostgreSQL URL.",
    "python-multipart": "Starlette loads it to read a form.",
    "tzdata": "zoneinfo reads it where the system has no time zone database.",
}
# Several distributions share each of these packages, so its name alone does not tell them apart.
SHARED_PACKAGES = {
    "opentelemetry.sdk": "opentelemetry-sdk",
    "opentelemetry.proto": "opentelemetry-proto",
    "opentelemetry": "opentelemetry-api",
    "pydantic_monty": "pydantic-monty",
}


def declared(*extras):
    lines = PROJECT["dependencies"] + [
        line for name in extras for line in PROJECT["optional-dependencies"][name]
    ]
    return {canonicalize_name(Requirement(line).name) for line in lines} - {"loopwright"}


def modules_imported_by(file):
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield node.module


@cache
def installed():
    return packages_distributions()


def distribution_of(module):
    """A module that is not installed stands for itself, so that it is reported as undeclared."""
    shared = (name for prefix, name in SHARED_PACKAGES.items() if module.startswith(prefix))
    top = module.partition(".")[0]
    return canonicalize_name(next(shared, None) or installed().get(top, [top])[0])


def imported_by(files, own):
    modules = {module for file in files for module in modules_imported_by(file)}
    ignored = {*sys.stdlib_module_names, "loopwright", *own}
    return {distribution_of(module) for module in modules if module.partition(".")[0] not in ignored}


def test_the_source_imports_exactly_what_is_declared():
    # Each child is searched on its own, because `rglob` does not enter the folders that are symlinks.
    files = [*PACKAGE.glob("*.py"), *(file for child in PACKAGE.iterdir() for file in child.rglob("*.py"))]
    for_users = declared(*PROJECT["optional-dependencies"].keys() - {"dev"})
    assert imported_by(files, own=()) | NEEDED_WITHOUT_AN_IMPORT.keys() == for_users


def test_the_tests_import_only_what_is_declared():
    files = list((CHECKOUT / "tests").rglob("*.py"))
    own = {
        "benchmarks",
        *(part for file in files for part in file.relative_to(CHECKOUT).with_suffix("").parts),
    }
    assert imported_by(files, own) - declared("dev") == set()


def test_every_dependency_is_pinned():
    lines = (CHECKOUT / "infra" / "constraints.txt").read_text().splitlines()
    assert declared("dev") - {canonicalize_name(line.partition("==")[0]) for line in lines} == set()
