"""Rebuilding the record of a run's pictures from their files, for a run that stored too little to recognise them.

The record is a `SeenPictures`, which a run stores as `seen.npz`. By it, `evaluate` tells whether a test picture has
trained or calibrated the model.

Earlier releases stored no detail maps, by which other shots of the same object are found, and no record of the
pictures that `calibrate --data` used. Both can be made afterwards, as long as the files are still where they were.
So can the signatures of another region than the run's own.
"""

from collections.abc import Collection
from pathlib import Path

from sightsmith.datasets.examples import Example
from sightsmith.datasets.grouping.groups import MAX_SEARCHED_PICTURES, assign_groups
from sightsmith.datasets.grouping.overlap import PictureSignatures
from sightsmith.datasets.grouping.signatures import check_examples, short_digest
from sightsmith.datasets.reader import Reader
from sightsmith.model.prediction_table import PredictionTable
from sightsmith.runs.folder import RunDir
from sightsmith.runs.seen import VALIDATED_MODEL, SeenPictures
from sightsmith.support.console import warn


def add_region(seen: SeenPictures, run: RunDir, reader: Reader) -> SeenPictures:
    """Return a run's record with signatures of the reader's region too, so that nothing outside it can hide a copy."""
    region = reader.preprocessing.region
    if region is None or region in seen.signatures.distinct_regions:
        return seen
    extended = add_signatures(seen, run, reader)
    if extended is None:
        warn(
            f"The pictures of {run.name} cannot be read again in the region {region}, so a copy of one that differs "
            "outside that region would be missed, and would flatter the score."
        )
    return extended or seen


def add_signatures(seen: SeenPictures, run: RunDir, reader: Reader) -> SeenPictures | None:
    """Return a run's record with new signatures of its pictures, or None if those are gone or too many to search."""
    split = run.read_split()
    if len(seen.signatures) > MAX_SEARCHED_PICTURES or not all(split["folders"].values()):
        return None

    label_by_file = {}
    for side in ("train", "val"):
        for name in split[side]:
            file = Path(split["folders"][side], name)
            label_by_file[file] = file.parent.name

    # A file may be in the record several times, and its first entry is the run's own.
    index_by_digest: dict[str, int] = {}
    for index, digest in enumerate(seen.signatures.digests):
        index_by_digest.setdefault(digest.decode(), index)

    examples = _read_examples(label_by_file, reader, index_by_digest.keys())
    if not examples:
        return None
    indices = [index_by_digest[short_digest(example)] for example in examples]
    rebuilt = SeenPictures(PictureSignatures.from_examples(examples, reader), seen.is_val[indices], seen.roles[indices])
    return rebuilt + seen  # The stored record still stands for the files that are gone or have changed.


def rebuild_calibration_record(table: PredictionTable, reader: Reader) -> SeenPictures:
    """Return a record of the pictures that calibrated a run, from those files of its held-out table that remain."""
    label_by_file = {Path(path): label for path, label in zip(table.paths, table.true, strict=True)}
    return SeenPictures.from_examples([], _read_examples(label_by_file, reader), reader, VALIDATED_MODEL)


def _read_examples(
    label_by_file: dict[Path, str], reader: Reader, known_digests: Collection[str] | None = None
) -> list[Example]:
    """Return grouped examples of the files that can still be read. With `known_digests`, changed files are left out."""
    examples = [Example(file.name, label, str(file)) for file, label in label_by_file.items()]
    examples = [example for example, error in check_examples(examples, reader) if not error]
    if known_digests is not None:
        examples = [example for example in examples if short_digest(example) in known_digests]
    return assign_groups(examples, reader, quiet=True).examples
