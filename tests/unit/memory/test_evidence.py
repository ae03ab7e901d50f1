"""Evidence is run before its fact is used or added. The model is scripted, and the sandbox is real."""

import json
import random
import subprocess
import sys

import pytest
from activity_steps import open_child
from harness import commit, git
from in_process import run_here
from memory_entries import entries

from loopwright.activities.memory import checking
from loopwright.client.home import Home
from loopwright.domain.agent.schema import Prompt
from loopwright.domain.runs.requests import AgentRequest
from loopwright.domain.runs.schema import ChildTask
from loopwright.features.memory.io.evidence_worktree import EvidenceWorktree
from loopwright.features.memory.logic.checked import Screen
from loopwright.features.memory.logic.evidence import holds, proof_key
from loopwright.features.memory.logic.state_file import apply_edit, read_entries
from loopwright.features.memory.schema.distill import (
    Distilled,
    Examination,
    ProofCall,
    ProofRun,
    ProofRuns,
    Proposal,
)
from loopwright.features.memory.schema.entries import Memory, MemoryEdit, MemoryEntry, Proof
from loopwright.testing import bash, by_turn, call

SKILL = ".claude/skills/billing/SKILL.md"


def fact(name, command, **more):
    text = f"The {name} limit is fifty."
    return MemoryEntry(id=name, section="facts", text=text, proof=Proof(command=command), run="r", **more)


def written(*wanted, text="", file="STATE.md"):
    for entry in wanted:
        text = apply_edit(text, MemoryEdit(op="add", file=file, entry=entry)).text
    return text


def billing(repo):
    """A fact of loopwright's and one of a person's, with a rule and a Skill's line that rest on the first."""
    rule = MemoryEntry(id="rule", section="rules", text="Keep batches under the cap.", cites=["cap"], run="r")
    line = rule.model_copy(update={"id": "line", "section": "anti_patterns", "text": "Raising the cap."})
    mine = "## Verified facts\n- Batches come in fifties. Verified via `sh cap.sh`\n"
    skill = "---\nname: billing\ndescription: Billing\n---\nBill monthly.\n"
    state = written(fact("cap", "sh cap.sh"), fact("check", "grep -q 42 check.sh"), rule, text=mine)
    commit(repo, {"cap.sh": "echo 50\n", "STATE.md": state, SKILL: written(line, text=skill, file=SKILL)})


def rename(repo, old="cap.sh", new="limit.sh"):
    git(repo, "mv", old, new)
    git(repo, "commit", "-qm", "Rename")


async def briefed(activities, run=None, role="maker", **options):
    """Return the system prompt of a run's agent, and what the run says of memory."""
    run = run or await activities.open(**options)
    activities.script(**{role: "Done."})
    await run.turn(run.agent(role, Prompt(template="task")))
    said = "\n".join(event.text for event in (await run.status()).events if event.kind == "memory")
    return activities.requests(role)[-1].system, said


@pytest.fixture
def commands(monkeypatch):
    """The evidence that is really run."""
    ran, run = [], EvidenceWorktree.run

    async def recording(self, proof, seconds):
        ran.append(proof.command)
        return await run(self, proof, seconds)

    monkeypatch.setattr(EvidenceWorktree, "run", recording)
    return ran


async def test_after_ten_facts_are_broken_by_commits_none_reaches_a_prompt(activities):
    repo = activities.repo
    files = {
        "run.sh": "echo 50\n",
        "db.sql": "cents\n",
        "app.py": "CAP = 50\n",
        "docs/api.md": "v1\n",
        "plans.json": '{"pro": 30}\n',
        "exec.sh": "#!/bin/sh\n",
        "a.txt": "same\n",
        "b.txt": "same\n",
        "words.txt": "tenth\n",
    }
    evidence = {
        "first": "sh run.sh",
        "second": "grep cents db.sql",
        "third": "python3 -c 'import app; assert app.CAP == 50'",
        "fourth": "test -d docs",
        "fifth": "grep '\"pro\": 30' plans.json",
        "sixth": "./exec.sh",
        "seventh": "cmp a.txt b.txt",
        "eighth": "test -f db.sql && ! grep float db.sql",
        "ninth": "test $(cat *.txt | wc -l) = 4",
        "tenth": "grep -r tenth --exclude-dir=.git .",  # STATE.md has the word too.
    }
    commit(repo, files | {"STATE.md": written(*(fact(*each) for each in evidence.items()))})
    (repo / "exec.sh").chmod(0o755)
    git(repo, "commit", "-qam", "Make it a program")
    assert (await briefed(activities))[0].count("Verified via") == 10

    (repo / "exec.sh").chmod(0o644)
    git(repo, "rm", "-rq", "docs", "words.txt")
    git(repo, "mv", "run.sh", "start.sh")
    commit(repo, {"db.sql": "float\n", "app.py": "CAP = 5\n", "plans.json": "{}\n", "b.txt": "other\n"})
    system, said = await briefed(activities, role="verifier")

    assert "limit is fifty" not in system and said.count("Withheld") == 10
    assert entries(repo, "facts") == [] and len(entries(repo, "failures")) == 10


async def test_a_broken_fact_takes_its_advice_along_and_both_come_back(activities, commands):
    repo = activities.repo
    billing(repo)
    system, _ = await briefed(activities)
    assert "cap limit" in system and git(repo, "status", "-s") == ""
    commit(repo, {".claude/memory/note.md": "Only memory has changed."})
    assert "Verified via `sh cap.sh`" in (await briefed(activities))[0] and len(commands) == 2

    rename(repo)
    system, said = await briefed(activities)
    assert "check limit" in system and not any(each in system for each in ("cap limit", "fifties", "batches"))
    assert 'Withheld cap "The cap limit' in said and "Withheld rule" in said
    (demoted,), (rule,), (line,) = (
        entries(repo, "failures"),
        entries(repo, "rules"),
        entries(repo, "anti_patterns", SKILL),
    )
    assert demoted.hypothesis and rule.suspended and line.suspended
    assert "fifties. Verified via `sh cap.sh`\n" in (repo / "STATE.md").read_text()
    shown = json.loads(run_here(repo, "memory", "show", "--json").stdout)["entries"]
    assert [each["id"] for each in shown if each["verified"]] == ["check"]
    assert "fifties" in run_here(repo, "memory", "pending").stdout

    rename(repo, "limit.sh", "cap.sh")
    system, _ = await briefed(activities)
    assert all(each in system for each in ("cap limit", "fifties", "batches")) and "Suspended" not in system
    assert "Suspended" not in (repo / "STATE.md").read_text() + (repo / SKILL).read_text()
    assert len(entries(repo, "facts")) == 3 and "fifties" not in run_here(repo, "memory", "pending").stdout


async def test_no_tool_and_no_import_gives_what_the_briefing_withheld(activities):
    repo = activities.repo
    billing(repo)
    old = written(fact("old", "cat gone")).partition("## Verified facts\n")[2].partition("## General")[0]
    archive = f"## 2026-01-01: retired from STATE.md, Verified facts\n{old}"
    commit(repo, {"CLAUDE.md": "Read @STATE.md first.\n", ".claude/memory/archive.md": archive})
    await (await activities.open("Recall: The cap limit is fifty.")).close()
    rename(repo)
    lookups = (
        call("search_memory", query="cap limit fifty batches"),
        call("read_skill", name="billing"),
        bash("cat -n STATE.md"),
    )
    activities.script(maker=by_turn(*lookups, "Done."))
    await (await activities.open(learn=False)).converse()

    _, found, read, last = activities.requests("maker")
    everything = last.system + found.last + read.last + last.last
    assert not any(each in everything for each in ("cap limit", "fifties", "batches", "Raising", "cap.sh"))
    assert "old limit" in found.last and found.last.count("Verified") == 1 and "check limit" in found.last
    assert "Bill monthly" in read.last and "check limit" in last.last and "is withheld" in last.system
    assert git(repo, "status", "-s") == ""


async def test_away_from_the_main_line_a_failure_withholds_and_writes_nothing(activities):
    repo = activities.repo
    billing(repo)
    rename(repo)
    broken = git(repo, "rev-parse", "HEAD")
    rename(repo, "limit.sh", "cap.sh")
    parent = await activities.open()
    request = await parent.put(AgentRequest(goal="Look", repo=str(repo)))
    child = await open_child(
        activities, parent.run, ChildTask(name="c", kind="agent", request=request, commit=broken)
    )
    await child.record()
    runs = [child, await activities.open(base=broken)]
    git(repo, "rm", "-q", "cap.sh")
    runs.append(await activities.open(include_uncommitted=True))
    git(repo, "checkout", "-qb", "side")
    git(repo, "commit", "-qm", "Remove it")
    runs.append(await activities.open())

    for run in runs:
        system, said = await briefed(activities, run)
        assert "cap limit" not in system and "check limit" in system and "Withheld cap" in said
    assert git(repo, "status", "-s") == "" and "3 of 3 facts" in run_here(repo, "memory", "stats").stdout


async def test_a_fact_of_a_branch_waits_for_its_squash_and_upkeep_heeds_a_failure(activities):
    repo = activities.repo
    git(repo, "checkout", "-qb", "work")
    commit(repo, {"cap.sh": "echo 50\n"})
    git(repo, "checkout", "-q", "main")
    commit(repo, {"STATE.md": written(fact("cap", "sh cap.sh", only_on="work"))})
    assert "cap limit" not in (await briefed(activities))[0] and git(repo, "status", "-s") == ""

    git(repo, "merge", "-q", "--squash", "work")
    git(repo, "commit", "-qm", "Squash")
    system, _ = await briefed(activities)
    assert "Verified via `sh cap.sh`" in system and "unmerged" not in system + (repo / "STATE.md").read_text()

    rename(repo)
    run = await activities.open()
    facts = (await activities.call("gather_facts", run.key)).proposals
    ran = await activities.call("run_proofs", ProofCall(workspace=run.workspace, proposals=facts))
    await activities.call(
        "write_recheck", Examination(run=run.key, job="refresh", proposals=facts, at_base=ran.runs)
    )
    assert [entry.id for entry in entries(repo, "failures")] == ["cap"]


@pytest.mark.parametrize("trouble", ["slow", "setup"])
async def test_a_fact_that_cannot_be_checked_is_unverified_and_stays(activities, monkeypatch, trouble):
    monkeypatch.setattr(checking, "SECONDS_FOR_ALL", 0.3)
    facts = fact("tool", "absent-tool check.sh"), fact("slow", "sleep 600"), fact("late", "cat check.sh")
    prose = "## Verified facts\n- Invoices are monthly. Verified by asking finance.\n"
    settings = {"loopwright.toml": 'setup = "false"\n'} if trouble == "setup" else {}
    commit(activities.repo, {"STATE.md": written(*facts, text=prose)} | settings)

    system, said = await briefed(activities)
    assert system.count("(unverified)") == 4 and "Verified" not in system
    assert said.count("Could not check") == 3 and ("`setup`" in said) == (trouble == "setup")
    assert git(activities.repo, "status", "-s") == ""


@pytest.mark.parametrize("sandboxed", [True, False])
async def test_evidence_that_passes_in_an_empty_folder_proves_nothing(activities, monkeypatch, sandboxed):
    repo = activities.repo
    if not sandboxed:
        monkeypatch.setenv("LOOPWRIGHT_SANDBOX", "none")
    commit(repo, {".gitignore": ".venv\n", "src/legacy.py": "CAP = 50\n"})
    rename(repo, "src/legacy.py", "src/app.py")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", repo / ".venv"], check=True)
    (packages,) = repo.glob(".venv/lib/*/site-packages")
    (packages / "app.pth").write_text(f"{repo}/src\n")
    (packages / "library.py").write_text("")
    expected = {
        "python -c \"print('cap 50')\"": "idle",
        ". .venv/bin/activate && .venv/bin/python -c 'print(50)'": "idle",
        "! grep x missing": "idle",
        "cat check.sh; true": "idle",
        "python -c 'import app, library'": "held",
        "cat check.sh && touch made ~/made": "held",
        "test ! -e made -a ! -e ~/made && rm check.sh": "held",
        "test -f check.sh": "held",
        "test -f made": "failed",
        "python -c 'import legacy'": "failed",
        "python -m absent": "the package `absent` is not installed",
    }
    run = await activities.open()
    proposals = Distilled(proposals=[Proposal(kind="fact", text="", command=each) for each in expected])
    call = ProofCall(workspace=run.workspace, proposals=await run.put(proposals))
    runs = (await activities.store.load((await activities.call("run_proofs", call)).runs, ProofRuns)).runs

    got = ["held" if r.held else "idle" if r.idle else r.unchecked or "failed" for r in runs.values()]
    assert dict(zip(expected, got, strict=True)) == expected


async def test_a_persons_evidence_runs_as_it_is_added(activities):
    repo = activities.repo

    def add(*flags):
        return run_here(repo, "memory", "add", "Invoices are sent by fax", "--evidence", *flags)

    failed, idle = add("cat check.sh", "--shows", "fax"), add("true")
    assert failed.returncode and "= 42" in failed.stderr
    assert idle.returncode and "empty folder" in idle.stderr and not (repo / "STATE.md").exists()


@pytest.mark.parametrize("seed", range(10))
def test_raw_text_loses_exactly_the_facts_that_failed_however_it_is_laid_out(seed):
    chance = random.Random(seed)
    openings = ["", "# ", "`x` ", "<!-- ", "- ", "(a+) ", "Größe: "]
    facts = [fact(f"f{n}", f"cat c{n}.txt") for n in range(6)]
    for n, each in enumerate(facts):
        each.text = f"{chance.choice(openings)}Limit{n} is set." + chance.choice(
            ["", f"\nIt is Limit{n} too."]
        )
    runs = {proof_key(each.proof): ProofRun(held=chance.random() < 0.5, output="") for each in facts}
    text, ending, numbered = written(*facts), chance.choice(["\n", "\r\n"]), chance.random() < 0.5
    shown = ending.join(f"{n:6}\t" * numbered + line for n, line in enumerate(text.split("\n")))

    screened = Screen(Memory(entries=read_entries(text))).apply(shown, runs)
    for n, run in enumerate(runs.values()):
        assert (f"Limit{n}" in screened, f"c{n}.txt" in screened) == (run.held, run.held)


def test_a_number_is_shown_only_whole():
    def shown(shows, *outputs):
        return [holds(Proof(command="", shows=shows), 0, output) for output in outputs]

    assert not any(shown("5", "5.5", "0.5", "5,000", "1,005", "x = -5", "50", "5e3"))
    assert all(shown("5", "It is 5.", "[4,5,6]", "size-5", "5, or so", "5%"))
    assert shown("RATE = 5", "RATE = 5.5", "RATE = 5") == [False, True]


async def test_a_script_that_was_found_through_path_and_is_renamed_demotes_its_fact(activities):
    repo = activities.repo
    commit(repo, {"tool.sh": "echo 7"})
    (repo / "tool.sh").chmod(0o755)
    git(repo, "commit", "-qam", "Make it a program")
    await Home().memory(repo).add("It prints 7", evidence="PATH=$PWD:$PATH tool.sh")
    git(repo, "mv", "tool.sh", "other.sh")
    git(repo, "commit", "-qm", "Rename it")
    activities.script(maker=by_turn(call("search_memory", query="prints"), "Done."))
    await (run := await activities.open()).converse()

    assert "It prints 7" not in activities.requests("maker")[0].system
    events = [event.text for event in (await run.status()).events]
    assert sum(text.startswith("Pending: demote") for text in events) == 1
