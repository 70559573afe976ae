"""Following pictures whose files were renamed or moved, so that their rows and notes get the new paths.

A picture is *lost* if its path is on record, but its file is missing or now has other content. A *candidate* is a file
that a lost picture may have become. They are matched by their fingerprints, or by name if a picture has none.
"""

import posixpath
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from sightsmith.curation.labelling.editor import TableEditor
from sightsmith.curation.labelling.file_stamps import read_stamp
from sightsmith.curation.labelling.fingerprints import FileFingerprint, take_fingerprint
from sightsmith.curation.labelling.listing import Listing, ReviewItem, id_of
from sightsmith.datasets.examples import Example
from sightsmith.datasets.sources.folders.tree import Tree
from sightsmith.datasets.sources.names import may_be_picture
from sightsmith.datasets.sources.tables.table import LEFT_OUT


def follow_moves(
    editor: TableEditor, listing: Listing, replaced_paths: set[str], located: dict[str, tuple[str, ReviewItem | None]]
) -> dict[str, str]:
    """Give the rows and notes of moved pictures their new paths. Return the new path for each old one.

    `located` is the cache of the files that the table names outside the listing. A picture found there is added to it.
    """
    items = editor.rows.items
    fingerprints = editor.memory.fingerprints
    recorded_paths = set(editor.recorded_paths())
    # A picture whose row the user deleted is followed too, or DATA's label would be imported again at its new path.
    followed_paths = recorded_paths | {path for path, label in editor.memory.imported_labels.items() if label}
    lost_paths = {path for path in followed_paths if path not in items or path in replaced_paths}
    if not lost_paths:
        return {}

    candidates = {
        path: item.file for path, item in items.items() if path not in recorded_paths or path in replaced_paths
    }
    if not listing.labels_are_folder_names:
        # DATA may be only a table, with no folder whose files are listed, so look near where the pictures were.
        nearby_files = _files_near([path for path in lost_paths if path in fingerprints], listing)
        candidates |= {path: file for path, file in nearby_files.items() if path not in recorded_paths}

    left_out_paths = {path for path in lost_paths if editor.notes.get(path) == LEFT_OUT}
    moves = _match_by_content(lost_paths, left_out_paths, candidates, fingerprints)
    paths_without_fingerprint = [path for path in lost_paths if path not in fingerprints]
    if paths_without_fingerprint:
        moves |= _match_by_name(paths_without_fingerprint, candidates.keys() - set(moves.values()))
    moves = _without_collisions(moves, recorded_paths)

    _apply_moves(editor, moves)
    for path in set(moves.values()) - items.keys():
        items[path] = ReviewItem(id_of(path), path, Example(path, "", candidates[path]), "train")
        located[path] = path, items[path]
    return moves


def _files_near(paths: Iterable[str], listing: Listing) -> dict[str, str]:
    """Return by path the pictures in and below the folders of these paths. For a missing folder, its parent is used."""
    old_folders = {(listing.base / path).parent for path in paths}
    folders = {folder if folder.is_dir() else folder.parent for folder in old_folders}
    files = {}
    for folder in filter(Path.is_dir, sorted(folders)):
        for file, _ in Tree(folder, depth=2).root.all_files():
            if not may_be_picture(Path(file).name):
                continue
            if path := listing.table_path_of(file):
                files[path] = file
    return files


def _match_by_content(
    lost_paths: Collection[str],
    left_out_paths: Collection[str],
    candidates: Mapping[str, str],
    fingerprints: Mapping[str, FileFingerprint],
) -> dict[str, str]:
    """Return the new path of each lost picture that has the same bytes as a candidate. A candidate is used once."""
    lost = {path: fingerprints[path] for path in sorted(lost_paths) if path in fingerprints}
    if not lost:
        return {}
    sizes = {fingerprint.size for fingerprint in lost.values()}
    candidates_by_digest = _group_by_digest(candidates, sizes, fingerprints)

    moves = {}
    # Among identical files, the one with the same name is matched first.
    for needs_same_name in (True, False):
        for old_path, fingerprint in lost.items():
            if old_path in moves:
                continue
            for new_path in candidates_by_digest[fingerprint.digest]:
                if needs_same_name and posixpath.basename(new_path) != posixpath.basename(old_path):
                    continue
                # Deleting a copy that was left out says nothing about the copy that stays.
                if old_path in left_out_paths and _is_separate_copy(fingerprints.get(new_path), fingerprint):
                    continue
                moves[old_path] = new_path
                candidates_by_digest[fingerprint.digest].remove(new_path)
                break
    return moves


def _group_by_digest(
    candidates: Mapping[str, str], sizes: set[int], fingerprints: Mapping[str, FileFingerprint]
) -> defaultdict[str, list[str]]:
    """Return the candidates' paths by digest. Only files of these sizes are read, since no other can match."""
    paths_by_digest = defaultdict(list)
    for path, file in candidates.items():
        file_stamp = read_stamp(file)
        if not file_stamp or file_stamp.size not in sizes:
            continue
        if fingerprint := take_fingerprint(file, fingerprints.get(path)):
            paths_by_digest[fingerprint.digest].append(path)
    return paths_by_digest


def _is_separate_copy(candidate: FileFingerprint | None, lost: FileFingerprint) -> bool:
    """Return whether a candidate was already on record as another file with the lost picture's bytes."""
    return candidate is not None and candidate.digest == lost.digest and candidate.stamp != lost.stamp


def _match_by_name(lost_paths: Collection[str], candidate_paths: Collection[str]) -> dict[str, str]:
    """Return the new path of each lost picture that has been sorted into a folder below its old one.

    Its file's name must be unique both among the lost pictures and among the candidates.
    """
    name_counts = Counter(posixpath.basename(path) for path in [*lost_paths, *candidate_paths])
    candidate_by_name = {posixpath.basename(path): path for path in candidate_paths}
    moves = {}
    for old_path in lost_paths:
        name = posixpath.basename(old_path)
        old_folder = old_path.removesuffix(name)
        new_path = candidate_by_name.get(name)
        if new_path and name_counts[name] == 2 and new_path.startswith(old_folder):
            moves[old_path] = new_path
    return moves


def _without_collisions(moves: dict[str, str], recorded_paths: set[str]) -> dict[str, str]:
    """Return the moves without those onto a path that keeps a row or a note of its own.

    Dropping a move leaves its old path occupied, which may block another, so this repeats until none is blocked.
    """
    while blocked := {old for old, new in moves.items() if new in recorded_paths and new not in moves}:
        moves = {old: new for old, new in moves.items() if old not in blocked}
    return moves


def _apply_moves(editor: TableEditor, moves: dict[str, str]) -> None:
    """Change the paths in the rows, in the notes, and in the record of the labels that have been imported."""
    editor.rows.move(moves)

    # All the old paths are cleared first, since two pictures may have swapped their names.
    moved_notes = {new: editor.notes.pop(old) for old, new in moves.items() if old in editor.notes}
    editor.notes.update(moved_notes)

    imported_labels = editor.memory.imported_labels
    imported_paths = [old for old in moves if imported_labels.get(old)]
    editor.pending.imported_labels |= dict.fromkeys(imported_paths, "")
    editor.pending.imported_labels |= {moves[old]: imported_labels[old] for old in imported_paths}
