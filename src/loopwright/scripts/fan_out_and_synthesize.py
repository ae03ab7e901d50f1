"""Put one task to many items at once, then merge the findings.

--arg task=TEXT --arg items='["a.py", "b.py"]' [--arg tier=worker]
"""

task, items = args["task"], args["items"]
assert isinstance(items, list) and items, 'items must be a JSON list, such as ["a.py", "b.py"]'

phase("fan out")
tier = args.get("tier", "worker")
notes = await parallel([agent(f"{task}\n\nDo this for just one item: {item}", tier=tier) for item in items])

report = notes[0]  # if every agent failed, the run ends as the first did
if any(notes):
    phase("synthesize")
    findings = "\n\n".join(f"## {item}\n{notes[index]}" for index, item in enumerate(items))
    report = await agent(
        f"Merge these findings into one answer. Name any item that failed.\n\nThe task: {task}\n\n{findings}",
        tier="orchestrator",
    )
report
