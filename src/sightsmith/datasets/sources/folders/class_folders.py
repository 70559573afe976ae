"""What folders mean: splits, classes, or only wrapping."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field

from sightsmith.datasets.examples import Example
from sightsmith.datasets.layout import Layout
from sightsmith.datasets.options import captured
from sightsmith.datasets.sources.folders.tree import Folder, Tree
from sightsmith.datasets.sources.names import SPLITS, is_container, is_unlabelled, may_be_picture, nfc, split_of, topic
from sightsmith.support.errors import require, some


@dataclass
class Part:
    """A split's folder, or all the data."""

    top: Folder
    inner: Folder  # below any wrapping
    classes: list[Folder] = field(default_factory=list)  # none if its pictures lie loose


def unwrapped(folder: Folder, known: Collection[str] = ()) -> Folder:
    """Go down through folders that hold only one other, as unzipping leaves them."""
    while len(inner := _labelled(folder)) == 1 and inner[0].filled and inner[0].name not in known:
        if len(folder.pictures) > 3 or (inner[0].name.lower() in SPLITS and folder.name.lower() not in SPLITS):
            break  # a few loose pictures, such as a preview, do not count
        folder = inner[0]
    return folder


def split_folders(root: Folder) -> dict[str, Folder]:
    """The train, val and test folders in `root`; empty if its folders are classes."""
    folders = _labelled(root)
    mentions = {folder: split for folder in folders if (split := split_of(folder.name))}
    # "bullet train" is a class. "seg_train" is a split, because it has a "seg_test" or shares classes with another.
    named = {
        folder: split
        for folder, split in mentions.items()
        if not topic(folder.name) or any(split != mentions[other] and _alike(folder, other) for other in mentions)
    }
    exact = {split for folder, split in named.items() if folder.name.lower() in SPLITS}
    named = {f: split for f, split in named.items() if f.name.lower() in SPLITS or split not in exact}
    others, kinds = [folder for folder in folders if folder not in named], set(named.values())
    # Where it holds pictures rather than classes, "train" may be a class beside "bus".
    outnumbered = len(others) >= len(named) or (len(kinds) == 1 and (others or not exact))
    if outnumbered and not any(map(_holds_classes, named)):
        return {}
    splits: dict[str, Folder] = {}
    for folder, split in named.items():
        twin = splits.setdefault(split, folder)
        require(
            twin == folder,
            f"Both {twin.path} and {folder.path} name the same split; merge them, leave one out with --ignore, "
            "or say with --label-from where the class stands in a path.",
        )
    if len(splits) < 2 or "train" not in splits:
        doubtful = [other for other in others if not is_container(other.name) and "pred" not in other.name.lower()]
        if doubtful and not exact:
            return {}
        require(
            not doubtful,
            f"It is unclear whether {some(f.path for f in named)} is a split or a class beside "
            f"{some(f.name for f in doubtful)}; if a split, put the training classes in train/ and give that; "
            "if a class, add --label-from '^([^/]+)/'.",
        )
    return splits


def find_parts(root: Folder, known: Collection[str], layout: Layout) -> dict[str, Part]:
    """`known` are classes that the data is expected to have, which settles what a single folder is."""
    inner, parts = unwrapped(root, known), {}
    splits = split_folders(inner)
    for name, top in sorted((splits or {"train": inner}).items(), key=lambda item: item[0] != "train"):
        below = unwrapped(top, known)
        classes = _labelled(below)
        lone = len(classes) == 1 and classes[0].name not in known
        if lone and (known or is_container(classes[0].name) or split_of(classes[0].name) or below.pictures):
            classes = []
        if name == "test" and known and classes and all(f.name not in known and is_container(f.name) for f in classes):
            classes = []
        parts[name] = Part(top, below, classes)
        known = known or {folder.name for folder in classes}
    for other in (folder for folder in _labelled(inner) if splits and folder not in splits.values()):
        if len(unwrapped(other).filled) > 1:
            layout.leave_out([other.path], "it lies beside the splits")
            layout.warnings.append(
                f"Ignoring {other.path}, which lies beside the splits; give it to evaluate if need be."
            )
    return parts


def class_examples(part: Part, tree: Tree, meant: Mapping[str, str]) -> Iterator[tuple[Example, str]]:
    """Each file in a class folder, with its path below DATA. `meant` has the class of each folder's name."""
    start = len(part.inner.below)
    for folder in part.classes:
        label = meant[folder.name]
        for file, below in folder.all_files():
            yield Example(nfc(below[start:]), label, tree.source(file)), below


def matched_examples(tree: Tree, pattern: str) -> Iterator[tuple[Example, str | None]]:
    """Each picture with the label that --label-from gives it, if any, and the split of the folder that it is in."""

    def visit(folder: Folder, split: str | None) -> Iterator[tuple[Example, str | None]]:
        for name in filter(may_be_picture, folder.files):
            label = captured(pattern, below := folder.below + name)
            yield Example(nfc(below), label, tree.source(str(folder.path / name))), split
        topics = Counter(
            topic for topic, _ in {(topic(f.name), split_of(f.name)) for f in folder.filled if split_of(f.name)}
        )
        for inner in folder.filled:
            own = split_of(inner.name) if not topic(inner.name) or topics[topic(inner.name)] > 1 else None
            is_class = own and any(captured(pattern, below) == inner.name for _, below in inner.all_files())
            yield from visit(inner, split or (None if is_class else own))

    return visit(tree.root, None)


def doubt_classes(part: Part, layout: Layout) -> None:
    """Warn where the class folders may be something else."""
    names = [folder.name for folder in part.classes]
    if empty := [f.path for f in part.inner.folders if not f.picture_count and not f.files]:
        layout.warnings.append(f"These folders are empty, so they are left out: {some(empty)}.")
    if part.inner.pictures:
        layout.warnings.append(
            f"Ignoring files in {part.inner.path} that are in no class folder: {some(part.inner.pictures)}."
        )
    if len(names) < 2:
        return
    divided = [unwrapped(folder) for folder in part.classes]
    shared = sorted(set.intersection(*({inner.name for inner in folder.filled} for folder in divided)))
    if len(shared) > 1:
        deep, shallow = (f"'^(?:[^/]+/){{{f.below.count('/')}}}([^/]+)/'" for f in (divided[0], part.inner))
        layout.warnings.append(
            f"The classes are read as {some(names, 3)}, but each has the folders {some(shared, 3)}. If those are the "
            f"classes, add --label-from {deep}; if not, add --label-from {shallow}, "
            "and leave any that do not belong out with --ignore."
        )
    elif all(map(is_container, names)):
        layout.warnings.append(
            f"The folders {some(names, 3)} are read as the classes. If they only hold the pictures, give a table of "
            "labels, or --label-from; leave any masks out with --ignore."
        )


def _labelled(folder: Folder) -> list[Folder]:
    return [inner for inner in folder.filled if not is_unlabelled(inner.name)]


def _holds_classes(folder: Folder) -> bool:
    return len(folder.filled) >= max(1, len(folder.pictures))


def _alike(first: Folder, second: Folder) -> bool:
    classes = [{inner.name for inner in unwrapped(folder).filled} for folder in (first, second)]
    return topic(first.name) == topic(second.name) or len(classes[0] & classes[1]) > 1
