"""Computing the features of the pictures under review in a background thread, so that labelling can start at once.

A picture is known here by its id, the short text by which the review page asks for it. The example of a video
has its contact sheet for a picture, and the digest of its file.
"""

import threading
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from sightsmith.curation.labelling.file_stamps import FileStamp, read_stamp
from sightsmith.curation.labelling.label_store import LabelStore
from sightsmith.curation.labelling.listing import ReviewItem
from sightsmith.curation.labelling.videos import ContactSheet, sample_video
from sightsmith.datasets.examples import Example
from sightsmith.datasets.grouping.groups import GroupedExamples, assign_groups
from sightsmith.datasets.grouping.signatures import check_examples, content_digest
from sightsmith.datasets.reader import refusal_of_misfit
from sightsmith.features.extractor import Extractor
from sightsmith.features.table import to_half_precision
from sightsmith.images.video import is_video
from sightsmith.support.console import track, warn
from sightsmith.support.errors import DoesNotFit, SightsmithError, UnreadablePicture, first_line
from sightsmith.support.parallel import batched

_CHUNK_PICTURES = 64
_IDLE_SECONDS = 0.1  # The thread looks for new work this often.


class _GroupingSnapshot(NamedTuple):
    """The copies and groups among the pictures, as they were at one version of the features."""

    version: int
    ids: list[str]  # in the order of the grouping's examples
    grouping: GroupedExamples


class FeatureWorker:
    """A queue of pictures, and the features of those that have passed through it. Its dictionaries are by id.

    Whenever the queue is empty, it also finds the groups of dependent pictures, such as copies and bursts. Other
    threads read the dictionaries while they grow, so they must copy one before they iterate over it.
    """

    def __init__(self, store: LabelStore, items: Sequence[ReviewItem], extractor: Extractor, find_groups: bool) -> None:
        """Queue the items in order. With `find_groups`, bursts and repeated shots are grouped, as copies always are."""
        self.extractor = extractor
        self.examples: dict[str, Example] = {}  # the pictures that have features, with their digests and thumbnails
        self.group_ids: dict[str, str] = {}  # as they were when the queue was last empty
        self.unreadable: dict[str, str] = {}  # the reason for each
        self.video_problems: dict[str, str] = {}  # why a part of a video cannot be read, or ""
        self.misfit: SightsmithError | None = None  # the refusal of a file that the region does not fit
        self.failure: str | None = None  # the error that has stopped the thread
        self.version = 0  # It goes up whenever features have been added.

        self._store = store
        self._find_groups = find_groups
        self._stopping = threading.Event()
        self._queue = deque(items)
        self._known_ids = {item.id for item in items}
        self._known_order = store.order
        self._unreadable_stamps: dict[str, FileStamp | None] = {}  # so that a file is tried again once it has changed
        self._rows: dict[str, np.ndarray] = {}  # in half precision
        self._row_width = 0
        self._grouped_version = 0
        self._snapshot: _GroupingSnapshot | None = None

    @property
    def queued_count(self) -> int:
        return len(self._queue)

    def rows(self, ids: Sequence[str]) -> np.ndarray:
        """Return the features of these pictures in float32, with a row for each."""
        if not ids:
            return np.zeros((0, self._row_width), np.float32)
        return torch.from_numpy(np.stack([self._rows[id] for id in ids])).float().numpy()

    def present_examples(self) -> dict[str, Example]:
        """Return the pictures that have features and are still there."""
        return {id: example for id, example in list(self.examples.items()) if self._store.has(id)}

    def current_grouping(self, ids: list[str]) -> GroupedExamples | None:
        """Return the copies and groups among exactly these pictures, if the thread has found them already."""
        snapshot = self._snapshot
        if snapshot and snapshot.version == self.version and snapshot.ids == ids:
            return snapshot.grouping
        return None

    def queue_changed_pictures(self) -> None:
        """Queue the pictures that are new, or whose files have changed. The caller must hold the store's lock."""
        store = self._store
        changed_ids = set(store.replaced)
        for id, earlier_stamp in list(self._unreadable_stamps.items()):
            if read_stamp(store.items[id].file) != earlier_stamp:
                changed_ids.add(id)
        for id in changed_ids:
            self._unreadable_stamps.pop(id, None)
            self.unreadable.pop(id, None)

        new_ids = []
        if store.order is not self._known_order:
            new_ids = [id for id in store.order if id not in self._known_ids]
        self._queue += [store.items[id] for id in dict.fromkeys([*new_ids, *changed_ids]) if id in store.items]

        self._known_ids.update(new_ids)
        self._known_order = store.order
        store.replaced = set()

    def compute_queued(self, limit: int | None = None) -> None:
        """Compute the features of the pictures that are in the queue now, or of the first few, in this thread."""
        items = list(self._queue)[:limit]
        self.extractor.expect(len(items))
        for chunk in batched(track(items, "Computing features", len(items)), _CHUNK_PICTURES):
            try:
                self._compute_chunk(chunk)
            except SightsmithError:
                # A file may have been moved between its check and its use. A second check marks it as unreadable.
                self._compute_chunk(chunk)
            if self._stopping.is_set():
                return
            self.version += 1
            for _ in chunk:
                self._queue.popleft()

    @contextmanager
    def running_in_background(self) -> Iterator[None]:
        """Work through the queue in a thread of its own, until the `with` block ends."""
        thread = threading.Thread(target=self._run)
        thread.start()
        try:
            yield
        finally:
            self._stopping.set()
            thread.join()

    def _run(self) -> None:
        """Work until told to stop. Labelling can go on without suggestions, so a failure is only reported."""
        try:
            while not self._stopping.is_set():
                if self._queue:
                    self.compute_queued()
                elif self._grouped_version < self.version:
                    self.update_groups()
                else:
                    self._stopping.wait(_IDLE_SECONDS)
        except Exception as error:
            self.failure = first_line(error)
            warn(f"No more features can be computed: {self.failure}.")

    def update_groups(self) -> None:
        """Find the copies and groups among the pictures that have features."""
        self._grouped_version = self.version
        examples = self.present_examples()
        try:
            grouping = assign_groups(list(examples.values()), self.extractor.reader, self._find_groups, quiet=True)
        except SightsmithError:
            # A file has been moved. It will be queued under its new path, and after that this runs again.
            return
        self.group_ids = {id: example.group_id for id, example in zip(examples, grouping.examples, strict=True)}
        self._snapshot = _GroupingSnapshot(self._grouped_version, list(examples), grouping)

    def _compute_chunk(self, items: Sequence[ReviewItem]) -> None:
        """Compute the features of these pictures and videos, and note why any of them cannot be read."""
        self._compute_pictures([item for item in items if not is_video(item.file)])
        for item in items:
            if is_video(item.file) and not self._stopping.is_set():
                self._compute_video(item)

    def _compute_pictures(self, items: Sequence[ReviewItem]) -> None:
        """Check that these pictures can be read, and compute the features of those that can."""
        stamps = [read_stamp(item.file) for item in items]
        outcomes = check_examples([item.example for item in items], self.extractor.reader)
        readable = []
        for item, file_stamp, (example, error) in zip(items, stamps, outcomes, strict=True):
            if error:
                self._add_unreadable(item, file_stamp, error)
            else:
                readable.append((item, example))
        self._store.record_fingerprints(readable)

        examples_with_rows = self.extractor.extract(example for _, example in readable)
        for (example, row), (item, _) in zip(examples_with_rows, readable, strict=True):
            self._add_features(item, example, row)
            if self._stopping.is_set():
                return

    def _compute_video(self, item: ReviewItem) -> None:
        """Check that a video has frames that can be read, and if so, take the mean of their features."""
        reader = self.extractor.reader
        file_stamp = read_stamp(item.file)
        try:
            video = sample_video(item.file, reader.decoding.max_pixels)
            sheet = ContactSheet(item.file, reader.decoding.max_pixels, reader.preprocessing.region)
            unchecked = replace(item.example, source=sheet, digest=content_digest(item.example))
            [(example, error)] = check_examples([unchecked], reader)
            if error:
                raise error
            frames = [replace(item.example, source=frame) for frame in video.frames]
            rows = [row for _, row in self.extractor.extract(frames)]
        except (UnreadablePicture, OSError) as error:
            self._add_unreadable(item, file_stamp, error)
            return
        self._store.record_fingerprints([(item, example)])
        self.video_problems[item.id] = video.problem or ""
        self._add_features(item, example, np.mean(rows, axis=0))

    def _add_unreadable(self, item: ReviewItem, file_stamp: FileStamp | None, error: Exception) -> None:
        if isinstance(error, DoesNotFit):
            self.misfit = refusal_of_misfit(item.file, error)
        self.unreadable[item.id] = str(error)
        self._unreadable_stamps[item.id] = file_stamp

    def _add_features(self, item: ReviewItem, example: Example, row: np.ndarray) -> None:
        self._rows[item.id] = to_half_precision(row)
        self._row_width = len(row)
        # This comes last, since other threads take it to mean that the row is there.
        self.examples[item.id] = example
