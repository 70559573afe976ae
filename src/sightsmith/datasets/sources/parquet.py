"""Parquet files that hold pictures, as the Hugging Face hub stores its data sets."""

import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from sightsmith.datasets.options import DataOptions
from sightsmith.datasets.reader import Example
from sightsmith.datasets.sources.columns import subject_columns, subject_note, subjects_in, titled
from sightsmith.datasets.sources.names import nfc, split_of
from sightsmith.datasets.sources.spool import Spooled
from sightsmith.support.errors import SightsmithError, first_line, require, require_extra, some


def parquet_rows(file: Path, name: str, options: DataOptions, notes: list[str]) -> Iterator[tuple[Example, str | None]]:
    """Each row, with its split if a column gives one. `name` is the file's path below DATA."""
    require_extra("parquet", "A Parquet file", "pyarrow")
    import pyarrow as pa
    from pyarrow.parquet import ParquetFile

    try:
        opened = ParquetFile(file)
        schema, leaves = opened.schema_arrow, [opened.schema.column(n).path for n in range(len(opened.schema))]
        features = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})
        binary = [f.name for f in schema if f"{f.name}.bytes" in leaves or f.type in (pa.binary(), pa.large_binary())]
        picture = _column(file, "path", schema.names, options, binary)
        require(picture in binary, f"{file} has no column that holds pictures; if it lists paths, save it as CSV.")
        named = [title for title, feature in features.items() if _class_names(feature)]
        columns = {role: _column(file, role, schema.names, options, []) for role in ("split", "group")}
        columns["label"] = _column(file, "label", schema.names, options, named)
        implied = (
            [] if columns["group"] or options.group_column or options.group_from else subject_columns(schema.names)
        )
        columns["subject"] = next((schema.names[p] for p in implied if schema.names[p] != columns["label"]), None)
        wanted = [*filter(None, columns.values()), *[f"{picture}.path"] * (f"{picture}.path" in leaves)]
        rows = opened.read(wanted).to_pylist() if wanted else [{}] * opened.metadata.num_rows
    except (OSError, pa.ArrowException, json.JSONDecodeError) as error:
        raise SightsmithError(
            f"Cannot read {file} ({first_line(error)}); if it was cut short, fetch it again."
        ) from None
    classes = _class_names(features.get(columns["label"]))
    title = columns["subject"]
    subjects = subjects_in(title, (str(row[title]) for row in rows)) if title else []
    notes += [subject_note(title, name)] * bool(subjects)
    for number, row in enumerate(rows):
        where, values = f"{file}, row {number + 1}", {role: row.get(title) for role, title in columns.items()}
        own = (row.get(picture) or {}).get("path")
        example = Example(
            f"{name}/{number + 1}" + (f"/{own}" if own else ""), "", Spooled(file, number, _pictures, picture)
        )
        split = None if values["split"] is None else split_of(str(values["split"]))
        require(split or not columns["split"], f"{where} has the split '{values['split']}'; write train, val or test.")
        group = "" if values["group"] is None else str(values["group"]).casefold()
        yield (
            replace(
                example,
                labels=_labels(values["label"], classes, where),
                group=group,
                subject=subjects[number] if subjects else "",
            ),
            split,
        )


def _column(file: Path, role: str, titles: list[str], options: DataOptions, by_type: list[str]) -> Any:
    asked = options.column(role)
    found = [titles[place] for place in titled(role, titles, asked)]
    if asked == "none" and not found:
        return None
    require(found or not asked, f"{file} has no column '{asked}', only {some(titles, 12)}; name one of those.")
    found = found if asked else [title for title in found if title in by_type] or by_type or found
    require(len(found) <= 1, f"{file} has several columns for the {role} ({some(found)}); choose with --{role}-column.")
    return found[0] if found else None


def _class_names(feature: Any) -> list[str] | None:
    """Of a ClassLabel, or of a list of them."""
    if isinstance(feature, list):
        return _class_names(feature[0]) if feature else None
    return feature.get("names") or _class_names(feature.get("feature")) if isinstance(feature, dict) else None


def _labels(value: Any, classes: list[str] | None, where: str) -> tuple[str, ...]:
    labels = set()
    for label in value if isinstance(value, list) else [value]:
        label = int(label) if isinstance(label, float) and label.is_integer() else label
        if label in (None, -1):
            continue
        require(isinstance(label, str | int), f"{where} has a label that is no name or number; use --label-column.")
        if classes and isinstance(label, int):
            require(
                0 <= label < len(classes), f"{where} has class {label}, but only {len(classes)} are named; mend it."
            )
            label = classes[label]
        labels.add(nfc(str(label).strip()))
    return tuple(sorted(labels - {""}))


def _pictures(file: Path, column: str) -> Iterator[tuple[int, bytes]]:
    from pyarrow.parquet import ParquetFile

    batches = ParquetFile(file, buffer_size=2**20, pre_buffer=False).iter_batches(64, columns=[column])
    cells = (cell for batch in batches for cell in batch.column(0).to_pylist())
    return enumerate((cell["bytes"] if isinstance(cell, dict) else cell) or b"" for cell in cells)
