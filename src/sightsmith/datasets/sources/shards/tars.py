"""Reading the samples of one WebDataset shard.

A shard is a tar file. Neighbouring members whose names agree up to the first dot are one sample: `007.jpg` is its
picture and `007.cls` its class. The part before the dot is the sample's key, and the rest is the member's suffix.
`pack` also writes `007.path.txt`, with the picture's original path, and `007.group.txt`, with its group.
"""

import tarfile
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from sightsmith.datasets.examples import Example
from sightsmith.datasets.layout import Layout
from sightsmith.datasets.options import DataOptions
from sightsmith.datasets.sources.label_values import interpret_labels
from sightsmith.datasets.sources.names import PICTURE_EXTENSIONS, extension, find_mask_word, nfc
from sightsmith.datasets.sources.spool import SpooledPicture
from sightsmith.images import unsupported_formats
from sightsmith.images.decoding import Deferred
from sightsmith.support.errors import SightsmithError, first_line, require, short_list
from sightsmith.support.formatting import shell_word


class _TarMember(NamedTuple):
    """One file in a tar file, with its content."""

    header: tarfile.TarInfo
    content: bytes

    @property
    def key(self) -> str:
        """The member's path up to the first dot of its name, which the members of one sample share."""
        folder, slash, name = self.header.name.rpartition("/")
        return folder + slash + name.partition(".")[0]

    @property
    def suffix(self) -> str:
        """All that follows the first dot of the member's name, in lower case, such as "seg.png"."""
        name = self.header.name.rpartition("/")[2]
        return name.partition(".")[2].lower()


@dataclass(frozen=True, slots=True)
class TarPicture(Deferred):
    """A picture in an uncompressed tar file, which is read from its position there when it is needed."""

    file: Path
    offset: int
    size: int

    def load(self) -> bytes:
        with self.file.open("rb") as stream:
            stream.seek(self.offset)
            return stream.read(self.size)


def read_shard_samples(
    file: Path, classes: list[str] | None, options: DataOptions, deferred: bool = False, layout: Layout | None = None
) -> Iterator[Example]:
    """Yield an example for each sample of a shard that has a picture. Its label is "" if the sample has none.

    `classes` are the names of the class numbers, if they are known. An example holds its picture's bytes, or with
    `deferred`, an object that loads them later. What --ignore leaves out is recorded in the `layout`, if one is given.
    """
    members = _read_members(file)
    if options.ignore:
        members = _without_ignored(members, file, options, layout)
    is_seekable = deferred and _is_uncompressed(file)

    for key, sample_members in groupby(members, lambda member: member.key):
        sample = {member.suffix: member for member in sample_members}
        sample_name = f"{file.name}/{key}"
        picture = _choose_member(sample, PICTURE_EXTENSIONS, sample_name)
        if picture is None:
            if "cls" in sample and not options.ignore:  # With --ignore, the picture may have been left out on purpose.
                raise _missing_picture_error(sample, sample_name)
            continue

        source: bytes | Deferred
        if not deferred:
            source = picture.content
        elif is_seekable:
            source = TarPicture(file, picture.header.offset_data, picture.header.size)
        else:
            source = SpooledPicture(file, picture.header.offset_data, _extract_members)

        name = _read_text(sample, "path.txt") or sample_name
        label = _read_label(sample, classes, sample_name)
        yield Example(name, label, source, subject=_read_text(sample, "group.txt"))


def _choose_member(sample: dict[str, _TarMember], extensions: tuple[str, ...], sample_name: str) -> _TarMember | None:
    """Return the sample's member that has one of these extensions, or None.

    Of several, a.jpg is preferred to a.left.jpg, and that to a mask such as a.seg.png. A tie is an error.
    """
    suffixes = [suffix for suffix in sample if extension(f".{suffix}") in extensions]
    if not suffixes:
        return None
    bare_extensions = [suffix for suffix in suffixes if "." not in suffix]
    best_suffixes = bare_extensions or [suffix for suffix in suffixes if not find_mask_word(suffix)] or suffixes
    require(
        len(best_suffixes) == 1,
        f"The sample {sample_name} has the members {short_list(best_suffixes)}; leave all but one out, "
        f"as with --ignore {shell_word('*.' + best_suffixes[-1])}.",
    )
    return sample[best_suffixes[0]]


def _missing_picture_error(sample: dict[str, _TarMember], sample_name: str) -> SightsmithError:
    """Return the error for a sample that has a label but no picture. It names any unsupported format in the sample."""
    for member in sample.values():
        if unsupported_format := unsupported_formats.find_by_name(member.header.name):
            return SightsmithError(f"The sample {sample_name} holds {unsupported_format}.")
    return SightsmithError(f"The sample {sample_name} has a label but no picture; restore it.")


def _read_text(sample: dict[str, _TarMember], suffix: str) -> str:
    """Return the text of the sample's member that has this suffix, or "" if it has no such member."""
    return sample[suffix].content.decode(errors="surrogateescape") if suffix in sample else ""


def _read_label(sample: dict[str, _TarMember], classes: list[str] | None, sample_name: str) -> str:
    """Return the label in a sample's .cls member, by name if `classes` are known. Return "" if it has no label."""
    member = _choose_member(sample, ("cls",), sample_name)
    if member is None:
        return ""
    text = nfc(member.content.decode(errors="replace").strip())
    label = interpret_labels([text])[text]  # This turns "1.0" into "1", and a placeholder such as "-1" into "".
    if not label or classes is None:
        return label
    require(
        label.isdecimal() and int(label) < len(classes),
        f"The sample {sample_name} has class '{label}', but the class list has {len(classes)} names; complete it.",
    )
    return classes[int(label)]


def _without_ignored(
    members: Iterator[_TarMember], file: Path, options: DataOptions, layout: Layout | None
) -> Iterator[_TarMember]:
    """Yield the members of a shard that no glob of --ignore matches."""
    for member in members:
        glob = options.matching_ignore_glob(member.header.name)
        if glob is None:
            yield member
        elif layout:
            layout.record_ignored(f"{file.name}/{member.header.name}", glob)


def _read_members(file: Path) -> Iterator[_TarMember]:
    """Yield the members that samples are made of, in one pass through a shard. Refuse a shard that is damaged.

    A picture in an unsupported format is yielded without its content, so that an error can name the format.
    """
    try:
        with tarfile.open(file, "r|*") as archive:
            for header in archive:
                name = header.name.rpartition("/")[2].lower()
                if name.startswith("."):
                    continue
                stream = archive.extractfile(header) if _is_sample_member(name) and header.isfile() else None
                if stream:
                    yield _TarMember(header, stream.read())
                elif unsupported_formats.find_by_name(name):
                    yield _TarMember(header, b"")
            _check_end_marker(archive)
    except (tarfile.TarError, OSError, EOFError) as error:
        reason = first_line(error).replace("unexpected end of data", "it is cut short")
        raise SightsmithError(f"Cannot read the shard {file} ({reason}); restore it.") from None


def _is_sample_member(name: str) -> bool:
    """Return whether a member's name is that of a picture, a class, a path or a group."""
    return extension(name) in (*PICTURE_EXTENSIONS, "cls") or name.endswith((".path.txt", ".group.txt"))


def _check_end_marker(archive: tarfile.TarFile) -> None:
    """Raise an error unless the last member that was read is followed by blocks of zeros, as in a whole tar file.

    tarfile itself stops without an error at a missing or damaged header.
    """
    bytes_after_last_member = archive.fileobj.tell() - archive.offset
    if bytes_after_last_member < tarfile.BLOCKSIZE or any(archive.fileobj.read(tarfile.BLOCKSIZE)):
        raise tarfile.ReadError("it is cut short or damaged")


def _is_uncompressed(file: Path) -> bool:
    """Return whether a file opens as an uncompressed tar file."""
    try:
        with tarfile.open(file, "r:"):
            return True
    except (tarfile.TarError, OSError):
        return False


def _extract_members(file: Path, _column: str) -> Iterator[tuple[int, bytes]]:
    """Yield the offset and the content of each member, for the spool."""
    for member in _read_members(file):
        yield member.header.offset_data, member.content
