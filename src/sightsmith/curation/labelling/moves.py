"""Where a picture has gone when its file was renamed or moved."""

import posixpath
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from typing import Any

from sightsmith.curation.labelling.sheet import stamp
from sightsmith.datasets.examples import Example
from sightsmith.datasets.grouping.signatures import content_digest

Content = list[Any]  # a digest, then the file's stamp


def content_of(path: str, known: Content | None = None, digest: bytes = b"") -> Content | None:
    """The file is read only if its digest is neither given nor `known` for it as it is now."""
    if not (now := stamp(path)):
        return None
    if known and tuple(known[1:]) == now:
        return known
    try:
        return [content_digest(Example("", "", path, digest=digest))[:12].hex(), *now]
    except OSError:
        return None


def find_moves(
    lost: Collection[str], left_out: Collection[str], free: Mapping[str, str], contents: Mapping[str, Content]
) -> dict[str, str]:
    """The new path of each lost picture that is among the `free` files. Paths are as the table writes them."""
    sizes = {contents[cell][1] for cell in lost if cell in contents}
    by_digest = defaultdict(list)
    for cell, path in free.items() if sizes else ():
        if (now := stamp(path)) and now[0] in sizes and (content := content_of(path, contents.get(cell))):
            by_digest[content[0]].append(cell)
    moves = {}
    for same_name in (True, False):  # among copies, the name decides
        for cell in sorted(cell for cell in lost if cell in contents and cell not in moves):
            digest = contents[cell][0]
            for new in by_digest[digest]:
                # Deleting a copy that was left out says nothing about the one that stays.
                twin = cell in left_out and contents.get(new, [""])[0] == digest and _is_other(contents, cell, new)
                if not twin and (not same_name or posixpath.basename(new) == posixpath.basename(cell)):
                    moves[cell] = new
                    by_digest[digest].remove(new)
                    break
    unknown = [cell for cell in lost if cell not in contents]
    return moves | (_sorted_below(unknown, free.keys() - set(moves.values())) if unknown else {})


def _is_other(contents: Mapping[str, Content], first: str, second: str) -> bool:
    return contents[first][1:] != contents[second][1:]


def _sorted_below(lost: Collection[str], free: Collection[str]) -> dict[str, str]:
    """For pictures whose content was never seen: the only file of that name, in a folder below the old one."""
    names = Counter(map(posixpath.basename, [*lost, *free]))
    by_name = {name: cell for cell in free if names[name := posixpath.basename(cell)] == 2}
    found = {cell: by_name.get(posixpath.basename(cell), "") for cell in lost}
    return {old: new for old, new in found.items() if new and new.startswith(old[: old.rfind("/") + 1])}
