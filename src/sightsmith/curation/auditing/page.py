"""The audit as a page, with the first pictures of each finding."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sightsmith.datasets.examples import Example
from sightsmith.datasets.thumbnails import thumbnails
from sightsmith.support.pages import write_page

SHOWN = 60  # of each kind of finding
FAMILY_PICTURES, FAMILY_PATHS = 12, 200
LISTED_CLASSES = 5000


def write_audit(
    file: Path, name: str, result: dict[str, Any], found: Mapping[str, tuple[Example, str]], max_pixels: int
) -> None:
    """`found` has the example and the split of each path."""
    harms = {kind: {family[0] for family in result[kind]} for kind in ("across_splits", "across_classes")}
    families = sorted(result["duplicates"], key=lambda family: not any(family[0] in first for first in harms.values()))
    families = [_unlike_first(family, found) for family in families[:SHOWN]]
    paths = [entry["path"] for kind in ("label_issues", "oddities") for entry in result[kind][:SHOWN]]
    paths += [path for family in families[:SHOWN] for path in family[:FAMILY_PICTURES]]
    totals = {label: sum(counts.values()) for label, counts in result["classes"].items()}
    write_page(
        file,
        "audit.html",
        name=name,
        result=result,
        shown=SHOWN,
        family_paths=FAMILY_PATHS,
        homes={path: found[path][1] for family in families for path in family},
        labels={path: ", ".join(found[path][0].answer) for family in families for path in family},
        family_pictures=FAMILY_PICTURES,
        families=families[:SHOWN],
        harms=harms,
        exact={family[0] for family in result["exact_duplicates"]},
        pictures=dict(zip(paths, thumbnails((found[path][0].source for path in paths), max_pixels), strict=True)),
        totals=dict(sorted(totals.items(), key=lambda item: item[1])[:LISTED_CLASSES]),
        largest=max(totals.values(), default=1),
    )


def _unlike_first(family: list[str], found: Mapping[str, tuple[Example, str]]) -> list[str]:
    """One of each split and label comes first, so that the copy that does harm is among those shown."""
    firsts = {(found[path][1], found[path][0].answer): path for path in reversed(family)}
    return sorted(family, key=lambda path: firsts[found[path][1], found[path][0].answer] != path)
