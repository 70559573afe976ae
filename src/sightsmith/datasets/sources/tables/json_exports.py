"""Flattening the nested JSON that labelling tools export (COCO and Label Studio) into an object for each picture."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sightsmith.datasets.sources.names import PICTURE_EXTENSIONS, extension
from sightsmith.datasets.sources.tables.errors import UnreadableTable
from sightsmith.datasets.sources.tables.headers import columns_named, columns_with_label_headers, presence_column
from sightsmith.datasets.sources.tables.urls import path_in_url

_NUMBER_KEYS = ("number", "rating")  # Label Studio's controls Number and Rating put their answers under these.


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


def label_studio_labels(value: dict[str, Any]) -> list[Any]:
    """Return the labels in one of Label Studio's answers: its classes, or if it has none, its number or rating."""
    return list(_class_names(value)) or _numbers(value)


def _numbers(value: dict[str, Any]) -> list[Any]:
    return [value[key] for key in _NUMBER_KEYS if value.get(key) is not None]


def _class_names(value: dict[str, Any]) -> Iterator[str]:
    """Yield the classes in one of Label Studio's answers: a choice, a taxonomy, or a region of any shape."""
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

    images = content["images"]
    objects = [{"path": image["file_name"], "label": sorted(labels_by_image[str(image["id"])])} for image in images]
    return _with_metadata(objects, images, "image")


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
    objects, answers, metadata = [], [], []
    for entry in entries:
        path = _picture_url(file, entry)
        for position, annotation in enumerate(_valid_annotations(entry), start=1):
            objects.append({"path": path, "annotator": _annotator(annotation) or position})
            answers.append(_answers_by_control(annotation))
            metadata.append({key: value for key, value in entry["data"].items() if value != path})

    label_control = _label_control(answers)
    for fields, answer in zip(objects, answers, strict=True):
        fields |= answer
        if label_control is not None:
            fields["label"] = answer.get(label_control, [])
    return _with_metadata(objects, metadata, "data")


def _annotator(annotation: dict[str, Any]) -> Any:
    """Return who made an annotation, which an export gives as an id or as a whole user, or None if it does not say."""
    user = annotation.get("completed_by")
    return user.get("id", user.get("email")) if isinstance(user, dict) else user


def _label_control(answers: list[dict[str, Any]]) -> str | None:
    """Return the control that gives the labels whatever its name: the only one with classes, or else the only one.

    Return None if there is no such control, or if one is called "label" already.
    """
    controls = {control for answer in answers for control in answer}
    if columns_named(list(controls), "label"):
        return None
    class_controls = {control for answer in answers for control, value in answer.items() if isinstance(value, list)}
    candidates = class_controls or controls
    return candidates.pop() if len(candidates) == 1 else None


def _picture_url(file: Path, entry: dict[str, Any]) -> Any:
    """Return the URL of a task's one picture: the value with a picture's extension, or else the field "image"."""
    texts = (value for value in entry["data"].values() if isinstance(value, str))
    urls = {text for text in texts if extension(path_in_url(text)) in PICTURE_EXTENSIONS} or {entry["data"]["image"]}
    # Another field may repeat the end of the URL, such as the file's name.
    url = max(urls, key=len)
    if not all(path_in_url(url).endswith((f"/{other}", f"-{other}")) for other in urls - {url}):
        raise UnreadableTable(f"A task in {file} has several pictures", "make a table with a row for each.")
    return url


def _annotations(entry: dict[str, Any]) -> Any:
    """Return a task's annotations, which some exports call completions, or None if it has neither field."""
    return entry.get("annotations", entry.get("completions"))


def _valid_annotations(entry: dict[str, Any]) -> list[dict[str, Any]]:
    """Return the annotations that were not cancelled. If some are marked as the ground truth, return only those."""
    finished = [annotation for annotation in _annotations(entry) or () if not annotation.get("was_cancelled")]
    return [annotation for annotation in finished if annotation.get("ground_truth")] or finished


def _answers_by_control(annotation: dict[str, Any]) -> dict[str, Any]:
    """Return an annotation's answers by the name of the control that gave them. Each is a list of classes, or a number.

    A control that gives each region a number has a tuple of them, unless they are all the same.
    """
    classes_by_control = defaultdict[str, set[str]](set)
    numbers_by_control = defaultdict[str, set[Any]](set)
    for result in annotation["result"]:
        control = result.get("from_name", "label")
        classes_by_control[control].update(_class_names(result.get("value", {})))
        numbers_by_control[control].update(_numbers(result.get("value", {})))

    answers: dict[str, Any] = {}
    for control, classes in classes_by_control.items():
        numbers = numbers_by_control[control]
        if classes:
            answers[control] = sorted(classes)
        elif numbers:
            answers[control] = numbers.pop() if len(numbers) == 1 else tuple(sorted(numbers))
    return answers


def _with_metadata(objects: list[dict[str, Any]], metadata: list[dict[str, Any]], prefix: str) -> list[dict[str, Any]]:
    """Return each object with the fields of its picture's metadata added.

    A field that would be mistaken for the path or for what was annotated gets a prefix, as in "image.path".
    """
    own_keys = list({key for fields in objects for key in fields})
    keys = {key for fields in metadata for key in fields}
    headers = {key: f"{prefix}.{key}" if _would_be_mistaken(key, own_keys) else key for key in keys}
    return [
        own_fields | {headers[key]: value for key, value in fields.items()}
        for own_fields, fields in zip(objects, metadata, strict=True)
    ]


def _would_be_mistaken(key: str, own_keys: list[str]) -> bool:
    """Return whether a field of metadata would clash with one of the export's own, or be read as about the labels."""
    if columns_named(own_keys, key) or presence_column([key]) is not None:
        return True
    return "label" not in own_keys and bool(columns_with_label_headers([key]))
