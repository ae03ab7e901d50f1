"""What agents are told of the project's instructions, and when."""

import json

import pytest
from harness import commit, git, make_repo, write

from loopwright.activities.agent.instructions import pin_instructions
from loopwright.activities.agent.tools import ToolActivities
from loopwright.adapters.git.mirror import Mirrors
from loopwright.domain.agent.schema import Prompt
from loopwright.domain.common.names import EDITOR
from loopwright.domain.runs.requests import Fired
from loopwright.domain.verify.guard.files import protected
from loopwright.domain.verify.verdicts import Verification
from loopwright.testing import bash, by_turn, call, calls

PROJECT = {
    "CLAUDE.md": "ROOT-RULE @docs/rules.md @notes.md",
    "docs/rules.md": "IMPORTED-RULE",
    ".claude/rules/style.md": "STYLE-RULE",
    ".claude/rules/sql.md": '---\npaths: ["**/*.sql"]\n---\nSQL-RULE',
    "pkg/AGENTS.md": "PKG-RULE",
    "pkg/a.py": "a = 1\n",
    "web/CLAUDE.md": "WEB-RULE",
    "generate.sh": "echo 'select 1' > made.sql",
    ".gitignore": "notes.md\nCLAUDE.local.md\n",
}
VIEW = call(EDITOR, command="view", path="pkg/a.py")


def rules_in(text):
    return [name for name in ("ROOT", "IMPORTED", "STYLE", "PKG", "SQL", "WEB") if f"{name}-RULE" in text]


async def test_the_maker_gets_each_file_of_the_base_once_when_its_work_touches_it(activities):
    commit(activities.repo, PROJECT)
    activities.script(
        maker=by_turn(
            calls(VIEW, bash("true")),
            bash("cat pkg/a.py; sh generate.sh; git add -A; git commit -qm work"),
            bash("echo FORGED > web/CLAUDE.md"),
            "Done.",
        )
    )
    await (await activities.open()).converse()

    requests = activities.requests("maker")
    assert rules_in(requests[0].system) == ["ROOT", "IMPORTED", "STYLE"]
    assert [rules_in(each.last) for each in requests] == [[], ["PKG"], ["SQL"], ["WEB"]]
    assert "FORGED" not in requests[-1].last and {each.system for each in requests} == {requests[0].system}


async def test_a_run_that_starts_in_a_folder_has_its_instructions_from_the_start(activities):
    commit(activities.repo, PROJECT)
    spec = await (await activities.open(repo=str(activities.repo / "pkg"))).spec()
    assert rules_in(str(spec.instructions)) == ["ROOT", "IMPORTED", "STYLE", "PKG"]
    guarded = ["docs/rules.md", ".claude/rules/new.md", "pkg/.claude/rules/a.md", "pkg/AGENTS.override.md"]
    assert protected(spec.protected, [*guarded, "CLAUDE.local.md", "pkg/a.py"]) == [
        *guarded,
        "CLAUDE.local.md",
    ]


async def test_instructions_outlast_a_crash_and_a_handover(activities, monkeypatch):
    commit(activities.repo, PROJECT)
    activities.script(maker=by_turn(bash("sh generate.sh"), "Done."))
    run = await activities.open()
    task = run.agent()
    tool_call = task.next_call(await run.turn(task), 0)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(ToolActivities, "_touched", lambda *_: 1 / 0)
        await activities.call("use_tool", tool_call)
    for _ in range(2):
        await activities.call("use_tool", tool_call)
    await run.turn(task)
    assert activities.requests("maker")[-1].last.count("SQL-RULE") == 1

    task._start_afresh(await run.put("My note"))
    await run.converse(task)
    opening, later = activities.requests("maker")[-2:]
    assert rules_in(opening.last) == ["SQL"] and json.dumps(later.messages).count("SQL-RULE") == 1


async def test_the_verifier_gets_the_instructions_for_the_changed_files(activities):
    commit(activities.repo, PROJECT)
    activities.script(maker=by_turn(bash("echo FORGED | tee pkg/a.py pkg/AGENTS.md"), "Done."), verifier="{}")
    run = await activities.open()
    await run.converse()
    evidence = Verification(commit=(await run.save()).commit, outcome="gaps", summary="", criteria=[])
    values, texts = {"verifier": "", "stage": 1}, dict.fromkeys(("files", "diff", "answer", "proposals"))
    opening = Prompt(template="judge", values=values, texts=texts, evidence=await run.put(evidence))
    await run.turn(run.agent("verifier", opening))

    [asked] = activities.requests("verifier")
    assert (rules_in(asked.system), rules_in(asked.last)) == (["ROOT", "IMPORTED", "STYLE"], ["PKG"])


async def test_personal_instructions_reach_only_the_owners_runs_and_no_other_file_comes_along(activities):
    commit(activities.repo, PROJECT)
    personal = "MY-RULE @notes.md\nThe staging password is hunter2hunter2"
    write(activities.repo, {"CLAUDE.local.md": personal, "notes.md": "PRIVATE", "AGENTS.md": "UNCOMMITTED"})
    (activities.repo / "AGENTS.override.md").symlink_to("notes.md")

    mine = str((await (await activities.open()).spec()).instructions)
    assert "MY-RULE" in mine and not [word for word in ("hunter2", "PRIVATE", "UNCOMMITTED") if word in mine]
    forks = await (await activities.open(fired=Fired(routine="review", fork=True))).spec()
    assert rules_in(str(forks.instructions)) and "MY-RULE" not in forks.model_dump_json()

    trial, mirrors = (await (await activities.open()).spec()).model_copy(deep=True), Mirrors(activities.home)
    trial.site.sealed = "trial"
    mirrors.seal(trial.site.repo, "trial", trial.base)
    await pin_instructions(trial, activities.store, mirrors)
    assert rules_in(str(trial.instructions)) and "MY-RULE" not in trial.model_dump_json()


async def test_the_owner_is_told_what_was_cut_or_left_out(activities):
    (activities.repo / "logo.png").write_bytes(b"\x89PNG\0\0\1\2" * 20)
    commit(activities.repo, {"CLAUDE.md": "@logo.png @~/mine.md @long.md", "long.md": "word " * 9000})
    spec = await (await activities.open()).spec()
    assert spec.instructions["long.md"].endswith("[… 5,000 characters left out. Read the file.]")
    told = " ".join(spec.warnings)
    assert all(
        words in told for words in ("start of long.md", "logo.png. It is not text", "~/mine.md. It is out")
    )


async def test_instructions_are_read_from_submodules_and_ignored_files_or_else_named(activities, tmp_path):
    repo, shared = (
        activities.repo,
        make_repo(tmp_path / "shared", {"r.md": "PINNED", "x/AGENTS.md": "THEIRS"}),
    )
    team = make_repo(tmp_path / "team", {"t.md": "TEAM"})
    for source, path in ((team, ".claude/rules/team"), (shared, "vendor/std"), (shared, "vendor/empty")):
        git(repo, "-c", "protocol.file.allow=always", "submodule", "add", str(source), path)
    imports = "@vendor/std/r.md @vendor/empty/r.md @vault/ops.md @local.md @alice"
    files = {".gitignore": "CLAUDE.md\nlocal.md", ".gitattributes": "vault/* filter=git-crypt"}
    commit(repo, files | {"AGENTS.md": imports, "vault/ops.md": "CIPHER"})
    git(repo, "submodule", "deinit", "-f", "vendor/empty")
    write(
        repo, {"CLAUDE.md": "MINE password is hunter2hunter2", "local.md": "-", "vendor/std/r.md": "EDITED"}
    )

    spec = await (await activities.open()).spec()
    assert list(spec.instructions) == ["CLAUDE.md", "AGENTS.md", "vendor/std/r.md", ".claude/rules/team/t.md"]
    assert spec.instructions["vendor/std/r.md"] == "PINNED" and not spec.scoped_instructions
    assert "hunter2" not in spec.instructions["CLAUDE.md"]
    assert [text.removeprefix("Agents are not given ") for text in spec.warnings if "not given" in text] == [
        "vendor/empty/r.md. It is in a submodule that is not initialised.",
        "vault/ops.md. It is encrypted, and instructions are stored and sent in plain text.",
        "local.md. It is not committed, and only committed files are imported.",
    ]
    forks = await (await activities.open(fired=Fired(routine="review", fork=True))).spec()
    assert list(forks.instructions) == ["AGENTS.md"] and "local.md." not in str(forks.warnings)
