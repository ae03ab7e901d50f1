"""Decides which items of a checklist are tasks. Every other item is listed, with the reason."""

import graphlib
import re
from collections import Counter
from collections.abc import Iterator

from loopwright.domain.common.base import parse
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.common.text import one_line
from loopwright.domain.verify.rubrics.reading import criteria_in_goal
from loopwright.features.backlog.logic.checklist.blocks import OPEN_BOX, Document, Line, read_document
from loopwright.features.backlog.logic.checklist.entries import Entry, read_entry
from loopwright.features.backlog.logic.checklist.fields import field_in
from loopwright.features.backlog.logic.checklist.items import Item, items_in
from loopwright.features.backlog.logic.checklist.order import comes_after, plain
from loopwright.features.backlog.logic.task_lists import LeftOut, TaskList
from loopwright.features.backlog.schema.workflow import MOST_TASKS, Task
from loopwright.features.publishing.schema.issues import issue_name

_MOST_ITEMS = 5000
_COUNTING = "its numbers count ticked items too."
_FINISHED = re.compile(r"(?:already |recently )?(?:done|completed?|finished|shipped)(?: tasks| items)?[\d ]*")
_UNWANTED = re.compile(
    r"archived?|cancell?ed|dropped|rejected|won ?t (?:do|fix)|not (?:doing|planned)|out of scope|non goals"
)
_NO_WORK = re.compile(r"notes?|links|references|resources|see also|(?:table of )?contents|legend")
_LINK = re.compile(r"<?https?://\S+")
_TODO = re.compile(r"TODO: *\S")
_PLACES = {"fence": "a code block", "indented": "a code block", "quotation": "a quotation"}


def read_checklist(text: str) -> TaskList:
    document = read_document(text)
    items, loose = items_in(document)
    has_boxes = any(map(_holds_a_box, items))
    read = TaskList(tasks=[], left_out=list(_boxes_elsewhere(document, loose)))
    entries = list(_entries(items, [], has_boxes, document, read))
    if not entries:
        hidden = f" {read.left_out[0]}" if read.left_out else ""
        raise LoopwrightError(f"There is no list. Begin each task's line with `- [ ]`.{hidden}")
    if not has_boxes and (todo := next((each for each in read.left_out if each.title), None)):
        raise LoopwrightError(f"Line {todo.line}: this is a task, but no item. Begin each task with `- [ ]`.")
    if len(entries) > _MOST_ITEMS:
        raise LoopwrightError(f"It has over {_MOST_ITEMS:,} items. Put tonight's in a file of their own.")
    wanted = [entry for entry in entries if _is_wanted(entry, has_boxes, document, read)]
    if len(wanted) > MOST_TASKS:
        raise LoopwrightError(
            f"It has {len(wanted)} open tasks, and a backlog takes {MOST_TASKS}. "
            f"Move those from line {wanted[MOST_TASKS].line} on to another file."
        )
    after = _in_order({entry.line: comes_after(entry, entries) for entry in wanted}, entries, read)
    wanted = [entry for entry in wanted if entry.line in after]
    titles = _own_titles(entries)
    wanted, places = _without_repeats(wanted, titles, read)
    for entry in wanted:
        read.tasks.append(_task(entry, titles[entry.line], sorted({places[n] for n in after[entry.line]})))
        read.lines.append(entry.line)
        read.warnings += entry.warnings
    read.warnings += _stray_fields(loose)
    read.left_out.sort(key=lambda each: each.line or 0)
    return read


def _holds_a_box(item: Item) -> bool:
    """A tick as an emoji does not count, since lists with no boxes mark what is done that way."""
    return any(
        each.box is not None and each.box not in tuple("✅✓✔❌") for each in (item, *item.descendants())
    )


def _entries(
    items: list[Item], groups: list[str], has_boxes: bool, document: Document, read: TaskList
) -> Iterator[Entry]:
    """In a list with boxes, a plain bullet that holds some is their heading."""
    kept: list[Item] = []
    for item in items:
        is_field = item.box is None and (found := field_in(item.text)) and found.is_sure
        if is_field and kept and kept[-1].box is not None and kept[-1].headings == item.headings:
            kept[-1].body.append(item)  # Its author did not indent it.
        else:
            kept.append(item)
    for item in kept:
        title = document.words(item.text)[0].removesuffix(":")
        if item.state != "none" or not has_boxes:
            yield read_entry(item, [*item.headings, *groups], document)
        elif _holds_a_box(item):
            lines = [each for each in item.body if isinstance(each, Line)]
            read.left_out += _boxes_in(lines)
            read.warnings += _stray_fields(lines)
            yield from _entries(item.children, [*groups, title], has_boxes, document, read)
        elif title:
            reason = "It has no box, and other items do."
            read.left_out.append(LeftOut(title=one_line(title), reason=reason, line=item.line.number))


def _closing_heading(entry: Entry, *patterns: re.Pattern[str]) -> str | None:
    return next((each for each in entry.headings if any(p.fullmatch(plain(each)) for p in patterns)), None)


def _is_wanted(entry: Entry, has_boxes: bool, document: Document, read: TaskList) -> bool:
    state = entry.item.state
    heading = _closing_heading(entry, _FINISHED, _UNWANTED, *([] if has_boxes else [_NO_WORK]))
    if state in ("done", "dropped"):
        reason = "It is ticked." if state == "done" else "It is crossed out."
        as_expected = entry.item.box != "" or entry.item.text.endswith("~~")  # Else its box says otherwise.
    elif state == "other":
        reason, as_expected = f"Its box holds `{entry.item.box}`, and only an empty one is open.", False
    elif heading:
        reason, as_expected = f'It is under "{one_line(heading, 40)}".', state == "none"
    elif not plain(entry.title):
        reason, as_expected = "It has no title.", not (entry.title or entry.item.body)
    elif _LINK.fullmatch(entry.title) and not issue_name(entry.title):
        reason, as_expected = "It is only a link. Say what to do with it.", False
    else:
        return True
    read.left_out.append(LeftOut(title=entry.title, reason=reason, line=entry.line, as_expected=as_expected))
    for child in (each for each in entry.item.descendants() if each.state == "open"):
        reason = f"It is open, but part of line {entry.line}, which is left out. Unindent it to have it done."
        title = one_line(document.words(child.text)[0])
        read.left_out.append(LeftOut(title=title, reason=reason, line=child.line.number))
    return False


def _in_order(after: dict[int, list[Entry]], entries: list[Entry], read: TaskList) -> dict[int, list[int]]:
    """Map the line of each task that can start to the lines of the tasks that it must wait for."""
    by_line = {entry.line: entry for entry in entries}
    done = {each.line for each in entries if each.item.state == "done" or _closing_heading(each, _FINISHED)}
    waits = {line: [each.line for each in named if each.line not in done] for line, named in after.items()}
    try:
        order = list(graphlib.TopologicalSorter(waits).static_order())
    except graphlib.CycleError as error:
        lines = " → ".join(f"line {line}" for line in error.args[1])
        raise LoopwrightError(
            f"These tasks wait for each other: {lines}. Correct an `after`; {_COUNTING}"
        ) from None
    for line in order:
        if missing := [each for each in waits.get(line, []) if each not in waits]:
            reason = f"It comes after line {missing[0]}, which is neither open nor done."
            read.left_out.append(LeftOut(title=by_line[line].title, reason=reason, line=line))
            del waits[line]
    return waits


def _own_titles(entries: list[Entry]) -> dict[int, str]:
    """Put its heading before a title that recurs. Ticked items count, so that a tick renames no task."""
    titles = {entry.line: entry.title for entry in entries}
    for depth in (1, 7):
        sections = {(titles[entry.line].casefold(), *entry.headings) for entry in entries}
        counts = Counter(title for title, *_ in sections)
        for entry in entries:
            if counts[titles[entry.line].casefold()] > 1:
                titles[entry.line] = ": ".join([*map(one_line, entry.headings[-depth:]), entry.title])
    return titles


def _without_repeats(
    entries: list[Entry], titles: dict[int, str], read: TaskList
) -> tuple[list[Entry], dict[int, int]]:
    """Return the entries that remain, and for every entry's line its task's place, counted from 1."""
    first: dict[str, Entry] = {}
    places: dict[int, int] = {}
    for entry in entries:
        same = first.setdefault(titles[entry.line].casefold(), entry)
        places[entry.line] = places.get(same.line, len(first))
        if same is entry:
            continue
        if _content(same) != _content(entry):
            raise LoopwrightError(
                f"Line {entry.line}: it has the title of line {same.line}. Give each its own."
            )
        read.left_out.append(
            LeftOut(title=entry.title, reason=f"It repeats line {same.line}.", line=entry.line)
        )
    return list(first.values()), places


def _content(entry: Entry) -> object:
    return entry.details, entry.checks, [each.name for each in entry.after]


def _task(entry: Entry, title: str, after: list[int]) -> Task:
    if entry.fault:
        raise LoopwrightError(entry.fault)
    details = re.sub(r"\n{3,}", "\n\n", "\n".join(entry.details)).strip("\n")
    section = one_line(" > ".join(entry.headings), 300)
    try:
        checks = list(dict.fromkeys(entry.checks))
        task = parse(Task, title=title, details=details, section=section, checks=checks, after=after)
        if not entry.title.isdigit() and issue_name(entry.title):  # No agent could look it up.
            task.issue = entry.title
        criteria_in_goal(task.goal)
    except LoopwrightError as error:
        problem = re.sub(r"^Line \d+: ", "", str(error))  # That counts the lines of the goal.
        raise LoopwrightError(f"Line {entry.line}, or its details: {problem}") from None
    return task


def _boxes_elsewhere(document: Document, loose: list[Line]) -> Iterator[LeftOut]:
    for line, place in document.hidden.items():
        yield LeftOut(reason=f"Its box is in {place}.", line=line, as_expected=True)
    yield from _boxes_in(loose)
    for each in (each for each in loose if each.kind == "text" and _TODO.match(each.text)):
        yield LeftOut(title=one_line(each.text), reason="It is no item of a list.", line=each.number)


def _boxes_in(lines: list[Line]) -> Iterator[LeftOut]:
    for line in (line for line in lines if OPEN_BOX.search(line.text)):
        place = _PLACES.get(line.kind)
        reason = f"Its box is in {place}." if place else "Its box does not begin an item of a list."
        yield LeftOut(reason=reason, line=line.number, as_expected=line.kind == "fence")


def _stray_fields(lines: list[Line]) -> Iterator[str]:
    for line in lines:
        if line.kind == "text" and (found := field_in(line.text)) and found.is_sure and found.value:
            yield f"Line {line.number}: this `{found.kind}:` belongs to no task. Indent it under one."
