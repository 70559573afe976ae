"""Settling a picture's label from the rows of several annotators, which are votes.

A class needs more votes than any other. Where a picture can have several labels, each needs more than half of the
votes. A picture on which the votes are tied is left out. Measurements are not settled here, since their median can be
taken only once they have been read as numbers.
"""

from collections import Counter
from collections.abc import Collection, Sequence
from itertools import chain

Vote = frozenset[str]  # the labels that one annotator gave one picture


def majority_labels(votes: Collection[Vote], is_multilabel: bool) -> set[str] | None:
    """Return the labels that win the vote on one picture, or None if it is tied."""
    counts = Counter(chain.from_iterable(votes))
    if is_multilabel:
        if any(2 * count == len(votes) for count in counts.values()):
            return None
        return {label for label, count in counts.items() if 2 * count > len(votes)}

    most_votes = max(counts.values())
    winners = {label for label, count in counts.items() if count == most_votes}
    return winners if len(winners) == 1 else None


def agreement_note(votes_by_picture: Sequence[Collection[Vote]], header: str, rule: str, tied_count: int) -> str:
    """Return the sentences that say how the votes were settled, and how often the annotators agreed.

    Each of these pictures has at least two votes. `header` is that of the annotators' column.
    """
    unanimous_count = sum(len(set(votes)) == 1 for votes in votes_by_picture)
    share = unanimous_count / len(votes_by_picture)
    note = (
        f"Taking the rows of each '{header}' as votes, and their {rule} as the label. They all agreed on "
        f"{share:.0%} of the pictures with several votes ({unanimous_count:,} of {len(votes_by_picture):,})."
    )
    if tied_count:
        note += f" The vote is tied on {tied_count:,}, so those are left out."
    return note
