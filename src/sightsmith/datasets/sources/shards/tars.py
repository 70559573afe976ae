"""The samples of one WebDataset tar file."""

import tarfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path

from sightsmith.datasets.examples import Example
from sightsmith.datasets.options import DataOptions
from sightsmith.datasets.sources.label_values import meanings
from sightsmith.datasets.sources.names import PICTURE_EXTENSIONS, extension, mask_word, nfc
from sightsmith.datasets.sources.spool import Spooled
from sightsmith.images import unsupported_formats
from sightsmith.images.decoding import Deferred
from sightsmith.support.errors import SightsmithError, first_line, require, some

Member = tuple[tarfile.TarInfo, bytes]


@dataclass(frozen=True, slots=True)
class Stretch(Deferred):
    """A member of a tar file that is not compressed."""

    file: Path
    offset: int
    size: int

    def load(self) -> bytes:
        with self.file.open("rb") as stream:
            stream.seek(self.offset)
            return stream.read(self.size)


def samples(file: Path, classes: list[str] | None, options: DataOptions, deferred: bool = False) -> Iterator[Example]:
    """Neighbouring members that agree up to the first dot of their name are one sample. Its label may be empty.

    With `deferred`, an example holds the way to its picture rather than the picture.
    """
    wanted = (member for member in _members(file) if not (options.ignore and options.ignoring(member[0].name)))
    plain = deferred and _is_plain(file)
    for key, members in groupby(wanted, lambda member: _divided(member[0].name)[0]):
        parts = {_divided(info.name)[1]: (info, content) for info, content in members}
        name = f"{file.name}/{key}"
        if not (picture := _chosen(parts, PICTURE_EXTENSIONS, name)):
            other = next(filter(None, (unsupported_formats.by_name(info.name) for info, _ in parts.values())), None)
            fault = f"holds {other}" if other else "has a label but no picture; restore it"
            require(options.ignore or "cls" not in parts, f"The sample {name} {fault}.")
            continue
        path, group = (
            parts[n][1].decode(errors="surrogateescape") if n in parts else "" for n in ("path.txt", "group.txt")
        )
        example = Example(
            path or name, _label(_chosen(parts, ("cls",), name), classes, name), picture[1], subject=group
        )
        if deferred:
            start = picture[0].offset_data
            source = Stretch(file, start, picture[0].size) if plain else Spooled(file, start, _contents)
            example = replace(example, source=source)
        yield example


def _divided(path: str) -> tuple[str, str]:
    """A member's sample, and all that follows the first dot of its name."""
    folder, slash, name = path.rpartition("/")
    stem, _, rest = name.partition(".")
    return folder + slash + stem, rest.lower()


def _chosen(parts: dict[str, Member], endings: tuple[str, ...], sample: str) -> Member | None:
    """a.jpg goes before a.left.jpg, and that before a.seg.png."""
    names = [name for name in parts if extension(f".{name}") in endings]
    names = [name for name in names if "." not in name] or [name for name in names if not mask_word(name)] or names
    require(
        len(names) <= 1,
        f"The sample {sample} has the members {some(names)}; leave all but one out, "
        f"as with --ignore '*.{some(names[-1:])}'.",
    )
    return parts[names[0]] if names else None


def _label(member: Member | None, classes: list[str] | None, sample: str) -> str:
    label = nfc(member[1].decode(errors="replace").strip()) if member else ""
    if not (label := meanings([label])[label]):
        return ""
    require(
        classes is None or (label.isdecimal() and int(label) < len(classes)),
        f"The sample {sample} has class '{label}', but the class list has {len(classes or ())} names; complete it.",
    )
    return classes[int(label)] if classes else label


def _members(file: Path) -> Iterator[Member]:
    try:
        with tarfile.open(file, "r|*") as archive:
            for info in archive:
                name = info.name.rpartition("/")[2].lower()
                wanted = extension(name) in (*PICTURE_EXTENSIONS, "cls") or name.endswith((".path.txt", ".group.txt"))
                if wanted and not name.startswith(".") and info.isfile() and (stream := archive.extractfile(info)):
                    yield info, stream.read()
                elif not name.startswith(".") and unsupported_formats.by_name(name):
                    yield info, b""
            # tarfile stops in silence at a missing or damaged header. A whole archive ends in blocks of zeros.
            marker = archive.fileobj.tell() - archive.offset
            if marker < tarfile.BLOCKSIZE or any(archive.fileobj.read(tarfile.BLOCKSIZE)):
                raise tarfile.ReadError("it is cut short or damaged")
    except (tarfile.TarError, OSError, EOFError) as error:
        reason = first_line(error).replace("unexpected end of data", "it is cut short")
        raise SightsmithError(f"Cannot read the shard {file} ({reason}); restore it.") from None


def _is_plain(file: Path) -> bool:
    try:
        with tarfile.open(file, "r:"):
            return True
    except (tarfile.TarError, OSError):
        return False


def _contents(file: Path, _: str) -> Iterator[tuple[int, bytes]]:
    return ((info.offset_data, content) for info, content in _members(file))
