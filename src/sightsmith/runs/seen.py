"""The record of which pictures made a model, so that no command later takes them for held-out pictures.

A run stores the record in seen.npz. It has a signature of each picture, by which the same file, a copy or another shot
is recognised, and the picture's role, which is what it did for the model. A run that starts from another's weights, or
learns from a teacher, takes over that run's record too.

The file is written before training, when it is not yet known whether the run will end with a head alone or with a
fine-tuned network. So the run's own pictures are stored with no role, and get one when the record is read.
"""

import zipfile
from collections.abc import Mapping, Sequence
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

# The roles that a picture can have. The greater the number, the more the model knows of the picture. Files store these
# numbers, so they must not change.
NO_ROLE = 0
VALIDATED_MODEL = 1  # It was held out from training, and helped to select or to calibrate the model.
TRAINED_HEAD = 2  # It trained a head on the frozen network.
TRAINED_NETWORK = 3  # It trained the network itself.

# These fields of `PictureSignatures` are stored as they are, under their own names.
_SIGNATURE_ARRAYS = ("digests", "groups", "thumbnails", "crowded", "least_grades", "regions")


@dataclass(frozen=True)
class Overlap:
    """How some pictures overlap with those that made a model. Each array has a value for each of those pictures."""

    roles: np.ndarray  # The greatest role of the picture itself, or of any that it belongs with.
    only_in_validation: np.ndarray  # Whether it overlaps with validation pictures, and with no training picture.
    is_same_file: np.ndarray  # It is False for a copy, another shot or another picture of the same group.

    @property
    def is_seen(self) -> np.ndarray:
        """Whether each picture has had any part in making the model."""
        return self.roles > NO_ROLE

    @property
    def is_learnt(self) -> np.ndarray:
        """Whether each picture has trained the model."""
        return self.roles >= TRAINED_HEAD

    @property
    def _is_in_training(self) -> np.ndarray:
        """Whether each picture overlaps with the training side of the split."""
        return self.is_seen & ~self.only_in_validation

    def __or__(self, other: "Overlap") -> "Overlap":
        """Return the overlap of the same pictures with either of two models."""
        is_seen = self.is_seen | other.is_seen
        is_in_training = self._is_in_training | other._is_in_training
        return Overlap(
            roles=np.maximum(self.roles, other.roles),
            only_in_validation=is_seen & ~is_in_training,
            is_same_file=self.is_same_file | other.is_same_file,
        )


@dataclass(frozen=True)
class SeenPictures:
    """The record of the pictures that made a model. Each field has an entry for each picture."""

    signatures: PictureSignatures
    is_val: np.ndarray  # Whether the picture was on the validation side of its run's split.
    roles: np.ndarray

    @classmethod
    def from_examples(
        cls, train: Sequence[Example], val: Sequence[Example], reader: Reader | None, role: int = NO_ROLE
    ) -> "SeenPictures":
        """Return a record of these pictures, all with one role. Without a `reader`, it recognises no other shots."""
        examples = [*train, *val]
        is_val = np.arange(len(examples)) >= len(train)
        roles = np.full(len(examples), role, np.uint8)
        return cls(PictureSignatures.from_examples(examples, reader), is_val, roles)

    @classmethod
    def from_run(cls, folder: Path) -> "SeenPictures | None":
        """Return a run's record with a role for every picture, or None if the run has no record.

        A run on a stream of shards has none, and nor has a model whose two files were copied alone.
        """
        return _read_run(folder, visited_runs=())

    @classmethod
    def from_file(cls, file: Path) -> "SeenPictures":
        """Read a record just as it was written. In a run's seen.npz, only the pictures of earlier runs have roles."""
        try:
            with np.load(file) as archive:
                arrays = migrations.migrate_seen_pictures(dict(archive))
            fields = {name: arrays[name] for name in _SIGNATURE_ARRAYS}
            signatures = PictureSignatures(**fields, detail_maps=_unpack_detail_maps(arrays))
            return cls(signatures, arrays["val"], arrays["roles"])
        except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile):
            raise SightsmithError(f"{file} is damaged; restore it from a copy, or delete it.") from None

    def write(self, file: Path) -> None:
        """Write the record as an .npz file."""
        arrays: dict[str, Any] = {name: getattr(self.signatures, name) for name in _SIGNATURE_ARRAYS}
        arrays |= _pack_detail_maps(self.signatures.detail_maps)
        with atomic_write(file) as stream:
            np.savez(stream, **arrays, val=self.is_val, roles=self.roles)

    def without_head(self) -> "SeenPictures":
        """Return the record for a run that starts from this model's network, and so leaves its head behind.

        The pictures that trained only that head then count as having validated the model.
        """
        roles = np.where(self.roles == TRAINED_HEAD, VALIDATED_MODEL, self.roles)
        return replace(self, roles=roles.astype(np.uint8))

    def __add__(self, other: "SeenPictures | None") -> "SeenPictures":
        """Return this record followed by the other, if there is one."""
        if other is None:
            return self
        is_val = np.concatenate([self.is_val, other.is_val])
        roles = np.concatenate([self.roles, other.roles])
        return SeenPictures(self.signatures + other.signatures, is_val, roles)

    def overlap(self, examples: Sequence[Example], reader: Reader) -> Overlap:
        """Return what each of these pictures, or any that it belongs with, did for the model."""
        roles = np.full(len(examples), NO_ROLE)
        is_in_training = np.zeros(len(examples), bool)
        for link in find_overlap(self.signatures, examples, reader):
            roles[link.new] = np.maximum(roles[link.new], self.roles[link.known].max())
            if not self.is_val[link.known].all():
                is_in_training[link.new] = True
        only_in_validation = (roles > NO_ROLE) & ~is_in_training
        return Overlap(roles, only_in_validation, self.signatures.has_files(examples))

    def split_sides(self, examples: Sequence[Example], reader: Reader) -> list[str]:
        """Return the side of the split that each picture was on for this model, so that a new run can keep it there.

        A side is "train", "val", "learnt val" for a validation picture that the network has also been trained on, or ""
        for a picture that the model has not seen.
        """
        overlap = self.overlap(examples, reader)
        sides = []
        for role, is_only_in_validation in zip(overlap.roles, overlap.only_in_validation, strict=True):
            if role == NO_ROLE:
                sides.append("")
            elif not is_only_in_validation:
                sides.append("train")
            elif role == TRAINED_NETWORK:
                sides.append("learnt val")
            else:
                sides.append("val")
        return sides

    def count_learnt(self, pictures: Pictures | None, reader: Reader) -> int:
        """Return how many of these pictures have trained the network itself. A stream is not searched, and gives 0."""
        examples = pictures.as_listed().examples if pictures and pictures.random_access else []
        roles = self.overlap(examples, reader).roles
        return int((roles == TRAINED_NETWORK).sum())


def _read_run(folder: Path, visited_runs: tuple[Path, ...]) -> SeenPictures | None:
    """Return a run's record with a role for every picture. `visited_runs` are the parents that have been followed."""
    run = RunDir(folder)
    plan = run.read_plan()
    if not plan:
        return None
    digests = run.read_split().get("digests")
    if not digests:
        return None

    if run.seen.exists():
        seen = SeenPictures.from_file(run.seen)
    else:
        # The digests in the split are enough to recognise the very same files, and the parent run knows the rest.
        train = _examples_with_digests(digests["train"])
        val = _examples_with_digests(digests["val"])
        seen = SeenPictures.from_examples(train, val, None) + _read_parent_run(plan, visited_runs)
    return _with_final_roles(seen, plan, run.read_metrics())


def _examples_with_digests(hex_digests: Sequence[str]) -> list[Example]:
    """Return examples that have nothing but a digest each."""
    return [Example("", "", "", digest=bytes.fromhex(digest)) for digest in hex_digests]


def _read_parent_run(plan: dict[str, Any], visited_runs: tuple[Path, ...]) -> SeenPictures | None:
    """Return what a run inherits from the run whose weights it started from, or None if there is nothing."""
    if not plan["from_run"]:
        return None
    parent = Path(plan["weights"]).resolve()
    if parent in visited_runs:  # Runs that have been overwritten or moved can name one another as parents.
        return None
    seen = _read_run(parent, (*visited_runs, parent))
    return seen.without_head() if seen else None


def _with_final_roles(seen: SeenPictures, plan: dict[str, Any], metrics: dict[str, Any]) -> SeenPictures:
    """Give a run's own pictures their roles, by how the run ended. Where the metrics do not say, the plan decides."""
    has_transfer_head = bool(plan["model"]["taps"])
    is_head_only = metrics["weights"] == "head" if "weights" in metrics else has_transfer_head
    training_role = TRAINED_HEAD if is_head_only else TRAINED_NETWORK

    # A head is refitted on the validation pictures too, unless the user gave those as a set of their own.
    was_refitted = metrics.get("refitted", is_head_only and "val" not in plan["data"])
    validation_role = training_role if was_refitted else VALIDATED_MODEL

    final_roles = np.where(seen.is_val, validation_role, training_role)
    roles = np.where(seen.roles == NO_ROLE, final_roles, seen.roles)
    return replace(seen, roles=roles.astype(np.uint8))


def _pack_detail_maps(detail_maps: Mapping[int, np.ndarray]) -> dict[str, np.ndarray]:
    """Return detail maps, whose shapes differ, as three arrays: the pictures' indices, the shapes and the pixels."""
    shapes = [detail_map.shape for detail_map in detail_maps.values()]
    pixels = b"".join(detail_map.tobytes() for detail_map in detail_maps.values())
    return {
        "detail_positions": np.array(list(detail_maps), int),
        "detail_shapes": np.array(shapes, int).reshape(-1, 2),
        "details": np.frombuffer(pixels, np.uint8),
    }


def _unpack_detail_maps(arrays: Mapping[str, np.ndarray]) -> dict[int, np.ndarray]:
    """Return the detail maps that `_pack_detail_maps` packed, by their pictures' indices."""
    shapes = arrays["detail_shapes"]
    ends = shapes.prod(axis=1).cumsum()
    flat_maps = np.split(arrays["details"], ends)[:-1]  # The piece after the last end is empty.
    detail_maps = [flat_map.reshape(shape) for flat_map, shape in zip(flat_maps, shapes.tolist(), strict=True)]
    return dict(zip(arrays["detail_positions"].tolist(), detail_maps, strict=True))
