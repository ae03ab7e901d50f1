"""Evals as a user meets them. The model is scripted: these show the plumbing, and no learning."""

import codecs
import json
import re
from xml.etree.ElementTree import parse

from eval_suites import HELPFUL, analyst, lines, questions
from harness import CHECK, FIXER, commit, git, until

from loopwright.adapters.host.machine import Host
from loopwright.adapters.store.database import Store
from loopwright.client.home import Home
from loopwright.features.evals.logic.cases_from_runs import naming_suite
from loopwright.features.evals.logic.suites import read_suite
from loopwright.features.memory.io.reading import MemoryReader
from loopwright.features.memory.io.repository import MemoryRepository
from loopwright.features.memory.schema.entries import MemoryEdit, MemoryEntry
from loopwright.settings import load_settings
from loopwright.testing import answer

SKILL = "---\nname: units\ndescription: Units.\n---\nMind the units.\n"
SKILL_FILE = ".claude/skills/units/SKILL.md"
OLD = '{"id": "old", "goal": "Old?", "expected": "1"}'
NEW_LINE = '{"id": "new", "goal": "New?", "expected": "2", "tags": ["run:new"]}'


async def test_a_run_becomes_a_case_that_is_run_exported_and_compared(real_flow, tmp_path):
    base = commit(real_flow.repo, {SKILL_FILE: SKILL})
    run = await real_flow.run()
    git(real_flow.repo, "merge", run.branch)
    mine = tmp_path / "mine.json"
    mine.write_bytes(codecs.BOM_UTF8 + b"[\r\n]\r\n")
    await real_flow.cli("eval", "add", run.id, "--suite", mine, "--split", "held-out")
    assert mine.read_bytes().startswith(codecs.BOM_UTF8 + b"[\r\n")
    assert json.loads(mine.read_bytes())[0]["split"] == "held_out"

    added = await real_flow.json("eval", "add", run.id, "--skill", "units", "--id", "mend")
    (case,) = read_suite((real_flow.repo / SKILL_FILE).with_name("evals.jsonl").read_text(), "")
    assert (case.commit, case.checks, case.rubric, case.tags) == (base, [CHECK], None, [f"run:{run.id}"])
    assert CHECK in case.goal and added["case"]["id"] == "mend"
    assert "already" in (await real_flow.json("eval", "add", run.id, "--skill", "units"))["error"]

    good = await real_flow.json("eval", "run", "units")
    assert [(each["id"], each["outcome"]) for each in good["cases"]] == [("mend", "passed")]
    real_flow.script(maker="I would rather not.")
    bad = await real_flow.cli(
        "eval", "run", "units", "--id", f"{run.id}-bad", "--junit", tmp_path / "ci/report.xml"
    )
    assert bad.returncode == 0 and "✗ mend" in bad.stdout and "iteration" not in bad.stdout
    assert parse(tmp_path / "ci/report.xml").find(".//testcase[@name='mend']/failure") is not None

    worse = await real_flow.cli("eval", "compare", good["id"], f"{run.id}-bad")
    assert worse.returncode == 1 and "Newly failing (1)\n  mend" in worse.stdout
    assert good["evaluation"]["memory_version"] in worse.stdout
    assert (await real_flow.cli("eval", "compare", f"{run.id}-bad", good["id"])).returncode == 0
    assert "not an evaluation" in (await real_flow.json("eval", "export", run.id))["error"]
    assert "`evaluate`" in (await real_flow.json("eval", "add", good["id"]))["error"]
    assert (
        "larger run" in (await real_flow.json("eval", "add", good["evaluation"]["trials"][0]["run"]))["error"]
    )


async def test_one_command_asks_first_and_says_what_memory_changed(real_flow, two_suffice):
    assert "Memory is empty" in (await real_flow.json("eval", "run", "--yes"))["error"]
    commit(real_flow.repo, {"STATE.md": f"## General rules\n- {HELPFUL}\n"})
    assert re.search(
        r"(?s)up to \d+ cases.*goals.*a guess.*--yes", (await real_flow.cli("eval", "run")).stderr
    )
    assert "Give --budget" in (await real_flow.json("eval", "run", "--yes", "--budget", "0.01"))["error"]
    assert "merged runs give 0" in (await real_flow.json("eval", "run", "--yes"))["error"]
    commit(real_flow.repo, {"evals/suite.jsonl": lines(*questions(1))})
    assert "needs 2 cases" in (await real_flow.json("eval", "run", "--yes"))["error"]
    run = await real_flow.run()
    git(real_flow.repo, "merge", run.branch)
    real_flow.model.requests.clear()
    unasked = await real_flow.cli("eval", "run")
    assert unasked.returncode == 2 and re.search(r"(?s)about \$.*2 cases.*last 1 run.*--yes", unasked.stderr)
    assert not real_flow.model.requests and not git(real_flow.repo, "status", "--porcelain")

    def maker(request):
        if "Price of item" in request.last:
            return analyst(request)
        return FIXER(request) if HELPFUL in request.text else "No."

    real_flow.script(maker=maker)
    done = await real_flow.cli("eval", "run", "--yes")

    assert "Memory against none. A gain: +100 percentage points" in done.stdout
    assert re.search(r"Cost changed by \S+% \(95% interval .*turns by \S+% \(95%", done.stdout)
    await real_flow.cli("eval", "add", run.id, "--id", "mine")
    assert re.search(r"(?s)for 2 cases.*last 5 runs", (await real_flow.cli("eval", "run")).stderr)


async def test_bad_input_spends_nothing(real_flow):
    commit(real_flow.repo, {"s.jsonl": OLD})
    for arguments, problem in {
        ("run", "s.jsonl", "--arms", "all"): "--arms takes",
        ("run", "s.jsonl", "--junit", "s.jsonl/report.xml"): "cannot be written",
        ("benchmark",): "--yes",
    }.items():
        done = await real_flow.cli("eval", *arguments)
        assert done.returncode == 2 and problem in done.stderr
    assert "at most $40.00" in done.stderr and not real_flow.model.requests


def test_the_benchmark_sees_none_of_the_users_skills(real_flow, tmp_path, monkeypatch):
    commit(real_flow.repo, {"suite.jsonl": OLD})
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / SKILL_FILE).parent.mkdir(parents=True)
    (tmp_path / SKILL_FILE).write_text(SKILL)
    request = Home().evals().benchmark_request(1).model_copy(update={"repo": str(real_flow.repo)})
    assert MemoryReader(Host(load_settings()).prepare(request).place).texts() == {}


async def test_a_candidate_is_shown_and_approved_only_by_its_id(real_flow):
    commit(real_flow.repo, {SKILL_FILE: naming_suite(SKILL, "evals.jsonl")})
    entry = MemoryEntry(file=SKILL_FILE, section="failure_modes", text="Amounts are in cents.")
    edit, memory = (
        MemoryEdit(op="add", file=SKILL_FILE, entry=entry, proposed=True),
        Home().memory(real_flow.repo),
    )
    (change,) = await MemoryRepository(Store(real_flow.home)).apply(memory.place, [edit], "some-run", "key")

    waiting = await real_flow.cli("memory", "pending")
    assert change.id in waiting.stdout and "skill improve units --rounds 0" in waiting.stderr
    assert await memory.approve() == []
    await memory.approve([change.id])
    assert entry.text in (real_flow.repo / SKILL_FILE).read_text()
    assert "Suite: evals.jsonl. Edits: 1 not evaluated." in (await real_flow.cli("skill", "list")).stdout


async def test_the_nightly_routine_tells_what_moved(real_flow, webhook, monkeypatch):
    monkeypatch.delenv("LOOPWRIGHT_LEARN")
    commit(real_flow.repo, {"mine.jsonl": f"{OLD}\n{NEW_LINE}\n"})
    (
        await real_flow.cli(
            "routine", "add", "compound", "--template", "nightly-compounding", "--suite", "mine.jsonl"
        )
    )
    try:
        for reply in ("1", "2"):
            real_flow.script(maker=reply, distiller=answer({"proposals": []}))
            fired = await real_flow.json("routine", "run", "compound")
            assert fired["status"] == "completed", fired["reason"]
        sent = await until(lambda: [m for m in webhook.received if m["title"] == "Routine compound"][1:])
    finally:
        await Home().routines().remove("compound")
    assert "Newly failing: old\n  Newly passing: new" in sent[0]["message"]
    assert "The case old of the suite mine.jsonl fails" in (real_flow.repo / "STATE.md").read_text()


async def test_a_commit_that_a_preview_tested_is_not_tested_again(real_flow, tmp_path):
    commit(real_flow.repo, {"a.src": "mended", "tests/a.sh": "grep -q mended a.src"}, "Mend a")
    said, options = [], {"checks": ["sh tests/a.sh"], "use_model": False, "top_up": True, "limit": 1}
    mining = Home(progress=said.append).mining()

    await mining.mine(real_flow.repo, output=tmp_path / "copy.jsonl", preview=True, **options)
    assert (await mining.mine(real_flow.repo, **options)).cases == 1

    assert re.findall("Trying|Added", " ".join(said)) == ["Trying", "Added"]
