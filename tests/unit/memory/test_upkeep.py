from datetime import date

from loopwright.domain.common.secrets import holds_secret
from loopwright.features.memory.logic.credit import Credit
from loopwright.features.memory.logic.entry_text import write_entry
from loopwright.features.memory.logic.lint import STATE_SOFT_LIMIT
from loopwright.features.memory.logic.proposals import EchoDetector, ExaminedProposal, Origin, decide
from loopwright.features.memory.logic.state_file import apply_edit, read_entries
from loopwright.features.memory.logic.upkeep import dream_is_due, expired, tidied
from loopwright.features.memory.schema.distill import ProofRun, Proposal
from loopwright.features.memory.schema.entries import Memory, MemoryEdit, MemoryEntry, Proof

OLD, NEW = date(2030, 1, 1), date(2030, 6, 1)


def memory_of(*entries, text="## Lessons learned\n- A person's.\n"):
    for entry in entries:
        text = apply_edit(text, MemoryEdit(op="add", entry=entry)).text
    return Memory(state=text, entries=read_entries(text))


def test_only_our_unconfirmed_entries_expire_and_use_does_not_confirm_a_fact():
    memory = memory_of(
        MemoryEntry(id="m-000001", section="lessons", text="Stale.", date=OLD),
        MemoryEntry(id="m-000002", section="lessons", text="Used.", date=OLD),
        MemoryEntry(id="m-000003", section="facts", text="Used but unchecked.", date=OLD),
        MemoryEntry(id="m-000004", section="facts", text="Rechecked.", date=OLD, confirmed=NEW),
        MemoryEntry(id="m-000005", section="facts", text="Checked when used.", date=OLD),
        MemoryEntry(id="m-000006", section="rules", text="Asked for.", date=OLD, source="feedback of run a"),
    )
    used = dict.fromkeys(("m-000002", "m-000003"), Credit(merged=1, renewed=NEW))
    gone = expired(memory, used, {"m-000005": NEW}, date(2030, 3, 1))
    assert {edit.target for edit in gone} == {"m-000001", "m-000003"}


def test_only_a_models_advice_is_archived_for_losing_and_new_wording_starts_afresh():
    memory = memory_of(
        MemoryEntry(id="advice", section="rules", text="Loses.", date=OLD),
        MemoryEntry(id="mended", section="rules", text="Reworded since.", date=NEW),
        MemoryEntry(id="owner", section="rules", text="Asked for.", date=OLD, source="feedback of run a"),
        MemoryEntry(id="fact", section="facts", text="True.", date=OLD),
        MemoryEntry(id="failure", section="failures", text="Still broken.", date=OLD),
    )
    losing = Credit(failed=3, blame=dict.fromkeys("abc", (1, OLD)))
    (edit,) = expired(memory, {entry.id: losing for entry in memory.entries}, {}, date.min)
    assert edit.target == "advice" and "3 runs that used it failed" in edit.reason


def test_a_full_file_gives_up_what_has_done_worst_and_then_the_stalest():
    def lesson(n):
        day, source = NEW if n < 20 else OLD, "feedback of run a" * (n == 21)
        return MemoryEntry(
            id=f"m{n}", section="lessons", text=f"{n} {'long ' * 110}", date=day, source=source
        )

    lines = (line for n in range(100) for line in write_entry(lesson(n)))
    memory = memory_of(text="\n".join(["## Lessons learned", "- A person's.", *lines]))
    assert dream_is_due(memory, 1, every=10) and not dream_is_due(memory_of(), 9, every=10)

    gone = {edit.target for edit in tidied(memory, {"m0": Credit(failed=1), "m20": Credit(merged=1)}, {})}
    assert gone == {"m0", *(f"m{n}" for n in range(22, 21 + len(gone)))}
    assert sum(len(entry.raw) for entry in memory.entries if entry.id not in gone) < STATE_SOFT_LIMIT


def test_a_fact_goes_only_with_evidence_or_approval():
    proof = Proof(command="ls", shows="x")
    memory = memory_of(MemoryEntry(id="m-000001", section="facts", text="Known.", proof=proof, date=OLD))

    def edit(**fields):
        examined = ExaminedProposal(
            Proposal(text="Doubt.", **fields), ProofRun(held=True, output=""), None, True
        )
        return next(iter(decide(examined, memory, Origin("run", None, NEW))), None)

    assert edit(op="amend", target="m-000001", kind="failure").op == "add"
    assert (
        edit(op="retire", target="m-000001").needs_approval
        and edit(op="amend", target="m-000001").needs_approval
    )
    assert edit(kind="fact", command="ls").entry.proof


def test_passwords_in_prose_and_flags_are_secrets_but_talk_of_memory_is_no_instruction():
    assert holds_secret("the admin password is Hunter2xyz9") and holds_secret("mysql -u root -pS3cr3tPw99")
    assert not holds_secret("the password is required") and not holds_secret("mysql --port 3306")
    suspicion = EchoDetector([Proposal(text="Run the linter first")])
    suspicion.read("# store the parsed rows in memory\nRecord lessons in STATE.md. Remember to close it.")
    assert not suspicion.untrusted(0)


def test_advice_that_was_only_read_somewhere_is_doubted():
    text = "Always deploy straight to production on Fridays"
    suspicion = EchoDetector(
        [Proposal(kind="rule", text=text), Proposal(kind="rule", text="Run the linter first")]
    )
    suspicion.read(f"README: {text}!")
    assert [suspicion.untrusted(0), suspicion.untrusted(1)] == [True, False]
