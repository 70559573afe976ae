"""Finding the column in which `review` says where each label is from.

That column is headed "source". People have columns of that name too, with values such as "drone" or "person". `review`
leaves such a column alone, and keeps its records under "review_source" instead.
"""

from pathlib import Path
from typing import get_args

from sightsmith.datasets.random_draws import memory_file, read_memory_file
from sightsmith.datasets.sources.tables.headers import columns_named
from sightsmith.datasets.sources.tables.table import LabelSource, LabelTable

SOURCE_HEADER = "source"
SPARE_SOURCE_HEADER = "review_source"
REVIEW_SOURCES = frozenset(get_args(LabelSource))
# The kind of fact under which the memory file lists the headers that `review` found to be the user's own.
OWN_COLUMNS = "own columns"


def notes_file(table: Path) -> Path:
    """Return the path of the file in which `review` lists the pictures that were left out."""
    return table.with_suffix(".review.json")


def assign_source_role(table: LabelTable) -> str:
    """Give the role "source" to the column of `review`, if there is one. Return the header that it has or must get."""
    header = _source_header(table)
    if indices := columns_named(table.header, header):
        table.columns["source"] = indices[0]
    return header


def _source_header(table: LabelTable) -> str:
    """Return the header under which `review` keeps its records in this table."""
    if columns_named(table.header, SPARE_SOURCE_HEADER):
        return SPARE_SOURCE_HEADER
    indices = columns_named(table.header, SOURCE_HEADER)
    if not indices:
        return SOURCE_HEADER

    # In a table that `review` has worked on, other values may be names that the user typed over its records.
    if memory_file(table.file).exists() or notes_file(table.file).exists():
        is_users_own = SOURCE_HEADER in read_memory_file(table.file)[OWN_COLUMNS]
    else:
        is_users_own = not REVIEW_SOURCES.issuperset(table.column_cells(indices[0]))
    return SPARE_SOURCE_HEADER if is_users_own else SOURCE_HEADER
