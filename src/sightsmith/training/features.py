"""A frozen network's features for labelled pictures, worked out once for each content."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from sightsmith import cache
from sightsmith.console import say, track
from sightsmith.data.labels import Labels
from sightsmith.data.parallel import batched, ordered_map
from sightsmith.data.pictures import Pictures
from sightsmith.data.reader import Example, Reader
from sightsmith.data.signatures import content_digest
from sightsmith.engines.runner import Runner
from sightsmith.errors import require

FEATURE_BYTES = 2 * 2**30  # for the training pictures' features; fitting needs about as much again
_REMEMBERED_BYTES = 256 * 2**20  # in memory, so that one run does not depend on the disk's cache
_CHUNK = 256


@dataclass(frozen=True)
class LabelledRows:
    rows: np.ndarray
    labels: np.ndarray

    def __add__(self, other: "LabelledRows") -> "LabelledRows":
        return LabelledRows(np.vstack([self.rows, other.rows]), np.concatenate([self.labels, other.labels]))

    def __getitem__(self, chosen: np.ndarray) -> "LabelledRows":
        return LabelledRows(self.rows[chosen], self.labels[chosen])


class Extractor:
    def __init__(self, runner: Runner, reader: Reader, on_disk: bool, batch_limit: int | None = None) -> None:
        self.runner, self.reader, self.on_disk = runner, reader, on_disk
        self.computed = 0
        self._batch_size = min(runner.batch_size, batch_limit or runner.batch_size)
        self._prefix = b"features" + runner.program.fingerprint + runner.compute.precision.encode()
        self._remembered: dict[bytes, bytes] = {}
        self._ahead = 0

    def expect(self, pictures: int) -> None:
        self._ahead = pictures

    def seconds_needed(self, pictures: Pictures, in_all: int) -> float:
        """For `in_all` pictures like these, by doing the first few that are not known yet."""
        sample = next(batched(pictures.shuffled("pace"), _CHUNK))
        known = self._known(sample)
        missing = [example for example in sample if self._key(example) not in known]
        work = in_all * len(missing) // len(sample)
        self.runner.expect(work)
        self._compute(missing[: 4 * self._batch_size])
        return self.runner.pace * work if missing else 0.0

    def rows(self, examples: Iterable[Example]) -> Iterator[tuple[Example, np.ndarray]]:
        for chunk in batched(examples, _CHUNK):
            known = self._known(chunk)
            missing = [example for example in chunk if self._key(example) not in known]
            self.runner.expect(max(self._ahead, len(chunk)) * len(missing) // len(chunk))
            self._ahead -= len(chunk)
            known |= self._compute(missing)
            yield from ((example, np.frombuffer(known[self._key(example)], np.float32)) for example in chunk)

    def _key(self, example: Example) -> bytes:
        return self._prefix + content_digest(example)

    def _known(self, examples: Sequence[Example]) -> dict[bytes, bytes]:
        keys = set(map(self._key, examples))
        known = {key: self._remembered[key] for key in keys if key in self._remembered}
        return known | (cache.fetch(keys - known.keys()) if self.on_disk else {})

    def _compute(self, examples: Sequence[Example]) -> dict[bytes, bytes]:
        def prepare(example: Example) -> np.ndarray:
            return self.reader.preprocessing.pixels(self.reader.read(example))

        prepared = batched(ordered_map(prepare, examples, self.reader.workers, 4), self._batch_size)
        rows = [row for pixels in prepared for row in self.runner(np.stack(pixels))]
        require(np.isfinite(rows).all(), "These weights give NaN features; use others, or --precision fp32.")
        made = {self._key(example): row.tobytes() for example, row in zip(examples, rows, strict=True)}
        self.computed += len(made)
        if rows and len(self._remembered) * rows[0].nbytes < _REMEMBERED_BYTES:
            self._remembered |= made
        if self.on_disk:
            cache.keep(made)
        return made


def stratified(pictures: Pictures, most: int, seed: int) -> tuple[int, Iterator[Example]]:
    """About `most` pictures with every class among them, shuffled; and how many they are."""
    counts = pictures.counts()
    share = min(1.0, most / counts.total())
    quota = Counter({label: max(1, int(count * share)) for label, count in counts.items()})

    def sample(left: int) -> Iterator[Example]:
        for example in pictures.shuffled(f"{seed} features"):
            if quota[example.label]:
                quota[example.label] -= 1
                yield example
                if not (left := left - 1):
                    return

    return quota.total(), sample(quota.total())


def extract(extractor: Extractor, pictures: Pictures, labels: Labels, width: int, seed: int) -> LabelledRows:
    """Of all the pictures, or of a sample if all would pass the memory budget."""
    total, sample = stratified(pictures, FEATURE_BYTES // (4 * width), seed)
    if total < len(pictures):
        say(f"The head uses {total:,} of {len(pictures):,} pictures, to bound memory; --tune all uses them all.")
    rows, targets = np.empty((total, width), np.float32), []
    for index, (example, row) in enumerate(track(extractor.rows(sample), "Features", total)):
        rows[index] = row
        targets.append(labels.encode([example]))
    return LabelledRows(rows, np.concatenate(targets))
