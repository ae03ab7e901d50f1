"""The agents that can take the maker's place, and the choice of one by name."""

import re
import shlex
from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from typing import Annotated, NamedTuple

from pydantic import AfterValidator, Field

from loopwright.domain.common.base import UserInput
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.llm.models import Wire

BUILT_IN = "built-in"

_PLAIN_PROGRAM = re.compile(r"[\w.+-]+|~?/[^$`*;|&<>()]+")
_HOME = re.compile(r"^\$(?:HOME|\{HOME\})(?=/)")
_COMMENT_OR_WORD = re.compile(
    r"""(?<!\S)#.*|(?P<output>>\s*)?(?P<word>(?:[^\s;|&<>()'"\\]|\\.|'[^']*'|"(?:\\[\s\S]|[^"\\])*")+)"""
)
_SHELL_WORDS = (
    "cd",
    "export",
    "set",
    "if",
    "for",
    "while",
    "until",
    "case",
    "source",
    ".",
    "eval",
    "exec",
    "exit",
)


def _is_name(name: str) -> str:
    if not re.fullmatch(r"\w[\w.-]{0,39}", name):
        raise ValueError("a maker's name is up to 40 letters, digits, dots and dashes, such as claude-code")
    return name


MakerName = Annotated[str, AfterValidator(_is_name)]


class NamedPath(NamedTuple):
    span: slice
    """Where its word is in the command."""
    prefix: str
    """What comes before it in that word, such as `--config=`."""
    path: str
    """This starts with `/` or `~/`."""


class Maker(UserInput):
    """An outside agent: one table of the makers file, or of the owner's settings."""

    command: Annotated[str, Field(pattern=r"^[^\x00]*$")] = ""
    """This shell command gets the prompt on standard input."""
    resumes: bool | None = None
    """Whether the command goes on with its own conversation when MAKER_RESUMES is set.

    The default is not False, so that a table can turn it off for a shipped maker.
    """
    model: str | None = None
    """It works with this model, unless the run names one."""
    wires: list[Wire] = []
    """It can call a model only in these ways, and prefers the first. With none, no model is ruled out."""
    program: str = ""
    """This must be on PATH. By default it is the command's first word."""
    install: str = ""
    """This command installs it, and is shown if it is missing."""

    @property
    def paths(self) -> Iterator[NamedPath]:
        """Yield the whole paths that the command names, but for those that it sends output to."""
        for found in _COMMENT_OR_WORD.finditer(self.command):
            if found["word"] and not found["output"]:
                word = "".join(_words(found["word"]))
                prefix = "".join(re.findall(r"^[\w-]+=", word))
                if (path := _HOME.sub("~", word.removeprefix(prefix))).startswith(("/", "~/")):
                    yield NamedPath(slice(*found.span()), prefix, path)

    @property
    def needs(self) -> str:
        """Return the program that must be installed, or nothing if only the shell could tell."""
        first = _HOME.sub(
            "~", next((word for word in _words(self.command) if not re.match(r"\w+=", word)), "")
        )
        return self.program or (
            first if _PLAIN_PROGRAM.fullmatch(first) and first not in _SHELL_WORDS else ""
        )


def _words(command: str) -> list[str]:
    try:
        return shlex.split(command)
    except ValueError:  # The shell knows more ways to quote.
        return command.split()


def known_makers(shipped: Mapping[str, Maker], own: Mapping[str, Maker]) -> dict[str, Maker]:
    """The owner's table changes single fields of a shipped maker, unless it has a command of its own."""
    known = dict(shipped)
    for name, maker in own.items():
        if name == BUILT_IN:
            raise LoopwrightError(f"[makers.{BUILT_IN}] has the name of loopwright's own maker. Rename it.")
        if maker.command.strip():
            known[name] = maker
        elif name in shipped:
            known[name] = shipped[name].model_copy(update=maker.model_dump(exclude_defaults=True))
        else:
            near = "".join(
                f" Did you mean [makers.{match}]?" for match in get_close_matches(name, shipped, 1)
            )
            raise LoopwrightError(
                f'[makers.{name}] needs a `command`, as in command = "my-agent --yes".{near}'
            )
    return known


def choose_maker(name: str, known: Mapping[str, Maker]) -> Maker | None:
    """Return None for the built-in maker."""
    if name != BUILT_IN and name not in known:
        names = [BUILT_IN, *known]
        near = "".join(f" Did you mean {match}?" for match in get_close_matches(name, names, 1))
        raise LoopwrightError(
            f"There is no maker {name!r}.{near} The makers are: {', '.join(names)}. "
            f"To add one, put a table [makers.{name}] with its `command` in your config.toml."
        )
    return known.get(name)
