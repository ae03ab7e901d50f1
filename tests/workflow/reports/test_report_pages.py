"""Reports of real runs, read in a real browser. The model is scripted."""

import asyncio
import contextlib
import json
import sqlite3

import pytest
from harness import CHECK, FIX, FIXER, commit, reaches
from markdown_it import MarkdownIt
from pictures import encoded
from PIL import Image
from playwright.async_api import async_playwright

from loopwright.adapters.browser.driver import _FLAGS
from loopwright.client.home import Home
from loopwright.features.reports.io.pages import run_page, trend_page
from loopwright.features.reports.logic.markdown import run_markdown
from loopwright.testing import after_trying, answer, bash, by_turn, call, refusal, steps, verdict

HOSTILE = (
    "</pre></title></style><img class=pwned src=x onerror=alert(1)><script class=pwned>alert(1)</script> "
    f'" class="pwned @all | ``` [a](b) {{{{ 7 * 7 }}}} {"W" * 200}'
)


@pytest.fixture
async def browse(chromium, tmp_path):
    """Opens a page on a phone's screen with all unfolded, and checks what holds for every page."""
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=chromium, args=_FLAGS)
        page = await browser.new_page(viewport={"width": 390, "height": 800}, offline=True)
        heard = []
        page.on("request", lambda request: request.url.startswith("data:") or heard.append(request.url))
        page.on("console", lambda message: heard.append(message.text))

        async def look(name, html):
            heard.clear()
            (path := tmp_path / f"{name}.html").write_text(html)
            await page.goto(path.as_uri())
            await page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
            assert heard == [path.as_uri()]
            assert await page.locator(".pwned, script").count() == 0
            ids = await page.locator("[id]").evaluate_all("all => all.map(each => each.id)")
            assert len(ids) == len(set(ids))
            assert await page.evaluate("document.documentElement.scrollWidth") <= 390
            return page

        yield look
        await browser.close()


@contextlib.contextmanager
def copy_of_store(real_flow, home):
    home.mkdir()
    with (
        contextlib.closing(sqlite3.connect(real_flow.home / "store.db")) as real,
        contextlib.closing(sqlite3.connect(home / "store.db")) as copy,
    ):
        real.backup(copy)
        yield copy
        copy.commit()


def multiply(db, table, where, times, **changed):
    """Copies of one row, where `changed` holds SQL in terms of `n`."""
    columns = [row[1] for row in db.execute(f"pragma table_info({table})") if row[1] != "position"]
    values = ", ".join(changed.get(column, f'"{column}"') for column in columns)
    db.execute(
        f"with recursive counter(n) as (select 1 union all select n + 1 from counter where n < {times}) "
        f"insert into {table} ({', '.join(columns)}) "
        f"select {values} from (select * from {table} where {where} limit 1), counter"
    )


async def test_a_goal_is_told_by_iteration_and_hostile_text_stays_text(real_flow, browse, tmp_path):
    write = call("str_replace_based_edit_tool", command="create", path="<b class=pwned>|x", file_text=HOSTILE)
    fact = {"kind": "fact", "text": "<i class=pwned>42", "command": "cat check.sh", "shows": "= 42"}
    real_flow.script(
        maker=steps(
            write, HOSTILE, "Nothing more.", refusal("cyber"), FIX, "Done.", bash("touch b"), "Done."
        ),
        verifier=steps(lambda request: verdict(request, {"goal": HOSTILE}), after_trying(verdict)),
        distiller=answer({"proposals": [fact]}),
        confirmer=verdict,
    )
    run = await real_flow.run(HOSTILE, learn=True, escalate_after=9)
    data = await real_flow.json("report", run.id, "--output", tmp_path / "new/goal.html")
    page = await browse("goal", (tmp_path / "new/goal.html").read_text())

    marks = await page.locator(".mark").evaluate_all("marks => marks.map(mark => mark.textContent)")
    assert marks == ["✗base", "✗1", "✗2", "✓3", "✓4", "–base", "–1", "–2", "✗3", "✓4"]
    for part, words in {
        "h1": "Verified",
        ".next": f"merge {run.branch}",
        "#criteria": HOSTILE,
        "#changes": HOSTILE,
        "#memory": "<i class=pwned>42",
        "#incidents": "cyber",
        "#transcripts": HOSTILE,
        "#cost": "distiller",
    }.items():
        assert words in await page.locator(part).text_content()
    copied = "pre => (getSelection().selectAllChildren(pre), getSelection().toString().trimEnd())"
    assert await page.locator('#changes [data-path="answer.txt"] .diff').evaluate(copied) == "41\n42"
    ids = await page.locator("section").evaluate_all("all => all.map(each => '#' + each.id)")
    assert await page.locator("nav a").evaluate_all("all => all.map(each => each.hash)") == ["#main", *ids]
    await page.locator('nav [href="#criteria"]').press("Enter")
    nav, heading = [await page.locator(part).bounding_box() for part in ("nav", "#criteria h2")]
    assert nav["y"] == 0 and nav["height"] <= heading["y"] < 100
    maker = next(lane for lane in data["timeline"]["lanes"] if lane["about"] == "maker")
    assert len(maker["spans"]) == 4
    injected = (
        "document.head.append(Object.assign(document.createElement('script'), {text: 'window.ran = 1'}))"
    )
    assert await page.evaluate(f"{injected}, window.ran") is None

    markdown = (await real_flow.cli("report", run.id, "--format", "markdown")).stdout
    await page.set_content(MarkdownIt().enable("table").render(markdown))
    assert await page.locator("table").first.locator("td").all_inner_texts() == [
        *("check-1", "✗", "✗", "✗", "✓", "✓"),
        *("goal", "–", "–", "–", "✗", "✓"),
    ]
    await page.evaluate("document.querySelectorAll('code').forEach(each => each.remove())")
    prose = await page.content()
    assert not any(live in prose for live in ("pwned", "@all", "<a ", "`"))
    assert str(real_flow.repo) not in markdown and "Memory" in markdown

    trend = (await real_flow.json("report", "--since", "1h", "--repo", real_flow.repo))["whole"]
    assert (trend["goals"], trend["iterations_per_verified"], trend["coverage"]) == (1, 4, 1)
    assert trend["cost_per_verified_usd"] == pytest.approx(run.cost_usd)
    for arguments, advice in [
        ((), "Give either"),
        (("\udcff",), "There is no run"),
        ((run.id, "--repo", "."), "goes with --since"),
        (("--since", "soon"), "not a duration"),
        ((run.id, "--output", tmp_path), "cannot be written"),
    ]:
        refused = await real_flow.cli("report", *arguments)
        assert refused.returncode == 2 and advice in refused.stderr


async def test_a_report_claims_neither_older_evidence_nor_a_namesakes_memory(real_flow):
    fact = {"kind": "fact", "text": "It must be 42", "command": "cat check.sh", "shows": "= 42"}
    real_flow.script(
        maker=steps(FIX, "Done.", bash("echo 0 > answer.txt"), call("report_blocked", reason="Lost")),
        verifier=lambda request: verdict(request, {"goal": "Not yet"}),
        distiller=answer({"proposals": [fact]}),
        confirmer=verdict,
    )
    run = await real_flow.run(learn=True)
    report = await Home().reports().of_run(run.id)
    assert run.status == "blocked" and report.criteria[0].met and report.learned
    for text in (run_page(report), run_markdown(report), (await real_flow.cli("status", run.id)).stdout):
        assert f"not at the result, {run.commit[:12]}" in text

    real_flow.script(maker=FIXER)
    again = {"goal": "Again", "repo": str(real_flow.repo), "checks": [CHECK]}
    await real_flow.client.execute_workflow("Goal", again, id=run.id, task_queue=real_flow.queue)
    report = await Home().reports().of_run(run.id)
    assert (report.status, report.learned) == ("verified", []) and "not at the" not in run_page(report)


async def test_every_kind_of_run_has_a_page(real_flow, browse, tmp_path):
    (real_flow.repo / "art").write_bytes(encoded(Image.linear_gradient("L").resize((900, 200))))
    commit(real_flow.repo, {})
    commit(real_flow.repo, {"notes": "The picture stays."})
    (script := tmp_path / "script.py").write_text("await agent('Hello')")
    cases = ({"id": f"q{n}", "goal": "Say it", "expected": "No" if n else "Done."} for n in range(2))
    (suite := tmp_path / "suite.jsonl").write_text("\n".join(map(json.dumps, cases)))
    idea = {"hypothesis": HOSTILE, "kind": "scalar", "change": "Raise it"}
    real_flow.script(
        maker=FIXER,
        assistant=by_turn(HOSTILE),
        experimenter=steps(*(answer({"analysis": "So.", "experiments": each}) for each in ([idea], []))),
    )
    client, here = Home(), {"repo": real_flow.repo}
    plan = json.dumps({"pieces": [{"id": "mend", "goal": "Mend it"}]})
    metric = {"metric": "cat answer.txt", "direction": "maximize", "experiments": 1}
    drawn = {"draw": "cp art logo.png", "image": "logo.png"}
    kinds = {
        "verify": (
            client.verify(base="HEAD~", visual=drawn, **here),
            ".shots:has(.before img)",
            "After result, the same as before",
        ),
        "agent": (client.agent("Say it", **here), "#answer", HOSTILE),
        "script": (client.run(script, **here), "#transcripts", HOSTILE),
        "fanout": (
            client.fanout("All", plan_text=plan, checks=[CHECK], **here),
            "#tasks li",
            "verified Mend it",
        ),
        "triage": (
            client.triage(checks=["echo No space left on device; false"], reruns=1, **here),
            "#failures",
            "No space",
        ),
        "distill": (client.tend_memory("recheck", **here), "h1", "Completed"),
        "evaluate": (client.evaluate(suite, sequential=True, arms=["none"], **here), ".chart", "Learning"),
        "optimize": (client.optimize("More", **metric, **here), "#experiments .chart", "onerror"),
    }
    runs = await asyncio.gather(*(starting for starting, _, _ in kinds.values()))
    for run, (kind, (_, part, words)) in zip(runs, kinds.items(), strict=True):
        assert (await run.result()).kind == kind
        page = await browse(kind, run_page(await Home().reports().of_run(run.id)))
        assert words in " ".join((await page.locator(part).first.text_content()).split())
        assert await page.evaluate("[...document.images].every(image => image.naturalWidth == 900)")
        assert kind != "verify" or await page.locator(".mark").all_text_contents() == ["–base", "✓result"]


async def test_a_live_run_a_huge_one_one_after_gc_and_hundreds_of_them(real_flow, browse, tmp_path):
    run = await real_flow.start(require_approval=True)
    await reaches(run, "waiting")
    page = await browse("live", run_page(await Home().reports().of_run(run.id)))
    assert "loopwright approve" in await page.locator(".next").inner_text()
    assert "so far" in await page.locator(".figures").inner_text()
    await run.approve()
    await run.result()
    report = await Home().reports().of_run(run.id)
    asked, answered = (e.at.timestamp() for e in report.incidents if e.kind in ("waiting", "control"))
    assert report.waited_seconds == pytest.approx(answered - asked, abs=0.001) and not report.waits_now
    for lane in report.timeline.lanes:
        assert any(a < (asked + answered) / 2 < b for a, b in lane.spans) == (lane.kind == "wait")

    key, home = run.key, tmp_path / "copy"
    with copy_of_store(real_flow, home) as db:
        maker, text = (
            f"conversation = '{key}/make'",
            """'[{"type": "text", "text": "' || hex(zeroblob(999))""",
        )
        multiply(db, "messages", maker, 2000, source="n", content=f"""{text} || ' #' || n || '"}}]'""")
        child = {"key": "'c' || n", "id": "id || '/agent-' || n"}
        multiply(db, "runs", f"key = '{key}'", 100, **child, status="iif(n = 50, 'error', status)")
        multiply(db, "conversations", f"run = '{key}'", 100, key="'c' || n || '/a'", run="'c' || n")
        multiply(db, "messages", maker, 100, conversation="'c' || n || '/a'")
        past = {"key": "'r' || n", "root": "'r' || n", "id": "'r' || n", "started": "started - n * 6250"}
        multiply(db, "runs", f"key = '{key}'", 400, **past, status="iif(n % 20 < n / 40, 'stalled', status)")
        db.execute("update runs set status = 'error' where status in ('running', 'paused', 'waiting')")
    client = Home(home)
    html = run_page(await client.reports().of_run(run.id))
    said = await (await browse("huge", html)).locator("main").text_content()
    assert len(html) < 1_500_000
    for words in ("#2000", "messages are left out", "agent-50", "Left out: 60 runs", "62 conversations"):
        assert words in said

    trend = await client.reports().trend("30d", repo=real_flow.repo)
    assert trend.whole.goals == sum(period.goals for period in trend.periods) == 401
    page = await browse("trend", trend_page(trend))
    assert "The verified rate rose" in await page.locator("header").inner_text()

    await client.gc(older_than=0.001)
    page = await browse("swept", run_page(await client.reports().of_run(run.id)))
    assert "reclaimed" in await page.locator("#transcripts").inner_text()
    assert "the answer is 41" in await page.locator("#criteria").inner_text()
