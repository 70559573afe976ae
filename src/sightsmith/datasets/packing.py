"""Folders of pictures written as WebDataset shards."""

import hashlib
import io
import tarfile
import tempfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from random import Random
from typing import Annotated, cast

from PIL import Image

from sightsmith.datasets.examples import Example
from sightsmith.datasets.finding import Data, find_splits, open_data
from sightsmith.datasets.grouping.groups import FindGroups, settle
from sightsmith.datasets.grouping.signatures import small_reader
from sightsmith.datasets.options import DataOptions
from sightsmith.datasets.reader import DecodeOptions, Reader, commonest_cause
from sightsmith.datasets.sources.listed import ListedPictures
from sightsmith.datasets.sources.shards.webdataset import INDEX_FILE, Shard
from sightsmith.images.decoding import Deferred, opened
from sightsmith.support import schema
from sightsmith.support.console import command, printable, track
from sightsmith.support.errors import require
from sightsmith.support.files import PathLike, make_folder, replacing, write_failure, write_json
from sightsmith.support.options import ARGUMENT, Only, Option, above, public
from sightsmith.support.outputs import output_path

SHARD_PICTURES = 10_000
_ENDINGS = {"JPEG": "jpg", "MPO": "jpg", "HEIF": "heic"}


@public
def pack(
    data: Annotated[Data, Option("Labelled pictures, in any form that train takes."), ARGUMENT],
    out: Annotated[PathLike | None, Option("The shards' folder. Default: DATA-shards, beside the data.", "DIR")] = None,
    *,
    shard_mb: Annotated[float, Option("The size of a shard, in megabytes.", check=above(0))] = 256,
    find_groups: FindGroups = True,
    reading: DataOptions,
    decoding: Annotated[DecodeOptions, Only("strict max_pixels")],
) -> Path:
    """Write pictures as WebDataset tar shards, for data too large to list.

    The readable pictures are copied, shuffled and byte for byte. It returns their folder.
    """
    source = open_data(data)
    if isinstance(source, Path):
        out = out or source.resolve().with_name(f"{source.resolve().name}-shards")
    require(out, "Data in memory has no place to put shards beside; give `out`.")
    out = output_path(cast(PathLike, out), "--out", source, reading.pictures)
    splits = find_splits(source, reading)
    require(not out.exists() or (out.is_dir() and not any(out.iterdir())), f"{out} is not empty; give another --out.")
    reader = small_reader(decoding, splits.get("train") or next(iter(splits.values())))
    checked = {}
    for name, pictures in splits.items():
        require(pictures.random_access, f"{pictures.root} is packed already; give it to train as it is.")
        require(not pictures.several, "Shards hold one label to a picture; give the table to train as it is.")
        checked[name] = pictures.listed().checked(reader)
        require(
            checked[name], f"No picture in {pictures.root} can be read{commonest_cause(reader.skipped)}; give others."
        )
    checked = _with_groups(checked, reader, find_groups)
    make_folder(out.parent)
    try:
        # Built beside `out` and renamed, so that an interrupted pack is never taken for the whole data.
        with tempfile.TemporaryDirectory(prefix=f".{out.name}.", dir=out.parent) as scratch:
            whole = Path(scratch) / "shards"
            for name, pictures in checked.items():
                _write_split(
                    pictures,
                    whole if list(splits) == ["train"] else whole / name,
                    shard_mb * 2**20,
                    decoding.max_pixels,
                )
            if out.is_dir():
                out.rmdir()
            whole.rename(out)
    except OSError as error:
        raise write_failure(out, error) from error
    return out


def show(folder: Path) -> None:
    print(f"Next: {printable(command('train', folder, '--out', 'RUN'))}")


def _with_groups(splits: dict[str, ListedPictures], reader: Reader, search: bool) -> dict[str, ListedPictures]:
    """Each picture that belongs with others gets their name as its subject, and any other gets none."""
    examples = settle([example for part in splits.values() for example in part.examples], reader, search).examples
    sizes = Counter(example.group_id for example in examples)

    def name(example: Example) -> str:
        """A found unit is named after a file, whose whole path is not to be given away."""
        hidden = "found " + hashlib.sha256(example.group_id.encode(errors="replace")).hexdigest()[:12]
        return example.group_id if example.group_id in (example.group, example.subject) else hidden

    named = (replace(example, subject=name(example) if sizes[example.group_id] > 1 else "") for example in examples)
    return {split: replace(part, examples=list(islice(named, len(part)))) for split, part in splits.items()}


def _write_split(pictures: ListedPictures, folder: Path, shard_bytes: float, max_pixels: int) -> None:
    classes = sorted(pictures.counts())
    numbers = {label: number for number, label in enumerate(classes)}
    parts = list(_shardfuls(Random(0).sample(pictures.examples, len(pictures)), shard_bytes))
    make_folder(folder)
    shards = []
    for number, part in enumerate(track(parts, "Packing", len(parts))):
        file, digest = folder / f"{number:06}.tar", hashlib.sha256()
        with replacing(file) as stream, tarfile.open(fileobj=stream, mode="w") as archive:
            for position, example in enumerate(part):
                for ending, content in _members(example, numbers[example.label], max_pixels).items():
                    member = tarfile.TarInfo(f"{number:06}-{position:05}.{ending}")
                    member.size = len(content)
                    archive.addfile(member, io.BytesIO(content))
                    digest.update(content)
        counts = Counter(example.label for example in part)
        shards.append(Shard(file.name, file.stat().st_size, digest.hexdigest(), counts))
    groups = len({example.subject for example in pictures.examples} - {""})
    write_json(folder / INDEX_FILE, {"classes": classes, "groups": groups, "shards": list(map(schema.plain, shards))})


def _shardfuls(examples: list[Example], shard_bytes: float) -> Iterator[list[Example]]:
    part: list[Example] = []
    size = 0
    for example in examples:
        part.append(example)
        size += Path(example.source).stat().st_size if isinstance(example.source, str) else len(_content(example))
        if size >= shard_bytes or len(part) == SHARD_PICTURES:
            yield part
            part, size = [], 0
    if part:
        yield part


def _content(example: Example) -> bytes:
    source = example.source.load() if isinstance(example.source, Deferred) else example.source
    if isinstance(source, Image.Image):
        source.save(stream := io.BytesIO(), "PNG")
        return stream.getvalue()
    return Path(source).read_bytes() if isinstance(source, str) else cast(bytes, source)


def _members(example: Example, number: int, max_pixels: int) -> dict[str, bytes]:
    content = _content(example)
    with opened(content, max_pixels) as picture:
        ending = _ENDINGS.get(str(picture.format), str(picture.format).lower())
    return {
        ending: content,
        "cls": str(number).encode(),
        "path.txt": example.name.encode(errors="surrogateescape"),
        **({"group.txt": example.subject.encode(errors="surrogateescape")} if example.subject else {}),
    }
