"""Parquet files that hold pictures, as the Hugging Face hub stores its data sets."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sightsmith.datasets.examples import Example
from sightsmith.datasets.layout import Layout
from sightsmith.datasets.options import DataOptions
from sightsmith.datasets.sources.names import nfc, split_of
from sightsmith.datasets.sources.spool import Spooled
from sightsmith.datasets.sources.tables.cells import positions_of_ones
from sightsmith.datasets.sources.tables.headers import (
    absence_note,
    is_absent,
    label_titles,
    no_values,
    presence_column,
    say_the_same,
    subject_columns,
    subject_note,
    subjects_in,
    titled,
    with_values,
)
from sightsmith.support.errors import SightsmithError, first_line, require, require_extra, some


def parquet_rows(file: Path, name: str, options: DataOptions, layout: Layout) -> Iterator[tuple[Example, str | None]]:
    """Each row, with its split if a column gives one. `name` is the file's path below DATA."""
    require_extra("parquet", "A Parquet file", "pyarrow")
    import pyarrow as pa
    from pyarrow.parquet import ParquetFile

    try:
        opened = ParquetFile(file)
        schema, leaves = opened.schema_arrow, [opened.schema.column(n).path for n in range(len(opened.schema))]
        titles = schema.names
        features = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})
        binary = [f.name for f in schema if f"{f.name}.bytes" in leaves or f.type in (pa.binary(), pa.large_binary())]
        picture = _column(file, "path", titles, options, binary)
        require(picture in binary, f"{file} has no column that holds pictures; if it lists paths, save it as CSV.")
        columns = {role: _column(file, role, titles, options, []) for role in ("split", "group")}
        rivals = [title for title in _label_columns(file, titles, features, options) if title not in columns.values()]
        implied = [] if columns["group"] or options.group_column or options.group_from else subject_columns(titles)
        columns["subject"] = next((titles[p] for p in implied if titles[p] not in rivals), None)
        columns["presence"] = next((titles[p] for p in [presence_column(titles)] if p is not None), None)
        columns["by"] = options.by and _column(file, "label", titles, DataOptions(label_column=options.by), [])
        wanted = {*rivals, *filter(None, columns.values()), *[f"{picture}.path"] * (f"{picture}.path" in leaves)}
        rows = opened.read(sorted(wanted)).to_pylist() if wanted else [{}] * opened.metadata.num_rows
    except (OSError, pa.ArrowException, json.JSONDecodeError) as error:
        raise SightsmithError(
            f"Cannot read {file} ({first_line(error)}); if it was cut short, fetch it again."
        ) from None
    labels = _labels(file, {title: [row[title] for row in rows] for title in rivals}, features) or [()] * len(rows)
    layout.label_title = rivals[0] if rivals else ""
    cells = {role: [_text(row.get(title)) for row in rows] for role, title in columns.items()}
    if columns["group"]:
        require(any(cells["group"]), no_values(f"The column '{columns['group']}' of {file}", "group"))
    denied = [is_absent(cell) and columns["presence"] not in rivals for cell in cells["presence"]]
    layout.warnings += [absence_note(columns["presence"], sum(denied), name)] * any(denied)
    subjects = subjects_in(columns["subject"] or "", cells["subject"])
    layout.notes += [subject_note(columns["subject"], name)] * bool(subjects)
    for number, (row, word, group) in enumerate(zip(rows, cells["split"], cells["group"], strict=True)):
        own, split = (row.get(picture) or {}).get("path"), split_of(word)
        require(
            split or not columns["split"], f"{file}, row {number + 1} has the split '{word}'; write train, val or test."
        )
        path, source = f"{name}/{number + 1}" + (f"/{own}" if own else ""), Spooled(file, number, _pictures, picture)
        subject = subjects[number] if subjects else ""
        own_labels, stratum = () if denied[number] else labels[number], cells["by"][number]
        yield Example(path, "", source, own_labels, group.casefold(), subject, row=number + 1, stratum=stratum), split


def _text(value: Any) -> str:
    return "" if value is None or value != value else str(value)


def _column(file: Path, role: str, titles: list[str], options: DataOptions, by_type: list[str]) -> Any:
    asked = options.column(role)
    found = [titles[place] for place in titled(role, titles, asked)]
    if asked == "none" and not found:
        return None
    require(found or not asked, f"{file} has no column '{asked}', only {some(titles, 12)}; name one of those.")
    found = found if asked else [title for title in found if title in by_type] or by_type or found
    require(len(found) <= 1, f"{file} has several columns for the {role} ({some(found)}); choose with --{role}-column.")
    return found[0] if found else None


def _label_columns(file: Path, titles: list[str], features: dict[str, Any], options: DataOptions) -> list[str]:
    """Those that could hold the labels, by their titles or because their values have the names of classes."""
    if options.label_column:
        return list(filter(None, [_column(file, "label", titles, options, [])]))
    usual = [titles[place] for place in label_titles(titles)]
    sure = [title for title in usual if title.lower() in ("label", "labels")]
    return sure or list(dict.fromkeys([title for title in titles if _class_names(features.get(title))] + usual))


def _labels(file: Path, rivals: dict[str, list[Any]], features: dict[str, Any]) -> list[tuple[str, ...]]:
    """Each row's, if the columns agree."""
    found = {}
    for title, values in rivals.items():
        classes = _class_names(features.get(title))
        lists = {number: value for number, value in enumerate(values) if isinstance(value, list)}
        if not classes or (len(classes) > 2 and all(len(own) == len(classes) for own in lists.values())):
            lists = dict(zip(lists, positions_of_ones(list(lists.values())), strict=True))
        found[title] = [_names(lists.get(n, [value]), classes, file, n) for n, value in enumerate(values)]
    texts = {title: [";".join(own) for own in labels] for title, labels in found.items()}
    require(
        len(texts) < 2 or say_the_same(list(texts.values())),
        f"{file} has no column that is clearly the labels among {with_values(texts)}; name it with --label-column.",
    )
    return next(iter(found.values()), [])


def _class_names(feature: Any) -> list[str] | None:
    """Of a ClassLabel, or of a list of them."""
    if isinstance(feature, list):
        return _class_names(feature[0]) if feature else None
    return feature.get("names") or _class_names(feature.get("feature")) if isinstance(feature, dict) else None


def _names(values: list[Any], classes: list[str] | None, file: Path, row: int) -> tuple[str, ...]:
    labels, where = set(), f"{file}, row {row + 1}"
    for label in filter(_text, values):
        require(
            isinstance(label, str | int | float), f"{where} has a label that is no name or number; use --label-column."
        )
        if classes and not isinstance(label, str):
            if label == -1:
                continue
            require(label in range(len(classes)), f"{where} has class {label}, but {len(classes)} are named; mend it.")
            label = classes[int(label)]
        labels.add(nfc(str(label).strip()))
    return tuple(sorted(labels - {""}))


def _pictures(file: Path, column: str) -> Iterator[tuple[int, bytes]]:
    from pyarrow.parquet import ParquetFile

    batches = ParquetFile(file, buffer_size=2**20, pre_buffer=False).iter_batches(64, columns=[column])
    cells = (cell for batch in batches for cell in batch.column(0).to_pylist())
    return enumerate((cell["bytes"] if isinstance(cell, dict) else cell) or b"" for cell in cells)
