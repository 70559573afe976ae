"""Folders of pictures written as WebDataset shards."""

import hashlib
import io
import tarfile
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from random import Random
from typing import Any

from sightsmith.console import track
from sightsmith.data.decoding import MAX_PIXELS, opened
from sightsmith.data.finding import check_columns, check_outside, find_splits
from sightsmith.data.pictures import FilePictures
from sightsmith.data.preprocessing import Preprocessing
from sightsmith.data.reader import Example, Reader, Reading
from sightsmith.data.shards import INDEX_FILE, Shard
from sightsmith.data.tables import Columns
from sightsmith.errors import SightsmithError, require
from sightsmith.files import PathLike, make_folder, replacing, write_failure, write_json

SHARD_PICTURES = 10_000
_ENDINGS = {"JPEG": "jpg", "MPO": "jpg", "HEIF": "heic"}


def pack(
    data: PathLike,
    out: PathLike | None = None,
    *,
    shard_mb: float = 256,
    strict: bool = False,
    max_pixels: int = MAX_PIXELS,
    **columns: Any,
) -> Path:
    """Copy the readable pictures of `data`, shuffled and byte for byte, into `out` (default: DATA-shards)."""
    data = Path(data).expanduser()
    out = Path(out).expanduser() if out else data.resolve().with_name(f"{data.resolve().name}-shards")
    require(shard_mb > 0, "--shard-mb must be above 0.")
    check_columns(layout := Columns.parse(columns), data)
    splits = find_splits(data, layout)
    check_outside(out, data)
    require(not out.exists() or (out.is_dir() and not any(out.iterdir())), f"{out} is not empty; give another --out.")
    reader = Reader(Preprocessing(size=(16, 16)), Reading(strict=strict, max_pixels=max_pixels))
    checked = {}
    for name, pictures in splits.items():
        if not isinstance(pictures, FilePictures):
            raise SightsmithError(f"{pictures.root} is packed already; give it to train as it is.")
        require(not pictures.multi_label, "Shards hold one label to a picture; give the table to train as it is.")
        require(
            "val" in splits or not any(example.group for example in pictures.examples),
            "Shards do not hold groups; give the table a split column with val rows, or train on it as it is.",
        )
        checked[name] = pictures.checked(reader)
        require(checked[name], f"No picture in {pictures.root} can be read; see the warnings above.")
    make_folder(out.parent)
    try:
        # Built beside `out` and renamed, so that an interrupted pack is never taken for the whole data.
        with tempfile.TemporaryDirectory(prefix=f".{out.name}.", dir=out.parent) as scratch:
            whole = Path(scratch) / "shards"
            for name, pictures in checked.items():
                _write_split(
                    pictures, whole if list(splits) == ["train"] else whole / name, shard_mb * 2**20, max_pixels
                )
            if out.is_dir():
                out.rmdir()
            whole.rename(out)
    except OSError as error:
        raise write_failure(out, error) from error
    return out


def _write_split(pictures: FilePictures, folder: Path, shard_bytes: float, max_pixels: int) -> None:
    classes = sorted(pictures.counts())
    numbers = {label: number for number, label in enumerate(classes)}
    groups = list(_groups(Random(0).sample(pictures.examples, len(pictures)), shard_bytes))
    make_folder(folder)
    shards = []
    for number, group in enumerate(track(groups, "Packing", len(groups))):
        file, digest = folder / f"{number:06}.tar", hashlib.sha256()
        with replacing(file) as stream, tarfile.open(fileobj=stream, mode="w") as archive:
            for position, example in enumerate(group):
                for ending, content in _members(example, numbers[example.label], max_pixels).items():
                    member = tarfile.TarInfo(f"{number:06}-{position:05}.{ending}")
                    member.size = len(content)
                    archive.addfile(member, io.BytesIO(content))
                    digest.update(content)
        counts = Counter(example.label for example in group)
        shards.append(Shard(file.name, file.stat().st_size, digest.hexdigest(), counts))
    write_json(folder / INDEX_FILE, {"classes": classes, "shards": [vars(shard) for shard in shards]})


def _groups(examples: list[Example], shard_bytes: float) -> Iterator[list[Example]]:
    group: list[Example] = []
    size = 0
    for example in examples:
        group.append(example)
        size += Path(str(example)).stat().st_size
        if size >= shard_bytes or len(group) == SHARD_PICTURES:
            yield group
            group, size = [], 0
    if group:
        yield group


def _members(example: Example, number: int, max_pixels: int) -> dict[str, bytes]:
    content = Path(str(example)).read_bytes()
    with opened(content, max_pixels) as picture:
        ending = _ENDINGS.get(str(picture.format), str(picture.format).lower())
    return {
        ending: content,
        "cls": str(number).encode(),
        "path.txt": example.name.encode(errors="surrogateescape"),
    }
