"""`sightsmith data`: what `train` would use, found by the same code and without torch."""

from collections import Counter
from typing import Any, Unpack

from sightsmith.arguments import public
from sightsmith.data.decoding import MAX_PIXELS
from sightsmith.data.finding import Data, open_data
from sightsmith.data.options import DataKeywords, DataOptions
from sightsmith.data.preprocessing import Preprocessing
from sightsmith.data.reader import DecodeOptions, Reader
from sightsmith.data.training_data import SplitOptions, check_training_data, find_training_data

_MEASURED = 500  # pictures whose sizes are read


@public
def summarise(
    data: Data,
    *,
    val: Data | None = None,
    seed: int = 0,
    split_seed: int | None = None,
    share: float = 1.0,
    test: bool = True,
    strict: bool = False,
    max_pixels: int = MAX_PIXELS,
    workers: int | None = None,
    **reading: Unpack[DataKeywords],
) -> dict[str, Any]:
    """Read the data as `train` would, and return what `sightsmith data --json` prints.

    Args:
        data: Labelled pictures, in any form that `train` takes.
        val: Validation pictures. Default: val/, or a fifth of `data`.
        seed: For the split.
        split_seed: The same; it goes before `seed`, as in `train`.
        share: Keep this share of the training pictures.
        test: Whether test/ is counted.
        strict: Stop at an unreadable file or an unknown class.
        max_pixels: Refuse pictures with more pixels than this.
        workers: The number of threads that decode pictures.
    """
    splitting = SplitOptions(seed=seed if split_seed is None else split_seed, share=share, test=test)
    reader = Reader(Preprocessing(size=(48, 48)), DecodeOptions(max_pixels=max_pixels, strict=strict, workers=workers))
    opened = open_data(data), None if val is None else open_data(val)
    layout = find_training_data(*opened, DataOptions.from_keywords(reading), splitting)
    layout.announce(notes=False)
    found = check_training_data(layout, reader, splitting)
    parts = {"train": found.train, "validation": found.val, "test": found.test and found.test.only(found.classes)}
    counts = {name: part.class_counts() if part else Counter() for name, part in parts.items()}
    sizes = found.train.sizes(_MEASURED, max_pixels)
    left_out = layout.left_out | {entry["path"]: entry["error"] for entry in reader.skipped}
    own = ["A share of each class is held out for validation, with groups and copies on one side."] * found.own_split
    return {
        "layout": [*dict.fromkeys(layout.notes), *own],
        "classes": found.classes,
        "multi_label": found.labels.task.multi_label,
        **{name: len(part or ()) for name, part in parts.items()},
        "unlabelled": layout.unlabelled_count,
        "groups": found.group_count,
        "counts": {label: {name: counts[name][label] for name in parts} for label in found.classes},
        "sizes": {
            "count": len(sizes),
            "least": [*sizes[0]],
            "median": [*sizes[len(sizes) // 2]],
            "greatest": [*sizes[-1]],
        },
        "left_out": [{"path": path, "reason": reason} for path, reason in left_out.items()],
    }
