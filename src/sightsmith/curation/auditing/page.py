"""`audit --report`: write the audit as an HTML page, with thumbnails of the first findings of each kind."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sightsmith.datasets.examples import Example
from sightsmith.datasets.reader import Reader
from sightsmith.datasets.thumbnails import thumbnail_urls
from sightsmith.support.pages import write_page

_MAX_FINDINGS = 60  # shown of each kind
_MAX_THUMBNAILS_PER_SET = 12
_MAX_PATHS_PER_SET = 200
_MAX_CLASSES = 5000


@dataclass(frozen=True)
class _ShownCopy:
    """One picture of a set of copies, as the page lists it."""

    path: str
    split: str
    labels: tuple[str, ...]


@dataclass(frozen=True)
class _ShownCopySet:
    """A set of copies, as the page shows it."""

    copies: list[_ShownCopy]
    is_identical: bool  # whether all the files have the same bytes
    spans_splits: bool
    spans_classes: bool


def write_audit_page(
    file: Path,
    data_name: str,
    result: dict[str, Any],
    examples: Sequence[Example],
    split_names: Sequence[str],
    reader: Reader,
) -> None:
    """Write the page of an audit's result. `split_names` has the split of each example.

    The thumbnails show the region that the `reader` has compared.
    """
    example_by_path = {str(example): example for example in examples}
    split_by_path = {str(example): name for example, name in zip(examples, split_names, strict=True)}
    copy_sets = _copy_sets_to_show(result, example_by_path, split_by_path)

    thumbnail_paths = [issue["path"] for issue in result["label_issues"][:_MAX_FINDINGS]]
    thumbnail_paths += [oddity["path"] for oddity in result["oddities"][:_MAX_FINDINGS]]
    for copy_set in copy_sets:
        thumbnail_paths += [copy.path for copy in copy_set.copies[:_MAX_THUMBNAILS_PER_SET]]
    region = reader.preprocessing.region
    sources = (example_by_path[path].source for path in thumbnail_paths)
    data_urls = thumbnail_urls(sources, reader.decoding.max_pixels, region)

    class_sizes = {label: sum(counts.values()) for label, counts in result["classes"].items()}
    smallest_classes = sorted(class_sizes, key=lambda label: class_sizes[label])[:_MAX_CLASSES]
    write_page(
        file,
        "audit.html",
        data_name=data_name,
        result=result,
        region=region,
        copy_sets=copy_sets,
        thumbnails=dict(zip(thumbnail_paths, data_urls, strict=True)),
        class_sizes={label: class_sizes[label] for label in smallest_classes},
        largest_class_size=max(class_sizes.values(), default=1),
        max_findings=_MAX_FINDINGS,
        max_thumbnails_per_set=_MAX_THUMBNAILS_PER_SET,
        max_paths_per_set=_MAX_PATHS_PER_SET,
    )


def _copy_sets_to_show(
    result: dict[str, Any], example_by_path: Mapping[str, Example], split_by_path: Mapping[str, str]
) -> list[_ShownCopySet]:
    """Return the sets of copies that the page has room for, first those that span splits or classes."""
    # A set is recognised in the result's other lists by its first path.
    identical = {paths[0] for paths in result["exact_duplicates"]}
    across_splits = {paths[0] for paths in result["across_splits"]}
    across_classes = {paths[0] for paths in result["across_classes"]}
    harmful = across_splits | across_classes
    harmful_first = sorted(result["duplicates"], key=lambda paths: paths[0] not in harmful)

    copy_sets = []
    for paths in harmful_first[:_MAX_FINDINGS]:
        copies = [_ShownCopy(path, split_by_path[path], example_by_path[path].answer) for path in paths]
        copy_sets.append(
            _ShownCopySet(
                copies=_distinct_copies_first(copies),
                is_identical=paths[0] in identical,
                spans_splits=paths[0] in across_splits,
                spans_classes=paths[0] in across_classes,
            )
        )
    return copy_sets


def _distinct_copies_first(copies: list[_ShownCopy]) -> list[_ShownCopy]:
    """Return the copies with one of each split and label in front, so that the harmful ones get thumbnails."""
    representatives: dict[tuple[str, tuple[str, ...]], _ShownCopy] = {}
    others = []
    for copy in copies:
        if (copy.split, copy.labels) in representatives:
            others.append(copy)
        else:
            representatives[copy.split, copy.labels] = copy
    return [*representatives.values(), *others]
