"""Images as files: references from the user's side, and screenshots from the store."""

from pathlib import Path
from typing import TYPE_CHECKING

from loopwright.adapters.images import Prepared, prepare
from loopwright.domain.errors import LoopwrightError
from loopwright.domain.images import Picture
from loopwright.domain.verdicts import CriterionResult

if TYPE_CHECKING:
    from loopwright.adapters.store.database import Tx

_LARGEST = 50_000_000


def screenshot_files(tx: "Tx", criteria: list[CriterionResult]) -> dict[str, bytes]:
    """The originals, by file name."""
    shots = [shot for each in criteria if each.sight for shot in each.sight.shots]
    pictures = {shot.name: tx.blobs.load(shot.picture, Picture) for shot in shots}
    return {
        f"{name}.{picture.media_type.removeprefix('image/')}": tx.blobs.bytes(picture.ref)
        for name, picture in pictures.items()
    }


def read_reference(repo: str, path: str) -> Prepared:
    """Only a request can give an absolute path. One from a rubric may not lead out of the repository."""
    file = Path(repo, path)
    try:
        if not (Path(path).is_absolute() or file.resolve().is_relative_to(repo)):
            raise LoopwrightError("It leads outside the repository. Keep the image itself inside.")
        if not file.is_file():
            raise LoopwrightError("There is no such file. Correct the path.")
        if file.stat().st_size > _LARGEST:
            raise LoopwrightError(f"It is over {_LARGEST:,} bytes. Make a smaller one.")
        return prepare(file.read_bytes())
    except OSError as error:
        raise LoopwrightError(f"The reference {path} cannot be read: {error.strerror}. Check it.") from None
    except LoopwrightError as error:
        raise LoopwrightError(f"The reference {path}: {error}") from None
