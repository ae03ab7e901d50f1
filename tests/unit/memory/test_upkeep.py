from datetime import date, datetime

from loopwright.domain.common.secrets import holds_secret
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
    )
    used = dict.fromkeys(("m-000002", "m-000003"), datetime.fromisoformat("2030-06-01T12:00Z").timestamp())
    assert {edit.target for edit in expired(memory, used, date(2030, 3, 1))} == {"m-000001", "m-000003"}


def test_a_full_file_gives_up_its_stalest_entries_of_ours():
    words = "long " * 110
    memory = memory_of(
        *(MemoryEntry(section="lessons", text=f"{n} {words}", date=NEW if n < 9 else OLD) for n in range(100))
    )
    assert dream_is_due(memory, 1, every=10) and not dream_is_due(memory_of(), 9, every=10)

    text = memory.state
    for edit in tidied(memory, {}):
        text = apply_edit(text, edit).text
    assert (
        len(text) < STATE_SOFT_LIMIT
        and "A person's." in text
        and all(f"- {n} long" in text for n in range(9))
    )


def test_a_guess_never_replaces_a_fact():
    memory = memory_of(MemoryEntry(id="m-000001", section="facts", text="Known.", date=OLD))
    guess = Proposal(op="amend", target="m-000001", kind="fact", text="Perhaps not.")
    edit = decide(ExaminedProposal(guess, None, None, confirmed=True), memory, Origin("run", None, NEW))
    assert (edit.op, edit.entry.section, edit.entry.hypothesis) == ("add", "failures", True)


def test_a_fact_goes_only_with_evidence_or_approval_and_needs_something_to_show():
    proof = Proof(command="ls", shows="x")
    memory = memory_of(MemoryEntry(id="m-000001", section="facts", text="Known.", proof=proof, date=OLD))

    def edit(**fields):
        examined = ExaminedProposal(
            Proposal(text="Doubt.", **fields), ProofRun(held=True, output=""), None, True
        )
        return decide(examined, memory, Origin("run", None, NEW))

    assert edit(op="amend", target="m-000001", kind="failure").op == "add"
    assert (
        edit(op="retire", target="m-000001").needs_approval
        and edit(op="amend", target="m-000001").needs_approval
    )
    assert edit(kind="fact", command="ls").entry.hypothesis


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
