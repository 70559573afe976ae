"""Flattening the nested JSON that labelling tools export (COCO and Label Studio) into an object for each picture."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sightsmith.datasets.sources.names import PICTURE_EXTENSIONS, extension
from sightsmith.datasets.sources.tables.errors import UnreadableTable
from sightsmith.datasets.sources.tables.headers import columns_for_role, subject_columns
from sightsmith.datasets.sources.tables.urls import path_in_url


def flatten_export(file: Path, content: Any) -> list[dict[str, Any]] | None:
    """Return a flat object for each picture of an export, or None if the JSON is neither COCO's nor Label Studio's."""
    try:
        if _is_coco(content):
            return _flatten_coco(content)
        if _is_label_studio(content):
            return _flatten_label_studio(file, content)
    except (KeyError, TypeError, AttributeError, IndexError) as error:
        raise UnreadableTable(f"{file} is an export that is not whole (at {error})", "export it again.") from None
    return None


def label_studio_labels(value: dict[str, Any]) -> Iterator[str]:
    """Yield the labels in one of Label Studio's answers: a choice, a taxonomy, or a region of any shape."""
    for key, entries in value.items():
        # A region's key is named after its shape, as "rectanglelabels" is.
        if key in ("choices", "taxonomy") or key.endswith("labels"):
            for entry in entries:
                # A taxonomy's entry is the list of names from its root downwards.
                yield "/".join(entry) if isinstance(entry, list) else str(entry)


def _is_coco(content: Any) -> bool:
    return isinstance(content, dict) and {"images", "annotations", "categories"} <= content.keys()


def _flatten_coco(content: dict[str, Any]) -> list[dict[str, Any]]:
    """Return an object for each picture, whose labels are the categories of its annotations."""
    category_names = {str(category["id"]): category["name"] for category in content["categories"]}
    labels_by_image = defaultdict(set)
    for annotation in content["annotations"]:
        # A panoptic annotation lists several segments, each with a category.
        for segment in annotation.get("segments_info", [annotation]):
            labels_by_image[str(annotation["image_id"])].add(str(category_names[str(segment["category_id"])]))

    objects = []
    for image in content["images"]:
        fields = {"path": image["file_name"], "label": sorted(labels_by_image[str(image["id"])])}
        objects.append(_group_and_split_fields(image) | fields)
    return objects


def _is_label_studio(content: Any) -> bool:
    """Return whether the JSON is a list of tasks, which is Label Studio's word for the things to be labelled."""
    if not (isinstance(content, list) and content):
        return False
    entry = content[0]
    return isinstance(entry, dict) and isinstance(entry.get("data"), dict) and _annotations(entry) is not None


def _flatten_label_studio(file: Path, entries: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Return an object for each annotation, with a field for each control of the labelling form that gives labels.

    A task that nobody has answered gives no object.
    """
    pictures, answers = [], []
    for entry in entries:
        picture = _group_and_split_fields(entry["data"]) | {"path": _picture_url(file, entry)}
        for annotation in _valid_annotations(entry):
            pictures.append(picture)
            answers.append(_labels_by_control(annotation))

    # If the form has only one such control, it gives the labels, whatever its name.
    controls = {control for answer in answers for control in answer}
    if len(controls) == 1:
        [control] = controls
        answers = [{"label": answer[control]} if answer else {} for answer in answers]
    return [picture | answer for picture, answer in zip(pictures, answers, strict=True)]


def _picture_url(file: Path, entry: dict[str, Any]) -> Any:
    """Return the URL of a task's one picture: the value with a picture's extension, or else the field "image"."""
    texts = (value for value in entry["data"].values() if isinstance(value, str))
    urls = {text for text in texts if extension(path_in_url(text)) in PICTURE_EXTENSIONS} or {entry["data"]["image"]}
    if len(urls) > 1:
        raise UnreadableTable(f"A task in {file} has several pictures", "make a table with a row for each.")
    return urls.pop()


def _annotations(entry: dict[str, Any]) -> Any:
    """Return a task's annotations, which some exports call completions, or None if it has neither field."""
    return entry.get("annotations", entry.get("completions"))


def _valid_annotations(entry: dict[str, Any]) -> list[dict[str, Any]]:
    """Return the annotations that were not cancelled. If some are marked as the ground truth, return only those."""
    finished = [annotation for annotation in _annotations(entry) or () if not annotation.get("was_cancelled")]
    return [annotation for annotation in finished if annotation.get("ground_truth")] or finished


def _labels_by_control(annotation: dict[str, Any]) -> dict[str, list[str]]:
    """Return an annotation's labels, by the name of the control that gave them."""
    labels_by_control = defaultdict(set)
    for result in annotation["result"]:
        for label in label_studio_labels(result.get("value", {})):
            labels_by_control[result.get("from_name", "label")].add(label)
    return {control: sorted(labels) for control, labels in labels_by_control.items()}


def _group_and_split_fields(metadata: dict[str, Any]) -> dict[str, Any]:
    """Return the fields of a picture's metadata that give its subject, group or split. No others are needed."""
    keys = list(metadata)
    indices = subject_columns(keys) + columns_for_role("group", keys, None) + columns_for_role("split", keys, None)
    return {keys[index]: metadata[keys[index]] for index in indices}
