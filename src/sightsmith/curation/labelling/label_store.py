"""The pictures under review, and what has been decided about each.

The table on disk is the truth, and the user may edit it at any time. So the store reads it again whenever it has
changed, and a decision counts only once it is in the file. This package's `__init__.py` maps the modules that help.
"""

import os
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Container, Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar, cast

from sightsmith.curation.labelling.data_labels import find_initial_classes, import_data_labels
from sightsmith.curation.labelling.digit_keys import assign_digit_keys
from sightsmith.curation.labelling.editable_table import EditableTable, WriteConflict
from sightsmith.curation.labelling.editor import TableEditor
from sightsmith.curation.labelling.file_stamps import read_stamp
from sightsmith.curation.labelling.fingerprints import appearance_of, read_appearance, take_fingerprint
from sightsmith.curation.labelling.journal import DecisionCells, Journal
from sightsmith.curation.labelling.listing import Listing, ReviewItem, check_picture_count, id_of
from sightsmith.curation.labelling.memory import ReviewMemory
from sightsmith.curation.labelling.moves import follow_moves
from sightsmith.curation.labelling.notices import make_notice
from sightsmith.curation.labelling.picture_rows import DecisionPair, LabelDecision, PictureRows
from sightsmith.curation.labelling.replacements import FileWatch, find_replaced_files, withdraw_decisions
from sightsmith.curation.labelling.write_back import write_back_decisions
from sightsmith.datasets.class_list import ClassList, name_as_words
from sightsmith.datasets.examples import Example
from sightsmith.datasets.sources.tables.source_column import SOURCE_HEADER, notes_file
from sightsmith.datasets.sources.tables.table import LEFT_OUT, LabelSource
from sightsmith.support.console import say, warn
from sightsmith.support.errors import SightsmithError, require, short_list
from sightsmith.support.spelling import match_spellings

_RETRIES = 3  # A write is repeated this often if another program saves the table in the middle of it.
# After a listing of the folders that took more than these seconds, the next one waits for this factor times as long.
# Otherwise a large folder that keeps filling would leave no time for the user's keys.
_SLOW_LISTING_SECONDS = 2
_LISTING_PAUSE_FACTOR = 10

_T = TypeVar("_T")


class LabelStore:
    """The decision about each picture, by id, kept in step with the table and with the folders.

    It changes neither the table nor its notes before the first call of `decide`. It is not thread-safe, but `decisions`
    and `order` are replaced rather than changed, so another thread may go on using those that it has.
    """

    def __init__(self, file: Path, listing: Listing, classes: ClassList = ()) -> None:
        """Read the table and the folders. Any `classes` take the place of those that an earlier review was given."""
        self.file = file
        self.listing = listing
        self.notes_file = notes_file(file)

        self.items: dict[str, ReviewItem] = {}  # every picture since the command began, also those that have gone
        self.order: list[str] = []  # the sorted ids of the pictures that are there; ids are hashes, so this is random
        self.decisions: dict[str, LabelDecision] = {}  # in the order in which they were made
        self.externally_edited: set[str] = set()  # the pictures whose latest change was another program's
        self.external_edit_count = 0  # It goes up whenever decisions change other than through `decide`.
        self.replaced: set[str] = set()  # the pictures whose files have new content; the feature worker empties it
        self.problems: list[str] = []  # sentences about rows or folders that cannot be used
        self.notice: dict[str, Any] | None = None  # the latest change that review made unasked, for the page to show

        self._may_write = False
        self._must_reread = False  # even if the table is unchanged: after a failure, or a new listing of the folders
        self._next_listing_time = 0.0
        self._listing_problems: list[str] = []
        self._located: dict[str, tuple[str, ReviewItem | None]] = {}  # a cache of the files that unlisted paths name
        # The text that a picture's cells had under each of its earlier decisions, so that Undo restores it exactly.
        self._spellings: dict[str, dict[LabelDecision, DecisionCells]] = defaultdict(dict)

        table = EditableTable(file, listing.table_options)
        self.memory = ReviewMemory(file, is_table_new=table.is_new)
        if classes:
            self.memory.set_listed_classes(classes)
        if table.source_header != SOURCE_HEADER:
            self.memory.add_own_column(SOURCE_HEADER)
        self._file_watch = FileWatch(self.memory)
        rows = self._list_pictures_at_start(table)
        self._editor = TableEditor(rows, self.notes_file, self.memory, Journal(), added_rows={})
        self._load(self._editor, check_files=True)

    def __getitem__(self, id: str) -> LabelDecision:
        return self.decisions.get(id, LabelDecision())

    def has(self, id: str) -> bool:
        """Return whether a picture is still there."""
        return id in self.items and self.items[id].path in self._editor.rows.items

    def classes(self) -> set[str]:
        """Return the labels that are in use."""
        return _classes_of(self.decisions)

    def listed_classes(self) -> ClassList:
        """Return the classes of `--classes`, each under the name that it has now, and spelt as the table spells it."""
        descriptions = dict(self.memory.listed_classes)
        if not descriptions:
            return ()
        labels = self.classes()
        spellings = _match_names(descriptions, labels)
        classes: dict[str, str] = {}
        for listed_name, description in descriptions.items():
            name = self.memory.current_name(spellings[listed_name], labels)
            # A class that another was merged into keeps its own description.
            classes.setdefault(name, descriptions.get(name, description))
        return tuple(classes.items())

    def offered_classes(self) -> set[str]:
        """Return the labels that are in use, and the listed classes, which need no picture."""
        return self.classes() | {name for name, _ in self.listed_classes()}

    def decide(self, changes: Mapping[str, DecisionPair], all_or_none: bool = False) -> list[str]:
        """Save changes, each given as the decision that the caller last saw and the new one.

        Return the ids whose changes were stale and so not made: the picture has gone, or was decided otherwise since.
        With `all_or_none`, one stale change makes the others stale too.
        """
        for decision in {new for _, new in changes.values()}:
            decision.check()
        self._may_write = True
        # New content that is noticed only later would cost these pictures their new decisions.
        if any(self._file_watch.has_changed(self.items[id]) for id in changes):
            self._must_reread = True
        return self._with_current_table(lambda: self._apply_changes(changes, all_or_none))

    def refresh(self, folders: bool = False) -> None:
        """Take in what other programs have done to the table and, with `folders`, to the pictures' folders."""
        start_time = time.monotonic()
        must_list = folders and start_time >= self._next_listing_time and self.listing.has_changed()
        if must_list:
            self._list_pictures_again()
        elif folders and self._file_watch.finds_a_change(self._editor.rows.items.values()):
            self._must_reread = True
        self._with_current_table(lambda: None)

        seconds = time.monotonic() - start_time
        if must_list and seconds > _SLOW_LISTING_SECONDS:
            self._next_listing_time = start_time + _LISTING_PAUSE_FACTOR * seconds

    def record_fingerprints(self, pictures: Iterable[tuple[ReviewItem, Example]]) -> None:
        """Record the fingerprints of pictures from their checked examples, so as to recognise them later."""
        fingerprints = {}
        for item, example in pictures:
            fingerprint = self.memory.fingerprints.get(item.path) or take_fingerprint(item.file, digest=example.digest)
            if not fingerprint:
                continue
            if example.thumbnail and not fingerprint.appearance and example.digest.hex().startswith(fingerprint.digest):
                # An appearance is that of the whole picture, since the next review may have another region.
                appearance = read_appearance(item.file) if example.region else appearance_of(example.thumbnail)
                fingerprint = fingerprint._replace(appearance=appearance)
            fingerprints[item.path] = fingerprint
        self.memory.add_fingerprints(fingerprints)

    # Listing the folders

    def _list_pictures_at_start(self, table: EditableTable) -> PictureRows:
        """List the pictures and return the table's rows. For new DATA, decide whether its folders are classes."""
        listing = self.listing
        other_folders = self._rule_out_unlisted_folders()
        listing.read(ignore_folder_names=self._has_no_class_folders(), announce=True)
        if other_folders and listing.labels_are_folder_names:
            say(f"The folders {short_list(sorted(other_folders), 3)} are not in --classes, so they give no labels.")
        rows = PictureRows(table, listing, self._located)
        rows.check()
        if listing.data_key in self.memory.class_folders:
            return rows

        classes = find_initial_classes(rows, listing)
        self.memory.add_class_folders({listing.data_key: classes})
        if (
            not classes
            and listing.labels_are_folder_names
            and any(item.example.label for item in listing.items.values())
        ):
            listing.read(ignore_folder_names=True, announce=False)
            rows = PictureRows(table, listing, self._located)
        return rows

    def _rule_out_unlisted_folders(self) -> set[str]:
        """Settle that new DATA has no class folders if none is named as a listed class, and then return their names."""
        listed_names = dict(self.memory.listed_classes)
        if not listed_names or self.listing.data_key in self.memory.class_folders:
            return set()
        folders = self.listing.subfolder_names()
        if not folders or not folders.isdisjoint(_match_names(listed_names, folders).values()):
            return set()
        self.memory.add_class_folders({self.listing.data_key: []})
        return folders

    def _list_pictures_again(self) -> None:
        """List the pictures anew. A failure is only shown as a problem, since files may still be on the move."""
        self._located = {}
        self._listing_problems = []
        self._must_reread = True
        try:
            self.listing.read(ignore_folder_names=self._has_no_class_folders(), announce=False)
        except SightsmithError as error:
            self._listing_problems = [str(error)]

    def _has_no_class_folders(self) -> bool:
        """Return whether it has been settled that none of DATA's folders are classes."""
        return self.memory.class_folders.get(self.listing.data_key) == []

    # Reading the table

    def _with_current_table(self, action: Callable[[], _T], retries: int = _RETRIES) -> _T:
        """Bring the store up to date with the table on disk, and then run `action`."""
        try:
            if self._must_reread or read_stamp(self.file) != self._editor.rows.table.stamp:
                self._reread_table()
            if self._may_write:
                self._editor.save()
            return action()
        except BaseException as error:
            # The editor may now hold changes that never reached the file.
            self._must_reread = True
            if isinstance(error, WriteConflict) and retries:
                return self._with_current_table(action, retries - 1)
            raise

    def _reread_table(self) -> None:
        """Read the table again, unless it seems that another program has not finished saving it."""
        earlier = self._editor
        earlier_table = earlier.rows.table
        table = EditableTable(self.file, self.listing.table_options)
        if not earlier_table.is_new:
            is_incomplete = table.is_new or (
                table.stamp != earlier_table.stamp and table.is_truncated_version_of(earlier_table)
            )
            require(
                not is_incomplete,
                f"{self.file} is missing or only half saved; save or restore it, or run review again to take it as "
                "it is.",
            )

        rows = PictureRows(table, self.listing, self._located)
        rows.check()
        editor = TableEditor(rows, self.notes_file, self.memory, earlier.journal, earlier.added_rows)
        self._load(editor, check_files=self._must_reread)

    def _load(self, editor: TableEditor, check_files: bool) -> None:
        """Bring a new reading of the table up to date, save it, and make it the store's state.

        With `check_files`, the pictures' files are checked for new content too.
        """
        rows = editor.rows
        earlier_rows = self._editor.rows
        was_saved_elsewhere = rows.table.stamp != earlier_rows.table.stamp

        replaced_paths = find_replaced_files(editor) if check_files else set()
        self.replaced |= {rows.items[path].id for path in replaced_paths}
        moves = follow_moves(editor, self.listing, replaced_paths, self._located)
        check_picture_count(len(rows.items))
        restorations = write_back_decisions(editor, earlier_rows, moves, self.items, self.decisions)
        withdrawals = withdraw_decisions(editor, self._editor, replaced_paths, moves)
        imports = import_data_labels(editor, self.listing)
        decisions = _read_decisions(editor)
        editor.drop_overruled_notes()
        editor.fingerprint_files(path for path in editor.recorded_paths() if path in rows.items)

        # No spreadsheet can have an earlier version of a new table open, so its first rows need no journal.
        editor.pending.changes = {} if rows.table.is_new else withdrawals | imports
        if self._may_write:
            editor.save()

        editor.journal.follow_moves(moves)
        if was_saved_elsewhere:
            # The other program still lacks what review has just written, and may save again.
            editor.journal.keep_only([*restorations, *withdrawals, *imports])
        editor.update_added_rows(earlier_rows, moves, imports)

        # Withdrawn decisions are offered again at each start, as the user may not have seen the page since.
        must_offer_withdrawn = bool(withdrawals) or not self.items
        self._adopt(editor, decisions)
        self._report(moves, restorations, self._find_withdrawn(withdrawals) if must_offer_withdrawn else {})

    def _adopt(self, editor: TableEditor, decisions: dict[str, LabelDecision]) -> None:
        """Replace the store's pictures and decisions with those of a reading that is up to date."""
        rows = editor.rows
        items = {item.id: item for item in map(rows.item, rows.items)}

        for id in self.items.keys() & (decisions.keys() | self.decisions.keys()):
            if decisions.get(id) != self.decisions.get(id):
                self.externally_edited.add(id)
                self.external_edit_count += 1
                self._spellings.pop(id, None)

        self.items |= items
        # Others notice new or missing pictures by the identity of this list, so it is replaced only then.
        if items.keys() != set(self.order):
            self.order = sorted(items)
        earlier_decisions = self.decisions
        self.decisions = decisions
        self._editor = editor
        self._must_reread = False

        self.listing.watch({os.path.dirname(item.file) for _, item in self._located.values() if item})  # noqa: PTH120
        self._update_digit_keys(earlier_decisions, renames={})

    def _find_withdrawn(self, latest_paths: Container[str]) -> dict[str, DecisionPair]:
        """Return by path the withdrawals of this reading, and the earlier ones whose pictures are still undecided."""
        withdrawn = {}
        for path, (label, source) in self.memory.withdrawn_decisions.items():
            id = id_of(path)
            if self.has(id) and (path in latest_paths or not self[id].source):
                withdrawn[path] = LabelDecision(label, cast(LabelSource, source)), self[id]
        return withdrawn

    def _report(
        self, moves: dict[str, str], restorations: Mapping[str, DecisionPair], withdrawals: Mapping[str, DecisionPair]
    ) -> None:
        """Tell the page and the terminal what review has changed unasked, and of any new problems."""
        moved_paths = [path for path in moves.values() if self._editor.is_recorded(path)]
        if notice := make_notice(self.file.name, restorations, withdrawals, moved_paths):
            self.notice = notice
            warn(notice["text"])

        problems = self._listing_problems + self._editor.rows.problems()
        for problem in problems:
            if problem not in self.problems:
                warn(problem)
        self.problems = problems

    # Writing decisions

    def _apply_changes(self, changes: Mapping[str, DecisionPair], all_or_none: bool) -> list[str]:
        """Write and save the changes that are not stale, and return the ids of those that are."""
        stale_ids = [id for id, (seen, new) in changes.items() if not self.has(id) or _is_stale(self[id], seen, new)]
        if stale_ids and all_or_none:
            return list(changes)

        editor = self._editor
        skipped_ids = set(stale_ids)
        written: dict[str, LabelDecision] = {}  # by id, as the table now gives them
        for id, (_, new) in changes.items():
            path = self.items[id].path
            current = self[id]
            if id not in skipped_ids and current != new:
                spellings = self._spellings[id]
                spellings[current] = editor.rows.decision_cells(path)
                editor.pending.changes[path] = editor.set_decision(path, new, spellings.get(new, ()))
                written[id] = editor.decision(path)
        changed_paths = list(editor.pending.changes)
        editor.fingerprint_files(changed_paths)
        editor.save()

        earlier_decisions = self.decisions
        decisions = earlier_decisions | written
        for id, decision in written.items():
            if not decision.source:
                del decisions[id]
        self.decisions = decisions
        self.externally_edited -= written.keys()
        self.problems = self._listing_problems + editor.rows.problems(changed_paths)
        self._update_digit_keys(earlier_decisions, _find_renames(earlier_decisions, written))
        return stale_ids

    def _update_digit_keys(self, earlier_decisions: Mapping[str, LabelDecision], renames: Mapping[str, str]) -> None:
        """Give digit keys to the classes that lack one, and remember them for the next run of the command."""
        listed = [name for name, _ in self.listed_classes()]
        classes = self.classes().union(listed)
        earlier_classes = _classes_of(earlier_decisions)
        digit_classes = assign_digit_keys(self.memory.digit_classes, classes, earlier_classes, renames, listed)
        self.memory.set_digit_classes(digit_classes)
        if self._may_write:
            self.memory.save()


def _match_names(listed_names: Collection[str], known: Collection[str]) -> dict[str, str]:
    """Return for each listed name the known one with the same spelling or the same words, or else the name itself."""
    matches = match_spellings(listed_names, known)
    unmatched_by_words = {name_as_words(name): name for name in sorted(set(known) - set(matches.values()))}
    for name, match in matches.items():
        if match not in known:
            matches[name] = unmatched_by_words.pop(name_as_words(name), name)
    return matches


def _read_decisions(editor: TableEditor) -> dict[str, LabelDecision]:
    """Return by id the decisions that the notes and the rows give, for the pictures that are there."""
    decisions = {}
    for path in editor.recorded_paths():
        item = editor.rows.items.get(path)
        decision = editor.decision(path)
        if item and decision.source:
            decisions[item.id] = decision
    return decisions


def _is_stale(current: LabelDecision, seen: LabelDecision, new: LabelDecision) -> bool:
    """Return whether a change would overrule a decision that its maker has not seen."""
    if _outcome(current) == _outcome(new):
        return False
    # To keep a picture as it is changes nothing for training, but it is a decision all the same.
    was_kept_since = current.source == "checked" and seen.source != "checked"
    return was_kept_since or _outcome(current) != _outcome(seen)


def _outcome(decision: LabelDecision) -> tuple[str, bool]:
    """Return what a decision means for training: its label, and whether the picture is left out."""
    return decision.label, decision.source == LEFT_OUT


def _find_renames(
    earlier_decisions: Mapping[str, LabelDecision], written: Mapping[str, LabelDecision]
) -> dict[str, str]:
    """Return the new label for each old one. Renaming a class is told by its pictures keeping their sources."""
    renames = {}
    for id, decision in written.items():
        earlier = earlier_decisions.get(id)
        if earlier and decision.label and decision.source == earlier.source:
            renames[earlier.label] = decision.label
    return renames


def _classes_of(decisions: Mapping[str, LabelDecision]) -> set[str]:
    return {decision.label for decision in decisions.values()} - {""}
