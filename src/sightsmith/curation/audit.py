"""`sightsmith audit`: find what is wrong with the data, before any training. It changes no picture."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from sightsmith.curation.auditing.page import write_audit_page
from sightsmith.curation.label_table import require_pictures_on_disk
from sightsmith.datasets.finding import check_table_flags, read_layout
from sightsmith.datasets.grouping.groups import FindGroups
from sightsmith.datasets.layout import Layout
from sightsmith.datasets.opening import Data, open_data
from sightsmith.datasets.options import DataOptions, TaskOptions
from sightsmith.datasets.reader import LenientDecodeOptions
from sightsmith.datasets.sources.pictures import ListedPictures, Pictures
from sightsmith.datasets.sources.videos import expand_videos
from sightsmith.images.options import FramingOptions
from sightsmith.model.options import EngineOptions
from sightsmith.networks.options import NetworkOptions
from sightsmith.support.console import print_table, printable
from sightsmith.support.errors import require, short_list
from sightsmith.support.files import PathLike
from sightsmith.support.formatting import probability_text
from sightsmith.support.options import POSITIONAL, OfferOnly, Option, public_function
from sightsmith.support.outputs import output_file, output_path

_MAX_PRINTED_ROWS = 20  # for each kind of finding
_MAX_PRINTED_PATHS = 3  # in one row


@public_function
def audit(
    data: Annotated[Data, Option("Pictures in any form that train takes, or a folder without labels."), POSITIONAL],
    *,
    report: Annotated[PathLike | None, Option("Write the findings as a page too.", "FILE.html")] = None,
    write: Annotated[
        PathLike | None,
        Option("Write a new table for train, without unreadable files, copies and surely wrong labels.", "FILE.csv"),
    ] = None,
    find_groups: FindGroups = True,
    kind: Annotated[TaskOptions, OfferOnly("numeric")],
    network: NetworkOptions,
    framing: FramingOptions,
    reading: DataOptions,
    decoding: LenientDecodeOptions,
    hardware: EngineOptions,
) -> dict[str, Any]:
    """Find unreadable files, copies, doubtful labels and oddities. Changes no picture.

    The network's features judge the labels; without weights, they are not judged. It returns what `--json` prints.
    """
    # These import torch, which `--help` does without.
    from sightsmith.curation.auditing.cleaning import write_clean_table
    from sightsmith.curation.auditing.findings import run_audit

    source = open_data(data)
    inputs = source, reading.pictures
    page_file = output_file(report, "--report", ".html .htm", *inputs) if report else None
    table_file = None
    if write:
        require(not output_path(write, "--write", *inputs).exists(), f"{write} exists; give --write another file.")
        table_file = output_file(write, "--write", ".csv", *inputs)

    layout = read_layout(source, replace(reading, max_pixels=decoding.max_pixels), need_labels=False, task=kind.task)
    check_table_flags(reading, layout)
    layout.announce(notes=layout.from_table)
    splits = _list_splits(layout, root=source if isinstance(source, Path) else "", max_pixels=decoding.max_pixels)
    if table_file:
        require_pictures_on_disk(
            (example for pictures in splits.values() for example in pictures.in_order()), "--write"
        )

    findings = run_audit(
        splits,
        layout.task,
        network,
        hardware,
        decoding,
        framing,
        needs_weights=bool(table_file),
        find_groups=find_groups,
    )
    if table_file:
        findings.result["written"] = write_clean_table(table_file, findings, layout.task.unit)
    if page_file:
        data_name = source.resolve().name if isinstance(source, Path) else source.display_name
        write_audit_page(
            page_file, data_name, findings.result, findings.examples, findings.split_names, findings.reader
        )
    return findings.result


def _list_splits(layout: Layout, root: Path | str, max_pixels: int) -> dict[str, Pictures]:
    """Return the pictures of each split as a list. Data without labels is one split, called "unlabelled"."""
    splits = layout.splits or {"unlabelled": ListedPictures(root, expand_videos(layout.unlabelled, layout, max_pixels))}
    return {name: pictures.as_listed() for name, pictures in splits.items()}


def show(result: dict[str, Any]) -> None:
    """Print the audit's result for the command line."""
    videos_note = f", counting the frames of {result['videos']:,} videos" if result["videos"] else ""
    print(f"{result['count']:,} readable pictures{videos_note}")
    if result["classes"]:
        _print_classes(result["classes"])
    _print_section("Unreadable files", ("path", "cause"), list(result["errors"].items()), "<<")
    _print_copies(result)

    shots = [(len(paths), short_list(paths, _MAX_PRINTED_PATHS)) for paths in result["repeated_shots"]]
    _print_section("Bursts and repeated shots", ("pictures", "paths"), shots, "><")
    if result["labels_judged_by"]:
        _print_label_issues(result)

    oddities = [(oddity["path"], oddity["note"]) for oddity in result["oddities"]]
    _print_section("Oddities", ("path", "note"), oddities, "<<")
    if "written" in result:
        _print_clean_table(result)


def _print_section(heading: str, header: Sequence[str], rows: Sequence[Sequence[object]], align: str) -> None:
    """Print a heading with the number of rows, and then the first of the rows as a table."""
    line = f"\n{heading}: {len(rows):,}"
    if len(rows) > _MAX_PRINTED_ROWS:
        line += f" (the first {_MAX_PRINTED_ROWS}; --json lists all)"
    print(line)
    if rows:
        print_table(header, rows[:_MAX_PRINTED_ROWS], align)


def _print_classes(counts: dict[str, dict[str, int]]) -> None:
    """Print the number of pictures of each class in each split, the smallest class first."""
    split_names = list(next(iter(counts.values())))
    count_headers = split_names if len(split_names) > 1 else ["pictures"]
    labels = sorted(counts, key=lambda label: sum(counts[label].values()))
    rows = [[label, *counts[label].values()] for label in labels]
    _print_section("Classes", ["class", *count_headers], rows, "<" + ">" * len(split_names))


def _print_copies(result: dict[str, Any]) -> None:
    """Print the sets of copies, first those that span splits or classes."""
    # A set is recognised in the result's other lists by its first path.
    first_paths_by_kind = {
        "identical": {paths[0] for paths in result["exact_duplicates"]},
        "across splits": {paths[0] for paths in result["across_splits"]},
        "across classes": {paths[0] for paths in result["across_classes"]},
    }
    harmful_rows, harmless_rows = [], []
    for paths in result["duplicates"]:
        kinds = [kind for kind, first_paths in first_paths_by_kind.items() if paths[0] in first_paths]
        row = ", ".join(kinds) or "alike", short_list(paths, _MAX_PRINTED_PATHS)
        if "across splits" in kinds or "across classes" in kinds:
            harmful_rows.append(row)
        else:
            harmless_rows.append(row)
    _print_section("Sets of copies", ("kind", "paths"), harmful_rows + harmless_rows, "<<")


def _print_label_issues(result: dict[str, Any]) -> None:
    """Print the labels that may be wrong, and an estimate of how many are."""
    rows = [
        (issue["path"], issue["label"] or "(none)", issue["suggested"] or "(none)", probability_text(issue["doubt"]))
        for issue in result["label_issues"]
    ]
    _print_section("Labels in doubt", ("path", "label", "suggested", "doubt"), rows, "<<<>")

    how_many = f"About {result['wrong_labels']:,}" if result["wrong_labels"] else "Hardly any"
    # `review` handles classes, but not numbers.
    advice = "`sightsmith review` lets you check them" if result["classes"] else "correct them in the table"
    print(f"{how_many} of the labels seem wrong; {advice}.")


def _print_clean_table(result: dict[str, Any]) -> None:
    """Print how many files the table of `--write` has, and why the others were left out."""
    written = result["written"]
    paths_by_reason = defaultdict(list)
    for entry in written["left_out"]:
        paths_by_reason[entry["reason"]].append(entry["path"])

    noun = "files" if result["videos"] else "pictures"
    line = f"\n{printable(written['file'])} has {written['count']:,} {noun}"
    line += "." if result["labels_judged_by"] else ", whose labels were not judged."
    if paths_by_reason:
        line += " Left out:"
    print(line)
    for reason, paths in paths_by_reason.items():
        print(printable(f"  {len(paths):,}, {reason}: {short_list(paths, _MAX_PRINTED_PATHS)}"))
