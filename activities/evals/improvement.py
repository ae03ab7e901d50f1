"""Proposes edits to a Skill, tests them on held-out cases, and measures what each rule adds."""

from loopwright.activities.runtime.defining import implements
from loopwright.adapters.store.database import Store, Tx
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.common.text import clip, dollars, one_line
from loopwright.domain.llm.transcripts import readable, transcript
from loopwright.domain.runs.requests import MAX_TEXT, AgentRequest
from loopwright.domain.runs.schema import ChildTask
from loopwright.features.evals.io.isolation import TrialIsolation
from loopwright.features.evals.logic.copies import MemoryCopy, came_from, shown_in
from loopwright.features.evals.logic.costs import cost_of
from loopwright.features.evals.logic.gain import paired_gain, pass_rates
from loopwright.features.evals.logic.gate import gate_decision
from loopwright.features.evals.logic.needs import MORE_CASES, gate_needs
from loopwright.features.evals.logic.results import changes_in_cost
from loopwright.features.evals.logic.study import worth_studying
from loopwright.features.evals.logic.suites import Suite, held_out
from loopwright.features.evals.schema import workflow as schema
from loopwright.features.evals.schema.improvement import Improvement
from loopwright.features.evals.schema.results import GatedEdit, RuleGain, SuiteSummary, TrialResult
from loopwright.features.memory.io.repository import MemoryRepository
from loopwright.features.memory.io.writer import MemoryWriter, today
from loopwright.features.memory.schema.entries import MemoryChange, MemoryEdit
from loopwright.prompts import render

_BYTES_A_TOKEN = 4


class ImprovementActivities:
    def __init__(
        self, store: Store, repository: MemoryRepository, writer: MemoryWriter, isolation: TrialIsolation
    ) -> None:
        self._store, self._repository, self._writer, self._isolation = store, repository, writer, isolation

    @implements(schema.STUDY_FAILURES)
    async def study_failures(self, state: schema.EvaluationState) -> schema.ImproverTask:
        """Make the improver's task. It is isolated like a trial, and sees only training cases."""
        run, name = state.run.key, f"improver-{state.round}"
        spec, suite = await self._store.spec(run), await self._isolation.suite(run)
        unseen, cases = held_out(suite.cases), {case.id: case for case in suite.cases}
        trials = await self._store.results(run, TrialResult)
        studied = worth_studying(t for t in trials if t.arm == state.variant.arm and t.case not in unseen)
        if not studied:
            return schema.ImproverTask(ticket=None)
        all_pass = studied[0].outcome == "passed"
        start = await self._isolation.start_of(run, cases[studied[0].case])
        setup = await self._isolation.isolate(run, name, start, start, MemoryCopy())
        rules = (await self._isolation.memory(state.variant.memory)).rules(suite.target)

        def ask(tx: Tx) -> ChildTask:
            records = (tx.transcripts.ends(tx.records.find(t.run) or "", 100)[1:] for t in studied)
            shown = [
                (
                    clip(cases[trial.case].goal, 2000),
                    trial,
                    dollars(cost_of(trial)),
                    transcript(entries, 6000),
                )
                for trial, entries in zip(studied, records, strict=True)
            ]
            changes = (c for c in tx.memory.changes(spec.place.origin) if c.file == suite.target)
            tried = [c for c in changes if c.gain and c.state != "applied" and not _is_untrusted(tx, c)][:20]
            goal = render("improve", suite=suite, rules=rules, tried=tried, trials=shown, all_pass=all_pass)
            request = AgentRequest(goal=clip(goal, MAX_TEXT - 200), repo=spec.site.repo, role="improver")
            refs = {"request": tx.blobs.put(request), "seat": tx.blobs.put(setup)}
            return ChildTask(name=name, kind="agent", phase="improving", commit=start, **refs)

        return schema.ImproverTask(ticket=await self._store.write(ask), all_pass=all_pass)

    @implements(schema.UNSEAL_IMPROVER)
    async def unseal_improver(self, state: schema.EvaluationState) -> None:
        await self._isolation.unseal(state.run.key, f"improver-{state.round}")

    @implements(schema.PROPOSE_EDIT)
    async def propose_edit(self, state: schema.EvaluationState) -> str:
        """Write the improver's edit as a candidate. If there is none, return why."""
        run, improver = state.run, state.improver
        assert improver
        if not improver.succeeded:
            return f"The improver ended as {improver.status}."
        suite = await self._isolation.suite(run.key)
        memory = await self._isolation.memory(state.variant.memory)
        improvement = Improvement.model_validate_json((await self._store.status(improver.key)).answer or "")
        edit = improvement.as_edit(suite.target, memory.rules(suite.target), improver.id, today())
        if not edit:
            return f"The improver proposed no edit: {one_line(improvement.diagnosis, 400)}"
        await self._writer.write(run.key, f"improve-{state.round}", [edit])
        return ""

    @implements(schema.NEXT_CANDIDATE)
    async def next_candidate(self, state: schema.EvaluationState) -> schema.GateInput | None:
        """Pick an edit to test. An inconclusive one waits for more cases, as a retry could pass by luck."""
        run, current = state.run, state.variant
        suite, memory = await self._isolation.suite(run.key), await self._isolation.memory(current.memory)
        spec = await self._store.spec(run.key)
        assert isinstance(spec.request, schema.EvaluateRequest)
        needed = gate_needs(spec.request)

        def choose(tx: Tx) -> schema.GateInput | None:
            outline = tx.results.one(run.key, SuiteSummary)
            done = {tried.change for tried in tx.results.all(run.key, GatedEdit)}
            for change in reversed(tx.memory.changes(spec.place.origin, "candidate")):
                if change.file != suite.target or change.id in done:
                    continue
                cases = [at for at in _unseen(tx, suite, change) if suite.cases[at].id not in outline.broken]
                logged = tx.memory.get(change.id)
                if len(cases) < needed:
                    usable = f"{needed} held-out cases that its author did not read, and has {len(cases)}"
                    outline.untried[change.id] = f"The gate needs {usable}. {MORE_CASES}"
                    tx.results.put(run.key, outline)
                elif logged and logged.edit and (not change.gain or len(cases) > change.tried_on):
                    edited = memory.edited(logged.edit).without_suite(suite.cases)
                    variant = schema.Variant(arm=f"edit-{change.id}", memory=tx.blobs.put(edited))
                    candidate = schema.Candidate(change=change.id, variant=variant, cases=cases)
                    return schema.GateInput(run=run, current=current, candidate=candidate)
            return None

        return await self._store.write(choose) if spec.options.learn else None

    @implements(schema.GATE_CANDIDATE)
    async def gate_candidate(self, gating: schema.GateInput) -> schema.Variant:
        """Keep or drop the edit, and return the memory that results."""
        run, candidate = gating.run.key, gating.candidate
        spec, suite = await self._store.spec(run), await self._isolation.suite(run)
        assert isinstance(spec.request, schema.EvaluateRequest)
        ids, terms = {suite.cases[place].id for place in candidate.cases}, spec.request
        trials = [t for t in await self._store.results(run, TrialResult) if t.case in ids]
        logged, arms = (
            await self._store.memory_change(candidate.change),
            (gating.current.arm, candidate.variant.arm),
        )
        assert logged
        attempt = _attempt(logged.change, len(candidate.cases))
        gain, decision, why = gate_decision(trials, *arms, terms.margin, terms.least_cases, attempt)
        costs = changes_in_cost(trials, *arms)
        reason = " ".join(filter(None, (gain.sentence, costs.cost_sentence, why)))
        found = {"gain": gain, "evaluation": reason, "tried_on": len(candidate.cases), "note": ""}
        change = logged.change.model_copy(update=found)
        asks = "It changes what a verifier accepts." if suite.judges else ""
        change = await self._repository.conclude(spec.place, change, decision, asks)
        words = f"{change.op} {one_line(change.entries[0].text, 300)!r}" if change.entries else change.op
        tried = GatedEdit(
            change=change.id,
            edit=words,
            decision=decision,
            state=change.state,
            reason=reason,
            gain=gain,
            **dict(costs),
        )

        def record(tx: Tx) -> None:
            tx.results.put(run, tried, change.id)
            tx.records.note(run, "memory", change.summary)

        await self._store.write(record)
        return candidate.variant if change.state == "applied" else gating.current

    @implements(schema.LEAVE_OUT_RULES)
    async def leave_out_rules(self, ablations: schema.Ablations) -> schema.Ablations:
        run = ablations.run.key
        suite = await self._isolation.suite(run)
        memory = await self._isolation.memory(ablations.current.memory)
        request, rules = (await self._store.spec(run)).request, memory.rules(suite.target)
        assert isinstance(request, schema.EvaluateRequest)
        if not rules:
            raise LoopwrightError(f"{suite.target} has no rule to leave out. Write some as a list.")
        schema.check_trial_count((len(rules) + 1) * len(suite.cases) * request.repeats)

        def leave_out(tx: Tx) -> None:
            for rule in rules:
                rest = memory.edited(MemoryEdit(op="retire", file=suite.target, target=rule.id))
                variant = schema.Variant(arm=f"without-{rule.id}", memory=tx.blobs.put(rest))
                ablations.without.append(schema.Ablation(rule=rule.id, variant=variant))

        await self._store.write(leave_out)
        return ablations

    @implements(schema.WEIGH_RULES)
    async def weigh_rules(self, ablations: schema.Ablations) -> None:
        run, current = ablations.run.key, ablations.current
        suite, memory = await self._isolation.suite(run), await self._isolation.memory(current.memory)
        rules, ids = {rule.id: rule for rule in memory.rules(suite.target)}, {case.id for case in suite.cases}

        def weigh(tx: Tx) -> None:
            trials = [trial for trial in tx.results.all(run, TrialResult) if trial.case in ids]
            for each in ablations.without:
                rule = rules[each.rule]
                gain = paired_gain(pass_rates(trials, each.variant.arm), pass_rates(trials, current.arm))
                tokens = len(rule.raw.encode()) // _BYTES_A_TOKEN + 1
                costs = dict(changes_in_cost(trials, each.variant.arm, current.arm))
                weighed = RuleGain(id=rule.id, text=rule.text, tokens=tokens, gain=gain, **costs)
                tx.results.put(run, weighed, rule.id)

        await self._store.write(weigh)


def _attempt(change: MemoryChange, cases: int) -> int:
    """Each attempt has more cases than the last, so the same number means that the activity is retried."""
    return change.gain.attempt + (cases > change.tried_on) if change.gain else 1


def _is_untrusted(tx: Tx, change: MemoryChange) -> bool:
    """0.1.0 put the edits of untrusted runs through the gate, and an improver must not repeat them."""
    key = tx.records.find(change.run)
    return bool(key and tx.records.is_untrusted(key))


def _unseen(tx: Tx, suite: Suite, change: MemoryChange) -> list[int]:
    """Return the held-out cases that the change's author never saw.

    An ordinary run can read a committed suite, and a dream reads other runs, so transcripts are searched.
    """
    unseen, key, position = held_out(suite.cases), tx.records.find(change.run), 0
    left = [case for case in suite.cases if case.id in unseen and not came_from(case, change.run)]
    if key and tx.results.get(key, SuiteSummary):
        key = None  # The author is an isolated improver, and its run holds the trials too.
    while key and (entries := tx.transcripts.since(key, position)):
        seen = shown_in(left, (readable(block) for entry in entries for block in entry.content))
        left, position = [case for case in left if case.id not in seen], entries[-1].position
    ids = {case.id for case in left}
    return [place for place, case in enumerate(suite.cases) if case.id in ids]
