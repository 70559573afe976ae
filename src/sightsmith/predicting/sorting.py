"""`predict --sort-into`: putting copies of the pictures, or links to them, in a folder for each label."""

import io
import re
from collections.abc import Sequence
from pathlib import Path

from PIL import Image

from sightsmith.model.prediction import Prediction
from sightsmith.support.errors import SightsmithError, require, system_reason
from sightsmith.support.files import make_folder, numbered_paths, write_new_file

_UNKNOWN_FOLDER = "_unknown"
_NO_LABEL_FOLDER = "_none"  # A multi-label model may give a picture no label at all.
_REVIEW_FOLDER = "_review"
_SPECIAL_FOLDERS = (_UNKNOWN_FOLDER, _NO_LABEL_FOLDER, _REVIEW_FOLDER)

# Names are cut to these numbers of characters, since file systems limit their length.
_MAX_LABEL_LENGTH = 60
_MAX_STEM_LENGTH = 200

# Control characters, those that Windows forbids, lone surrogates, and a dot or a space at either end of a name.
_UNSAFE_CHARACTER = re.compile(r'[\x00-\x1f/\\:*?"<>|\ud800-\udfff]|^[. ]|[. ]$')
_WINDOWS_DEVICE_NAME = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\.|$)", re.IGNORECASE)
_PRIVILEGE_NOT_HELD = 1314  # Windows' error for a symbolic link, unless its Developer Mode is on.


class Sorter:
    """Sorts pictures into the subfolders of one folder by their predictions. It never replaces a file."""

    def __init__(self, folder: Path, classes: Sequence[str], link: bool = False) -> None:
        self.folder = folder
        self.link = link  # Whether to make links in place of copies.
        self._names_by_label = _folder_names_by_label(classes)

    @property
    def destinations(self) -> list[Path]:
        """Every folder that may get pictures."""
        return [self.folder / name for name in (*self._names_by_label.values(), *_SPECIAL_FOLDERS)]

    def place(self, prediction: Prediction, frame: Image.Image | None = None) -> None:
        """Put a picture into the folders for its prediction, unless it was unreadable or is not from a file.

        A `frame` of a video has no file of its own, so it is saved as a JPEG with its time in the name.
        """
        if prediction.label is None or prediction.path is None:
            return
        source = Path(prediction.path)
        labels = [prediction.label] if prediction.labels is None else prediction.labels

        for name in self._folder_names(prediction, labels):
            destination = self.folder / name
            require(not destination.is_symlink(), f"{destination} is a link, which may lead elsewhere; remove it.")
            make_folder(destination)
            if frame is not None:
                file_name = f"{source.stem[:_MAX_STEM_LENGTH]}-{prediction.time:09.3f}s.jpg"
                write_new_file(destination / file_name, _encode_jpeg(frame))
            elif self.link:
                _make_new_link(destination / source.name, source.resolve())
            else:
                write_new_file(destination / source.name, source.read_bytes())

    def _folder_names(self, prediction: Prediction, labels: Sequence[str]) -> list[str]:
        """Return the names of the folders that a picture goes into: a special one, or one for each of its labels."""
        if prediction.needs_review:
            return [_REVIEW_FOLDER]
        if prediction.unknown:
            return [_UNKNOWN_FOLDER]
        if not labels:
            return [_NO_LABEL_FOLDER]
        return [self._names_by_label[label] for label in labels]


def _folder_names_by_label(classes: Sequence[str]) -> dict[str, str]:
    """Return a safe folder name for each class. One that would clash with another gets a number, as in "cat-2"."""
    names = {}
    taken_names = set(_SPECIAL_FOLDERS)  # These are case-folded, as some file systems do not tell letter cases apart.
    # Labels that are safe as they stand choose first, so that an altered label cannot take their names.
    for label in sorted(classes, key=lambda label: _safe_name(label) != label):
        name = _safe_name(label)
        number = 1
        while name.casefold() in taken_names:
            number += 1
            name = f"{_safe_name(label)}-{number}"
        names[label] = name
        taken_names.add(name.casefold())
    return names


def _safe_name(label: str) -> str:
    """Return a label as a name that any file system accepts, and that cannot lead out of its folder."""
    name = _UNSAFE_CHARACTER.sub("_", label[:_MAX_LABEL_LENGTH]) or "_"
    return f"_{name}" if _WINDOWS_DEVICE_NAME.match(name) else name


def _encode_jpeg(picture: Image.Image) -> bytes:
    """Return the content of a JPEG file of high quality."""
    buffer = io.BytesIO()
    picture.save(buffer, "JPEG", quality=95)
    return buffer.getvalue()


def _make_new_link(path: Path, target: Path) -> None:
    """Make a link without replacing anything.

    If something else has the name already, a number is added to it. If a link to the same file has, nothing is made.
    """
    for candidate in numbered_paths(path):
        try:
            _link(candidate, target)
            return
        except FileExistsError:
            if candidate.exists() and candidate.samefile(target):
                return
        except OSError as error:
            raise SightsmithError(
                f"Cannot make the link {candidate} ({system_reason(error)}); leave out --link to copy."
            ) from None


def _link(path: Path, target: Path) -> None:
    """Make a symbolic link or, for a user of Windows who may not, a hard link. That needs both on one drive."""
    try:
        path.symlink_to(target)
    except OSError as error:
        if getattr(error, "winerror", None) != _PRIVILEGE_NOT_HELD:
            raise
        path.hardlink_to(target)
