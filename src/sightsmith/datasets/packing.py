"""The `pack` command, which writes labelled pictures as WebDataset shards."""

import hashlib
import io
import tarfile
import tempfile
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import islice
from pathlib import Path
from random import Random
from typing import Annotated, cast

from PIL import Image

from sightsmith.datasets.examples import Example
from sightsmith.datasets.finding import find_splits
from sightsmith.datasets.framing import check_framing
from sightsmith.datasets.grouping.groups import FindGroups, assign_groups
from sightsmith.datasets.grouping.signatures import make_preview_reader
from sightsmith.datasets.opening import Data, open_data
from sightsmith.datasets.options import DataOptions
from sightsmith.datasets.reader import DecodeOptions, Reader, commonest_skip_reason
from sightsmith.datasets.sources.pictures import ListedPictures, Pictures
from sightsmith.datasets.sources.shards.webdataset import INDEX_FILE, Shard
from sightsmith.images.decoding import Deferred, open_header
from sightsmith.images.options import FramingOptions
from sightsmith.support import schema
from sightsmith.support.console import printable, track
from sightsmith.support.errors import require
from sightsmith.support.files import PathLike, atomic_write, make_folder, write_failure, write_json
from sightsmith.support.formatting import command_text
from sightsmith.support.held_files import replace_file
from sightsmith.support.options import POSITIONAL, OfferOnly, Option, above, public_function
from sightsmith.support.outputs import output_path

MAX_SHARD_PICTURES = 10_000
# The extensions of the formats for which it is not simply Pillow's name for the format, in lower case.
_EXTENSIONS_BY_FORMAT = {"JPEG": "jpg", "MPO": "jpg", "HEIF": "heic"}


@public_function
def pack(
    data: Annotated[Data, Option("Labelled pictures, in any form that train takes."), POSITIONAL],
    out: Annotated[PathLike | None, Option("The shards' folder. Default: DATA-shards, beside the data.", "DIR")] = None,
    *,
    shard_mb: Annotated[float, Option("The size of a shard, in megabytes.", check=above(0))] = 256,
    find_groups: FindGroups = True,
    framing: Annotated[FramingOptions, OfferOnly("region")],
    reading: DataOptions,
    decoding: Annotated[DecodeOptions, OfferOnly("strict max_pixels")],
) -> Path:
    """Write pictures as WebDataset tar shards, for data too large to list.

    The readable pictures are copied, shuffled and byte for byte. The region only says which part of them is compared,
    to find their groups. It returns their folder.
    """
    source = open_data(data)
    if not out and isinstance(source, Path):
        out = source.resolve().with_name(f"{source.resolve().name}-shards")
    require(out, "Data in memory has no place to put shards beside; give `out`.")
    out = output_path(cast(PathLike, out), "--out", source, reading.pictures)

    splits = find_splits(source, replace(reading, max_pixels=decoding.max_pixels))
    require(not out.exists() or (out.is_dir() and not any(out.iterdir())), f"{out} is not empty; give another --out.")

    for pictures in splits.values():
        check_framing(pictures, framing, decoding.max_pixels)
    first_split = splits.get("train") or next(iter(splits.values()))
    reader = make_preview_reader(decoding, first_split, framing.region)
    readable_splits = {name: _readable_pictures(pictures, reader) for name, pictures in splits.items()}
    grouped_splits = _name_groups(readable_splits, reader, find_groups)
    _write_splits(grouped_splits, out, shard_mb * 2**20, decoding.max_pixels)
    return out


def show(folder: Path) -> None:
    """Print the result of `pack` for the command line: the command that trains on the shards."""
    print(f"Next: {printable(command_text('train', folder, '--out', 'RUN'))}")


def _readable_pictures(pictures: Pictures, reader: Reader) -> ListedPictures:
    """Return the pictures of a split that can be read. Refuse a split that cannot be packed."""
    require(pictures.random_access, f"{pictures.root} is packed already; give it to train as it is.")
    require(not pictures.multi_label, "Shards hold one label to a picture; give the table to train as it is.")
    readable = pictures.as_listed().keep_readable(reader)
    require(readable, f"No picture in {pictures.root} can be read{commonest_skip_reason(reader.skipped)}; give others.")
    return readable


def _name_groups(splits: dict[str, ListedPictures], reader: Reader, find_groups: bool) -> dict[str, ListedPictures]:
    """Find the groups across all splits, and set each picture's `subject` to its group's name, or "" if it is alone."""
    all_examples = [example for pictures in splits.values() for example in pictures.examples]
    grouped_examples = assign_groups(all_examples, reader, find_groups).examples
    group_sizes = Counter(example.group_id for example in grouped_examples)

    named_examples = (
        replace(example, subject=_group_name(example) if group_sizes[example.group_id] > 1 else "")
        for example in grouped_examples
    )
    # The examples are still in their order, so each split takes as many as it had.
    return {
        name: replace(pictures, examples=list(islice(named_examples, len(pictures))))
        for name, pictures in splits.items()
    }


def _group_name(example: Example) -> str:
    """Return the name to store in the shard for a picture's group."""
    if example.group_id in (example.group, example.subject):
        return example.group_id
    # A group that sightsmith found is named after a file, whose whole path the shards must not give away.
    digest = hashlib.sha256(example.group_id.encode(errors="replace")).hexdigest()
    return f"found {digest[:12]}"


def _write_splits(splits: dict[str, ListedPictures], out: Path, shard_bytes: float, max_pixels: int) -> None:
    """Write each split to a subfolder of `out`, or straight into `out` if the data has no splits.

    The folder is built beside `out` and then renamed, so that an interrupted pack is never taken for the whole data.
    """
    has_splits = list(splits) != ["train"]
    make_folder(out.parent)
    try:
        with tempfile.TemporaryDirectory(prefix=f".{out.name}.", dir=out.parent, ignore_cleanup_errors=True) as scratch:
            new_folder = Path(scratch) / "shards"
            for name, pictures in splits.items():
                _write_split(pictures, new_folder / name if has_splits else new_folder, shard_bytes, max_pixels)
            if out.is_dir():
                out.rmdir()
            replace_file(new_folder, out)
    except OSError as error:
        raise write_failure(out, error) from error


def _write_split(pictures: ListedPictures, folder: Path, shard_bytes: float, max_pixels: int) -> None:
    """Write one split's shards and their index. The pictures are shuffled, in the same way every time."""
    classes = sorted(pictures.counts())
    class_numbers = {label: number for number, label in enumerate(classes)}
    shuffled_examples = Random(0).sample(pictures.examples, len(pictures))
    examples_by_shard = list(_divide_into_shards(shuffled_examples, shard_bytes))

    make_folder(folder)
    shards = []
    for number, examples in enumerate(track(examples_by_shard, "Packing", len(examples_by_shard))):
        shards.append(_write_shard(folder / f"{number:06}.tar", examples, class_numbers, max_pixels))

    group_count = len({example.subject for example in pictures.examples if example.subject})
    index = {"classes": classes, "groups": group_count, "shards": [schema.to_plain_values(shard) for shard in shards]}
    write_json(folder / INDEX_FILE, index)


def _divide_into_shards(examples: list[Example], shard_bytes: float) -> Iterator[list[Example]]:
    """Yield the examples of each shard. A shard ends with the picture that brings it to `shard_bytes`."""
    shard_examples: list[Example] = []
    size = 0
    for example in examples:
        shard_examples.append(example)
        size += _picture_size(example)
        if size >= shard_bytes or len(shard_examples) == MAX_SHARD_PICTURES:
            yield shard_examples
            shard_examples = []
            size = 0
    if shard_examples:
        yield shard_examples


def _write_shard(file: Path, examples: list[Example], class_numbers: Mapping[str, int], max_pixels: int) -> Shard:
    """Write one tar file, and return its entry for the index."""
    digest = hashlib.sha256()
    with atomic_write(file) as stream, tarfile.open(fileobj=stream, mode="w") as archive:
        for position, example in enumerate(examples):
            for suffix, content in _sample_members(example, class_numbers[example.label], max_pixels).items():
                header = tarfile.TarInfo(f"{file.stem}-{position:05}.{suffix}")
                header.size = len(content)
                archive.addfile(header, io.BytesIO(content))
                digest.update(content)
    counts = Counter(example.label for example in examples)
    return Shard(file.name, file.stat().st_size, digest.hexdigest(), counts)


def _sample_members(example: Example, class_number: int, max_pixels: int) -> dict[str, bytes]:
    """Return the content of each member of a picture's sample, by the suffix of the member's name."""
    content = _picture_bytes(example)
    with open_header(content, max_pixels) as picture:
        picture_format = str(picture.format)
    picture_extension = _EXTENSIONS_BY_FORMAT.get(picture_format, picture_format.lower())

    members = {
        picture_extension: content,
        "cls": str(class_number).encode(),
        "path.txt": example.name.encode(errors="surrogateescape"),
    }
    if example.subject:
        members["group.txt"] = example.subject.encode(errors="surrogateescape")
    return members


def _picture_size(example: Example) -> int:
    """Return the number of bytes that a picture takes in a shard. A file on disk is not read for this."""
    if isinstance(example.source, str):
        return Path(example.source).stat().st_size
    return len(_picture_bytes(example))


def _picture_bytes(example: Example) -> bytes:
    """Return the bytes of a picture's file. A picture that exists only as pixels is encoded as PNG."""
    source = example.source.load() if isinstance(example.source, Deferred) else example.source
    if isinstance(source, str):
        return Path(source).read_bytes()
    if isinstance(source, Image.Image):
        stream = io.BytesIO()
        source.save(stream, "PNG")
        return stream.getvalue()
    return source
