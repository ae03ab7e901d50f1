"""Several goals in order, each starting from the last one's verified work. The whole is verified at the end.

--arg goals='["First", {"goal": "Second", "checks": ["pytest -q"]}]'
"""

assert isinstance(args["goals"], list) and args["goals"], "goals must be a JSON list"
steps = [{"goal": each} if isinstance(each, str) else each for each in args["goals"]]

result = None
for number, step in enumerate(steps, 1):
    phase(f"goal {number}")
    result = await goal(step["goal"], checks=step.get("checks"), on=result, branch=False)
    if not result:
        break
    await keep(result)

if result and len(steps) > 1:  # a later goal can undo an earlier one
    phase("verify the whole")
    checks = [check for step in steps for check in step.get("checks", [])]
    result = await verify(result, goal="\n\n".join(step["goal"] for step in steps), checks=checks or None)
result
