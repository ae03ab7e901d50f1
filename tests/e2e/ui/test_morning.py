"""A night's backlog, and the morning's review of it in a real browser."""

import asyncio
import json
import os
import re
import signal
import threading

import pytest
from forking import Forked
from harness import commit, git, until, with_an_identity
from playwright.async_api import async_playwright, expect

from loopwright import Client
from loopwright.adapters.browser.driver import _FLAGS
from loopwright.testing import Reply, bash, call

MARKUP = '<img class=pwned src=x><b hx-post="do/cancel" hx-trigger="load">'
NAMES = ["one", "two", "three", "four", "five", "vague", "greedy", "six"]
CHECKLIST = "# Tonight\n\n- [x] Touch done\n" + "".join(
    f"- [ ] Touch {name}\n  - check: test -e {name}\n" for name in NAMES
)


def make(request):
    name = re.search(r"Touch (\w+)", request.text)[1]
    if name == "greedy":
        return Reply(
            bash(f"echo {request.turn}").content, "tool_use", usage={"output_tokens": request.max_tokens}
        )
    if name == "vague" and "The blue one" not in request.text:
        return call("report_blocked", reason=f"Which one? {MARKUP}")
    last = "Revised" if "In one, at line 2: Not this" in request.text else MARKUP
    write = bash(f"printf '%s\\n' {name} '{last}' > {name} && echo wrote $((1 + 1)) lines")
    return "Done." if "wrote 2 lines" in request.last else write  # The kill may have cut the command off.


@pytest.fixture
async def page(world, chromium, tmp_path):
    """The page of a real `loopwright ui`. The browser must have nothing to complain of."""
    outputs = [tmp_path / "stdout", tmp_path / "stderr"]
    server, heard = Forked("loopwright", ["ui", "--json"], world.repo, os.environ, outputs), []
    try:
        await until(lambda: outputs[0].exists() and outputs[0].read_text().endswith("}\n"))
        async with async_playwright() as playwright:
            browser = await playwright.chromium.launch(executable_path=chromium, args=_FLAGS)
            page = await browser.new_page(viewport={"width": 390, "height": 800}, reduced_motion="reduce")
            page.set_default_timeout(120_000)
            expect.set_options(timeout=120_000)
            page.on("pageerror", heard.append)
            page.on(
                "request",
                lambda sent: re.match(r"http://127\.0\.0\.1:|data:", sent.url) or heard.append(sent),
            )
            await page.goto(json.loads(outputs[0].read_text())["url"])
            yield page
            server.send_signal(signal.SIGINT)  # An open stream must not keep the server alive.
            await expect(page.locator("#stale")).to_contain_text("lost its server")
            await browser.close()
        assert await asyncio.to_thread(server.wait) == 0
    finally:
        server.kill()
    assert heard == [] and "Traceback" not in outputs[1].read_text()


async def is_sound(page):
    width = await page.evaluate("document.documentElement.scrollWidth")
    return width <= 390 and not await page.locator(".pwned").count()


@pytest.mark.timeout(600)
async def test_a_night_survives_a_killed_worker_and_the_page_alone_clears_the_morning(world, lean, page):
    in_a_call, killed = threading.Event(), threading.Event()

    def make_until_killed(request):
        if (reply := make(request)) == "Done.":
            in_a_call.set()
            killed.wait(300)
        return reply

    world.script(maker=make_until_killed)
    with_an_identity(world.repo)
    commit(world.repo, {"TODO.md": CHECKLIST})
    world.json("backlog", "TODO.md", "--budget", 8, "--id", "night", "--detach")
    await until(in_a_call.is_set, 200)
    os.kill(world.stack.find().worker_pid, signal.SIGKILL)
    killed.set()
    await until(lambda: not world.stack.find())
    await asyncio.to_thread(world.stack.up)
    night = await (await Client().get("night")).result()
    assert [task.status for task in night.tasks] == [
        *["verified"] * 5,
        "blocked",
        "out_of_budget",
        "verified",
    ]
    assert night.cost_usd <= 8 and night.tasks[6].cost_usd < 4

    await page.goto(inbox := page.url.partition("?")[0] + f"?repo={world.repo}")
    await expect(page.locator("#waiting .item")).to_contain_text(f"Which one? {MARKUP}")
    await expect(page.locator("#failed .item")).to_contain_text("out of budget")
    assert await is_sound(page)
    await page.get_by_label("Your answer").fill("The blue one")
    await page.get_by_role("button", name="Dismiss").dispatch_event("click")
    await expect(page.locator("#failed")).to_have_count(0)
    await page.keyboard.press("Control+Enter")  # The page has changed, and kept the text and the focus.
    await expect(page.locator("#waiting")).to_have_count(0)
    await expect(page.locator("#ready .title:focus")).to_have_count(1)  # The keyboard keeps its place.

    # One result is sent back with the keyboard alone.
    await page.get_by_role("link", name="Touch one").press("Enter")
    await expect(page.locator("#changes [data-line='2']")).to_contain_text(MARKUP)
    assert await is_sound(page)
    await page.wait_for_load_state()
    await page.locator("#changes summary").focus()
    for key in ("ArrowDown", "ArrowDown", "Enter"):
        await page.keyboard.press(key)
    await page.keyboard.type("Not this")
    await page.reload()
    await page.get_by_role("button", name="Send 1 comment").press("Enter")
    await page.keyboard.press("Control+Enter")
    await expect(page.locator("#changes")).to_contain_text("Revised")  # This is the revision's page, live.
    await expect(page.locator("h1")).to_have_text("Verified")

    await page.goto(inbox)
    await expect(page.locator("#ready .item")).to_have_count(7)
    await page.get_by_role("button", name="Land the ticked results").click()
    await expect(page.locator("h1")).to_have_text("Verified")
    branch = (await page.locator(".command code").inner_text()).split()[-1]
    await page.goto(inbox)
    await expect(page.locator(".item")).to_have_count(1)
    git(world.repo, "merge", branch)
    await expect(page.locator("h1")).to_have_text("Nothing needs you")
    assert all((world.repo / name).exists() == (name != "greedy") for name in NAMES)
    assert (world.repo / "one").read_text() == "one\nRevised\n"
    assert (world.repo / "TODO.md").read_text() == CHECKLIST
