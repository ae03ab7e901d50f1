"""One agent makes claims, and skeptics try to refute each. Only claims that withstand them all stand.

--arg task=TEXT [--arg skeptics=2]
"""

CLAIMS = {
    "type": "object",
    "properties": {"claims": {"type": "array", "items": {"type": "string"}}},
    "required": ["claims"],
    "additionalProperties": False,
}
ATTACK = {
    "type": "object",
    "properties": {"evidence": {"type": "string"}, "refuted": {"type": "boolean"}},
    "required": ["evidence", "refuted"],
    "additionalProperties": False,
}
skeptics = args.get("skeptics", 2)
assert skeptics >= 1, "skeptics must be at least 1"


async def challenge(claim):
    prompt = f"Try to refute this claim about the repository, with evidence that you gather:\n\n{claim}"
    attacks = await parallel([agent(prompt, schema=ATTACK) for _ in range(skeptics)])
    if any(attack and attack["refuted"] for attack in attacks):
        verdict = "refuted"
    else:
        verdict = "stands" if all(attacks) else "unchecked"  # a skeptic that failed vouches for nothing
    return {"claim": claim, "verdict": verdict, "evidence": [each["evidence"] for each in attacks if each]}


phase("claim")
result = await agent(f"{args['task']}\n\nGive your findings as claims that each stand alone.", schema=CLAIMS)
if result:
    phase("challenge")
    result = await pipeline(result["claims"], challenge)
result
