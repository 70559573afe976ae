"""Telling whether a data set comes with bounding boxes. They are never read, but the user is told how to use them."""

import re
from contextlib import suppress
from itertools import islice
from pathlib import Path

from sightsmith.datasets.layout import Layout
from sightsmith.datasets.sources.tables.headers import is_box_header
from sightsmith.datasets.sources.tables.parsing import is_table, parse_file, read_bytes
from sightsmith.support.errors import SightsmithError

_MAX_TABLES = 10  # At most this many tables are opened.
_BOX_COORDINATES = 4
_BOX_KEY = re.compile(rb'"(bbox|rectanglelabels)"')  # COCO's and Label Studio's


def has_boxes(layout: Layout) -> bool:
    """Tell whether the data is laid out for detection, or has a table with boxes, even one that gave no labels."""
    if layout.detection_format:
        return True
    tables = filter(is_table, [*layout.tables, *map(Path, layout.left_out)])
    return any(map(_lists_boxes, islice(tables, _MAX_TABLES)))


def _lists_boxes(table: Path) -> bool:
    with suppress(SightsmithError):
        if _BOX_KEY.search(read_bytes(table, str(table))):
            return True
        for parse in parse_file(table, str(table)):
            headers = [cell for row in islice(parse.rows(), 1) for cell in row.cells]
            if "bbox" in headers or sum(map(is_box_header, headers)) >= _BOX_COORDINATES:
                return True
    return False
