"""`predict --sort-into`: copies of the pictures, or links to them, in a folder for each label."""

import io
import re
from collections.abc import Sequence
from itertools import count
from pathlib import Path

from PIL import Image

from sightsmith.model.prediction import Prediction
from sightsmith.support.errors import SightsmithError, require
from sightsmith.support.files import make_folder, numbered_paths, write_new_file

UNKNOWN, UNLABELLED, REVIEW = "_unknown", "_none", "_review"
_RESERVED = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\.|$)", re.IGNORECASE)  # by Windows


class Sorter:
    def __init__(self, folder: Path, classes: Sequence[str], link: bool = False) -> None:
        self.folder, self.link = folder, link
        self.names: dict[str, str] = {}
        taken = {UNKNOWN, UNLABELLED, REVIEW}
        # Labels that are fit to be names choose first. Some systems do not tell letter cases apart.
        for label in sorted(classes, key=lambda label: _as_name(label) != label):
            names = (_as_name(label) + (f"-{number}" if number > 1 else "") for number in count(1))
            self.names[label] = next(name for name in names if name.casefold() not in taken)
            taken.add(self.names[label].casefold())

    @property
    def places(self) -> list[Path]:
        """Every folder that may get pictures."""
        return [self.folder / name for name in (*self.names.values(), UNKNOWN, UNLABELLED, REVIEW)]

    def place(self, prediction: Prediction, frame: Image.Image | None = None) -> Prediction:
        """A `frame` of a video has no file, so it is saved as a picture."""
        if prediction.label is not None and prediction.path is not None:
            labels = [prediction.label] if prediction.labels is None else prediction.labels
            source = Path(prediction.path)
            aside = [REVIEW] if prediction.needs_review else [UNKNOWN] if prediction.unknown else []
            for name in aside or [self.names[label] for label in labels] or [UNLABELLED]:
                place = self.folder / name
                require(not place.is_symlink(), f"{place} is a link, which may lead elsewhere; remove it.")
                make_folder(place)
                if frame:
                    frame.save(stream := io.BytesIO(), "JPEG", quality=95)
                    write_new_file(place / f"{source.stem[:200]}-{prediction.time:09.3f}s.jpg", stream.getvalue())
                elif self.link:
                    _link_new(place / source.name, source.resolve())
                else:
                    write_new_file(place / source.name, source.read_bytes())
        return prediction


def _link_new(path: Path, target: Path) -> None:
    """As `write_new_file`: a name that is taken by anything else gets a number."""
    for free in numbered_paths(path):
        try:
            return free.symlink_to(target)
        except FileExistsError:
            if free.is_symlink() and free.exists() and free.samefile(target):
                return None
        except OSError as error:
            raise SightsmithError(
                f"Cannot make the link {free} ({error.strerror}); leave out --link to copy."
            ) from None


def _as_name(label: str) -> str:
    name = re.sub(r'[\x00-\x1f/\\:*?"<>|\ud800-\udfff]|^[. ]|[. ]$', "_", label[:60]) or "_"
    return f"_{name}" if _RESERVED.match(name) else name
