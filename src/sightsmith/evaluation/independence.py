"""What some pictures have been to a model. `evaluate`, `calibrate` and `compare` all ask here."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sightsmith.datasets.examples import Example
from sightsmith.datasets.grouping.signatures import small_reader
from sightsmith.datasets.reader import DecodeOptions
from sightsmith.model.predictor import Model
from sightsmith.runs import retracing
from sightsmith.runs.folder import RunDir
from sightsmith.runs.seen import CHOSE, NEW, Seen

_NO_SHOTS = (
    "The run has kept nothing to recognise other shots of its training pictures by, so only copies and groups were "
    "looked for. If these show the same objects, the score is optimistic."
)


@dataclass(frozen=True)
class Overlap:
    """For each of some pictures: what it, a copy of it, another shot of it or its group did for a model."""

    roles: np.ndarray  # in training
    val: np.ndarray  # whether it was only ever on the validation side
    exact: np.ndarray  # whether it is the very file that trained or validated the model
    calibrated: np.ndarray  # whether it set the model's limits, through `calibrate --data`
    doubts: tuple[str, ...] = ()  # why some overlap may have been missed

    def __or__(self, other: "Overlap") -> "Overlap":
        """Return the overlap with either of two models."""
        roles = np.maximum(self.roles, other.roles)
        val = (self.val | (self.roles == NEW)) & (other.val | (other.roles == NEW)) & (roles > NEW)
        doubts = tuple(dict.fromkeys(self.doubts + other.doubts))
        return Overlap(roles, val, self.exact | other.exact, self.calibrated | other.calibrated, doubts)

    @property
    def learnt(self) -> np.ndarray:
        """Which pictures have trained the model."""
        return self.roles > CHOSE

    def counts(self) -> dict[str, int]:
        """Count the pictures of each kind, as `met` in a score."""
        marks = {
            "train": (self.roles > NEW) & ~self.val,
            "val": self.val,
            "val_learnt": self.val & self.learnt,
            "copies": (self.roles > NEW) & ~self.exact,
        }
        if self.calibrated.any():
            marks["calibration"] = self.calibrated
        return {kind: int(marked.sum()) for kind, marked in marks.items()}


def overlap_with(model: Model, examples: Sequence[Example], decoding: DecodeOptions) -> Overlap | None:
    """Set identified pictures against those that made a model. Return None if there is no record of those."""
    folder = model.folder
    seen = Seen.read(folder) if folder else None
    if not (folder and seen):
        return None
    run, reader, doubts = RunDir(folder), small_reader(decoding, examples), []
    are_searched = any(example.least_grade for example in examples)
    if are_searched and not seen.traces.details and run.read_plan()["options"].get("find_groups", True):
        retraced = retracing.with_shots(seen, run, reader)
        seen = retraced or seen
        if retraced is None:
            doubts.append(_NO_SHOTS)
    met = seen.meetings(examples, reader)

    calibrated = np.zeros(len(examples), bool)
    if run.seen_in_calibration.exists():
        calibrated = Seen.stored(run.seen_in_calibration).meetings(examples, reader).roles > NEW
    elif "data" in run.read_metrics().get("held_out", {}):
        calibrated = retracing.calibration_pictures(model.held_out, reader).meetings(examples, reader).roles > NEW
    return Overlap(met.roles, met.val, met.exact, calibrated, tuple(doubts))
