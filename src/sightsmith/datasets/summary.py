"""The `data` command, which shows what `train` would use. It runs the same code as `train`, but needs no torch."""

from collections import Counter, defaultdict
from dataclasses import replace
from typing import Annotated, Any

from sightsmith.datasets.framing import check_framing, sample_sizes
from sightsmith.datasets.grouping.groups import can_search_for_shots
from sightsmith.datasets.grouping.signatures import make_preview_reader
from sightsmith.datasets.layout import Layout
from sightsmith.datasets.opening import SourcesArgument, open_data, open_sources
from sightsmith.datasets.options import DataOptions, SplitOptions, TaskOptions
from sightsmith.datasets.reader import DecodeOptions, Reader
from sightsmith.datasets.shrinking import find_shrinking
from sightsmith.datasets.sources.pictures import Pictures
from sightsmith.datasets.training_data import NO_VALIDATION_MESSAGE, TrainingData, prepare_training_data
from sightsmith.datasets.training_layout import ValArgument, read_training_layout
from sightsmith.images.bit_depth import levels_note
from sightsmith.images.options import FramingOptions
from sightsmith.images.preprocessing import Preprocessing
from sightsmith.support.console import print_table, printable, warn
from sightsmith.support.errors import short_list
from sightsmith.support.formatting import size_text
from sightsmith.support.options import OfferOnly, public_function
from sightsmith.tasks import task_named

_SIZE_SAMPLE = 500  # The sizes of at most this many training pictures are read.
_DEFAULT_INPUT = Preprocessing(size=(224, 224), fit="squash")  # how the default network takes a picture

# The terminal shows at most this many classes, found groups, and reasons for leaving files out. The JSON has them all.
_MAX_CLASSES_SHOWN = 50
_MAX_GROUPS_SHOWN = 3
_MAX_REASONS_SHOWN = 20


@public_function
def data(
    data: SourcesArgument,
    *,
    val: ValArgument = None,
    split_options: Annotated[SplitOptions, OfferOnly("seed split_seed share test find_groups")],
    task_options: TaskOptions,
    framing: FramingOptions,
    data_options: DataOptions,
    decode_options: DecodeOptions,
) -> dict[str, Any]:
    """Show what train would use: the layout, the classes, the splits and what is left out.

    It returns what `sightsmith data --json` prints.
    """
    source = open_sources(data)
    val_source = None if val is None else open_data(val)
    data_options = replace(data_options, max_pixels=decode_options.max_pixels)
    layout = read_training_layout(source, val_source, data_options, split_options, task_options=task_options)
    layout.announce(notes=False)  # The notes are part of the result.

    for pictures in layout.splits.values():
        check_framing(pictures, framing, decode_options.max_pixels)
    preprocessing = framing.applied_to(_DEFAULT_INPUT)
    reader = make_preview_reader(decode_options, layout.splits["train"], preprocessing.region)
    if levels := reader.preprocessing.levels:
        layout.notes.append(levels_note(levels))
    training_data = prepare_training_data(layout, reader, split_options)
    if not training_data.val:
        warn(f"{NO_VALIDATION_MESSAGE}. Until then, only a head can be fitted, and it has no score.")
    summary = _summarise(training_data, layout, reader, split_options)
    shrinking = find_shrinking(layout, preprocessing, decode_options.max_pixels)
    return summary | {
        "region": preprocessing.region,
        "tiles": _summarise_tiles(training_data.train, framing, decode_options.max_pixels),
        "shrunk": shrinking and {"factor": shrinking.factor, "advice": shrinking.note},
    }


def _summarise(data: TrainingData, layout: Layout, reader: Reader, options: SplitOptions) -> dict[str, Any]:
    """Return the command's result, as plain values."""
    test = data.test.select_classes(data.classes) if data.test else None
    splits = {"train": data.train, "validation": data.val, "test": test}
    class_counts = {name: pictures.class_counts() if pictures else Counter() for name, pictures in splits.items()}
    found_groups = [{"kind": group[0].grouping_reason, "paths": list(map(str, group))} for group in data.found_groups]
    sizes = _summarise_sizes(data.train, reader.decoding.max_pixels)
    reason_by_path = layout.left_out | {entry["path"]: entry["error"] for entry in reader.skipped}
    return {
        "layout": _layout_notes(layout, data, options),
        "classes": data.classes,
        **data.encoder.task.to_json(),
        "train": len(data.train),
        "validation": len(data.val),
        "test": len(test or ()),
        "unlabelled": layout.unlabelled_count,
        "groups": data.group_count,
        "found_groups": found_groups,
        "doubts": data.caveats,
        "counts": {label: {name: class_counts[name][label] for name in splits} for label in data.classes},
        "sizes": sizes,
        "left_out": [{"path": path, "reason": reason} for path, reason in reason_by_path.items()],
    }


def _layout_notes(layout: Layout, data: TrainingData, options: SplitOptions) -> list[str]:
    """Return the sentences that say how the data was read, split and grouped."""
    notes = list(dict.fromkeys(layout.notes + data.group_notes))
    if data.val_is_drawn:
        notes.append("A share of each class is held out for validation, with each group on one side.")
    if options.find_groups and can_search_for_shots():
        notes.append("Bursts and repeated shots have been looked for, so train will add no further groups.")
    elif options.find_groups:
        notes.append("train will also look for bursts and repeated shots, and keep them together.")
    return notes


def _summarise_sizes(pictures: Pictures, max_pixels: int) -> dict[str, Any]:
    """Return the height and width of the smallest, the median and the largest picture in a sample."""
    sizes = pictures.sizes(_SIZE_SAMPLE, max_pixels)
    return {
        "count": len(sizes),
        "least": list(sizes[0]),
        "median": list(sizes[len(sizes) // 2]),
        "greatest": list(sizes[-1]),
    }


def _summarise_tiles(pictures: Pictures, framing: FramingOptions, max_pixels: int) -> dict[str, int] | None:
    """Return the tiles' side, and the least, the median and the greatest number that a picture of a sample makes."""
    if framing.tile is None:
        return None
    counts = sorted(map(framing.view_count, sample_sizes(pictures, framing, max_pixels)))
    return {"side": framing.tile, "least": counts[0], "median": counts[len(counts) // 2], "greatest": counts[-1]}


def show(result: dict[str, Any]) -> None:
    """Print the result of `data` in the terminal."""
    print("\n".join(map(printable, result["layout"])))
    print()
    _show_class_table(result)
    print()

    telling = task_named(result["task"]).telling
    if class_phrase := telling.count_classes(len(result["counts"])):
        print(f"{class_phrase}, and each picture has {telling.answer_kind}.")
    else:
        print(f"Each picture gets {telling.answer_kind}.")

    print(f"Independent groups among the training and validation pictures: {result['groups']:,}")
    for group in result["found_groups"][:_MAX_GROUPS_SHOWN]:
        print(printable(f"  Found as {group['kind']}: {short_list(group['paths'], 2)}"))
    print(f"Pictures without a label, which are set aside: {result['unlabelled']:,}")
    _show_sizes(result["sizes"])
    _show_framing(result)
    _show_left_out(result["left_out"])


def _show_class_table(result: dict[str, Any]) -> None:
    """Print the number of pictures of each class, with a column for each split that has any."""
    splits = [split for split in ("train", "validation", "test") if result[split]]

    def make_row(name: str, count_by_split: dict[str, int]) -> list[str]:
        return [name, *(f"{count_by_split[split]:,}" for split in splits)]

    rows = [make_row(label, counts) for label, counts in result["counts"].items()]
    hidden_count = len(rows) - _MAX_CLASSES_SHOWN
    if hidden_count > 0:
        empty_cells = [""] * len(splits)
        rows = [*rows[:_MAX_CLASSES_SHOWN], [f"and {hidden_count:,} more", *empty_cells]]
    rows.append(make_row("(all pictures)", {split: result[split] for split in splits}))

    alignments = "<" + ">" * len(splits)
    print_table(("class", *splits), rows, alignments)


def _show_sizes(sizes: dict[str, Any]) -> None:
    """Print the range of the pictures' sizes, and the usual one."""
    size_range = f"{size_text(sizes['least'])} to {size_text(sizes['greatest'])}"
    print(f"Height by width, of {sizes['count']:,} pictures: {size_range}, usually {size_text(sizes['median'])}")


def _show_framing(result: dict[str, Any]) -> None:
    """Print the region, the number of tiles, and how far the pictures are shrunk, where any of these applies."""
    if result["region"]:
        print(f"Only the region {result['region']} is seen, and searched for copies and repeated shots.")
    if tiles := result["tiles"]:
        number = f"{tiles['median']:,}"
        if tiles["least"] < tiles["greatest"]:
            number = f"{tiles['least']:,} to {tiles['greatest']:,}, usually {number}"
        print(f"Tiles of {tiles['side']} pixels to a picture: {number}")
    if result["shrunk"]:
        print(result["shrunk"]["advice"])


def _show_left_out(entries: list[dict[str, str]]) -> None:
    """Print how many files and folders are left out, and a few for each reason, with the commonest reason first."""
    hint = " (--json lists all)" if entries else ""
    print(f"Left out: {len(entries):,}{hint}")

    paths_by_reason = defaultdict(list)
    for entry in entries:
        paths_by_reason[entry["reason"]].append(entry["path"])
    reasons = sorted(paths_by_reason, key=lambda reason: len(paths_by_reason[reason]), reverse=True)
    for reason in reasons[:_MAX_REASONS_SHOWN]:
        print(printable(f"  {short_list(paths_by_reason[reason], 2)}: {reason}"))
