"""A new file that git ignores is never lost in silence."""

import random

from activity_steps import make
from harness import commit, git, make_repo

from loopwright.domain.runs.goal import GoalProgress
from loopwright.domain.workspace.named_paths import paths_named
from loopwright.testing import bash, by_turn, call


async def warnings(run):
    return " ".join(event.text for event in (await run.status()).events if event.kind == "warning")


async def test_the_maker_and_the_owner_are_told_which_file_and_rule(activities):
    commit(activities.repo, {".gitignore": "*.log\nlib/\n"})
    create = call("str_replace_based_edit_tool", command="create", path="lib/fix.py", file_text="x = 1\n")
    activities.script(maker=by_turn(create, bash("cd lib && echo 1 > 'my data'; echo 2 >> fix.py"), "Done."))
    run = await activities.open()
    made = await run.converse()
    work = await run.save()

    named = [
        "lib/fix.py (ignored by `lib/` in .gitignore:2)",
        "lib/my data (ignored by `lib/` in .gitignore:2)",
    ]
    told = [str(request.body["messages"][-1]) for request in activities.requests("maker")[1:]]
    assert [[name in text for name in named] for text in told] == [[True, False], [False, True]]
    assert work.ignored_work == named and ", ".join(named) in await warnings(run)

    progress = GoalProgress.starting(run.opened)
    progress.work, progress.last_gaps = work, (await run.baseline()).evidence
    progress.after_making(made, run.run.base)
    await run.turn(run.agent(opening=progress.gaps()))
    assert named[0] in str(activities.requests("maker")[-1].body["messages"]) and not progress.stalls

    activities.script(maker=by_turn(bash("git add -f lib/fix.py"), "Done."))
    await run.converse()
    work = await run.save()
    assert activities.show(work, "lib/fix.py") == "x = 1\n2"
    assert f"No longer left out, as of {work.commit[:12]}: lib/fix.py." in await warnings(run)


async def test_a_forced_file_is_committed_but_no_secret_or_dependency(activities):
    commit(activities.repo, {".gitignore": "lib/\n.env\n*.json\n"})
    files = "lib/fix.py lib/other.py .env node_modules/x.js credentials.json"
    command = (
        f"mkdir lib node_modules; echo A=1 | tee {files}; git add -f {files}; git rm --cached lib/other.py"
    )
    _, work = await make(activities, command)
    assert git(activities.repo, "diff", "--name-only", "main", work.branch) == "lib/fix.py"
    assert work.ignored_work == ["lib/other.py (ignored by `lib/` in .gitignore:1)"]
    told = str(activities.requests("maker")[1].body["messages"][-1])
    assert "lib/other.py" in told and "lib/fix.py" not in told
    assert [each.path for each in work.withheld] == ["credentials.json"]


async def test_a_change_in_a_submodule_is_told_of_like_an_ignored_file(activities, tmp_path):
    library = make_repo(tmp_path / "library", {"a": "1\n", "b": "1\n", "c": "1\n", ".gitignore": "out\n"})
    git(activities.repo, "-c", "protocol.file.allow=always", "submodule", "add", str(library), "vendor/s")
    commit(activities.repo, {"fix.sh": "cd vendor/s; rm b; touch c out; git commit -qam x"})
    activities.script(
        maker=by_turn(bash("echo fix | tee -a vendor/s/a vendor/s/n"), bash("sh fix.sh"), "Done.")
    )
    run = await activities.open()
    await run.converse()
    work = await run.save()

    named = [f"vendor/s/{name} (in the submodule vendor/s)" for name in "abn"]
    told = str(activities.requests("maker")[1].body["messages"][-1])
    assert named[0] in told and named[2] in told and "report_blocked" in told and "add -f" not in told
    assert work.ignored_work == named and ", ".join(named) in await warnings(run)


async def test_the_output_of_a_build_makes_no_noise(activities):
    build = "mkdir -p build; echo 1 > build/a.js; echo 2 > build/b.js"
    commit(activities.repo, {".gitignore": "*.log\nbuild/\n", "build.sh": build})
    run, work = await make(activities, "echo 42 > answer.txt; sh build.sh > out.log; cat out.log")
    assert "Git ignores" not in str(activities.requests("maker")[-1].body["messages"])
    assert not work.ignored_work and not await warnings(run)
    assert [each.path for each in work.ignored] == ["build/a.js"]  # The maker hears of it if checks fail.


def test_a_path_is_found_among_any_other_words():
    chance = random.Random(7)
    for _ in range(200):
        noise = "".join(chance.choices("ab '\"\\\n;|<>$(){}é", k=30))
        assert "lib/x.py" in paths_named(f"{noise} cat >./lib/x.py {noise}", "/r")
