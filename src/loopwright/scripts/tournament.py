"""Several agents answer the same task, and judges compare them in pairs until one is left.

--arg task=TEXT [--arg entries=4]
"""

WINNER = {
    "type": "object",
    "properties": {"why": {"type": "string"}, "winner": {"type": "string", "enum": ["A", "B"]}},
    "required": ["why", "winner"],
    "additionalProperties": False,
}
task, count = args["task"], args.get("entries", 4)
assert count >= 1, "entries must be at least 1"


async def play(pair):
    if len(pair) == 1:
        return pair[0]
    prompt = f"Which answer does this task better?\n\n{task}\n\n## A\n{pair[0]}\n\n## B\n{pair[1]}"
    judged = await agent(prompt, tier="expert", schema=WINNER)
    if not judged:
        print(f"A match had no judge, so its first entry goes on: {judged}")
    return pair[1] if judged and judged["winner"] == "B" else pair[0]


phase("enter")
entries = await parallel(
    [
        agent(f"{task}\n\nYou are entrant {n + 1} of {count}. Take an approach of your own.")
        for n in range(count)
    ]
)
field = [entry for entry in entries if entry] or entries[:1]
while len(field) > 1:
    phase(f"last {len(field)}")
    field = await parallel([play(field[n : n + 2]) for n in range(0, len(field), 2)])
field[0]
