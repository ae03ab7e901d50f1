"""Give fresh agents a round each until a command passes. The result is then verified.

--arg task=TEXT --arg until=CMD [--arg rounds=5]
"""

task, until = args["task"], args["until"]

work = None
result = await run(until)
for number in range(1, args.get("rounds", 5) + 1):
    if result:
        break
    phase(f"round {number}")
    prompt = f"{task}\n\nYou are done when `{until}` exits with 0. It now gives:\n\n{result}"
    attempt = await agent(prompt, isolated=True, on=work)
    if not attempt:
        result = attempt
        break
    work = attempt
    await keep(work)
    result = await run(until, on=work)

if result and work:
    phase("verify")
    result = await verify(work, goal=task, checks=[until])
result
