"""Makes a backlog's tasks of a plan's pieces."""

from collections import Counter

from loopwright.domain.common.base import parse
from loopwright.domain.common.text import one_line, unix_lines
from loopwright.features.backlog.logic.task_lists import TaskList, short_title
from loopwright.features.backlog.schema.workflow import Task, plain
from loopwright.features.fanout.schema import Plan


def tasks_of(plan: Plan) -> TaskList:
    places = {piece.id: place for place, piece in enumerate(plan.pieces, 1)}
    goals = [unix_lines(piece.goal).strip() for piece in plan.pieces]
    titles = [short_title(goal.partition("\n")[0]) for goal in goals]
    counts, read = Counter(map(plain, titles)), TaskList(tasks=[])
    for piece, goal, title in zip(plan.pieces, goals, titles, strict=True):
        first, _, rest = goal.partition("\n")
        criteria = "\n".join(f"- [ ] {one_line(text, 2000)}" for text in piece.criteria)
        task = parse(
            Task,
            title=title if counts[plain(title)] == 1 else f"{piece.id}: {title}",
            details=f"{rest if title == first else goal}\n\n{criteria}".strip(),
            checks=piece.checks,
            after=[places[name] for name in piece.after],
            maker=piece.maker,
        )
        read.tasks.append(task)
        if piece.tier != "worker":
            read.warnings.append(f"The `tier` of {piece.id} has no effect in a backlog. Use --model.")
    return read
