"""Whether a model has been exposed to some pictures before. `evaluate`, `calibrate` and `compare` all ask here.

A picture counts as seen if it, a copy of it, another shot of the same thing or another picture of its group was.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sightsmith.datasets.examples import Example
from sightsmith.datasets.grouping.signatures import make_preview_reader, reader_of_region
from sightsmith.datasets.reader import DecodeOptions, Reader
from sightsmith.model.single_model import Model
from sightsmith.runs import rebuilding
from sightsmith.runs.folder import RunDir
from sightsmith.runs.seen import Overlap, SeenPictures

_NO_SHOTS = (
    "The run has kept nothing to recognise other shots of its training pictures by, so only copies and groups were "
    "looked for. If these show the same objects, the score is optimistic."
)


@dataclass(frozen=True)
class Exposure:
    """What each of some pictures has done for a model."""

    training: Overlap  # Their overlap with the model's training and validation pictures.
    set_limits: np.ndarray  # Whether each has set the model's limits, through `calibrate --data`.
    caveats: tuple[str, ...] = ()  # These say why some overlap may have been missed.

    def __or__(self, other: "Exposure") -> "Exposure":
        """Return the exposure of either of two models to the same pictures."""
        caveats = tuple(dict.fromkeys(self.caveats + other.caveats))
        return Exposure(self.training | other.training, self.set_limits | other.set_limits, caveats)

    def counts(self) -> dict[str, int]:
        """Return the number of pictures of each kind, as the key `met` of a score holds them."""
        overlap = self.training
        masks = {
            "train": overlap.is_seen & ~overlap.only_in_validation,
            "val": overlap.only_in_validation,
            "val_learnt": overlap.only_in_validation & overlap.is_learnt,
            "copies": overlap.is_seen & ~overlap.is_same_file,
        }
        if self.set_limits.any():
            masks["calibration"] = self.set_limits
        return {kind: int(mask.sum()) for kind, mask in masks.items()}


def find_exposure(model: Model, examples: Sequence[Example], decoding: DecodeOptions) -> Exposure | None:
    """Compare pictures that have been grouped with those that made a model. Return None if those are not recorded."""
    folder = model.folder
    seen = SeenPictures.from_run(folder) if folder else None
    if not (folder and seen):
        return None
    run = RunDir(folder)
    reader = make_preview_reader(decoding, examples, model.config.preprocessing.region)

    # A run of an earlier release has not stored what other shots are recognised by, so its pictures are read again.
    caveats = []
    looks_for_shots = any(example.least_grade for example in examples)
    lacks_details = len(seen.roles) > 0 and not seen.signatures.detail_maps  # A zero-shot run has learnt no picture.
    if looks_for_shots and lacks_details and run.read_plan()["options"].get("find_groups", True):
        retraced = rebuilding.add_signatures(seen, run, reader)
        if retraced is None:
            caveats.append(_NO_SHOTS)
        else:
            seen = retraced

    # Beside a model that sees another region, the pictures have been checked in that one.
    region = next((example.region for example in examples if example.thumbnail), None)
    seen = rebuilding.add_region(seen, run, reader_of_region(reader, region))

    calibration = _calibration_pictures(model, run, reader)
    set_limits = calibration.overlap(examples, reader).is_seen if calibration else np.zeros(len(examples), bool)
    return Exposure(seen.overlap(examples, reader), set_limits, tuple(caveats))


def _calibration_pictures(model: Model, run: RunDir, reader: Reader) -> SeenPictures | None:
    """Return the record of the pictures that `calibrate --data` was given, or None if it never was."""
    if run.seen_in_calibration.exists():
        return SeenPictures.from_file(run.seen_in_calibration)
    if "data" in run.read_metrics().get("held_out", {}):
        return rebuilding.rebuild_calibration_record(model.held_out_table(), reader)
    return None
