"""Reading Parquet files that hold pictures, as the Hugging Face hub stores its data sets.

A row is one picture. The picture's column holds either its bytes, or a struct of `bytes` and `path`. Hugging Face also
describes each column in the file's metadata, as a "feature", which is where the names of class numbers are found.
"""

import json
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any

from sightsmith.datasets.examples import Example
from sightsmith.datasets.layout import Layout
from sightsmith.datasets.options import DataOptions
from sightsmith.datasets.sources.names import nfc, split_of
from sightsmith.datasets.sources.python_values import shorten_floats, value_text
from sightsmith.datasets.sources.spool import SpooledPicture
from sightsmith.datasets.sources.tables.cells import decode_multi_hot
from sightsmith.datasets.sources.tables.headers import (
    absence_warning,
    columns_agree,
    columns_for_role,
    columns_with_label_headers,
    empty_column_message,
    groups_from_subjects,
    is_absent,
    list_columns_with_samples,
    presence_column,
    subject_columns,
    subject_note,
)
from sightsmith.support.errors import SightsmithError, first_line, require, require_extra, short_list

_READ_BUFFER_BYTES = 2**20
_BATCH_ROWS = 64  # the number of pictures that are read at a time


@dataclass(frozen=True)
class _ParquetSchema:
    """What a Parquet file says about its columns."""

    file: Path
    headers: list[str]
    binary_columns: list[str]  # the columns whose type can hold a picture
    leaf_paths: list[str]  # the columns as they are stored, with one for each field of a struct, such as "image.path"
    types: dict[str, str]  # the name of each column's type
    class_names: dict[str, list[str]]  # for each column of class numbers that has them


@dataclass(frozen=True)
class _ParquetColumns:
    """The name of the column that has each role, or None where the file has no such column."""

    picture: str
    labels: list[str]  # all that could hold the labels; if there are several, they must agree
    split: str | None
    group: str | None
    subject: str | None  # a column that implies groups, such as patient_id
    presence: str | None  # a column that says whether the row's label applies
    stratum: str | None  # the column that `evaluate --by` names


def read_parquet_examples(
    file: Path, name: str, options: DataOptions, layout: Layout
) -> Iterator[tuple[Example, str | None]]:
    """Yield an example for each row, with its split if a column gives one. The pictures are not read yet.

    `name` is the file's path within the data. Notes and warnings are added to `layout`.
    """
    schema, columns, rows = _read_without_pictures(file, options)
    labels = _read_labels(schema, columns, rows)
    layout.label_header = columns.labels[0] if columns.labels else ""

    groups = _column_text(rows, columns.group)
    if columns.group:
        require(any(groups), empty_column_message(f"The column '{columns.group}' of {file}", "group"))

    if columns.presence and columns.presence not in columns.labels:
        absent_rows = [index for index, cell in enumerate(_column_text(rows, columns.presence)) if is_absent(cell)]
        for index in absent_rows:
            labels[index] = ()
        if absent_rows:
            layout.warnings.append(absence_warning(columns.presence, len(absent_rows), name))

    subjects = []
    if columns.subject:
        subjects = groups_from_subjects(columns.subject, _column_text(rows, columns.subject))
        if subjects:
            layout.notes.append(subject_note(columns.subject, name))

    empty_labels = (nfc(options.empty_label),) if options.empty_label and columns.labels else ()
    for index, row in enumerate(rows):
        example = Example(
            name=_example_name(name, index, row.get(columns.picture)),
            label="",
            source=SpooledPicture(file, index, _extract_pictures, columns.picture),
            labels=labels[index] or empty_labels,
            group=groups[index].casefold(),
            subject=subjects[index] if subjects else "",
            row=index + 1,
            stratum=_as_text(row.get(columns.stratum)) if columns.stratum else "",
        )
        split = _read_split(row.get(columns.split), file, index) if columns.split else None
        yield example, split


def _read_without_pictures(
    file: Path, options: DataOptions
) -> tuple[_ParquetSchema, _ParquetColumns, list[dict[str, Any]]]:
    """Find the role of each column, and read the rows of those that have one, except for the pictures' bytes."""
    require_extra("parquet", "A Parquet file", "pyarrow")
    # pyarrow is an optional dependency, so this module imports it only where it is used.
    from pyarrow import ArrowException
    from pyarrow.parquet import ParquetFile

    try:
        parquet_file = ParquetFile(file)
        schema = _read_schema(parquet_file, file)
        columns = _choose_columns(schema, options)

        optional_columns = [columns.split, columns.group, columns.subject, columns.presence, columns.stratum]
        columns_to_read = {*columns.labels, *filter(None, optional_columns)}
        if f"{columns.picture}.path" in schema.leaf_paths:
            columns_to_read.add(f"{columns.picture}.path")
        if columns_to_read:
            rows = parquet_file.read(sorted(columns_to_read)).to_pylist()
        else:
            rows = [{}] * parquet_file.metadata.num_rows
    except (OSError, ArrowException, json.JSONDecodeError) as error:
        raise SightsmithError(
            f"Cannot read {file} ({first_line(error)}); if it was cut short, fetch it again."
        ) from None
    return schema, columns, rows


def _read_schema(parquet_file: Any, file: Path) -> _ParquetSchema:
    """Describe the columns of an open `pyarrow.parquet.ParquetFile`."""
    import pyarrow as pa

    arrow_schema = parquet_file.schema_arrow
    leaf_paths = [parquet_file.schema.column(index).path for index in range(len(parquet_file.schema))]
    binary_columns = [
        column.name
        for column in arrow_schema
        if f"{column.name}.bytes" in leaf_paths or column.type in (pa.binary(), pa.large_binary())
    ]

    metadata = arrow_schema.metadata or {}
    features = json.loads(metadata.get(b"huggingface", "{}")).get("info", {}).get("features", {})
    class_names = {}
    for header in arrow_schema.names:
        if names := _feature_class_names(features.get(header)):
            class_names[header] = names
    types = {column.name: str(column.type) for column in arrow_schema}
    return _ParquetSchema(file, arrow_schema.names, binary_columns, leaf_paths, types, class_names)


def _feature_class_names(feature: Any) -> list[str] | None:
    """Return the class names in a Hugging Face feature that is a ClassLabel or a list of them, and otherwise None."""
    if isinstance(feature, list) and feature:
        return _feature_class_names(feature[0])
    if isinstance(feature, dict):
        return feature.get("names") or _feature_class_names(feature.get("feature"))
    return None


def _choose_columns(schema: _ParquetSchema, options: DataOptions) -> _ParquetColumns:
    """Decide which column has each role, from the flags, the headers and the columns' types."""
    picture = _find_column(schema, "path", options.column("path"), schema.binary_columns)
    if picture is None or picture not in schema.binary_columns:
        raise SightsmithError(f"{schema.file} has no column that holds pictures; if it lists paths, save it as CSV.")
    split = _find_column(schema, "split", options.column("split"))
    group = _find_column(schema, "group", options.column("group"))
    labels = [header for header in _possible_label_columns(schema, options) if header not in (split, group)]

    subject = None
    if not (group or options.group_column or options.group_from):
        subject_headers = [schema.headers[index] for index in subject_columns(schema.headers)]
        subject = next((header for header in subject_headers if header not in labels), None)

    presence_index = presence_column(schema.headers)
    presence = None if presence_index is None else schema.headers[presence_index]
    stratum = _find_column(schema, "label", options.by) if options.by else None
    return _ParquetColumns(picture, labels, split, group, subject, presence, stratum)


def _find_column(
    schema: _ParquetSchema, role: str, flag_value: str | None, right_type: Collection[str] = ()
) -> str | None:
    """Return the column for a role such as "split", or None. Refuse a file that has several.

    If the role's flag names a column, that one must exist. Otherwise a usual header is looked for, but the columns in
    `right_type` are preferred, whatever their headers.
    """
    matches = [schema.headers[index] for index in columns_for_role(role, schema.headers, flag_value)]
    if flag_value:
        require(
            matches or flag_value == "none",
            f"{schema.file} has no column '{flag_value}', only {short_list(schema.headers, 12)}; name one of those.",
        )
    elif right_type:
        matches = [header for header in matches if header in right_type] or list(right_type)
    require(
        len(matches) <= 1,
        f"{schema.file} has several columns for the {role} ({short_list(matches)}); choose with --{role}-column.",
    )
    return matches[0] if matches else None


def _possible_label_columns(schema: _ParquetSchema, options: DataOptions) -> list[str]:
    """Return the columns that could hold the labels, by their headers or because their values have class names."""
    if options.label_column:
        header = _find_column(schema, "label", options.label_column)
        return [header] if header else []
    usual_headers = [schema.headers[index] for index in columns_with_label_headers(schema.headers)]
    if certain_headers := [header for header in usual_headers if header.lower() in ("label", "labels")]:
        return certain_headers
    return list(dict.fromkeys([*schema.class_names, *usual_headers]))


def _read_labels(schema: _ParquetSchema, columns: _ParquetColumns, rows: list[dict[str, Any]]) -> list[tuple[str, ...]]:
    """Return each row's labels. If several columns could hold them, they must agree, and the first is taken."""
    if not columns.labels:
        return [()] * len(rows)

    labels_by_column = {}
    texts_by_column = {}
    for header in columns.labels:
        cells = shorten_floats([row[header] for row in rows], schema.types[header])
        labels = _column_labels(cells, schema.class_names.get(header), schema.file)
        labels_by_column[header] = labels
        texts_by_column[header] = [";".join(row_labels) for row_labels in labels]
    require(
        len(texts_by_column) == 1 or columns_agree(list(texts_by_column.values())),
        f"{schema.file} has no column that is clearly the labels among {list_columns_with_samples(texts_by_column)}; "
        "name it with --label-column.",
    )
    return labels_by_column[columns.labels[0]]


def _column_labels(cells: list[Any], class_names: list[str] | None, file: Path) -> list[tuple[str, ...]]:
    """Return the labels in each cell of a column. A cell is one label, a list of labels or a multi-hot vector."""
    lists = {index: cell for index, cell in enumerate(cells) if isinstance(cell, list)}
    if _may_be_multi_hot(lists.values(), class_names):
        lists = dict(zip(lists, decode_multi_hot(list(lists.values())), strict=True))
    return [_cell_labels(lists.get(index, [cell]), class_names, file, index) for index, cell in enumerate(cells)]


def _may_be_multi_hot(lists: Collection[list[Any]], class_names: list[str] | None) -> bool:
    """Return whether lists of zeros and ones should be read as multi-hot vectors, rather than as class numbers."""
    if not class_names:
        return True
    # With two classes, [0, 1] could be either. It is taken for the numbers of both classes.
    return len(class_names) > 2 and all(len(values) == len(class_names) for values in lists)


def _cell_labels(values: list[Any], class_names: list[str] | None, file: Path, row_index: int) -> tuple[str, ...]:
    """Return the values of one cell as sorted labels. Class numbers become names if `class_names` are known."""
    location = f"{file}, row {row_index + 1}"
    labels = set()
    for value in values:
        if not _as_text(value):
            continue
        require(
            isinstance(value, str | int | float | Decimal),
            f"{location} has a label that is not a name or a number; use --label-column.",
        )
        if class_names and not isinstance(value, str):
            if value == -1:  # Hugging Face writes this for a picture without a label.
                continue
            require(
                value in range(len(class_names)),
                f"{location} has class {value}, but {len(class_names)} are named; mend it.",
            )
            value = class_names[int(value)]
        labels.add(nfc(value_text(value)))
    return tuple(sorted(labels - {""}))


def _read_split(cell: Any, file: Path, row_index: int) -> str | None:
    """Return the split that a cell of the split column names, and refuse a cell that names none."""
    text = _as_text(cell)
    split = split_of(text)
    require(split, f"{file}, row {row_index + 1} has the split '{text}'; write train, val or test.")
    return split


def _example_name(file_name: str, row_index: int, picture_cell: dict[str, Any] | None) -> str:
    """Return a name such as "train.parquet/7/cat.jpg": the file, the row's number and the picture's stored path."""
    name = f"{file_name}/{row_index + 1}"
    picture_path = picture_cell.get("path") if picture_cell else None
    return f"{name}/{picture_path}" if picture_path else name


def _column_text(rows: list[dict[str, Any]], header: str | None) -> list[str]:
    """Return a column's cells as text. If `header` is None, every cell is ""."""
    return [_as_text(row.get(header)) if header else "" for row in rows]


def _as_text(value: Any) -> str:
    """Return a cell as text, or "" if it is null or NaN."""
    is_nan = value != value
    return "" if value is None or is_nan else str(value)


def _extract_pictures(file: Path, column: str) -> Iterator[tuple[int, bytes]]:
    """Yield each row's index and its picture's bytes, for the spool. Only a few rows are in memory at a time."""
    from pyarrow.parquet import ParquetFile

    parquet_file = ParquetFile(file, buffer_size=_READ_BUFFER_BYTES, pre_buffer=False)
    batches = parquet_file.iter_batches(_BATCH_ROWS, columns=[column])
    cells = (cell for batch in batches for cell in batch.column(0).to_pylist())
    for index, cell in enumerate(cells):
        content = cell["bytes"] if isinstance(cell, dict) else cell
        yield index, content or b""
