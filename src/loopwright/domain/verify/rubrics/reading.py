"""Reads criteria from a rubric or from the text of a goal."""

import re
import unicodedata
from collections import defaultdict
from dataclasses import replace
from itertools import pairwise
from textwrap import dedent

from loopwright.domain.common.base import Record
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.common.frontmatter import split_front_matter
from loopwright.domain.common.outline import LABEL, MarkdownBlock, outline
from loopwright.domain.common.text import digest, one_line, slug, unix_lines
from loopwright.domain.verify.criteria import Criterion, default_visual_text
from loopwright.domain.verify.rubrics import commands, hidden
from loopwright.domain.verify.rubrics.commands import MARKER, SCENE, take_commands, take_scene
from loopwright.domain.verify.rubrics.items import RubricItem, entries_in, extract_commands, is_deduction
from loopwright.domain.verify.rubrics.slips import Slip, slips_in
from loopwright.domain.verify.rubrics.weaknesses import weaknesses

_MOST_CRITERIA = 200
MOST_BYTES = 256_000

_STAGED_LINE = re.compile(r"[*_]*staged[*_]*\s*:[*_\s]*(yes|true|on|no|false|off)[*_.]*", re.I)
_STAGED_TITLE = re.compile(r"\(\s*staged\s*\)", re.I)
_VERIFIER = re.compile(r"\(\s*verifier\s*(?::([^()]*))?\)", re.I)
_CRITERIA_FOLLOW = re.compile(
    r"(?:^|[.!?] |\b(?:is|are|the|these|following|this) )(?:(?:done|finished|complete) (?:when|means|if)"
    r"|(?:(?:acceptance|success|exit|completion) )?criteria(?: are)?|definition of done|rubric)$"
)
_SENTENCE_WORD = re.compile(
    r"\b(?:must|should|shall|that|means?|when|if|is|are|has|have|no|not|never)\b", re.I
)
_NOT_WANTED = re.compile(r"non-? ?goals?|out of scope|not in scope|table of contents|contents", re.I)
_SCORING = re.compile(r"(?:thresholds|enforcement|scoring)\b", re.I)
_PLACEHOLDER = re.compile(r"\[e\.g\.[^\]]*\](?!\()", re.I)
_PASTED = re.compile(
    r"(?:(?:^|[.!?] |here(?: is|'s) )(?:the |ci )*(?:logs?|output|traceback)|\bsays)\W*$", re.I
)


class Rubric(Record):
    criteria: list[Criterion]
    stages: list[str] = []
    warnings: list[str] = []


def read_rubric(text: str) -> Rubric:
    text = unix_lines(text)
    front = split_front_matter(text)
    blocks = outline(front.body, first_line=text.count("\n") - front.body.count("\n") + 1, comments=True)
    if unclosed := hidden.left_open(blocks):
        raise hidden.never_closed(next(filter(_hides_a_list, unclosed), unclosed[-1]))
    blocks = _without_comments(blocks)
    switches = [match[1] for block in blocks if (match := _switch(block))]
    blocks = [block for block in blocks if not _switch(block)]
    title = _title(blocks)
    _promote_labels(blocks, title)
    staged = any(word.lower() in ("yes", "true", "on") for word in [front.text("staged"), *switches])
    staged = staged or any(_STAGED_TITLE.search(block.text) for block in (*blocks[:1], title) if block)
    per_group = slug(front.text("verifiers").lower()).replace("_", "-") == "per-group"

    found = entries_in(blocks)
    _refuse_slips([*found, *(RubricItem(b, b.text, ()) for b in blocks if b.kind == "heading")], text)
    entries, warnings = _wanted(_candidates(found))
    if fenced := [str(block.line) for block in blocks if block.kind == "code" and _hides_a_command(block)]:
        warnings.append(f"Left out, as fenced code holds no criteria: line {', '.join(fenced)}.")
    if not entries:
        raise LoopwrightError(
            f"No criteria were found in lines 1 to {text.rstrip().count(chr(10)) + 1}. "
            "Write each as a bullet, such as `- The suite passes (run: pytest -q)`."
        )
    _refuse_too_many(entries)
    groups = [[heading for heading in entry.headings if heading is not title] for entry in entries]
    stages, numbers = _stages(entries, groups) if staged else ([], [0] * len(entries))
    criteria: list[Criterion] = []
    for entry, group, stage in zip(entries, groups, numbers, strict=True):
        for criterion in _criteria(entry, "r", len(criteria)):
            criterion.group = " / ".join(_name(heading.text) for heading in group)
            criterion.verifier = _verifier(entry.headings, group[0] if per_group and group else None)
            criterion.stage = stage
            criteria.append(criterion)
            warnings += [f"{criterion.id} (line {entry.block.line}) {why}" for why in weaknesses(criterion)]
    return Rubric(criteria=criteria, stages=stages, warnings=warnings)


def criteria_in_goal(text: str) -> list[Criterion]:
    """Take only what is plainly meant as a criterion, since a goal also holds prose and pasted output."""
    text = dedent(unix_lines(text))
    blocks = outline(text, comments=True)
    _refuse_hidden_criteria(blocks)
    meant = _meant(blocks)
    _refuse_slips(meant, text)
    entries = _candidates(meant)
    _refuse_too_many(entries)
    criteria: list[Criterion] = []
    for entry in entries:
        criteria += _criteria(entry, "g", len(criteria))
    return criteria


def _meant(blocks: list[MarkdownBlock]) -> list[RubricItem]:
    blocks = [replace(block) for block in _without_comments(blocks)]
    for block, after in pairwise(blocks):
        if block.kind == "prose" and after.kind in ("item", "row") and _announces(block.text):
            block.lines = [block.text.rstrip(":*_") + ":"]
        elif block.kind == "prose" and after.kind == "code" and _PASTED.search(block.text):
            # The fence holds what was pasted, so this is no lead-in to a list after it.
            block.lines = [*block.lines[:-1], block.lines[-1].rstrip(":*_")]
    return [entry for entry in entries_in(blocks) if _is_meant(entry, entry.block is blocks[0])]


def _without_comments(blocks: list[MarkdownBlock]) -> list[MarkdownBlock]:
    return [block for block in blocks if block.kind != "comment"]


def _refuse_hidden_criteria(blocks: list[MarkdownBlock]) -> None:
    """A pasted report often leaves a fence open. That does harm only if a goal's criteria are behind it."""
    unclosed = {block.line: block for block in hidden.left_open(blocks)}
    shown: list[MarkdownBlock] = []
    hiders: dict[int, MarkdownBlock] = {}
    for block in blocks if unclosed else []:
        shown.append(block)
        for each in hidden.revealed(block) if block.line in unclosed else []:
            # Other prose is the code itself, and would cut a list off from its lead-in.
            if each.kind != "prose" or _announces(each.text) or _announces(each.lines[-1]):
                shown.append(each)
                hiders[each.line] = block
    for entry in _meant(shown):
        if entry.block.line in hiders:
            raise hidden.never_closed(hiders[entry.block.line])


def _hides_a_list(block: MarkdownBlock) -> bool:
    return any(each.kind in ("item", "row") for each in hidden.revealed(block))


def _hides_a_command(block: MarkdownBlock) -> bool:
    return any(each.kind == "item" and MARKER.search(each.text) for each in hidden.revealed(block))


def _slips(entry: RubricItem) -> list[Slip]:
    words, found = take_commands(entry.text, entry.block.line)
    words = commands.take_brackets(SCENE, words, entry.block.line)[0]
    return list(slips_in(words, [command.text for command in (*found, *entry.commands)]))


def _refuse_slips(entries: list[RubricItem], text: str) -> None:
    for entry in entries:
        if entry.fault:
            raise LoopwrightError(entry.fault)
        for slip in _slips(entry):
            below = enumerate(text.split("\n")[entry.block.line - 1 :], entry.block.line)
            number = next((n for n, line in below if slip.opening.strip() in line), entry.block.line)
            raise LoopwrightError(
                f'Line {number}: "{one_line(slip.opening + slip.words, 60)}" looks like a command, but would '
                "not be run. Write `(run: CMD)` for its exit status to decide, or `(measured via: CMD)` for "
                "its output to be judged. If it is prose, reword it."
            )


def _is_meant(entry: RubricItem, opens_goal: bool) -> bool:
    above = entry.block.lines[:-1] if entry.block.kind == "prose" else entry.lead_ins[:1]
    if any(_PASTED.search(line) for line in above):
        return False
    if any(_announces(line) for line in (*entry.lead_ins, *(heading.text for heading in entry.headings))):
        return True
    if entry.block.kind == "prose":
        opening = entry.text.partition(":")[0]
        return _has_a_command(entry) and (opens_goal or _announces(opening))
    return entry.block.checkbox or _has_a_command(entry)


def _has_a_command(entry: RubricItem) -> bool:
    misspelt = (slip.evident for slip in slips_in(entry.text, []))
    return bool(MARKER.search(entry.text)) or _has_a_scene(entry) or any(misspelt)


def _announces(line: str) -> bool:
    return bool(_CRITERIA_FOLLOW.search(_name(line).lower()))


def _candidates(entries: list[RubricItem]) -> list[RubricItem]:
    """Extract the commands, then drop the prose and lead-ins that carry none."""
    for entry in entries:
        extract_commands(entry)
    return [
        entry
        for entry in entries
        if entry.commands
        or (_has_a_scene(entry) and not entry.only_leads)
        or (entry.text and entry.block.kind != "prose" and not entry.only_leads)
    ]


def _has_a_scene(entry: RubricItem) -> bool:
    return commands.sets_a_scene(entry.text, entry.block.line)


def _wanted(entries: list[RubricItem]) -> tuple[list[RubricItem], list[str]]:
    """Leave out lists that ask for nothing, and say so."""
    scored = any(is_deduction(entry.block) for entry in entries)
    kept: list[RubricItem] = []
    left_out: dict[str, list[str]] = defaultdict(list)
    for entry in entries:
        section = _name(entry.headings[-1].text) if entry.headings else ""
        about_scores = scored and _SCORING.match(section) and not is_deduction(entry.block)
        if entry.commands or _has_a_scene(entry):
            kept.append(entry)
        elif _NOT_WANTED.fullmatch(section) or about_scores:
            left_out[f'the section "{section}" lists no criteria'].append(str(entry.block.line))
        elif entry.block.kind == "row" and _PLACEHOLDER.search(entry.text):
            left_out["a placeholder is not filled in"].append(str(entry.block.line))
        else:
            kept.append(entry)
    return kept, [f"Left out, as {why}: line {', '.join(lines)}." for why, lines in left_out.items()]


def _refuse_too_many(entries: list[RubricItem]) -> None:
    lines = [entry.block.line for entry in entries for _ in range(len(entry.commands) or 1)]
    if len(lines) > _MOST_CRITERIA:
        raise LoopwrightError(
            f"Line {lines[_MOST_CRITERIA]}: there are more than {_MOST_CRITERIA} criteria. Split the work up."
        )


def _criteria(entry: RubricItem, prefix: str, so_far: int) -> list[Criterion]:
    """Make one criterion for each command, so that each has its own verdict."""
    number = entry.block.line
    leads = [take_commands(line, number)[0] for line in entry.lead_ins]
    above = [(take_commands(each.text, each.line)[0], each.line) for each in entry.headings]
    above += [(line, number) for line in leads]
    words, scene = entry.text, None
    if _has_a_scene(entry) or not entry.commands:
        words, scene = take_scene(entry.text, number, above)
    leads = [commands.without_scene(line).strip() for line in leads if not _announces(line)]
    context = "".join(f"{line.rstrip(':.')}{'' if ':*' in line[-3:] else ':'} " for line in leads if line)
    words = words.rstrip(",;")
    criteria = []
    for command, measured in entry.commands:
        text = words or f"`{command}` {'shows no fault' if measured else 'passes'}"
        criteria.append(Criterion(id="", text=context + text, command=command, measured=measured))
    if scene or not criteria:
        text = words or (default_visual_text(scene) if scene else "")
        criteria.append(Criterion(id="", text=context + text, scene=scene))
    return [each.model_copy(update={"id": f"{prefix}{n}"}) for n, each in enumerate(criteria, so_far + 1)]


def _switch(block: MarkdownBlock) -> re.Match[str] | None:
    return _STAGED_LINE.fullmatch(block.text) if block.kind != "code" else None


def _title(blocks: list[MarkdownBlock]) -> MarkdownBlock | None:
    """Return the first heading, if it stands over all the others or calls the rubric staged."""
    headings = [block for block in blocks if block.kind == "heading"]
    if not headings:
        return None
    first, *others = headings
    alone = all(other.depth > first.depth for other in others) and (others or first.depth == 1)
    return first if alone or _STAGED_TITLE.search(first.text) else None


def _promote_labels(blocks: list[MarkdownBlock], title: MarkdownBlock | None) -> None:
    """Plain text has no `#`: there, a short line just above a list is a heading."""
    plain = all(block is title for block in blocks if block.kind == "heading")
    for block, after in pairwise(blocks):
        if block.kind != "prose" or after.kind not in ("item", "row") or len(block.lines) > 1:
            continue
        name = _name(block.text)
        if LABEL.match(block.text) or any(each.search(block.text) for each in (MARKER, SCENE, _STAGED_TITLE)):
            continue
        short = len(name.split()) <= 3 and not _SENTENCE_WORD.search(name) and name[-1:] not in ".?!"
        heads = (short and not _announces(name)) or re.match(r"(?:stage|phase) \d", name, re.I)
        if _VERIFIER.search(block.text) or (plain and heads):
            block.kind, block.depth = "heading", 7


def _stages(entries: list[RubricItem], groups: list[list[MarkdownBlock]]) -> tuple[list[str], list[int]]:
    """Return the stages' names, and each entry's stage. Entries above the first group are in stage 1."""
    starts: dict[int, str] = {group[0].line: _name(group[0].text) for group in groups if group}
    if starts:
        lines = list(starts)
        return list(starts.values()), [lines.index(group[0].line) + 1 if group else 1 for group in groups]
    tops = [entry.outermost or entry for entry in entries]
    names = {top.block.line: one_line(top.text or f"Line {top.block.line}", 60).rstrip(":") for top in tops}
    return list(names.values()), [list(names).index(top.block.line) + 1 for top in tops]


def _verifier(headings: tuple[MarkdownBlock, ...], by_default: MarkdownBlock | None) -> str:
    """The nearest heading that asks for a verifier names it."""
    asked = [
        (match[1] or "").strip() or _name(heading.text)
        for heading in headings
        if (match := _VERIFIER.search(heading.text))
    ]
    if not asked and not by_default:
        return ""
    name = (asked[-1] if asked else _name(by_default.text) if by_default else "").lower()
    name = "".join(char for char in unicodedata.normalize("NFKD", name) if not unicodedata.combining(char))
    # Names in other scripts would all have the same slug, and so the same verifier.
    return slug(name) if re.search("[a-z]", name) else f"group-{digest(name, length=6)}"


def _name(heading: str) -> str:
    words = commands.without_scene(_STAGED_TITLE.sub("", _VERIFIER.sub("", heading)))
    return " ".join(MARKER.split(words)[0].split()).strip("*_: ")
