"""Telling the user what review has changed in the table unasked, with a way to reverse it."""

import time
from collections.abc import Mapping, Sequence
from typing import Any

from sightsmith.curation.labelling.listing import id_of
from sightsmith.curation.labelling.picture_rows import DecisionPair
from sightsmith.support.errors import short_list


def make_notice(
    table_name: str,
    restorations: Mapping[str, DecisionPair],
    withdrawals: Mapping[str, DecisionPair],
    moved_paths: Sequence[str],
) -> dict[str, Any] | None:
    """Return a notice for the page, or None if there is nothing to tell. Its `button` reverses its `changes`."""
    sentences = []
    if restorations:
        sentences.append(
            f"{table_name} was saved without {len(restorations):,} of your latest decisions, now written back. "
            "Open it again in your spreadsheet to see them."
        )
    if withdrawals:
        sentences.append(f"These files now hold other pictures, so they count as new: {short_list(withdrawals, 3)}.")
    if moved_paths:
        names = short_list(moved_paths, 3)
        sentences.append(f"The decisions of pictures that were renamed or moved have followed them: {names}.")
    if not sentences:
        return None

    changes = restorations or withdrawals
    return {
        "id": str(time.time_ns()),
        "text": " ".join(sentences),
        "changes": [{"id": id_of(path), "was": was, "now": now} for path, (was, now) in changes.items()],
        "button": "I meant to delete them" if restorations else "Put their decisions back",
    }
