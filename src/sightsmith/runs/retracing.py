"""Tracing a run's pictures from their files, where the run has not stored what is needed to know them again."""

from collections.abc import Collection
from pathlib import Path

from sightsmith.datasets.examples import Example
from sightsmith.datasets.grouping.groups import MAX_SEARCHED_PICTURES, assign_groups
from sightsmith.datasets.grouping.overlap import PictureSignatures
from sightsmith.datasets.grouping.signatures import check_examples, short_digest
from sightsmith.datasets.reader import Reader
from sightsmith.model.prediction_table import PredictionTable
from sightsmith.runs.folder import RunDir
from sightsmith.runs.seen import CHOSE, Seen


def with_shots(seen: Seen, run: RunDir, reader: Reader) -> Seen | None:
    """Return the record with what it takes to recognise other shots, or None if the training pictures are gone."""
    split = run.read_split()
    if len(seen.traces) > MAX_SEARCHED_PICTURES or not all(split["folders"].values()):
        return None
    files = [Path(split["folders"][side], name) for side in ("train", "val") for name in split[side]]
    positions = {digest.decode(): position for position, digest in reversed(list(enumerate(seen.traces.digests)))}
    examples = _traced({file: file.parent.name for file in files}, reader, positions)
    if not examples:
        return None
    own = [positions[short_digest(example)] for example in examples]
    return Seen(PictureSignatures.from_examples(examples, reader), seen.val[own], seen.roles[own]) + seen


def calibration_pictures(table: PredictionTable, reader: Reader) -> Seen:
    """Return a record of those pictures in a table of predictions that are still there."""
    return Seen.of([], _traced(dict(zip(map(Path, table.paths), table.true, strict=True)), reader), reader, CHOSE)


def _traced(labels: dict[Path, str], reader: Reader, digests: Collection[str] | None = None) -> list[Example]:
    """Check and settle the files that can still be read, and that have one of the `digests` if those are given."""
    examples = [Example(file.name, label, str(file)) for file, label in labels.items()]
    readable = [example for example, error in check_examples(examples, reader) if not error]
    unchanged = [example for example in readable if digests is None or short_digest(example) in digests]
    return assign_groups(unchanged, reader, quiet=True).examples
