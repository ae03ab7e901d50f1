"""Scenes, which say what a visual criterion looks at, and the screenshots taken of them."""

import re
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from loopwright.domain.common.base import Record, Ref, UserInput
from loopwright.domain.common.text import digest, one_line, slug

VISION = "vision"
"""This verifier judges the visual criteria that name no other."""
_MOST_VIEWPORTS = 6
_SIDES = range(100, 4001)


def _is_a_viewport(text: str) -> str:
    match = re.fullmatch(r"\s*([0-9]{1,9})\s*[xX×]\s*([0-9]{1,9})\s*", text)
    if not (match and all(int(side) in _SIDES for side in match.groups())):
        raise ValueError(f"write a size such as 1280x800, with sides of {_SIDES[0]} to {_SIDES[-1]} pixels")
    return f"{int(match[1])}x{int(match[2])}"


Viewport = Annotated[str, AfterValidator(_is_a_viewport)]
Phrase = Annotated[str, Field(pattern=r"^[^\x00]*[^\x00\s][^\x00]*$", max_length=10_000)]


def stays_inside(path: str) -> bool:
    return not path.startswith(("/", "~")) and ".." not in path.split("/")


class Scene(UserInput):
    """A page that `serve` serves, or an `image` that `draw` writes."""

    serve: Phrase | None = None
    path: Annotated[Phrase, AfterValidator(lambda path: "/" + path.removeprefix("/"))] = "/"
    viewports: Annotated[list[Viewport], Field(min_length=1, max_length=_MOST_VIEWPORTS)] = ["1280x800"]
    ready: Phrase | None = None
    """This CSS selector is visible once the page is ready."""
    port: Annotated[int, Field(ge=1024, le=65535)] | None = None
    """Give this for a server that ignores $PORT."""
    draw: Phrase | None = None
    image: Phrase | None = None
    reference: Phrase | None = None
    """The path is absolute, or from the repository's root."""

    @model_validator(mode="after")
    def _makes_sense(self) -> Self:
        self.viewports = list(dict.fromkeys(self.viewports))
        if bool(self.serve) == bool(self.draw):
            raise ValueError("Give `serve` for a page or `draw` for an image, and not both")
        if bool(self.draw) != bool(self.image):
            raise ValueError("`draw` and `image` go together: the command, and the file that it writes")
        if self.draw and (self.ready or self.port or self.path != "/" or self.viewports != ["1280x800"]):
            raise ValueError("`path`, `viewports`, `ready` and `port` go only with `serve`")
        if self.image and not stays_inside(self.image):
            raise ValueError("`image` must be a path from the repository's root, and inside it")
        if "://" in self.path.partition("?")[0]:
            raise ValueError("`path` is what follows the server's address, such as /index.html")
        return self

    @property
    def command(self) -> str:
        return self.serve or self.draw or ""

    @property
    def subject(self) -> str:
        return one_line(self.image or self.path, 80)

    @property
    def title(self) -> str:
        return f"The {'page' if self.serve else 'image'} {self.subject}"

    @property
    def needs_a_browser(self) -> bool:
        return not self.image or self.image.lower().endswith(".svg")

    @property
    def key(self) -> str:
        """Criteria with the same key share their screenshots."""
        return digest(self.model_dump(exclude={"reference"}), length=8)

    @property
    def shots(self) -> dict[str, str]:
        """Return the label of each screenshot, by a name that is the same in every run."""
        words = slug(self.subject.lower().replace(".", "-"), 40) if self.subject != "/" else "root"
        stem = f"{words}-{digest(self.command, self.image or self.path, length=6)}"
        if self.draw:
            return {stem: self.subject}
        return {f"{stem}-{size}": f"{self.subject} at {size}" for size in self.viewports}

    def __str__(self) -> str:
        """Write the scene as a rubric would."""
        given = self.model_dump(exclude_defaults=True)
        return " ".join(f"({k}: {', '.join(v) if k == 'viewports' else v})" for k, v in given.items())


class Shot(Record):
    name: str
    label: str
    picture: Ref
    """This refers to a `Picture`."""


class CaptureResult(Record):
    shots: list[Shot] = []
    fault: str = ""
    """If set, the criterion fails for this reason, whatever a verifier says."""
    errors: list[str] = []
    """These are console errors, uncaught exceptions and failed requests."""
    output: str = ""


class Difference(UserInput):
    where: str
    expected: str
    seen: str

    def __str__(self) -> str:
        return f"{self.where}: expected {self.expected}; seen {self.seen}"


class VisualBaselines(Record):
    """What screenshots are compared with. It is read from the user's side when a run starts."""

    references: dict[str, Ref] = {}
    """These pictures are keyed by path."""
    accepted: dict[str, Ref] = {}
    """These pictures are keyed by the name of a shot."""
    tokens: dict[str, str] = {}
    """Design tokens are keyed by their file."""
