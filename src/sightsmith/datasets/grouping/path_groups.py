"""Deciding whether a key in the pictures' paths, such as a folder for each patient, gives their groups.

A key is taken if it divides the classes into many small groups. Keeping too much together costs only a little
precision, while keeping too little gives a false score, so the bar is low. It is lower still if the key names a
subject, or if its groups go with the labels, since a model could then score well by recognising the group alone.
Such a key with too few groups to split by is not taken, and the score gets a caveat instead.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from statistics import median

from sightsmith.datasets.examples import Example
from sightsmith.datasets.grouping.components import Pair, connected_components, pairs_with_equal_keys
from sightsmith.datasets.grouping.path_keys import PathKey, PicturePath, has_digit, list_path_keys
from sightsmith.datasets.sources.names import is_generic_name
from sightsmith.support.errors import short_list
from sightsmith.tasks.numbers import split_quantity

_MIN_SHARED = 1 / 4  # At least this share of the files must repeat a value. Fewer may do so by chance.
_MOST = 2 / 3  # More than this share is most of a class.
_MIN_GROUPS = 10
_MIN_GROUPS_PER_CLASS = 5  # With this many, a fifth of a class can be held out.
_MIN_SUBJECTS_PER_CLASS = 3  # This many are enough where the groups would surely leak.

# Without any sign that they are subjects, the groups must be this small or this many. Twelve large ones, such as the
# parts of a download, would only make the intervals useless.
_SMALL_GROUP = 12
_MANY_GROUPS = 30
_OUTSIZED_FACTOR = 4  # A value that takes most of a class is no subject if it is this many times the usual size.
_RESTART_SHARE = 0.05  # If this share of the paths recurs in another split, each split has its own numbering.

_YEAR = re.compile(r"(19|20)\d\d")
_FRAME_TIME = re.compile(r" at [\d.e+-]+ s$")  # This is what `frame_name` adds to the name of a video.

# These subjects keep their numbers from one set of pictures to the next, as video_1 or item_1 often do not. Nor does a
# long number recur by chance, unless it is a date.
_LASTING_KINDS = {"patient", "participant", "donor", "subject", "individual", "specimen", "lesion", "slide", "wafer"}
_LONG_NUMBER = re.compile(r"(?<!\d)(?!(19|20)\d{4,6}(?!\d))[1-9]\d{4}")


@dataclass(frozen=True)
class PathGroups:
    """What the paths say about the groups. If no key was taken, all but the caveats are empty."""

    pairs: list[Pair] = field(default_factory=list)
    # The subject of each example, by its index, where that can be recognised in another set of pictures too.
    subjects: dict[int, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    caveats: list[str] = field(default_factory=list)


def find_path_groups(examples: Sequence[Example], found_pairs: list[Pair], will_split: bool) -> PathGroups:
    """Return the groups that the examples' paths give, unless the data gives groups of its own.

    `found_pairs` are those that the pictures' pixels have joined. Without `will_split`, the examples stay in the
    splits that they have, so named subjects are taken however few they are.
    """
    if _data_gives_groups(examples):
        return PathGroups()
    files = _Files(examples)

    caveats = []
    usable_keys: list[_Division] = []
    too_few: _Division | None = None
    for key in list_path_keys(files.paths):
        division = _Division(key, files)
        has_likelier_key = not all(usable.may_be_conditions for usable in usable_keys)
        if key.is_last_resort and (has_likelier_key or not division.goes_with_labels):
            continue
        # Beside the folders of three patients, the tiles' numbers may well make many groups, but they are no subjects.
        if not division.is_repeated or (too_few and not division.lies_within(too_few)):
            continue
        can_be_few = not will_split and bool(key.subject_kind) and len(division.sizes) > 1
        if (division.has_many_groups or can_be_few) and not division.merges_a_class(found_pairs):
            usable_keys.append(division)
        elif division.may_leak and not (usable_keys or too_few or key.is_last_resort):
            too_few = division

    if too_few and not any(_settles(usable.key, too_few.key) for usable in usable_keys):
        caveats.append(_caveat(too_few.key, too_few.sizes))
    if not usable_keys:
        return PathGroups(caveats=caveats)
    return _join_keys(_best_first(usable_keys), files, caveats)


def _settles(finer_key: PathKey, coarse_key: PathKey) -> bool:
    """Return whether grouping by a finer key leaves no reason for a caveat about a coarse one with few groups.

    It does if the coarse key may be a mere kind, such as a subtype's folder. Named subjects remain subjects, unless
    they only seemed few because each class numbers its own.
    """
    return not coarse_key.subject_kind or finer_key.subject_kind == coarse_key.subject_kind


def _data_gives_groups(examples: Sequence[Example]) -> bool:
    """Return whether the user or a table has given groups. A subject that is only one video's frames does not count."""
    file_by_subject: dict[str, str] = {}
    for example in examples:
        file = _FRAME_TIME.sub("", str(example))
        if example.group or (example.subject and file_by_subject.setdefault(example.subject, file) != file):
            return True
    return False


class _Files:
    """The files of some examples. A video is one file, however many frames it gave."""

    def __init__(self, examples: Sequence[Example]) -> None:
        self.paths: list[PicturePath] = []
        self.classes: list[str] = []
        self.roots: list[str] = []  # the folder that each path is relative to, which differs between splits
        self.index_by_example: list[int] = []

        index_by_file: dict[tuple[str, str], int] = {}
        for example in examples:
            root = str(example)[: -len(example.name)]
            path = _FRAME_TIME.sub("", example.name)
            if (root, path) not in index_by_file:
                index_by_file[root, path] = len(self.paths)
                self.paths.append(PicturePath(path.replace("\\", "/").casefold(), example.label, example.answer))
                self.classes.append(example.label)
                self.roots.append(root)
            self.index_by_example.append(index_by_file[root, path])

        self.class_sizes = Counter(self.classes)
        self.chance_of_same_answer = _share_of_equal_pairs([[file.answer for file in self.paths]])

    @property
    def numbering_restarts_in_each_split(self) -> bool:
        """Whether many paths recur under another root, as they do if each split is numbered from 1."""
        recurring_count = len(self.paths) - len({file.path for file in self.paths})
        return recurring_count > _RESTART_SHARE * len(self.paths)

    @property
    def names_restart_in_each_class(self) -> bool:
        """Whether most names recur in another class, so that the same number there means another subject."""
        names = [file.path.rpartition("/")[2] for file in self.paths]
        class_counts = Counter(name for name, _ in set(zip(names, self.classes, strict=True)))
        return sum(class_counts[name] > 1 for name in names) > len(names) / 2

    def pairs(self, values: Sequence[object]) -> list[Pair]:
        """Return the pairs of examples whose files have the same value."""
        return pairs_with_equal_keys(values[index] for index in self.index_by_example)


class _Division:
    """How one key divides the files, and whether that makes it a key to group by."""

    def __init__(self, key: PathKey, files: _Files) -> None:
        self.key = key
        self._files = files
        self.sizes = Counter(filter(None, key.values))  # the number of files with each value

    @cached_property
    def outsized_values(self) -> set[str]:
        """The values that take most of a class, unlike the other groups, as roses/2024/ may among patients' folders."""
        limit = _OUTSIZED_FACTOR * median(self.sizes.values())
        return {
            value
            for label, sizes in self._sizes_by_class.items()
            for value, size in sizes.items()
            if value and size > max(limit, self._files.class_sizes[label] / 2)
        }

    @cached_property
    def values(self) -> list[str]:
        """The value by which each file would be grouped, or ""."""
        return ["" if value in self.outsized_values else value for value in self.key.values]

    @property
    def is_repeated(self) -> bool:
        """Whether enough files share their value, in the whole data or in one class, and not just with their label."""
        scoped_values = list(zip(self.key.values, self.key.scopes, strict=True))
        counts = Counter(scoped_values)
        shared_by_class = defaultdict(list)
        for label, (value, scope) in zip(self._files.classes, scoped_values, strict=True):
            if value and counts[value, scope] > 1:
                shared_by_class[label].append(value)
        if not shared_by_class or self._only_repeats_answers:
            return False

        # Often only a rare class has been augmented.
        for label, values in shared_by_class.items():
            if len(set(values)) >= _MIN_GROUPS_PER_CLASS and len(values) > _MOST * self._files.class_sizes[label]:
                return True
        return sum(map(len, shared_by_class.values())) >= _MIN_SHARED * len(scoped_values)

    @property
    def has_many_groups(self) -> bool:
        """Whether the key makes enough groups to split by, and ones that could be subjects."""
        sizes = [size for value, size in self.sizes.items() if value not in self.outsized_values]
        group_count = len(sizes) + self.values.count("")
        if len(sizes) < 2 or group_count < _MIN_GROUPS:
            return False
        names_subjects = bool(self.key.subject_kind)
        if (names_subjects and not self.key.includes_class) or (self.goes_with_labels and self._has_numbers):
            return self._groups_per_class >= _MIN_SUBJECTS_PER_CLASS
        if self._groups_per_class < _MIN_GROUPS_PER_CLASS:
            return False
        return names_subjects or self.goes_with_labels or self._could_be_subjects(sizes)

    def _could_be_subjects(self, sizes: list[int]) -> bool:
        """Return whether groups of these sizes are worth keeping together, though they do not go with the labels."""
        # Words that many names begin with are usually those of the web sites that the pictures came from.
        if not (self.key.is_folder or self._has_numbers) or self.key.follows_number:
            return False
        # With fewer values than classes, each class has its own numbering, and a later key keeps those apart.
        if len(sizes) < max(_MIN_GROUPS, len(self._files.class_sizes)):
            return False
        if self.key.is_folder and self._are_telling_names:
            return True
        are_small = median(sizes) <= _SMALL_GROUP
        are_many = len(sizes) >= _MANY_GROUPS
        if self.key.is_name_end:  # A name more often ends in the number of a view or of a tile than in its subject.
            return are_small and are_many
        return are_small or are_many

    @property
    def may_leak(self) -> bool:
        """Whether a score would be in doubt if these groups lay on both sides of the split."""
        if self.key.subject_kind:
            return True
        if not self._are_telling_names or min(self._values_per_class, self._groups_per_class) < 2:
            return False
        # Words that recur below every class, such as "day" and "night", are more likely conditions than subjects.
        if self.key.is_below_class and self._has_numbers:
            return True
        return self.goes_with_labels and (self.key.is_folder or self._has_numbers)

    @property
    def may_be_conditions(self) -> bool:
        """Whether the values are folders of words that recur below the classes, as "flipped" and "blurred" do."""
        return self.key.is_folder and self.key.includes_class and not self._has_numbers

    @cached_property
    def goes_with_labels(self) -> bool:
        """Whether two files with one value have the same answer far more often than any two files do."""
        if self.key.includes_class:
            return False
        answers_by_value = defaultdict(list)
        for value, file in zip(self.key.values, self._files.paths, strict=True):
            if value:
                answers_by_value[value].append(file.answer)
        return _share_of_equal_pairs(answers_by_value.values()) > (1 + self._files.chance_of_same_answer) / 2

    def lies_within(self, other: "_Division") -> bool:
        """Return whether none of this key's groups is divided by the other key."""
        pairs = {(value, outer) for value, outer in zip(self.key.values, other.key.values, strict=True) if value}
        return len(pairs) == len(self.sizes)

    def merges_a_class(self, found_pairs: list[Pair]) -> bool:
        """Return whether the key and the found pairs together chain most of a class into a group, as neither does.

        That is the sign of a key that cuts across the objects, such as the number of an exposure or of a view.
        """
        if not found_pairs:
            return False
        key_pairs = self._files.pairs(self.values)
        merged_apart = self._merged_classes(found_pairs) | self._merged_classes(key_pairs)
        newly_merged = self._merged_classes(found_pairs + key_pairs) - merged_apart
        class_sizes = self._files.class_sizes
        return sum(class_sizes[label] for label in newly_merged) > class_sizes.total() / 4

    def _merged_classes(self, pairs: list[Pair]) -> set[str]:
        """Return the classes of which these pairs of examples join most into one group."""
        classes = [self._files.classes[index] for index in self._files.index_by_example]
        class_sizes = Counter(classes)
        merged_classes = set()
        for component in connected_components(len(classes), pairs):
            counts = Counter(classes[index] for index in component)
            merged_classes |= {label for label, count in counts.items() if count > _MOST * class_sizes[label]}
        return merged_classes

    @cached_property
    def _sizes_by_class(self) -> dict[str, Counter[str]]:
        """The number of files with each value, "" included, for each class in which some file has one."""
        sizes_by_class = defaultdict[str, Counter[str]](Counter)
        for label, value in zip(self._files.classes, self.key.values, strict=True):
            sizes_by_class[label][value] += 1
        return {label: sizes for label, sizes in sizes_by_class.items() if any(sizes)}

    @cached_property
    def _groups_per_class(self) -> float:
        """The number of groups in a typical class that the key touches. A file without a value is a group itself."""
        counts = []
        for sizes in self._sizes_by_class.values():
            if sizes.keys() & self.outsized_values:
                continue
            group_sizes = [size for value, size in sizes.items() if value]
            is_mostly_one_group = max(group_sizes) > _MOST * sizes.total()
            counts.append(1 if is_mostly_one_group else len(group_sizes) + sizes[""])
        return median(counts or [0])

    @property
    def _values_per_class(self) -> float:
        return median(len(sizes.keys() - {""}) for sizes in self._sizes_by_class.values())

    @cached_property
    def _are_telling_names(self) -> bool:
        """Whether the values are more than years, or names such as "part_1", by which data is merely filed."""
        names = {value.rpartition("/")[2] for value in self.sizes}
        return not all(is_generic_name(name) or _YEAR.fullmatch(name) for name in names)

    @cached_property
    def _has_numbers(self) -> bool:
        """Whether most of the files that have a value have one with a digit, as identifiers do."""
        numbered_count = sum(size for value, size in self.sizes.items() if has_digit(value.rpartition("/")[2]))
        return numbered_count > self.sizes.total() / 2

    @property
    def _only_repeats_answers(self) -> bool:
        """Whether each value is just another spelling of one answer, as a class's code is."""
        if self.key.subject_kind:
            return False
        pairs = {(value, file.answer) for value, file in zip(self.key.values, self._files.paths, strict=True)}
        if len(self._files.class_sizes) == 1 and len(pairs) > 1:
            # Each subject may well have a measurement of its own, so here the value has to spell the answer.
            return all(_spells_number(value, answer) for value, answer in pairs)
        return len(pairs) == len(set(self.key.values)) == len({answer for _, answer in pairs})


def _spells_number(value: str, answer: tuple[str, ...]) -> bool:
    """Return whether a value is a picture's measurement, perhaps with a unit, as "03" and "3,0 ppm" are for 3."""
    quantity = split_quantity(value)
    if quantity is None:
        return False
    try:
        return [float(quantity.number.replace(",", "."))] == list(map(float, answer))
    except ValueError:
        return False


def _best_first(keys: list[_Division]) -> list[_Division]:
    """Return the usable keys with the one to group by first. They are given in the order of `list_path_keys`."""
    if keys[0].key.subject_kind:
        return keys
    # In tile3_a17.png, the first key cuts across the subjects, which only the second goes with.
    best = next((key for key in keys if key.goes_with_labels), keys[0])
    widest = min((key for key in keys if best.lies_within(key)), key=lambda key: len(key.sizes))
    return [widest, *(key for key in keys if key is not widest)]


def _join_keys(keys: list[_Division], files: _Files, caveats: list[str]) -> PathGroups:
    """Group the files by the first key. Those that it gives no value are grouped by the later keys."""
    restarts = files.numbering_restarts_in_each_split
    groups: list[object] = [None] * len(files.paths)
    subject_by_file = {}
    for rank, division in enumerate(keys):
        is_part_of_name = not (division.key.is_folder or division.key.subject_kind)
        is_per_class = is_part_of_name and files.names_restart_in_each_class
        for index, value in enumerate(division.values):
            if not value or groups[index]:
                continue
            root = files.roots[index] if restarts else ""
            label = files.classes[index] if is_per_class else ""
            groups[index] = (rank, value, root, label)
            if not restarts and _is_lasting(value, division):
                subject_by_file[index] = value

    best = keys[0]
    if best.key.subject_kind and best.outsized_values:
        caveats.append(_caveat(best.key, best.outsized_values))
    values = [value for value, size in best.sizes.items() if size > 1 and value not in best.outsized_values]
    note = (
        f"Taking {best.key.description} as the group ({_quoted(values)}), which the split keeps whole; "
        "--no-find-groups undoes that, and --group-from gives other groups."
    )
    subjects = {example: subject_by_file.get(index, "") for example, index in enumerate(files.index_by_example)}
    return PathGroups(files.pairs(groups), subjects, [note], caveats)


def _is_lasting(value: str, division: _Division) -> bool:
    """Return whether a value would mean the same subject in another set of pictures."""
    if division.key.subject_kind in _LASTING_KINDS:
        return True
    return division.goes_with_labels and bool(_LONG_NUMBER.search(value))


def _caveat(key: PathKey, values: Iterable[str]) -> str:
    """Return the caveat for a key whose groups lie on both sides of the split."""
    return (
        f"Many pictures share {key.description} ({_quoted(values)}), but those make too few groups to split by. If "
        "each is one subject, the score is optimistic for new ones; add more subjects, or give --val."
    )


def _quoted(values: Iterable[str]) -> str:
    return short_list((f"'{value}'" for value in sorted(values)), 2)


def _share_of_equal_pairs(groups: Iterable[Sequence[object]]) -> float:
    """Return the share of the pairs within these groups whose two members are equal."""
    equal_count = 0
    pair_count = 0
    for group in groups:
        equal_count += sum(count * (count - 1) for count in Counter(group).values())
        pair_count += len(group) * (len(group) - 1)
    return equal_count / max(1, pair_count)
