"""Commands for Skills."""

from typing import TYPE_CHECKING, Annotated

import typer

from loopwright.cli.memory import Repo, report_problems, warn, with_memory
from loopwright.cli.output import JsonFlag, emit, note, out
from loopwright.domain.text import one_line

if TYPE_CHECKING:
    from loopwright.client.memory import ProjectMemory

Name = Annotated[str, typer.Argument(metavar="NAME", help="The Skill's name.")]
UserFlag = Annotated[bool, typer.Option("--user", help="Your own Skills, in ~/.claude/skills.")]
_LISTED = {"name", "description", "path", "file", "files"}

app = typer.Typer(no_args_is_help=True, help="See and write Skills: the project's, and your own.")


@app.command("list")
def list_(repo: Repo = ".", as_json: JsonFlag = False) -> None:
    """List the Skills that runs are offered."""
    memory = with_memory(repo, lambda memory: memory.read())
    warn(memory.warnings)
    if as_json:
        emit(
            {
                "skills": [skill.model_dump(include=_LISTED) for skill in memory.skills],
                "warnings": memory.warnings,
            }
        )
        return
    if not memory.skills:
        note("No Skills yet. Start one with: loopwright skill new NAME")
    for skill in memory.skills:
        out(f"{skill.name}  ({skill.file})", "bold")
        out(f"  {one_line(skill.description, 200)}")


@app.command()
def show(
    name: Name,
    file: Annotated[str | None, typer.Argument(metavar="[FILE]", help="A file beside SKILL.md.")] = None,
    repo: Repo = ".",
    as_json: JsonFlag = False,
) -> None:
    """Print a Skill, or one of its files."""

    async def read(memory: "ProjectMemory") -> None:
        text = await memory.skill_file(name, file)
        if as_json:
            emit((await memory.skill(name)).model_dump(include=_LISTED) | {"text": text})
        else:
            out(text.rstrip())

    with_memory(repo, read)


@app.command()
def new(
    name: Name,
    description: Annotated[
        str, typer.Option(metavar="TEXT", help="What it is for, and when to use it.")
    ] = "",
    user: UserFlag = False,
    repo: Repo = ".",
    as_json: JsonFlag = False,
) -> None:
    """Start a Skill in the Agent Skills format."""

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
    """Exit 1 if a Skill is unreadable, breaks the Agent Skills format, or repeats itself."""
    report_problems(with_memory(repo, lambda memory: memory.lint_skills(name, user)), as_json)
