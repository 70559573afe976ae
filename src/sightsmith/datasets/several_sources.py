"""Reading several sources, such as last month's folder and this month's table, as one data set.

Each source is listed by itself, since each has its own layout and its own way to write numbers. What a source cannot
say alone is then settled by the others: the class of a flat folder, the spelling of a class, and the task. `joining`
makes one layout of them, which is checked as that of one source is.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from sightsmith.datasets import finding
from sightsmith.datasets.joining import join_layouts, locate, locations_of
from sightsmith.datasets.layout import Layout
from sightsmith.datasets.opening import OpenedData, SeveralSources, name_of
from sightsmith.datasets.options import DataOptions
from sightsmith.datasets.relabelling import respell_labels
from sightsmith.datasets.sources.names import extension, nfc, split_of, stem, topic_words, words_in
from sightsmith.datasets.sources.pictures import ListedPictures
from sightsmith.datasets.sources.shards.webdataset import MAX_LISTED_PICTURES
from sightsmith.support.errors import SightsmithError, require, short_list
from sightsmith.support.spelling import match_spellings
from sightsmith.tasks import task_for_data
from sightsmith.tasks.numbers import same_unit
from sightsmith.tasks.parts.reading import Reading
from sightsmith.tasks.task import Task


@dataclass(frozen=True)
class EarlierLabels:
    """What a run that is resumed or built on knows of the labels. It helps with sources that do not say them all."""

    names: Collection[str] = ()
    sources: Sequence[Path] = ()  # What the run was trained on, as far as that is still there.
    flat_folders: Mapping[str, str] = field(default_factory=dict)  # See `Layout.flat_folders`.


NO_EARLIER_LABELS = EarlierLabels()


@dataclass(eq=False)
class _Source:
    """One of the sources, with what has been listed of it."""

    data: OpenedData
    layout: Layout

    def __str__(self) -> str:
        return name_of(self.data)

    @property
    def is_folder(self) -> bool:
        """Whether it is a folder, or a zip archive, which is read as one."""
        return _is_folder(self.data)

    @property
    def path(self) -> Path:
        """Its resolved path. Only a source on disk has one."""
        assert isinstance(self.data, Path)
        return self.data.resolve()

    @property
    def own_name(self) -> str:
        """The name of its folder, or of its file without the extension. A source in memory has none."""
        if not isinstance(self.data, Path):
            return ""
        name = nfc(self.data.resolve().name)
        return name if self.data.is_dir() else stem(name)


def read_several_sources(data: SeveralSources, options: DataOptions, earlier: EarlierLabels, task: Task) -> Layout:
    """List the pictures of several sources by split, as `read_layout` does for one."""
    reading = task.reading
    earlier = replace(earlier, names={*earlier.names, *reading.known_labels((), scoring=False)})
    sources = _list_sources(data, options, earlier, reading)
    _label_flat_folders(sources, options, earlier, reading)
    labelled = [source for source in sources if source.layout.splits]
    _take_splits_from_names(labelled)
    _check_units(labelled, task)
    _spell_classes_alike(labelled)
    descriptions = [_describe(source, reading) for source in labelled]

    multi_label = any(pictures.multi_label for source in labelled for pictures in source.layout.splits.values())
    task = task_for_data(task, multi_label).with_labels(_labels_of(labelled))
    for source in labelled:
        finding.check_tables_are_usable(source.layout)
        finding.task_for_layout(source.layout, task)  # This refuses several labels if the task cannot take them.
        finding.apply_meanings(source.layout, reading, options, (), False, source)

    options = finding.options_for_task(options, reading)
    layout = join_layouts([source.layout for source in sources])
    layout.task = task.with_quantity(layout.label_header)
    finding.check_layout(layout, options, reading.known_labels((), scoring=False), data)
    layout.notes += descriptions
    layout.warnings += _warn_of_differences(labelled, layout, options)
    return layout


def _list_sources(
    data: SeveralSources, options: DataOptions, earlier: EarlierLabels, reading: Reading
) -> list[_Source]:
    """List each source. One that shows fewer than two classes is listed again, once the others have shown theirs."""
    layouts: list[Layout | None] = []
    for source in data.sources:
        try:
            layouts.append(_list_with_its_flags(source, options, (), reading))
        except SightsmithError:  # If the other sources' classes do not help, the second attempt raises it again.
            layouts.append(None)
    known = set(earlier.names).union(*(layout.labels() for layout in layouts if layout and len(layout.labels()) > 1))
    if not reading.known_labels(known, scoring=False):  # Numbers are not recognised by those of other sources.
        known = set()

    sources = []
    for source, layout in zip(data.sources, layouts, strict=True):
        if layout is None:
            layout = _list_with_its_flags(source, options, known, reading)
        elif len(layout.labels()) < 2 and known:
            # A lone folder that is no known class now passes for a mere container, but it is probably the new class.
            was_flat = isinstance(source, Path) and str(source.resolve()) in earlier.flat_folders
            with suppress(SightsmithError):
                second = _list_with_its_flags(source, options, known, reading)
                layout = second if second.splits or was_flat else layout
        _list_streams(layout, source)
        sources.append(_Source(source, layout))
    return sources


def _list_with_its_flags(data: OpenedData, options: DataOptions, known: Collection[str], reading: Reading) -> Layout:
    """List a source under the flags that can be meant for it. --label-from is for those in which it finds labels."""
    if options.label_from:
        layout = _list_with_table_flags(data, options, known, reading)
        if layout.splits:
            return layout
    return _list_with_table_flags(data, replace(options, label_from=None), known, reading)


def _list_with_table_flags(data: OpenedData, options: DataOptions, known: Collection[str], reading: Reading) -> Layout:
    """List a source, with the flags for tables only if it is a table or takes its labels from one."""

    def list_under(flags: DataOptions) -> Layout:
        return finding.list_source(data, finding.options_for_task(flags, reading), known, reading)

    plain_options = replace(options.without_table_flags, multi_label=options.multi_label)
    if options == plain_options or not _is_folder(data):
        return list_under(options)
    try:
        layout = list_under(options)
    except SightsmithError:
        layout = list_under(plain_options)
        if layout.tables or not layout.splits:
            raise
        return layout
    return layout if layout.from_table else list_under(plain_options)


def _is_folder(data: OpenedData) -> bool:
    return isinstance(data, Path) and (data.is_dir() or extension(data.name) == "zip")


def _list_streams(layout: Layout, source: OpenedData) -> None:
    """Turn the layout's shards into lists, since only those can be joined. Refuse shards that are too large."""
    for split, pictures in layout.splits.items():
        require(
            pictures.random_access or len(pictures) <= MAX_LISTED_PICTURES,
            f"{source} has over {MAX_LISTED_PICTURES:,} pictures in shards, too many to join with other data; "
            "pack the other pictures too, and give one folder that holds all the shards.",
        )
        layout.splits[split] = pictures.as_listed()


def _labels_of(sources: list[_Source]) -> set[str]:
    return {label for source in sources for label in source.layout.labels()}


def _label_flat_folders(sources: list[_Source], options: DataOptions, earlier: EarlierLabels, reading: Reading) -> None:
    """Give a class to the pictures of each flat folder, or refuse it if that is unclear."""
    known = {*earlier.names, *_labels_of(sources)}
    flat_folders = _find_flat_folders(sources)
    if flat_folders == sources and not (known or options.empty_label):  # They are class folders, as `photos/*` gives.
        known = {source.own_name for source in sources}
    named_classes = {source: _class_in_name(source, known) for source in flat_folders}
    for source, named_class in named_classes.items():
        label = earlier.flat_folders.get(str(source.path)) or named_class or options.empty_label
        label = label or _implied_label(source, named_classes, reading)
        layout = source.layout
        examples = [replace(example, label=label) for example in layout.unlabelled]
        examples = [replace(example, group=options.group_of(example.name, "")) for example in examples]
        layout.splits["train"] = ListedPictures(Path(str(source)), examples)
        layout.unlabelled = []
        layout.flat_folders[str(source.path)] = label
        layout.from_table |= label == options.empty_label  # The flag has had its use, so it is not to be refused.
        layout.notes.append(f"Taking every picture in {source} as {label}.")

    first = sources[0]
    require(any(source.layout.splits for source in sources), finding.explain_missing_labels(first.layout, first))


def _find_flat_folders(sources: list[_Source]) -> list[_Source]:
    """Return the folders whose pictures need a class, and refuse any other source that has no labels.

    The folder that holds the pictures of another source's table needs none, and nor does a flat test/.
    """
    unlabelled_sources = [source for source in sources if not source.layout.splits]
    if not unlabelled_sources:
        return []
    parts = [pictures for source in sources for pictures in source.layout.splits.values()]
    labelled_files = set().union(*map(locations_of, parts))

    flat_folders = []
    for source in unlabelled_sources:
        layout = source.layout
        if not labelled_files.isdisjoint(locate(layout.unlabelled)):
            continue
        is_flat = source.is_folder and layout.unlabelled and not (layout.tables or layout.unusable_table_message)
        require(is_flat, finding.explain_missing_labels(layout, source))
        if _split_in_name(source, sources) in ("val", "test"):
            layout.notes.append(f"{source} has no class folders or labels, so it is not scored.")
        else:
            flat_folders.append(source)
    return flat_folders


def _class_in_name(source: _Source, known: set[str]) -> str | None:
    """Return the known class that a flat folder is named after, if any."""
    [name] = match_spellings([source.own_name], known).values()
    return name if name in known else None


def _implied_label(source: _Source, named_classes: dict[_Source, str | None], reading: Reading) -> str:
    """Return the class that the task gives to pictures without labels. Refuse a folder that may be another class."""
    label = reading.implied_label([], False, source)
    is_beside_a_class = any(name and other.path.parent == source.path.parent for other, name in named_classes.items())
    if label and (not is_beside_a_class or set(words_in(label)) & set(words_in(source.own_name))):
        return label
    raise SightsmithError(
        f"{source} has no class folders or labels, and is not named after a class of the other sources; if its "
        "pictures are of one class, name that with --empty-label CLASS, and otherwise put each class in a folder "
        "within it."
    )


def _take_splits_from_names(sources: list[_Source]) -> None:
    """Hold out a source that is named as validation or test pictures are, as in `train.csv test.csv`."""
    splits = [_split_in_name(source, sources) for source in sources]
    for source, split in zip(sources, splits, strict=True):
        layout = source.layout
        if split in ("val", "test") and set(layout.splits) == {"train"}:
            layout.splits = {split: layout.splits["train"]}
            layout.notes.append(f"Taking {source} as {split}, by its name.")


def _split_in_name(source: _Source, sources: list[_Source]) -> str | None:
    """Return the split that a source is named for. A folder such as "test rig" needs a counterpart, "train rig"."""
    split = split_of(source.own_name)
    topic = topic_words(source.own_name)
    if not (topic and source.is_folder):
        return split
    counterparts = {split_of(other.own_name) for other in sources if topic_words(other.own_name) == topic}
    return split if len(counterparts - {None}) > 1 else None


def _check_units(sources: list[_Source], task: Task) -> None:
    """Refuse sources whose numbers are in different units."""
    units = [task.with_labels(source.layout.labels()).unit for source in sources]
    for source, unit in zip(sources, units, strict=True):
        require(
            same_unit(unit, units[0]),
            f"The numbers in {sources[0]} have {_unit_text(units[0])}, and those in {source} have {_unit_text(unit)}; "
            "write all in one unit.",
        )


def _unit_text(unit: str) -> str:
    return f"the unit {unit}" if unit else "no unit"


def _spell_classes_alike(sources: list[_Source]) -> None:
    """Spell each class as the first source that has it does, where they differ only in letter case or spacing."""
    known: set[str] = set()
    for source in sources:
        layout = source.layout
        spellings = match_spellings(layout.labels(), known)
        known.update(spellings.values())
        changes = sorted(f"'{label}' as '{name}'" for label, name in spellings.items() if label != name)
        if changes:
            respell_labels(layout, spellings)
            layout.notes.append(f"In {source}, reading {short_list(changes)}.")


def _describe(source: _Source, reading: Reading) -> str:
    """Return the note that says what a source has given."""
    count = sum(map(len, source.layout.splits.values()))
    labels = sorted(source.layout.labels())
    classes = f" of {short_list(labels)}" if reading.known_labels(labels, scoring=False) else ""
    return f"{source} gives {count:,} pictures{classes}."


def _warn_of_differences(sources: list[_Source], layout: Layout, options: DataOptions) -> Iterator[str]:
    """Yield a warning for each way in which the sources differ that could mislead the model or its score."""
    headers = {source.layout.label_header.casefold(): source for source in sources if source.layout.label_header}
    if options.labels_are_measurements and len(headers) > 1 and not layout.task.unit:
        columns = short_list(f"'{source.layout.label_header}' in {source}" for source in headers.values())
        yield f"The numbers are from columns of different names ({columns}), and are taken to be on one scale."

    are_class_folders = all(source.layout.flat_folders for source in sources)
    apart = [source for source in sources if _shares_no_class(source, sources)]
    if apart and not are_class_folders:
        yield (
            f"{apart[-1]} shares no class with the other sources, so the model could tell its pictures by their "
            "light or camera; if those differ, add pictures of another class that were taken in the same way."
        )

    if "test" in layout.splits:
        test = layout.splits["test"]
        untested = [source for source in sources if "test" not in source.layout.splits]
        if missing := sorted(_labels_of(untested) - test.class_counts().keys()):
            yield (
                f"{test.root} has no picture of {short_list(missing)}, so the test score says nothing about that; "
                "the held-out score does, and --no-test makes it the report's."
            )


def _shares_no_class(source: _Source, sources: list[_Source]) -> bool:
    other_labels = _labels_of([other for other in sources if other is not source])
    return bool(other_labels) and other_labels.isdisjoint(source.layout.labels())
