"""Commands for Skills."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from loopwright.cli.flags import LocalRepo, Repo
from loopwright.cli.memory import how_to_gate, report_problems, warn, with_memory
from loopwright.cli.output import JsonFlag, emit, note, out
from loopwright.domain.text import one_line

if TYPE_CHECKING:
    from loopwright.client.memory import ProjectMemory
    from loopwright.domain.memory.entries import Skill
    from loopwright.domain.memory.history import Change

Name = Annotated[str, typer.Argument(metavar="NAME", help="The Skill's name.")]
UserFlag = Annotated[bool, typer.Option("--user", help="Your own Skills, in ~/.claude/skills.")]
_LISTED = {"name", "description", "path", "file", "files"}

app = typer.Typer(no_args_is_help=True, help="See, write and improve Skills: the project's, and your own.")


@app.command("list")
def list_(repo: Repo = ".", as_json: JsonFlag = False) -> None:
    """List the Skills that runs are offered.

    Example: `loopwright skill list`
    """
    memory = with_memory(repo, lambda memory: memory.read())
    changes = with_memory(repo, lambda memory: memory.log())
    warn(memory.warnings)
    if as_json:
        emit(
            {
                "skills": [_as_json(skill, changes) for skill in memory.skills],
                "warnings": memory.warnings,
            }
        )
        return
    if not memory.skills:
        note("No Skills yet. Start one with: loopwright skill new NAME")
    for skill in memory.skills:
        out(f"{skill.name}  ({skill.file})", "bold")
        out(f"  {one_line(skill.description, 200)}")
        counts = [
            f"{len(edits)} {kind.replace('_', ' ')}"
            for kind, edits in _edits(skill, changes).items()
            if edits
        ]
        edits = f" Edits: {', '.join(counts)}." if counts else ""
        out(f"  Suite: {_suite(skill) or 'none'}.{edits}", "dim")


@app.command()
def show(
    name: Name,
    file: Annotated[str | None, typer.Argument(metavar="[FILE]", help="A file beside SKILL.md.")] = None,
    repo: Repo = ".",
    as_json: JsonFlag = False,
) -> None:
    """Print a Skill, or one of its files.

    Example: `loopwright skill show migrations`
    """

    async def read(memory: "ProjectMemory") -> None:
        text = await memory.skill_file(name, file)
        skill, changes = await memory.skill(name), await memory.log()
        if as_json:
            emit(_as_json(skill, changes) | {"text": text})
            return
        out(text.rstrip())
        edits = {} if file else _edits(skill, changes)
        for change in (change for each in edits.values() for change in each):
            note(f"{change.id}  {change.summary}", "dim")
        if edits.get("candidate"):
            note(how_to_gate(skill.file))

    with_memory(repo, read)


@app.command()
def new(
    name: Name,
    description: Annotated[
        str, typer.Option(metavar="TEXT", help="What it is for, and when to use it.")
    ] = "",
    user: UserFlag = False,
    repo: LocalRepo = ".",
    as_json: JsonFlag = False,
) -> None:
    """Start a Skill in the Agent Skills format.

    Example: `loopwright skill new migrations --description "Use when changing the schema"`
    """

    async def start(memory: "ProjectMemory") -> None:
        skill = await memory.new_skill(name, description, user)
        emit(skill.model_dump(include=_LISTED)) if as_json else out(f"Wrote {skill.path}")
        if memory.place.on == "branch" and not user:
            note("Memory is kept on a branch here, so runs see this Skill once you commit it.")

    with_memory(repo, start)


@app.command()
def lint(
    name: Annotated[
        str | None, typer.Argument(metavar="[NAME]", help="One Skill; by default all the project's.")
    ] = None,
    user: UserFlag = False,
    repo: Repo = ".",
    as_json: JsonFlag = False,
) -> None:
    """Exit 1 if a Skill is unreadable, breaks the Agent Skills format, or repeats itself.

    Example: `loopwright skill lint migrations`
    """
    report_problems(with_memory(repo, lambda memory: memory.lint_skills(name, user)), as_json)


def _suite(skill: "Skill") -> str | None:
    from loopwright.domain.evals.suites import named_suite

    return named_suite(skill.body)


def _edits(skill: "Skill", changes: "list[Change]") -> "dict[str, list[Change]]":
    """Those that models proposed, by what the gate made of them."""
    own = [change for change in changes if change.file == skill.file]
    kept = [change for change in own if change.state == "applied" and change.evaluation]
    return {
        "evaluated": [change for change in kept if change.gain],
        "not_evaluated": [change for change in kept if not change.gain],
        **{state: [c for c in own if c.state == state] for state in ("pending", "candidate", "dropped")},
    }


def _as_json(skill: "Skill", changes: "list[Change]") -> dict[str, Any]:
    return skill.model_dump(include=_LISTED) | {"suite": _suite(skill), "edits": _edits(skill, changes)}
