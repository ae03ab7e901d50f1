"""A cheap model sorts each item into a class, and an agent then does what that class calls for.

--arg items='["…"]' --arg actions='{"bug": "Find the cause", "question": "Answer it"}'
"""

items, actions = args["items"], args["actions"]
assert isinstance(items, list), "items must be a JSON list"
assert isinstance(actions, dict) and actions, "actions must be a JSON object, from class to instruction"
CLASS = {
    "type": "object",
    "properties": {"class": {"type": "string", "enum": list(actions)}},
    "required": ["class"],
    "additionalProperties": False,
}


async def handle(item):
    prompt = f"Classify this item as one of {list(actions)}:\n\n{item}"
    choice = await agent(prompt, tier="grader", schema=CLASS, phase="classify")
    if not choice:
        return {"item": item, "class": None, "done": False, "result": str(choice)}
    result = await agent(f"{actions[choice['class']]}\n\n{item}", phase="act")
    return {"item": item, "class": choice["class"], "done": bool(result), "result": str(result)}


await pipeline(items, handle)
