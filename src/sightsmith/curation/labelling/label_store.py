"""The pictures under review, and what has been decided about each.

The table is the truth. It is read again whenever it has changed, and a decision counts once it is in the file.
"""

import os
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from sightsmith.curation.labelling.journal import Cells, Journal
from sightsmith.curation.labelling.listing import Item, Listing, check_count, id_of
from sightsmith.curation.labelling.memory import Memory
from sightsmith.curation.labelling.moves import content_of, find_moves
from sightsmith.curation.labelling.rows import NOTED, Decision, Rows
from sightsmith.curation.labelling.sheet import Overtaken, Sheet, stamp
from sightsmith.datasets.examples import Example
from sightsmith.datasets.sources.folders.tree import Tree
from sightsmith.datasets.sources.names import may_be_picture
from sightsmith.datasets.sources.tables.reading import LEFT_OUT
from sightsmith.support.console import warn
from sightsmith.support.errors import SightsmithError, require, some
from sightsmith.support.files import read_json, write_json

DIGITS = 9
_DIGEST_SECONDS = 0.5  # at a time; the rest are learnt with the features
_SLOW_SECONDS = 2
_T = TypeVar("_T")


class LabelStore:
    """Nothing is written before the first call of `decide`. `decisions` and `order` are replaced, never changed."""

    def __init__(self, file: Path, listing: Listing) -> None:
        self.file, self.listing, self.notes_file = file, listing, file.with_suffix(".review.json")
        self.items: dict[str, Item] = {}  # by id, also those that have gone since the start
        self.order: list[str] = []  # the ids of those that are there; ids are digests, so this order is random
        self.decisions: dict[str, Decision] = {}  # in the order in which they were made
        self.edited: set[str] = set()  # the pictures whose latest change was another program's
        self.replaced: set[str] = set()  # those whose files now have other content
        self.problems: list[str] = []
        self.notice: dict[str, Any] | None = None  # the latest thing that review did unasked
        self._writes, self._sound, self._rests_until = False, True, 0.0
        self._journal, self._trouble = Journal(), list[str]()
        self._located: dict[str, tuple[str, Item | None]] = {}
        self._added: dict[str, list[str]] = {}  # the rows that review has added since the start, as it wrote them
        self._spellings: dict[str, dict[Decision, Cells]] = defaultdict(dict)  # so that Undo restores them
        sheet = Sheet(file, listing.table_options)
        self.memory = Memory(file, afresh=sheet.new)
        listing.read(self.memory.folders.get(listing.home) == [], announce=True)
        self._rows = Rows(sheet, listing, self._located)
        self._rows.check()
        if listing.home not in self.memory.folders:
            self.memory.add(folders={listing.home: (classes := self._first_classes())})
            if not classes and listing.by_folders and any(item.example.label for item in listing.items.values()):
                listing.read(True, announce=False)
                self._rows = Rows(sheet, listing, self._located)
        self._take_up(self._rows, listed=True)

    def __getitem__(self, id: str) -> Decision:
        return self.decisions.get(id, Decision())

    def has(self, id: str) -> bool:
        """Whether that picture is still there."""
        return id in self.items and self.items[id].cell in self._rows.items

    @property
    def digits(self) -> list[str]:
        """The class of each digit key. A class keeps its place while it has no picture, for Undo may bring it back."""
        return list(self.memory.page.get("digits", []))

    def decide(self, changes: Mapping[str, tuple[Decision, Decision]]) -> list[str]:
        """Make each change from the first decision to the second. Returns the ids where the first no longer stood."""
        for decision in {now for _, now in changes.values()}:
            decision.check()
        self._writes = True
        return self._on_the_file(lambda: self._decide(changes))

    def refresh(self, folders: bool = False) -> None:
        """Take up what other programs have done to the table and, with `folders`, to the pictures."""
        began = time.monotonic()
        if listed := folders and began >= self._rests_until and self.listing.has_changed():
            self._located, self._trouble, self._sound = {}, [], False
            try:
                self.listing.read(self.memory.folders[self.listing.home] == [], announce=False)
            except SightsmithError as error:  # perhaps they are still being moved
                self._trouble = [str(error)]
        self._on_the_file(lambda: None)
        if listed and (took := time.monotonic() - began) > _SLOW_SECONDS:
            self._rests_until = began + 10 * took  # a large folder that keeps filling must leave time for keys

    def learn(self, examples: Iterable[tuple[Item, Example]]) -> None:
        """Keep the digests of pictures that have been checked, so as to know them under another name."""
        new = ((item, e.digest) for item, e in examples if item.cell not in self.memory.contents)
        self.memory.add(contents={i.cell: c for i, digest in new if (c := content_of(i.path, digest=digest))})

    def _on_the_file(self, work: Callable[[], _T], tries: int = 3) -> _T:
        """Do `work` on the table as it is now. After a failure, nothing that is in memory is trusted."""
        try:
            if not self._sound or stamp(self.file) != self._rows.sheet.stamp:
                self._read_again()
            if self._writes:
                self._save()
            return work()
        except BaseException as error:
            self._sound = False
            if isinstance(error, Overtaken) and tries:
                return self._on_the_file(work, tries - 1)
            raise

    def _read_again(self) -> None:
        sheet, earlier = Sheet(self.file, self.listing.table_options), self._rows.sheet
        require(
            earlier.new or not (sheet.new or (sheet.stamp != earlier.stamp and sheet.is_cut_from(earlier))),
            f"{self.file} is missing or only half saved; save or restore it, or run review again to take it as it is.",
        )
        rows = Rows(sheet, self.listing, self._located)
        rows.check()
        self._take_up(rows, listed=not self._sound)

    def _take_up(self, rows: Rows, listed: bool) -> None:
        """Make a reading of the table the state of the review. `listed` says that the files may have changed too."""
        notes = read_json(self.notes_file) if self.notes_file.exists() else {}
        require(isinstance(notes, dict), f"{self.notes_file} is damaged; restore it, or delete it.")
        self._saved_notes, self._notes, self._facts = notes, dict(notes), defaultdict[str, dict[str, Any]](dict)
        foreign, moves = rows.sheet.stamp != self._rows.sheet.stamp, self._follow_moves(rows, listed)
        check_count(len(rows.items))
        restored = self._write_back(rows, moves)
        step = self._take_data(rows, moves)
        read = {}
        for cell in dict.fromkeys([*self._notes, *rows.numbers]):
            note = self._notes.get(cell)
            decision = rows.decision(cell, note if note in NOTED else "")
            if note in NOTED and note != decision.source:
                del self._notes[cell]
            if decision.source and cell in rows.items:
                read[rows.items[cell].id] = decision
        items = {item.id: item for item in map(rows.item, rows.items)}
        self._digest(rows, [cell for cell in (*self._notes, *rows.numbers) if cell in rows.items])
        self._unsaved_step = {} if rows.sheet.new else step
        if self._writes:
            self._save(rows)

        self._journal.follow(moves)
        if foreign:
            self._journal.keep([*restored, *step])
        changed = {
            id for id in self.items.keys() & (read.keys() | self.decisions) if read.get(id) != self.decisions.get(id)
        }
        for id in changed:
            self._spellings.pop(id, None)
        # A row is review's own only if it was there at the last reading too, or has just been written.
        added = {moves.get(c, c): own for c, own in self._added.items() if c in self._rows.numbers or c in step}
        self._added = {cell: own for cell, own in added.items() if cell in rows.numbers}
        self.edited |= changed
        self.items |= items
        if len(items) != len(self.order) or not all(id in items for id in self.order):
            self.order = sorted(items)
        before = _classes(self.decisions)
        self._rows, self.decisions, self._sound = rows, read, True
        self.listing.watch({os.path.dirname(item.path) for _, item in self._located.values() if item})  # noqa: PTH120
        self._number_classes(before, {})
        self._report(rows, moves, restored)

    def _follow_moves(self, rows: Rows, listed: bool) -> dict[str, str]:
        """Give the rows and notes of pictures that were renamed or moved their new paths."""
        contents, items, changed = self.memory.contents, rows.items, set()
        for cell, item in items.items() if listed else ():
            if (known := contents.get(cell)) and (now := content_of(item.path, known)) and now != known:
                self._facts["contents"][cell] = now
                changed |= {cell} if now[0] != known[0] else set()
        self.replaced |= {items[cell].id for cell in changed}
        held = rows.numbers.keys() | self._notes.keys()
        marked = held | {cell for cell, label in self.memory.taken.items() if label}
        if not (lost := (marked - items.keys()) | (marked & changed)):
            return {}
        free = {cell: item.path for cell, item in items.items() if cell not in held or cell in changed}
        if not self.listing.by_folders:  # no folder was given, so look where they were
            free |= {c: path for c, path in self._near(lost).items() if c not in held}
        moves = find_moves(lost, {cell for cell in lost if self._notes.get(cell) == LEFT_OUT}, free, contents)
        while blocked := [old for old, new in moves.items() if new in held and new not in moves]:
            moves = {old: new for old, new in moves.items() if old not in blocked}
        rows.move(moves)
        self._notes |= {new: self._notes.pop(old) for old, new in moves.items() if old in self._notes}
        taken = {old: label for old in moves if (label := self.memory.taken.get(old))}
        self._facts["taken"] = dict.fromkeys(taken, "") | {moves[old]: label for old, label in taken.items()}
        for cell in set(moves.values()) - items.keys():
            items[cell] = Item(id_of(cell), cell, Example(cell, "", free[cell]), "train")
            self._located[cell] = cell, items[cell]
        return moves

    def _near(self, cells: Iterable[str]) -> dict[str, str]:
        """The files in and below the folders that these were in, or the one above where such a folder has gone."""
        homes = {(self.listing.base / cell).parent for cell in cells if cell in self.memory.contents}
        homes = {home if home.is_dir() else home.parent for home in homes}
        files = (file for home in homes if home.is_dir() for file, _ in Tree(home, depth=2).root.all_files())
        return {cell: file for file in files if may_be_picture(Path(file).name) and (cell := self.listing.cell(file))}

    def _write_back(self, rows: Rows, moves: dict[str, str]) -> dict[str, tuple[Decision, Decision]]:
        """Repeat the decisions that the program which saved the table had not seen."""
        unseen = [
            c for c in self._journal.unseen(lambda cell: rows.cells(moves.get(cell, cell))) if id_of(c) in self.items
        ]
        # One decision that is missing may as well have been deleted. It was, if the save has nothing else to say.
        if len(unseen) == 1 and not self._says_more(rows, unseen[0]):
            return {}
        restored = {}
        for old in unseen:
            if (cell := moves.get(old, old)) in rows.items:
                restored[cell] = rows.decision(cell), self[id_of(old)]
                self._put(rows, cell, self[id_of(old)])
        return restored

    def _says_more(self, rows: Rows, apart: str) -> bool:
        """Whether the table has a new title, or a new cell in the row of another picture."""

        def said(rows: Rows) -> set[tuple[str, str]]:
            others = ((cell, n) for cell, numbers in rows.numbers.items() if cell != apart for n in numbers)
            cells = {(cell, text) for cell, number in others for text in rows.sheet.rows[number] if text}
            return cells | {("", title) for title in rows.sheet.header if title}

        return bool(said(rows) - said(self._rows))

    def _first_classes(self) -> list[str]:
        """DATA's labels; or none, if the table shows that its pictures were labelled without them."""
        rows, labels = self._rows, {item.example.label for item in self.listing.items.values()} - {""}
        agreements = [
            decision.label in labels or (decision.source == "data" and cell in rows.items)
            for cell in rows.numbers
            if (cell not in rows.items or rows.items[cell].example.label) and (decision := rows.decision(cell)).label
        ]
        return sorted(labels) if any(agreements) or not agreements else []

    def _take_data(self, rows: Rows, moves: dict[str, str]) -> dict[str, tuple[Cells, Cells]]:
        """Write DATA's labels, each once, so that one that the user took away stays away."""
        listing, taken = self.listing, self.memory.taken | self._facts["taken"]
        fresh = [i for i in listing.items.values() if i.example.label and i.example.label != taken.get(i.cell)]
        if fresh and listing.by_folders:
            # A folder that came later is a class if the table has that class, or if it holds only new pictures.
            if classes := set(self.memory.folders[listing.home]):
                old = {item.example.label for item in fresh if item.cell in rows.numbers or taken.get(item.cell)}
                mixed = old - {rows.decision(cell).label for cell in rows.numbers}
                classes |= {item.example.label for item in fresh} - mixed
                self._facts["folders"][listing.home] = sorted(classes)
            fresh = [item for item in fresh if item.example.label in classes]
        new = [i for i in fresh if not (i.cell in rows.numbers or i.cell in self._notes or taken.get(i.cell))]
        rows.add_columns(list(listing.items.values()) if rows.sheet.new else new)
        if rows.sheet.new:
            rows.sheet.column("source")
        # Where DATA has changed its own label, so does a row that still repeats it.
        corrected = [i for i in fresh if rows.cells(i.cell) and rows.decision(i.cell) == (taken.get(i.cell), "data")]
        self._facts["taken"] |= {item.cell: item.example.label for item in fresh}
        return {i.cell: self._put(rows, i.cell, Decision(i.example.label, "data")) for i in new + corrected}

    def _decide(self, changes: Mapping[str, tuple[Decision, Decision]]) -> list[str]:
        def gist(decision: Decision) -> tuple[str, bool]:
            return decision.label, decision.source == LEFT_OUT

        rows, stale, step, made = self._rows, [], {}, {}
        for id, (was, now) in changes.items():
            cell = self.items[id].cell
            if not self.has(id) or gist(self[id]) not in (gist(was), gist(now)):
                stale.append(id)
            elif self[id] != now:
                self._spellings[id][self[id]] = rows.cells(cell)
                step[cell] = self._put(rows, cell, now, self._spellings[id].get(now, ()))
                made[id] = rows.decision(cell, self._notes.get(cell, ""))
        self._digest(rows, step)
        self._unsaved_step = step
        self._save()
        before, self.decisions = self.decisions, self.decisions | made
        for id in (id for id, decision in made.items() if not decision.source):
            del self.decisions[id]
        self.edited -= made.keys()
        self.problems = self._trouble + rows.problems(step)
        renamed = {
            before[id].label: now.label
            for id, now in made.items()
            if now.label and now.source == before.get(id, Decision()).source
        }
        self._number_classes(_classes(before), renamed)
        return stale

    def _put(self, rows: Rows, cell: str, now: Decision, spelling: Cells = ()) -> tuple[Cells, Cells]:
        """Returns its cells before and after. Review's own row goes with its label, unless the user wrote in it."""
        before = rows.cells(cell)
        if len(before) == 1 and not now.label and self._added.get(cell) == rows.other_cells(cell):
            rows.remove(cell)
        else:
            rows.put(cell, now, spelling)
        if not before and now.label:
            self._added[cell] = rows.other_cells(cell)
        if now.source == LEFT_OUT or (now.source in NOTED and rows.decision(cell) != now):
            self._notes[cell] = now.source
        else:
            self._notes.pop(cell, None)
        return before, rows.cells(cell)

    def _digest(self, rows: Rows, cells: Iterable[str]) -> None:
        end = time.monotonic() + _DIGEST_SECONDS
        for cell in (cell for cell in cells if cell not in self.memory.contents):
            if time.monotonic() > end:
                break
            if content := content_of(rows.items[cell].path):
                self._facts["contents"][cell] = content

    def _save(self, rows: Rows | None = None) -> None:
        """The table goes first, since what is beside it says what the table has had."""
        (rows or self._rows).sheet.save()
        if self._unsaved_step:
            self._journal.record(self._unsaved_step)
        if self._notes != self._saved_notes:
            write_json(self.notes_file, self._notes)
            self._saved_notes = dict(self._notes)
        self.memory.add(**self._facts)
        self._facts, self._unsaved_step = defaultdict(dict), {}
        self.memory.save()

    def _number_classes(self, before: set[str], renamed: Mapping[str, str]) -> None:
        """A class that is new takes the digit of the one that it was renamed from, or else a free one."""
        present, digits = _classes(self.decisions), self.digits
        for old, new in renamed.items():
            if old in digits and old not in present and new not in before and new not in digits:
                digits[digits.index(old)] = new
        spare = [place for place, name in enumerate(digits) if name not in present]
        for name in sorted(
            present - set(digits), key=lambda name: (len(name) * name.isdecimal(), name.casefold(), name)
        ):
            if len(digits) < DIGITS:
                digits.append(name)
            elif spare and name not in before:
                digits[spare.pop(0)] = name
        self.memory.add(page={"digits": digits})
        if self._writes:
            self.memory.save()

    def _report(self, rows: Rows, moves: dict[str, str], restored: dict[str, tuple[Decision, Decision]]) -> None:
        said, problems = [], self._trouble + rows.problems()
        if restored:
            said.append(
                f"{self.file.name} was saved without {len(restored):,} of your latest decisions, now written back. "
                "Open it again in your spreadsheet to see them."
            )
        if moved := [cell for cell in moves.values() if cell in rows.numbers or cell in self._notes]:
            said.append(f"The decisions of pictures that were renamed or moved have followed them: {some(moved, 3)}.")
        if said:
            changes = [{"id": id_of(cell), "was": was, "now": now} for cell, (was, now) in restored.items()]
            self.notice = {"id": str(time.time_ns()), "text": " ".join(said), "changes": changes}
        for sentence in said + [problem for problem in problems if problem not in self.problems]:
            warn(sentence)
        self.problems = problems


def _classes(decisions: Mapping[str, Decision]) -> set[str]:
    return {decision.label for decision in decisions.values()} - {""}
