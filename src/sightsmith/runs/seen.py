"""Which pictures made a run and the runs that it started from, so that they are never called held out."""

import zipfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from sightsmith.datasets.examples import Example
from sightsmith.datasets.grouping.overlap import PictureSignatures, find_overlap
from sightsmith.datasets.reader import Reader
from sightsmith.datasets.sources.pictures import Pictures
from sightsmith.runs import migrations
from sightsmith.runs.folder import RunDir
from sightsmith.support.errors import SightsmithError
from sightsmith.support.files import atomic_write

# What a picture did for a model, in rising order.
NEW, CHOSE, TAUGHT_HEAD, TAUGHT_NETWORK = range(4)
_TRACE_ARRAYS = ("digests", "groups", "thumbnails", "crowded", "least_grades")


@dataclass(frozen=True)
class Overlap:
    """How some pictures overlap with those that made a model. Each array has a value for each of those pictures."""

    roles: np.ndarray  # The most that it, or any picture that it belongs with, did for the model.
    only_in_validation: np.ndarray
    is_same_file: np.ndarray  # It is False for a copy, another shot or another picture of the same group.

    @property
    def is_seen(self) -> np.ndarray:
        """Whether each picture has had any part in making the model."""
        return self.roles > NEW

    @property
    def is_learnt(self) -> np.ndarray:
        """Whether each picture has trained the model."""
        return self.roles > CHOSE

    def __or__(self, other: "Overlap") -> "Overlap":
        """Return the overlap of the same pictures with either of two models."""
        roles = np.maximum(self.roles, other.roles)
        in_training = (self.is_seen & ~self.only_in_validation) | (other.is_seen & ~other.only_in_validation)
        return Overlap(roles, (roles > NEW) & ~in_training, self.is_same_file | other.is_same_file)


@dataclass(frozen=True)
class Seen:
    traces: PictureSignatures
    val: np.ndarray
    roles: np.ndarray

    @classmethod
    def of(cls, train: Sequence[Example], val: Sequence[Example], reader: Reader | None, role: int = NEW) -> "Seen":
        """Record these pictures. The role of a run's own is left open, since it depends on how the run ends."""
        examples = [*train, *val]
        is_val = np.arange(len(examples)) >= len(train)
        return cls(PictureSignatures.from_examples(examples, reader), is_val, np.full(len(examples), role, np.uint8))

    @classmethod
    def read(cls, folder: Path, followers: tuple[Path, ...] = ()) -> "Seen | None":
        """None if there is no record, as of shards or of a model whose two files were copied alone."""
        run = RunDir(folder)
        if not ((plan := run.read_plan()) and (digests := run.read_split().get("digests"))):
            return None
        scores = run.read_metrics()
        if run.seen.exists():
            seen = cls.stored(run.seen)
        else:  # the split has the digests at least
            train, val = ([Example("", "", "", digest=bytes.fromhex(d)) for d in digests[p]] for p in ("train", "val"))
            seen = cls.of(train, val, None)
            parent = Path(plan["weights"]).resolve() if plan["from_run"] else None
            earlier = cls.read(parent, (*followers, parent)) if parent and parent not in followers else None
            seen += earlier and earlier.inherited()
        head = scores.get("weights", "head" if plan["model"]["taps"] else "live") == "head"
        refitted, taught = (
            scores.get("refitted", head and "val" not in plan["data"]),
            TAUGHT_HEAD if head else TAUGHT_NETWORK,
        )
        own = np.where(seen.val & (not refitted), CHOSE, taught)
        return replace(seen, roles=np.where(seen.roles == NEW, own, seen.roles).astype(np.uint8))

    @classmethod
    def stored(cls, file: Path) -> "Seen":
        """Read a record as it was written. In a run's own, only the pictures of earlier runs have roles."""
        try:
            with np.load(file) as stored:
                arrays = migrations.seen(dict(stored))
            shapes = arrays["detail_shapes"]
            parts = np.split(arrays["details"], shapes.prod(1).cumsum())
            details = map(np.reshape, parts, shapes.tolist())
            by_position = dict(zip(arrays["detail_positions"].tolist(), details, strict=True))
            traces = PictureSignatures(**{name: arrays[name] for name in _TRACE_ARRAYS}, detail_maps=by_position)
            return cls(traces, arrays["val"], arrays["roles"])
        except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile):
            raise SightsmithError(f"{file} is damaged; restore it from a copy, or delete it.") from None

    def write(self, file: Path) -> None:
        details = self.traces.detail_maps
        arrays: dict[str, Any] = {name: getattr(self.traces, name) for name in _TRACE_ARRAYS}
        arrays["detail_positions"] = np.array(list(details), int)
        arrays["detail_shapes"] = np.array([detail.shape for detail in details.values()], int).reshape(-1, 2)
        arrays["details"] = np.frombuffer(b"".join(detail.tobytes() for detail in details.values()), np.uint8)
        with atomic_write(file) as stream:
            np.savez(stream, **arrays, val=self.val, roles=self.roles)

    def inherited(self) -> "Seen":
        """For a run that starts from this one's weights. A transfer head is not carried over."""
        return replace(self, roles=np.where(self.roles == TAUGHT_HEAD, CHOSE, self.roles).astype(np.uint8))

    def __add__(self, other: "Seen | None") -> "Seen":
        if other is None:
            return self
        val, roles = np.concatenate([self.val, other.val]), np.concatenate([self.roles, other.roles])
        return Seen(self.traces + other.traces, val, roles)

    def overlap(self, examples: Sequence[Example], reader: Reader) -> Overlap:
        """Say what each of these pictures, or any that it belongs with, did for the model."""
        roles, val = np.full(len(examples), NEW), np.ones(len(examples), bool)
        for link in find_overlap(self.traces, examples, reader):
            roles[link.new] = np.maximum(roles[link.new], self.roles[link.known].max())
            val[link.new] &= self.val[link.known].all()
        return Overlap(roles, val & (roles > NEW), self.traces.has_files(examples))

    def sides(self, examples: Sequence[Example], reader: Reader) -> list[str]:
        """As `Sides` are given to the split."""
        met = self.overlap(examples, reader)
        return [
            "" if role == NEW else "train" if not val else "learnt val" if role == TAUGHT_NETWORK else "val"
            for role, val in zip(met.roles, met.only_in_validation, strict=True)
        ]

    def learnt_among(self, pictures: Pictures | None, reader: Reader) -> int:
        """How many of these pictures have trained the network itself."""
        listed = pictures.as_listed().examples if pictures and pictures.random_access else []
        return int((self.overlap(listed, reader).roles == TAUGHT_NETWORK).sum())
