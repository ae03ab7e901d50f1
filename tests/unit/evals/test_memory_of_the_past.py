"""A case is given nothing that was learned or built after its commit."""

import os
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

from eval_suites import SKILL as SUMS
from eval_suites import lines
from harness import commit, git, write

from loopwright.adapters.git.dependencies import checkout_dependencies
from loopwright.adapters.git.mirror import Mirrors
from loopwright.adapters.git.worktrees import Worktrees
from loopwright.adapters.sandbox.backends import sandboxes
from loopwright.domain.workspace.environment import CommandEnvironment, Workspace
from loopwright.features.evals.io.isolation import TrialIsolation
from loopwright.features.evals.io.past import memory_before
from loopwright.features.evals.io.suites import MemoryCopies
from loopwright.features.evals.logic.copies import MemoryCopy
from loopwright.features.evals.logic.past import with_lessons
from loopwright.features.evals.logic.suites import EvalCase
from loopwright.features.evals.schema.workflow import EvaluateRequest
from loopwright.features.memory.io.repository import MemoryRepository
from loopwright.features.memory.schema.entries import MemoryEdit, MemoryEntry, MemoryLocation
from loopwright.settings import load_settings

SKILL = "---\nname: {0}\ndescription: {1}\n---\n{1}\n"


def rule(text, **fields):
    return MemoryEdit(op="add", entry=MemoryEntry(**{"section": "rules", "text": text, "run": "r"} | fields))


async def test_memory_is_as_it_was_at_the_moment(activities, tmp_path):
    repo, repository = activities.repo, MemoryRepository(activities.store)
    place = MemoryLocation(repo=str(repo), user_home=str(tmp_path), knowledge=[".claude/memory", "notes"])
    old = {
        "STATE.md": "## General rules\n- KEPT committed\n",
        ".claude/skills/a/SKILL.md": SKILL.format("a", "KEPT skill"),
        "notes/n.md": "KEPT note",
    }
    start = commit(repo, old)
    write(tmp_path, {".claude/skills/mine/SKILL.md": SKILL.format("mine", "KEPT own")})
    os.utime(tmp_path / ".claude/skills/mine/SKILL.md", (1, 1))
    today = datetime.now(UTC).date()
    earlier = [
        rule("KEPT same day", date=today),
        rule("KEPT wording", date=today),
        rule("LATE own", run="maker/1"),
    ]
    _, amended, _ = await repository.apply(place, earlier, "r", "before")
    case = EvalCase(id="c", goal="g", commit=start, memory_before=datetime.now(UTC), tags=["run:maker"])

    reworded = rule("LATE wording", date=date(2001, 1, 1)).model_copy(
        update={"op": "amend", "target": amended.after.id}
    )
    retired = await repository.apply(
        place, [reworded, rule("LATE same day", date=today), rule("LATE gone")], "r", "after"
    )
    await repository.apply(place, [MemoryEdit(op="retire", target=retired[-1].after.id)], "r", "archive")
    await repository.add(place, MemoryEntry(section="rules", text="LATE undated"))
    later = {
        ".claude/skills/a/SKILL.md": SKILL.format("a", "LATE skill"),
        ".claude/skills/a/more.md": "LATE file",
        ".claude/skills/b/SKILL.md": SKILL.format("b", "LATE skill"),
        ".claude/memory/k.md": "LATE knowledge",
        "notes/n.md": "KEPT note, LATE note",
    }
    commit(repo, later)
    now = await repository.copy(place)
    for edit in (rule("KEPT teammate", date=today - timedelta(2)), rule("LATE teammate", date=today)):
        now = now.edited(edit)
    now.files["STATE.md"] += "\n## Lessons learned\n- LATE person, 2001-01-01\n"

    then = "\n".join((await memory_before(activities.store, place, now, case)).for_case(case).files.values())
    assert "LATE" not in then and "LATE gone" in "".join(now.files.values())
    for kept in ("committed", "skill", "note", "own", "same day", "wording", "teammate"):
        assert f"KEPT {kept}" in then


def test_what_a_sequential_evaluation_learns_is_carried_on_alone():
    pinned = MemoryCopy().edited(rule("LATE"))
    (text,) = with_lessons(MemoryCopy(), pinned, pinned.edited(rule("KEPT"))).files.values()
    assert "KEPT" in text and "LATE" not in text


async def test_a_trial_is_not_lent_what_was_built_from_later_code(activities):
    repo, ignored = activities.repo, "*.so\n*.egg-info\n_version.py\n"
    old = commit(repo, {"setup.py": "", "fast.c": "old", ".gitignore": ignored})
    commit(repo, {"fast.c": "fixed"})
    write(repo, {"fast.so": "", "a.egg-info/PKG-INFO": "", "_version.py": ""})

    def lent(base):
        site = CommandEnvironment(repo=str(repo), base=base, sealed="sealed:trial")
        return {str(each.path) for each in checkout_dependencies(site, [Path("setup.py")], repo / ".git")}

    assert lent(old) == {"_version.py"}
    assert lent(git(repo, "rev-parse", "HEAD")) == {"_version.py", "fast.so", "a.egg-info"}


async def test_a_trial_is_not_given_what_setup_built_at_a_later_commit(activities, sandbox_mode):
    repo, mirrors = activities.repo, Mirrors(activities.home)
    worktrees = Worktrees(activities.home, mirrors, sandboxes(load_settings()))
    commits = {text: commit(repo, {"code": text, ".gitignore": "dist"}) for text in ("old", "fixed")}
    site = CommandEnvironment(repo=str(repo), sandbox=sandbox_mode, setup="mkdir dist; cp cod? dist")
    for text, base in reversed(commits.items()):
        await mirrors.fetch(site.repo, base)
        mirrors.seal(site.repo, "sealed:trial", base)
        site = site.at(base).model_copy(update={"sealed": "sealed:trial" if text == "old" else ""})
        workspace = Workspace(key=text, run=text, queue="", commit=base)
        assert (await worktrees.run(site, workspace, "cat dist/code", 60)).output == text


async def test_dated_cases_run_oldest_first_and_the_gate_keeps_its_skill(activities, monkeypatch, tmp_path):
    repo, commits = activities.repo, []
    for year in (2001, 2002):
        monkeypatch.setenv("GIT_COMMITTER_DATE", f"{year}-01-01T00:00:00Z")
        commits.append(commit(repo, {"year": str(year)}))
    write(repo, {SUMS: SKILL.format("sums", "Late")})
    cases = [{"id": at, "goal": at, "expected": "1", "commit": at} for at in ("HEAD", *reversed(commits))]
    write(tmp_path, {"suite.jsonl": lines(*cases)})
    isolation = TrialIsolation(activities.store, Mirrors(activities.home), MemoryCopies(activities.home))

    async def given(**options):
        run = await activities.open(
            kind=EvaluateRequest, suite=str(tmp_path / "suite.jsonl"), checks=[], **options
        )
        opened = await activities.call("open_suite", run.run)
        key, found = run.key, []
        for case in (await isolation.suite(key)).cases:
            found.append((case.id, SUMS in (await isolation.memory_for(key, case, opened.memory)).files))
        return found

    assert await given(sequential=True) == [(commits[0], False), (commits[1], False), ("HEAD", True)]
    enough = (case | {"id": f"again-{n}"} for n, case in enumerate(cases * 2))
    write(tmp_path, {"suite.jsonl": lines(*enough)})
    assert all(has_skill for _, has_skill in await given(job="ablate", target="sums"))
