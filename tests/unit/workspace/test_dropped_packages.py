"""Checks run without the Python packages that a commit has stopped declaring."""

import os
import venv

import pytest
from activity_steps import make
from harness import commit, git

from loopwright.domain.runs.requests import VerifyRequest
from loopwright.domain.verify.guard.files import FileTree
from loopwright.domain.verify.verdicts import Verification
from loopwright.domain.workspace.dropped import Distribution, redeclared
from loopwright.domain.workspace.manifests.finding import find_projects

CHECK = {"checks": ["python app.py"], "flaky_reruns": 0}
INSTALLED = {"web": ["urls"], "urls": [], "dates": [], "idle": []}
DECLARED = "web\nurls\ndates\nidle\n"
APP = """
import importlib.metadata, web, urls
__import__("dates")
for each in importlib.metadata.entry_points(group="plugins"):
    each.load()
"""


def python_project(repo, environment):
    venv.create(environment, symlinks=True)
    site = next(environment.glob("lib/*/site-packages"))
    for name, requires in INSTALLED.items():
        (record := site / f"{name}-1.dist-info").mkdir()
        (site / f"{name}.py").write_text("".join(f"import {each}\n" for each in requires))
        headers = [f"Name: {name}", "Version: 1", *(f"Requires-Dist: {each}" for each in requires)]
        (record / "METADATA").write_text("\n".join(headers))
        (record / "RECORD").write_text(f"{name}.py,,\n")
        (record / "entry_points.txt").write_text(f"[plugins]\n{name} = {name}\n")
    commit(repo, {".gitignore": ".venv\n__pycache__\n", "requirements.txt": DECLARED, "app.py": APP})
    return site


async def gaps(activities, verdict):
    def read(tx):
        criteria = tx.blobs.load(verdict.evidence, Verification).criteria
        return next(tx.blobs.text(each.check.output) for each in criteria if each.check)

    return await activities.store.read(read)


async def test_a_maker_may_drop_only_the_packages_that_the_checks_do_without(activities):
    site = python_project(activities.repo, activities.repo / ".venv")
    before = sorted(site.iterdir())

    run, work = await make(activities, "sed -i /dates/d requirements.txt", **CHECK)
    verdict = await run.check(work.commit)
    assert verdict.outcome == "gaps" and "no longer lead to: dates" in await gaps(activities, verdict)

    run, work = await make(activities, "printf 'web\ndates\n' > requirements.txt", **CHECK)
    assert (await run.check(work.commit)).outcome == "unverified"
    assert sorted(site.iterdir()) == before


async def test_the_bases_tests_keep_a_package_that_goes_with_their_use_of_it(activities):
    python_project(activities.repo, activities.repo / ".venv")
    test = "import unittest, idle\nclass A(unittest.TestCase):\n    def test_a(self): self.assertTrue(1)\n"
    commit(activities.repo, {"test_a.py": test})

    edit = "sed -i '/^idle/d; s/, idle//' requirements.txt test_a.py"
    run, work = await make(activities, edit, checks=["python -m unittest"], flaky_reruns=0)
    verdict = await run.check(work.commit)
    assert (verdict.outcome, verdict.question) == ("unverified", "")


async def test_a_persons_branch_cannot_lean_on_an_environment_outside_the_checkout(
    activities, tmp_path, monkeypatch
):
    python_project(activities.repo, tmp_path / "outside")
    monkeypatch.setenv("PATH", f"{tmp_path}/outside/bin:{os.environ['PATH']}")
    git(activities.repo, "checkout", "-b", "lean")
    commit(activities.repo, {"requirements.txt": "dates\nidle\n"})
    git(activities.repo, "checkout", "-")

    run = await activities.open("Check it", kind=VerifyRequest, ref="lean", **CHECK)
    verdict = await run.check(run.opened.start.commit)
    assert verdict.outcome == "gaps" and "No module named 'web'" in await gaps(activities, verdict)


def pyproject(*run, **extras):
    lists = "".join(f"{name} = {texts}\n" for name, texts in extras.items())
    head = f"[project]\nname = 'app'\ndependencies = {list(run)}\n"
    return {"pyproject.toml": f"{head}[project.optional-dependencies]\n{lists}"}


def lock(*names):
    return {"uv.lock": "".join(f"[[package]]\nname = '{name}'\nversion = '1'\n" for name in names)}


ENVIRONMENT = [
    Distribution(name="App", requires=["web", "dates"], is_imported=True),
    Distribution(name="web", requires=["URLs>=1", "socks; extra == 'proxy'", "dates; python_version < '3'"]),
    Distribution(name="twine", requires=["web"]),
    Distribution(name="pytest", requires=["packaging"]),
    Distribution(name="by-hand", requires=["lent"], is_imported=True),
    *(Distribution(name=name) for name in ("urls", "socks", "dates", "packaging", "lent", "ruff")),
]


@pytest.mark.parametrize(
    ("old", "new", "gone"),
    [
        (pyproject("web", "dates"), pyproject("dates"), {"web", "urls"}),
        (pyproject("web", "dates"), pyproject("web"), {"dates"}),
        (pyproject("web[proxy]"), pyproject("web"), {"socks"}),
        (pyproject("dates"), pyproject("dates; python_version < '3'"), {"dates"}),
        (pyproject("dates"), pyproject(docs=["dates"]), {"dates"}),
        (pyproject(fast=["dates"]), pyproject(), {"dates"}),
        (pyproject("dates") | lock("dates"), pyproject() | lock("dates"), {"dates"}),
        ({"requirements.txt": "dates"}, {}, {"dates"}),
        (pyproject("web[proxy]", "urls", "socks"), pyproject("web[proxy]"), set()),
        (pyproject("packaging", "lent"), pyproject(), set()),
        (pyproject("dates"), pyproject(test=["dates"]), set()),
        (pyproject(dev=["ruff"]), pyproject(lint=["ruff"]), set()),
        (
            pyproject("dates", "web") | lock("dates", "web", "x"),
            pyproject("web") | lock("dates", "web"),
            set(),
        ),
        ({"requirements.txt": "Dates==1"}, pyproject("dates>=1"), set()),
        ({"requirements.txt": "dates"}, {"Pipfile": '[packages]\ndates = "*"'}, set()),
        ({"requirements.txt": "dates"}, {"setup.py": "setup(install_requires=compute())"}, set()),
    ],
)
def test_what_goes_is_what_only_the_dropped_declarations_led_to(old, new, gone):
    trees = [FileTree(files, files.__getitem__) for files in (old, new)]
    change = redeclared(*trees, [each.folder for each in find_projects(trees[0])])
    installed = ENVIRONMENT if "pyproject.toml" in old else ENVIRONMENT[1:]
    assert change.unneeded(installed, "3.12.1", ["make test"]) == gone
