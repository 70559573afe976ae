"""`sightsmith data`: what `train` would use, found by the same code and without torch."""

from collections import Counter, defaultdict
from typing import Annotated, Any

from sightsmith.datasets.finding import DataArgument, open_data
from sightsmith.datasets.grouping.groups import can_search_for_shots
from sightsmith.datasets.grouping.signatures import make_preview_reader
from sightsmith.datasets.options import DataOptions, TaskOptions
from sightsmith.datasets.reader import DecodeOptions
from sightsmith.datasets.training_data import NONE_HELD_OUT, SplitOptions, Val, check_training_data, find_training_data
from sightsmith.images.bit_depth import levels_note
from sightsmith.support.console import print_table, printable, warn
from sightsmith.support.errors import short_list
from sightsmith.support.formatting import size_text
from sightsmith.support.options import OfferOnly, public_function
from sightsmith.tasks import task_named

_MEASURED = 500  # pictures whose sizes are read
_MAX_CLASS_ROWS, _MAX_REASONS = 50, 20


@public_function
def data(
    data: DataArgument,
    *,
    val: Val = None,
    splitting: Annotated[SplitOptions, OfferOnly("seed split_seed share test find_groups")],
    kind: TaskOptions,
    reading: DataOptions,
    decoding: DecodeOptions,
) -> dict[str, Any]:
    """Show what train would use: the layout, the classes, the splits and what is left out.

    It returns what `sightsmith data --json` prints.
    """
    layout = find_training_data(open_data(data), None if val is None else open_data(val), reading, splitting, (), kind)
    layout.announce(notes=False)
    reader = make_preview_reader(decoding, layout.splits["train"])
    layout.notes += [levels_note(levels)] if (levels := reader.preprocessing.levels) else []
    found = check_training_data(layout, reader, splitting)
    if not found.val:
        warn(f"{NONE_HELD_OUT}. Until then, only a head can be fitted, and it has no score.")
    parts = {
        "train": found.train,
        "validation": found.val,
        "test": found.test and found.test.select_classes(found.classes),
    }
    counts = {name: part.class_counts() if part else Counter() for name, part in parts.items()}
    sizes = found.train.sizes(_MEASURED, decoding.max_pixels)
    left_out = layout.left_out | {entry["path"]: entry["error"] for entry in reader.skipped}
    own = ["A share of each class is held out for validation, with each group on one side."] * found.own_split
    if splitting.find_groups:
        searched = "Bursts and repeated shots have been looked for, so train will add no further groups."
        own += [
            searched
            if can_search_for_shots()
            else "train will also look for bursts and repeated shots, and keep them together."
        ]
    return {
        "layout": [*dict.fromkeys(layout.notes), *own],
        "classes": found.classes,
        **found.encoder.task.to_json(),
        **{name: len(part or ()) for name, part in parts.items()},
        "unlabelled": layout.unlabelled_count,
        "groups": found.group_count,
        "found_groups": [{"kind": unit[0].grouping_reason, "paths": [*map(str, unit)]} for unit in found.found_groups],
        "doubts": found.caveats,
        "counts": {label: {name: counts[name][label] for name in parts} for label in found.classes},
        "sizes": {
            "count": len(sizes),
            "least": [*sizes[0]],
            "median": [*sizes[len(sizes) // 2]],
            "greatest": [*sizes[-1]],
        },
        "left_out": [{"path": path, "reason": reason} for path, reason in left_out.items()],
    }


def show(result: dict[str, Any]) -> None:
    task = task_named(result["task"])
    print(*map(printable, result["layout"]), sep="\n")
    splits, classes = [name for name in ("train", "validation", "test") if result[name]], result["counts"]
    rows = [[name, *(f"{counts[split]:,}" for split in splits)] for name, counts in classes.items()]
    more = [[f"and {len(rows) - _MAX_CLASS_ROWS:,} more", *[""] * len(splits)]] * (len(rows) > _MAX_CLASS_ROWS)
    total = ["(all pictures)", *(f"{result[split]:,}" for split in splits)]
    print()
    print_table(("class", *splits), [*rows[:_MAX_CLASS_ROWS], *more, total], "<" + ">" * len(splits))
    if class_count := task.telling.count_classes(len(classes)):
        print(f"\n{class_count}, and each picture has {task.telling.answer_kind}.")
    else:
        print(f"\nEach picture gets {task.telling.answer_kind}.")
    print(f"Independent groups among the training and validation pictures: {result['groups']:,}")
    for group in result["found_groups"][:3]:
        print(printable(f"  Found as {group['kind']}: {short_list(group['paths'], 2)}"))
    print(f"Pictures without a label, which are set aside: {result['unlabelled']:,}")
    least, usual, greatest = (size_text(result["sizes"][key]) for key in ("least", "median", "greatest"))
    print(f"Height by width, of {result['sizes']['count']:,} pictures: {least} to {greatest}, usually {usual}")
    by_reason = defaultdict(list)
    for entry in result["left_out"]:
        by_reason[entry["reason"]].append(entry["path"])
    print(f"Left out: {len(result['left_out']):,}" + " (--json lists all)" * bool(by_reason))
    for reason, paths in sorted(by_reason.items(), key=lambda item: -len(item[1]))[:_MAX_REASONS]:
        print(printable(f"  {short_list(paths, 2)}: {reason}"))
