"""`sightsmith audit`: what is wrong with the data, before any training. It changes no picture."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from sightsmith.curation.auditing.page import write_audit
from sightsmith.curation.label_table import check_files
from sightsmith.datasets.finding import Data, check_table_flags, open_data, read_layout
from sightsmith.datasets.grouping.groups import FindGroups
from sightsmith.datasets.options import DataOptions, TaskOptions
from sightsmith.datasets.reader import Decoding
from sightsmith.datasets.sources.listed import ListedPictures
from sightsmith.model.options import Hardware
from sightsmith.networks.options import NetworkOptions
from sightsmith.support.console import chance, printable, table
from sightsmith.support.errors import require, some
from sightsmith.support.files import PathLike
from sightsmith.support.options import ARGUMENT, Only, Option, public
from sightsmith.support.outputs import output_file, output_path

_MAX_FINDINGS = 20


@public
def audit(
    data: Annotated[Data, Option("Pictures in any form that train takes, or a folder without labels."), ARGUMENT],
    *,
    report: Annotated[PathLike | None, Option("Write the findings as a page too.", "FILE.html")] = None,
    write: Annotated[
        PathLike | None,
        Option("Write a new table for train, without unreadable files, copies and surely wrong labels.", "FILE.csv"),
    ] = None,
    find_groups: FindGroups = True,
    kind: Annotated[TaskOptions, Only("numeric")],
    network: NetworkOptions,
    reading: DataOptions,
    decoding: Decoding,
    hardware: Hardware,
) -> dict[str, Any]:
    """Find unreadable files, copies, doubtful labels and oddities. Changes no picture.

    The network's features judge the labels; without weights, they are not judged. It returns what `--json` prints.
    """
    from sightsmith.curation.auditing.cleaning import write_clean
    from sightsmith.curation.auditing.findings import examine

    opened = open_data(data)
    inputs = opened, reading.pictures
    page = output_file(report, "--report", ".html .htm", *inputs) if report else None
    if write:
        require(not output_path(write, "--write", *inputs).exists(), f"{write} exists; give --write another file.")
    table = output_file(write, "--write", ".csv", *inputs) if write else None
    layout = read_layout(opened, replace(reading, videos=not table), need_labels=False, task=kind.task)
    check_table_flags(reading, layout)
    layout.announce(notes=layout.from_table)
    splits = layout.splits or {
        "unlabelled": ListedPictures(opened if isinstance(opened, Path) else "", layout.unlabelled)
    }
    splits = {name: pictures.listed() for name, pictures in splits.items()}
    if table:
        check_files((example for pictures in splits.values() for example in pictures.in_order()), "--write")
    found = examine(splits, layout.task, network, hardware, decoding, bool(table), find_groups)
    if table:
        found.result["written"] = write_clean(table, found)
    if page:
        name = opened.resolve().name if isinstance(opened, Path) else opened.title
        by_path = {str(example): (example, home) for example, home in zip(found.examples, found.homes, strict=True)}
        write_audit(page, name, found.result, by_path, decoding.max_pixels)
    return found.result


def show(result: dict[str, Any]) -> None:
    def part(title: str, header: Sequence[str], rows: Sequence[Sequence[object]], align: str) -> None:
        more = f" (the first {_MAX_FINDINGS}; --json lists all)" if len(rows) > _MAX_FINDINGS else ""
        print(f"\n{title}: {len(rows):,}{more}")
        if rows:
            table(header, rows[:_MAX_FINDINGS], align)

    print(f"{result['count']:,} readable pictures")
    splits = list(next(iter(result["classes"].values()), {}))
    classes = sorted(
        ([name, *counts.values()] for name, counts in result["classes"].items()), key=lambda row: sum(row[1:])
    )
    if classes:
        part("Classes", ("class", *(splits if len(splits) > 1 else ["pictures"])), classes, "<" + ">" * len(splits))
    part("Unreadable files", ("path", "cause"), list(result["errors"].items()), "<<")
    kinds = {"identical": "exact_duplicates", "across splits": "across_splits", "across classes": "across_classes"}
    firsts = {kind: {family[0] for family in result[key]} for kind, key in kinds.items()}
    families = [(", ".join(k for k in kinds if f[0] in firsts[k]) or "alike", some(f, 3)) for f in result["duplicates"]]
    part("Sets of copies", ("kind", "paths"), sorted(families, key=lambda row: "across" not in row[0]), "<<")
    part(
        "Bursts and repeated shots",
        ("pictures", "paths"),
        [(len(s), some(s, 3)) for s in result["repeated_shots"]],
        "><",
    )
    if result["labels_judged_by"]:
        issues = [
            (i["path"], i["label"] or "(none)", i["suggested"] or "(none)", chance(i["doubt"]))
            for i in result["label_issues"]
        ]
        part("Labels in doubt", ("path", "label", "suggested", "doubt"), issues, "<<<>")
        wrong = f"About {result['wrong_labels']:,}" if result["wrong_labels"] else "Hardly any"
        way = "`sightsmith review` lets you check them" if classes else "correct them in the table"
        print(f"{wrong} of all the labels seem wrong; {way}.")
    part("Oddities", ("path", "note"), [(oddity["path"], oddity["note"]) for oddity in result["oddities"]], "<<")
    if written := result.get("written"):
        reasons = Counter(entry["reason"] for entry in written["left_out"])
        kept = f"{written['count']:,} pictures" + ", whose labels were not judged" * (not result["labels_judged_by"])
        print(f"\n{printable(written['file'])} has {kept}." + " Left out:" * bool(reasons))
        for reason, count in reasons.items():
            paths = some((entry["path"] for entry in written["left_out"] if entry["reason"] == reason), 3)
            print(printable(f"  {count:,}, {reason}: {paths}"))
