"""Importing into the table the labels that came with DATA.

Each label is imported only once, so one that the user has taken away stays away. Folder names need care, because people
also sort pictures into folders that are not classes, such as weeks. So the memory file lists the folders that count as
classes. If there were none when the review began, no folder ever becomes one.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

from sightsmith.curation.labelling.editor import TableEditor
from sightsmith.curation.labelling.journal import CellsChange
from sightsmith.curation.labelling.listing import Listing, ReviewItem
from sightsmith.curation.labelling.picture_rows import LabelDecision, PictureRows

_MIN_RELABELLED_PICTURES = 2  # One picture with another label is a correction, and no new name for its class.


def find_initial_classes(rows: PictureRows, listing: Listing) -> list[str]:
    """Return DATA's classes, or none if the table shows that its pictures were labelled without regard to them.

    That is so if the table has labels to compare with DATA's, and not one of them agrees.
    """
    data_classes = {item.example.label for item in listing.items.values()} - {""}
    has_disagreement = False
    for path in rows.row_numbers:
        item = rows.items.get(path)
        if item and not item.example.label:
            continue
        decision = rows.decision(path)
        if not decision.label:
            continue
        # A label whose source is "data" agrees even if the user has renamed its class.
        if decision.label in data_classes or (item and decision.source == "data"):
            return sorted(data_classes)
        has_disagreement = True
    return [] if has_disagreement else sorted(data_classes)


def import_data_labels(editor: TableEditor, listing: Listing) -> dict[str, CellsChange]:
    """Write DATA's new and changed labels into the table, and return the changes by path."""
    rows = editor.rows
    imported_labels = {**editor.memory.imported_labels, **editor.pending.imported_labels}
    items = [
        item
        for item in listing.items.values()
        if item.example.label and item.example.label != imported_labels.get(item.path)
    ]
    if items and listing.labels_are_folder_names:
        classes = _extend_class_folders(editor, listing, items, imported_labels)
        items = [item for item in items if item.example.label in classes]

    new_items = [item for item in items if not editor.is_recorded(item.path) and not imported_labels.get(item.path)]
    if rows.table.is_new:
        rows.add_columns(list(listing.items.values()))
        rows.table.ensure_column("source")
    else:
        rows.add_columns(new_items)

    if not items:
        return {}
    editor.pending.imported_labels |= {item.path: item.example.label for item in items}
    table_names = find_table_names(editor, imported_labels, {item.example.label for item in items})

    # Where DATA has changed its own label, a row that still repeats the old one follows.
    corrected_items = [
        item
        for item in items
        if rows.decision(item.path) == (table_names.get(imported_labels.get(item.path, "")), "data")
    ]
    return {
        item.path: editor.set_decision(item.path, LabelDecision(table_names[item.example.label], "data"))
        for item in new_items + corrected_items
    }


def find_table_names(
    editor: TableEditor, imported_labels: Mapping[str, str], new_labels: Iterable[str] = ()
) -> dict[str, str]:
    """Return the name in the table of each of DATA's classes, which the user may have renamed.

    The rows that came from DATA show that name, even if it was changed in a spreadsheet. Where they are too few, the
    memory file tells of the renamings that were made on the page.
    """
    decisions = {path: editor.decision(path) for path in editor.rows.row_numbers}
    classes = {decision.label for decision in decisions.values()}
    counts_by_data_label = defaultdict[str, Counter[str]](Counter)
    for path, decision in decisions.items():
        if decision.source == "data" and imported_labels.get(path):
            counts_by_data_label[imported_labels[path]][decision.label] += 1

    names = {label: editor.memory.current_name(label, classes) for label in {*imported_labels.values(), *new_labels}}
    for data_label, counts in counts_by_data_label.items():
        [(name, count)] = counts.most_common(1)
        if data_label not in counts and count >= _MIN_RELABELLED_PICTURES and count > counts.total() / 2:
            names[data_label] = name
    return names


def _extend_class_folders(
    editor: TableEditor, listing: Listing, items: list[ReviewItem], imported_labels: Mapping[str, str]
) -> set[str]:
    """Decide which of these pictures' folders become classes, and return all the folders that are classes.

    A folder that came later is a class if the table already has that class, or if it holds only new pictures.
    """
    classes = set(editor.memory.class_folders[listing.data_key])
    if not classes:
        return classes

    rows = editor.rows
    folders = {item.example.label for item in items}
    folders_with_known_pictures = {
        item.example.label for item in items if item.path in rows.row_numbers or imported_labels.get(item.path)
    }
    table_classes = {rows.decision(path).label for path in rows.row_numbers}
    classes |= (folders & table_classes) | (folders - folders_with_known_pictures)
    editor.pending.class_folders[listing.data_key] = sorted(classes)
    return classes
