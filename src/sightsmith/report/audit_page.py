"""The audit as a page, with the first pictures of each finding."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sightsmith.data.decoding import Source
from sightsmith.report.pages import thumbnails, write_page

SHOWN = 60  # of each kind of finding
FAMILY_PICTURES = 4
LISTED_CLASSES = 5000


def write_audit(file: Path, name: str, result: dict[str, Any], sources: Mapping[str, Source], max_pixels: int) -> None:
    harms = {kind: {family[0] for family in result[kind]} for kind in ("across_splits", "across_classes")}
    families = sorted(result["duplicates"], key=lambda family: not any(family[0] in first for first in harms.values()))
    paths = [entry["path"] for kind in ("label_issues", "oddities") for entry in result[kind][:SHOWN]]
    paths += [path for family in families[:SHOWN] for path in family[:FAMILY_PICTURES]]
    totals = {label: sum(counts.values()) for label, counts in result["classes"].items()}
    write_page(
        file,
        "audit.html",
        name=name,
        result=result,
        shown=SHOWN,
        family_pictures=FAMILY_PICTURES,
        families=families[:SHOWN],
        harms=harms,
        exact={family[0] for family in result["exact_duplicates"]},
        pictures=dict(zip(paths, thumbnails(map(sources.__getitem__, paths), max_pixels), strict=True)),
        totals=dict(sorted(totals.items(), key=lambda item: item[1])[:LISTED_CLASSES]),
        largest=max(totals.values(), default=1),
    )
