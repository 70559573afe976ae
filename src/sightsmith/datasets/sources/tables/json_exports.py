"""The JSON that labelling tools export, as a row for each picture."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

from sightsmith.datasets.sources.names import PICTURE_EXTENSIONS, extension
from sightsmith.support.errors import SightsmithError, require

Objects = list[dict[str, Any]]
STUDIO_COLUMNS = {"id", "annotation_id", "annotator", "created_at", "updated_at", "lead_time"}  # its own records


def exported_rows(path: Path, content: Any) -> Objects | None:
    """None if it is neither COCO's form nor Label Studio's. Other facts of a picture are under `about`."""
    try:
        if isinstance(content, dict) and {"images", "annotations", "categories"} <= content.keys():
            return _coco(content)
        first = content[0] if isinstance(content, list) and content else None
        if isinstance(first, dict) and isinstance(first.get("data"), dict) and _annotations(first) is not None:
            return _label_studio(path, content)
    except (KeyError, TypeError, AttributeError, IndexError) as error:
        raise SightsmithError(f"{path} is an export that is not whole (at {error}); export it again.") from None
    return None


def _coco(content: dict[str, Any]) -> Objects:
    names, labels = {str(kind["id"]): kind["name"] for kind in content["categories"]}, defaultdict(set)
    for annotation in content["annotations"]:
        for part in annotation.get("segments_info", [annotation]):
            labels[str(annotation["image_id"])].add(str(names[str(part["category_id"])]))
    return [
        {"path": image["file_name"], "label": sorted(labels[str(image["id"])]), "about": image}
        for image in content["images"]
    ]


def _annotations(task: dict[str, Any]) -> Any:
    return task.get("annotations", task.get("completions"))


def _label_studio(path: Path, tasks: Objects) -> Objects:
    """A column for each control that gives labels. A task that nobody has answered gives no row."""
    rows, controls = [], set[str]()
    for task in tasks:
        files = [
            v for v in task["data"].values() if isinstance(v, str) and extension(from_address(v)) in PICTURE_EXTENSIONS
        ]
        files = files or [task["data"]["image"]]
        require(len(set(files)) == 1, f"A task in {path} has several pictures; make a table with a row for each.")
        done = [annotation for annotation in _annotations(task) or () if not annotation.get("was_cancelled")]
        for annotation in [annotation for annotation in done if annotation.get("ground_truth")] or done:
            answers = defaultdict(set)
            for result in annotation["result"]:
                for label in studio_labels(result.get("value", {})):
                    answers[result.get("from_name", "label")].add(label)
            controls.update(answers)
            rows.append(
                {"path": files[0], **{name: sorted(own) for name, own in answers.items()}, "about": task["data"]}
            )
    # A lone control gives the labels, whatever its name.
    return [{"label" if {key} == controls else key: value for key, value in row.items()} for row in rows]


def studio_labels(value: dict[str, Any]) -> Iterator[str]:
    """Of a choice, a taxonomy or a region of any shape."""
    for key, entries in value.items():
        if key in ("choices", "taxonomy") or key.endswith("labels"):
            yield from ("/".join(entry) if isinstance(entry, list) else str(entry) for entry in entries)


def from_address(written: str) -> str:
    """The path in an address such as /data/local-files/?d=leaf%201.jpg or s3://bucket/leaf.jpg."""
    if "://" not in written and "?d=" not in written:
        return unquote(written)
    address = urlsplit(written.replace("[", "%5B").replace("]", "%5D").replace("+", "%2B"))
    return parse_qs(address.query).get("d", [unquote(address.path)])[0]


def uploaded_name(written: str) -> str | None:
    """Label Studio puts eight hexadecimal digits before the name of a file that is uploaded."""
    found = re.search(r"(?:^|/)[0-9a-f]{8}-([^/]+)$", from_address(written))
    return found and as_uploaded(found[1])


def as_uploaded(name: str) -> str:
    """It also turns spaces into underscores, and drops other punctuation."""
    return re.sub(r"[^-\w.]", "", name.strip().replace(" ", "_")).casefold()
