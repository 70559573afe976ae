"""Deciding which pictures a run validates on.

The first of these that applies gives the validation pictures:

1. A resumed run that drew its own split takes those that it recorded.
2. A fold of a cross-validation takes its part of the training pictures.
3. The user's own validation pictures are taken as they are. Any other sources of DATA add a share of theirs, which is
   drawn by the next two rules.
4. A run whose starting weights or teacher come from an earlier run holds out pictures that those have not learnt.
5. Any other run draws a stratified sample of whole groups.

`splitting` has the methods that draw the folds and the samples.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

from sightsmith.datasets.examples import Example
from sightsmith.datasets.grouping.signatures import short_digest
from sightsmith.datasets.options import SplitOptions
from sightsmith.datasets.sources.pictures import ListedPictures, Pictures

# A function that returns the side of the split that each example had in earlier runs: "train", "val", "learnt val" for
# a validation picture that the network has been trained on as well, or "" for a picture that is new.
FindSides = Callable[[Sequence[Example]], list[str]]

# A split that respects the earlier sides is good enough if it holds out this many pictures, or this share of those that
# a fresh split would.
_ENOUGH_VAL_PICTURES = 20
_ENOUGH_VAL_SHARE = 0.25


@dataclass(frozen=True, kw_only=True)
class SplitHistory:
    """What earlier work says about a run's split. The defaults are those of a new run that builds on no other."""

    # The short digests of the validation pictures that a resumed run has recorded.
    recorded_val_digests: frozenset[str] = frozenset()
    # Whether a resumed run began on a stream. It has to go on with one, because its split is recorded by position.
    began_on_stream: bool = False
    # The function that gives each picture's side in the runs that made the starting weights or the teacher.
    find_earlier_sides: FindSides | None = None


def choose_split(
    train: Pictures,
    val: Pictures | None,
    options: SplitOptions,
    history: SplitHistory,
    undivided: Collection[Example] = (),
) -> tuple[Pictures, Pictures]:
    """Return a run's training and validation pictures. `val` is None if the user gave no validation pictures.

    `undivided` are the training pictures of sources that have no splits, beside a source that gave `val`.
    """
    seed = options.seed if options.split_seed is None else options.split_seed
    if val and undivided:
        train, val = _add_share_of(undivided, train.as_listed(), val.as_listed(), history, seed)
    train, val = _hold_out(train, val, options, history, seed)
    if options.share < 1:
        train = train.as_listed().subsample(options.share, seed)
    return train, val


def _hold_out(
    train: Pictures, val: Pictures | None, options: SplitOptions, history: SplitHistory, seed: int
) -> tuple[Pictures, Pictures]:
    """Return the training and the validation pictures by the first of the module's five rules that applies."""
    fold_split = None
    if options.folds:
        # A fold is drawn even for the final model, which needs none, so that too many are refused before any training.
        fold_split = train.as_listed().fold(options.fold or 0, options.folds, seed)

    if history.recorded_val_digests and val is None and train.random_access:
        digests = history.recorded_val_digests
        recorded_examples = {example for example in train.in_order() if short_digest(example) in digests}
        if recorded_examples:
            return train.as_listed().partition(recorded_examples)
    if fold_split and options.fold is not None:
        return fold_split
    if val is not None:
        return train, val
    if history.find_earlier_sides and train.random_access:
        return _split_by_earlier_sides(train.as_listed(), history.find_earlier_sides, seed)
    return train.split(seed)


def _add_share_of(
    undivided: Collection[Example], train: ListedPictures, val: ListedPictures, history: SplitHistory, seed: int
) -> tuple[Pictures, Pictures]:
    """Move a share of the undivided pictures to the user's validation pictures, so that every source is scored.

    One that belongs with a picture of the user's splits goes to that picture's side.
    """
    candidates = [example for example in train.examples if example in undivided]
    train_groups = {example.group_id for example in train.examples if example not in undivided}
    val_groups = {example.group_id for example in val.examples}
    placed_groups = train_groups | val_groups
    free = replace(train, examples=[example for example in candidates if example.group_id not in placed_groups])

    if history.recorded_val_digests:
        chosen = {example for example in candidates if short_digest(example) in history.recorded_val_digests}
    else:
        chosen = {example for example in candidates if example.group_id in val_groups}
        if free and history.find_earlier_sides:
            chosen.update(_split_by_earlier_sides(free, history.find_earlier_sides, seed)[1].in_order())
        elif free:
            chosen.update(free.split(seed)[1].in_order())
    kept, moved = train.partition(chosen)
    return kept, replace(val, examples=val.examples + moved.examples)


def _split_by_earlier_sides(pictures: ListedPictures, find_sides: FindSides, seed: int) -> tuple[Pictures, Pictures]:
    """Split pictures so that each stays on the side that it had in earlier runs, as far as that leaves enough to score.

    The first attempt holds out nothing that the network has learnt. The second also holds out the earlier validation
    pictures that it has learnt. If both leave too few, the earlier sides are ignored.
    """
    sides = find_sides(pictures.examples)
    fresh_train, fresh_val = pictures.split(seed)
    enough_count = min(_ENOUGH_VAL_PICTURES, _ENOUGH_VAL_SHARE * len(fresh_val))

    for side_of_learnt_val in ("train", "val"):
        side_by_example = {
            example: side_of_learnt_val if side == "learnt val" else side
            for example, side in zip(pictures.examples, sides, strict=True)
        }
        train, val = pictures.split(seed, side_by_example)
        if val and len(val) >= enough_count:
            return train, val
    return fresh_train, fresh_val
