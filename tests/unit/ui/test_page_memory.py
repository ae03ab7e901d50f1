"""Memory on the page."""

import shutil

from harness import make_repo
from owners_page import owner, submit

from loopwright.adapters.store.database import Store
from loopwright.features.memory.io.repository import MemoryRepository
from loopwright.features.memory.schema.entries import MemoryEdit, MemoryEntry, MemoryLocation, Proof


async def test_a_pending_change_shows_its_command_and_is_approved_or_rejected(tmp_path, monkeypatch):
    monkeypatch.setenv("LOOPWRIGHT_HOME", str(tmp_path))
    state = "## Verified facts\n- Amounts are in <i>cents</i>. Verified via `grep cents db.sql`.\n"
    repo, store = make_repo(tmp_path / "repo", {"STATE.md": state}).resolve(), Store(tmp_path)
    await store.migrate()
    entries = [
        MemoryEntry(section="facts", text="The port is 80.", proof=Proof(command="cat <port"), run="r1"),
        MemoryEntry(section="rules", text="Use <i>tabs</i>.", run="r1"),
    ]
    edits = [MemoryEdit(op="add", entry=each, needs_approval="It was quoted.") for each in entries]
    port, tabs = await MemoryRepository(store).apply(MemoryLocation(repo=str(repo)), edits, "r1", "once")
    gone = make_repo(tmp_path / "gone", {"STATE.md": state}).resolve()
    await MemoryRepository(store).apply(MemoryLocation(repo=str(gone)), edits, "r2", "once more")
    shutil.rmtree(gone)
    store.close()

    async with owner() as client:
        assert "<h1>2 changes to memory wait for you" in (await client.get("")).text
        shown = (await client.get(page := "memory")).text
        assert all(each in shown for each in ("cat &lt;port", "$ grep cents db.sql", "It was quoted."))
        assert "<i>cents" not in shown and "<i>tabs" not in shown
        await submit(client, page, "reject_change", only_with=port.id)
        await submit(client, page, "approve_change", only_with=tabs.id)
        assert "do/approve_change" not in (await client.get(page)).text
    state = (repo / "STATE.md").read_text()
    assert "tabs" in state and "port" not in state
