"""The first training of a run with pretrained weights: a linear head on the frozen network's features."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice

import numpy as np
import torch

from sightsmith.datasets.examples import Example
from sightsmith.datasets.picture_warnings import warn_of_mirroring
from sightsmith.datasets.training_data import TrainingData
from sightsmith.features.blend import Blend
from sightsmith.features.cross_validation import cross_validate
from sightsmith.features.extractor import Extractor
from sightsmith.features.head import LinearHead, views_of
from sightsmith.features.held_out import HeldOut, held_out_rows, references_from
from sightsmith.features.near_copies import near_copies_among
from sightsmith.features.table import FEATURE_BYTES, FeatureTable
from sightsmith.model.config import ModelConfig
from sightsmith.model.torch_model import write_model
from sightsmith.networks.network import Network
from sightsmith.runs.folder import RunDir
from sightsmith.support.console import say, track, warn
from sightsmith.support.errors import some
from sightsmith.support.parallel import batched
from sightsmith.tasks.task import Task
from sightsmith.training.budget import CLOSING_SECONDS, REPORT_PICTURES, Budget, closing_seconds, head_seconds
from sightsmith.training.loop.state import Candidate, Validation
from sightsmith.training.plan import Plan

# At full size, the head's weights magnify every change in the features, and fine-tuning ends worse than it began.
_TUNING_SCALE = 1.2  # in place of the task's usual one
_SEARCH_SECONDS = 0.005  # for each picture, that must be left for near-copies to be looked for
_MIRRORED = 48  # validation pictures
EARLY_SECONDS = 30.0  # into a longer feature pass under --time, a first head is saved in case the run is stopped


@dataclass(frozen=True)
class FittedHead:
    candidate: Candidate
    near_copies: int  # validation pictures whose features are all but those of a training picture
    blend: dict[str, float]  # each view's share
    losses: list[float | None]  # of the validation pictures in order, where fine-tuning has to beat them
    mirroring_matters: bool
    seconds: float  # of the network's forward pass for a picture; it is timed only under a budget


def fit_head(
    frozen: Extractor, plan: Plan, data: TrainingData, budget: Budget, run: RunDir, balance: bool
) -> FittedHead:
    """Fit, score and save a head, and leave the network ready to be fine-tuned."""
    network, labels = frozen.network, data.labels
    save = partial(_save, network, plan.model, run)
    prior = Blend(labels, views_of(network), plan.recipe.balance if plan.recipe else balance)
    train, val = _feature_tables(frozen, data, plan.seed, budget, lambda first: save(prior.fit(first)))
    near = 0
    if budget.left > closing_seconds(len(data.classes)) + _SEARCH_SECONDS * len(train):
        near = _near_copies(train, val, frozen)
    began = budget.left
    whole, held = (train + val, len(val)) if data.own_split else (train, 0)
    chosen = cross_validate(prior, whole, held, hurry=lambda: budget.left < CLOSING_SECONDS + began / 3)
    (_, head), *folds = chosen.folds if held and chosen.folds else [(np.empty(0), chosen.fit(train))]
    metrics = labels.metrics(logits := head.logits(val.rows), val.labels)
    score = Validation.of(metrics, 0, "head", prior.balanced)
    shares = ", ".join(f"{name} {share:.0%}" for name, share in chosen.blend.shares.items())
    say(f"Head on frozen features ({shares}): validation {labels.task.merit.format(score.merit)}")

    mirrors = bool(plan.recipe and plan.recipe.augmentation.flip and not data.mirroring_matters)
    matters = mirrors and _mirroring_matters(frozen, labels.task, head, val[:_MIRRORED])
    weights = save(chosen.fit(whole) if data.own_split else head)
    score.write(metrics, labels.task, run)
    # Fine-tuning is scored on the validation pictures, so it starts from the head that has not seen them.
    head.scaled(min(1, _TUNING_SCALE / labels.task.usual_scale)).copy_to(network.head.linear)

    references, owners = references_from(network, train, data.reference_pictures)
    folds = [] if plan.from_run else folds  # a run's network may have learnt the training pictures
    crossed = [
        r for rows, own in folds for r in held_out_rows(train[rows], own, references, owners) if not r.example.hard
    ]
    held_out = HeldOut(references, held_out_rows(val, head, references, owners), crossed)
    losses = dict(zip(map(_key, val.examples), labels.task.calibrated_losses(logits, val.labels).tolist(), strict=True))
    in_order = [losses.get(_key(example)) for example in data.val.in_order()] if plan.tune == "auto" else []
    candidate, seconds = Candidate(score, weights, held_out, data.own_split), frozen.seconds if budget.seconds else 0
    return FittedHead(candidate, near, chosen.blend.shares, in_order, matters, seconds)


def unscored_head(frozen: Extractor, plan: Plan, data: TrainingData, balance: bool) -> None:
    """Where no picture can be held out, the prior is the blend."""
    count, sample = data.train.sample(
        FEATURE_BYTES // (4 * (width := frozen.network.head.linear.in_features)), plan.seed
    )
    table = FeatureTable.collect(track(frozen.rows(sample), "Features", count), count, width, data.labels)
    Blend(data.labels, views_of(frozen.network), balance).fit(table).copy_to(frozen.network.head.linear)


def _key(example: Example) -> tuple[str, str]:
    return example.name, example.label


def _feature_tables(
    frozen: Extractor, data: TrainingData, seed: int, budget: Budget, save: Callable[[FeatureTable], object]
) -> tuple[FeatureTable, FeatureTable]:
    """Of the training and the validation pictures; of a sample, where memory or the time budget holds no more."""
    width, pictures = frozen.network.head.linear.in_features, len(data.train) + len(data.val)
    share, deadline = _affordable(frozen, data, budget) if budget.seconds else (1.0, math.inf)
    (val_count, val_sample), (train_count, train_sample) = (
        part.sample(min(FEATURE_BYTES // (4 * width), math.ceil(share * len(part))), seed)
        for part in (data.val, data.train)
    )
    frozen.expect(total := val_count + train_count)
    rows = track(frozen.rows(chain(val_sample, train_sample)), "Features", total)
    val = FeatureTable.collect(islice(rows, val_count), val_count, width, data.labels)
    train = FeatureTable.collect(_in_time(rows, deadline, data, save), train_count, width, data.labels)
    if len(train) < len(data.train):
        limit = "the time; give more --time to use them all" if budget.seconds else "memory"
        say(f"The head uses {len(train):,} of {len(data.train):,} training pictures, to stay within {limit}.")
    elif frozen.on_disk and frozen.computed < pictures:
        say(f"Features: {frozen.computed:,} pictures were new; the others were known.")
    return train, val


def _affordable(frozen: Extractor, data: TrainingData, budget: Budget) -> tuple[float, float]:
    """The share of the pictures that the budget allows, and when the pass must end, on the monotonic clock."""
    pictures = len(data.train) + len(data.val)
    closing = closing_seconds(len(data.classes)) + frozen.seconds * (len(data.test or ()) + REPORT_PICTURES)
    fitting = head_seconds(views_of(frozen.network), pictures, len(data.classes))
    seconds = max(budget.left - closing - fitting, budget.left / 3)
    needed = pictures * frozen.seconds * frozen.new_share(data.train)
    # The estimate is of eager PyTorch, so a little more is begun than it allows; the deadline ends the pass.
    return min(1.0, 1.25 * seconds / max(needed, 1e-9)), time.monotonic() + seconds


def _in_time(
    rows: Iterator[tuple[Example, np.ndarray]],
    deadline: float,
    data: TrainingData,
    save: Callable[[FeatureTable], object],
) -> Iterator[tuple[Example, np.ndarray]]:
    """The training rows up to the deadline, but at least one of each class. A long pass saves an early head."""
    early, unseen = time.monotonic() + EARLY_SECONDS, set(data.train.counts())
    first: list[tuple[Example, np.ndarray]] | None = [] if deadline < math.inf else None
    for example, row in rows:
        yield example, row
        unseen.discard(example.label)
        if time.monotonic() > deadline and not unseen:
            return
        if first is not None:
            first.append((example, row))
            if time.monotonic() > early and not unseen:
                table, first = FeatureTable.collect(first, len(first), len(row), data.labels), None
                save(table)


def _near_copies(train: FeatureTable, val: FeatureTable, frozen: Extractor) -> int:
    both = train + val
    near = near_copies_among(list(both.examples), frozen.means(both.rows))
    pairs = [both.examples[[a, b]] for a, b in near if a < len(train) <= b]
    if named := {
        second: f"{second} (as {first})"
        for first, second in pairs
        if not first.group_id or first.group_id != second.group_id
    }:
        warn(
            f"{len(named):,} validation pictures look like near-copies of training pictures, which flatters the score: "
            f"{some(named.values(), 2)}. `sightsmith audit` lists them; --group-from or a group column joins them."
        )
    return len(named)


def _mirroring_matters(frozen: Extractor, task: Task, head: LinearHead, sample: FeatureTable) -> bool:
    """The head has seen no mirrored picture, so it shows what the mirroring in fine-tuning would blur."""
    reader, runner = frozen.reader, frozen.runner
    mirrored = (reader.preprocessing.pixels(reader.read(example))[:, ::-1] for example in sample.examples)
    rows = np.vstack([runner(np.stack(batch)) for batch in batched(mirrored, runner.batch_size)])
    rights = (task.agrees(task.probabilities(head.logits(x)), sample.labels) for x in (sample.rows, rows))
    return warn_of_mirroring(*rights)


def _save(network: Network, model_config: ModelConfig, run: RunDir, head: LinearHead) -> dict[str, torch.Tensor]:
    head.copy_to(network.head.linear)
    weights = {key: value.to("cpu", copy=True) for key, value in network.state_dict().items()}
    write_model(run.folder, model_config, weights)
    return weights
