"""Commands for Skills."""

from typing import TYPE_CHECKING, Annotated

import typer

from loopwright.cli.flags import JsonFlag, LocalRepo, Repo
from loopwright.cli.output import emit, note, out
from loopwright.domain.common.text import one_line
from loopwright.features.memory.cli.memory import report_problems, warn, with_memory

if TYPE_CHECKING:
    from loopwright.features.memory.service import ProjectMemory

Name = Annotated[str, typer.Argument(metavar="NAME", help="The Skill's name.")]
UserFlag = Annotated[bool, typer.Option("--user", help="Your own Skills, in ~/.claude/skills.")]

app = typer.Typer(
    name="skill", no_args_is_help=True, help="See, write and improve Skills: the project's, and your own."
)


@app.command("list")
def list_(repo: Repo = ".", as_json: JsonFlag = False) -> None:
    """List the Skills that runs are offered.

    Example: `loopwright skill list`
    """
    from loopwright.features.memory.logic.as_json import skill_json

    async def list_skills(memory: "ProjectMemory") -> None:
        found, changes = await memory.read(), await memory.log()
        skills = [skill_json(skill, changes) for skill in found.skills]
        warn(found.warnings)
        if as_json:
            emit({"skills": skills, "warnings": found.warnings})
            return
        if not skills:
            note("No Skills yet. Start one with: loopwright skill new NAME")
        for skill in skills:
            counts = [f"{count} {kind.replace('_', ' ')}" for kind, count in skill["edits"].items() if count]
            edits = f" Edits: {', '.join(counts)}." if counts else ""
            out(f"{skill['name']}  ({skill['file']})", "bold")
            out(f"  {one_line(skill['description'], 200)}")
            out(f"  Suite: {skill['suite'] or 'none'}.{edits}", "dim")

    with_memory(repo, list_skills)


@app.command()
def show(
    name: Name,
    file: Annotated[str | None, typer.Argument(metavar="FILE", help="A file beside SKILL.md.")] = None,
    repo: Repo = ".",
    as_json: JsonFlag = False,
) -> None:
    """Print a Skill, or one of its files.

    Example: `loopwright skill show migrations`
    """
    from loopwright.features.memory.cli.views import how_to_gate
    from loopwright.features.memory.logic.as_json import change_json, edits_of, skill_json

    async def read(memory: "ProjectMemory") -> None:
        text, skill = await memory.skill_file(name, file), await memory.skill(name)
        edits = edits_of(skill, await memory.log())
        if as_json:
            emit(skill_json(skill, edits) | {"text": text, "changes": [change_json(edit) for edit in edits]})
            return
        out(text.rstrip())
        if not file:
            for edit in edits:
                note(f"{edit.id}  {edit.summary}", "dim")
            if any(edit.state == "candidate" for edit in edits):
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
    from loopwright.features.memory.logic.as_json import skill_json

    async def start(memory: "ProjectMemory") -> None:
        skill = await memory.new_skill(name, description, user)
        emit(skill_json(skill, [])) if as_json else out(f"Wrote {skill.path}")
        if memory.place.on == "branch" and not user:
            note("Memory is kept on a branch here, so runs see this Skill once you commit it.")

    with_memory(repo, start)


@app.command()
def lint(
    name: Annotated[
        str | None, typer.Argument(metavar="NAME", help="One Skill; by default all the project's.")
    ] = None,
    user: UserFlag = False,
    repo: Repo = ".",
    as_json: JsonFlag = False,
) -> None:
    """Exit 1 if a Skill is unreadable, breaks the Agent Skills format, or repeats itself.

    Example: `loopwright skill lint migrations`
    """
    report_problems(with_memory(repo, lambda memory: memory.lint_skills(name, user)), as_json)
