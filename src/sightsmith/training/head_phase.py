"""The first phase of a run with pretrained weights: a linear head on the frozen network's features."""

import math
import time
from collections.abc import Iterator
from itertools import chain, islice

import numpy as np
import torch

from sightsmith.classifier.storage import write_model
from sightsmith.console import say, track, warn
from sightsmith.data.doubts import warn_of_mirroring
from sightsmith.data.parallel import batched
from sightsmith.data.reader import Example
from sightsmith.errors import some
from sightsmith.evaluation.held_out import HeldOut
from sightsmith.features.cross_validation import cross_validate, usual_fitter
from sightsmith.features.head import Discriminant, HeadFitter, LinearHead
from sightsmith.features.near_copies import near_copies
from sightsmith.features.table import FEATURE_BYTES, FeatureTable
from sightsmith.files import write_json
from sightsmith.training import budget
from sightsmith.training.context import Context
from sightsmith.training.predictions import held_out_rows, references_from
from sightsmith.training.state import Candidate, Score
from sightsmith.training.trainer import validation_record

# At full size, the head's weights magnify every change in the features, and fine-tuning ends worse than it began.
_TUNING_SCALE = 0.1
_SEARCH_SECONDS = 0.005  # for each picture, that must be left for near-copies to be looked for
_MIRRORED = 48  # validation pictures
EARLY_SECONDS = 30.0  # into a longer feature pass under --time, a first head is saved in case the run is stopped


def head_candidate(context: Context) -> Candidate:
    """Fit, score and save a head, and leave the network ready to be fine-tuned."""
    data, job = context.data, context.job
    train, val = _feature_tables(context)
    if job.budget.left > budget.closing_seconds(len(data.classes)) + _SEARCH_SECONDS * len(train):
        _warn_of_near_copies(train, val)
    fitter, began = _choose_fitter(context, train), job.budget.left
    chosen = cross_validate(fitter, train, hurry=lambda: job.budget.left < budget.CLOSING_SECONDS + began / 3)
    head = chosen.fit(train)
    metrics = head.metrics(val, data.labels)
    score = Score.of(metrics, 0, "head", fitter.balanced)
    say(f"Head on frozen features ({fitter.name}, strength {chosen.strength:g}): validation {score.value:.1%}")

    mirrors = context.plan.recipe and context.plan.recipe.augmentation.flip and not data.mirroring_matters
    if mirrors and _mirroring_matters(context, head, val[:_MIRRORED]):
        context.plan = context.plan.without_mirroring()
    weights = _save(context, chosen.fit(train + val) if data.own_split else head)
    write_json(job.run.metrics, validation_record(score, metrics.to_json()))
    context.amend_plan(head_strength=chosen.strength)
    # Fine-tuning is scored on the validation pictures, so it starts from the head that has not seen them.
    head.scaled(_TUNING_SCALE).copy_to(context.network.head.linear)

    references, owners = references_from(context, train)
    folds = [] if context.plan.from_run else chosen.folds  # a run's network may have learnt the training pictures
    crossed = [row for rows, own in folds for row in held_out_rows(train[rows], own, references, owners)]
    return Candidate(
        score, weights, HeldOut(references, held_out_rows(val, head, references, owners), crossed), data.own_split
    )


def _feature_tables(context: Context) -> tuple[FeatureTable, FeatureTable]:
    """Of the training and the validation pictures; of a sample, where memory or the time budget holds no more."""
    data, extractor, seed = context.data, context.frozen_features, context.plan.config.seed
    width, pictures = context.network.head.linear.in_features, len(data.train) + len(data.val)
    share, deadline = _affordable(context, pictures, width)
    (val_count, val_sample), (train_count, train_sample) = (
        part.sample(min(FEATURE_BYTES // (4 * width), math.ceil(share * len(part))), seed)
        for part in (data.val, data.train)
    )
    extractor.expect(total := val_count + train_count)
    rows = track(extractor.rows(chain(val_sample, train_sample)), "Features", total)
    val = FeatureTable.collect(islice(rows, val_count), val_count, width, data.labels)
    train = FeatureTable.collect(_in_time(context, rows, deadline), train_count, width, data.labels)
    if len(train) < len(data.train):
        limit = "the time; give more --time to use them all" if context.plan.config.time else "memory"
        say(f"The head uses {len(train):,} of {len(data.train):,} training pictures, to stay within {limit}.")
    elif extractor.on_disk and extractor.computed < pictures:
        say(f"Features: {extractor.computed:,} pictures were new; the others were known.")
    return train, val


def _affordable(context: Context, pictures: int, width: int) -> tuple[float, float]:
    """The share of the pictures that the budget allows, and when the pass must end, on the monotonic clock."""
    data, job = context.data, context.job
    if job.config.time is None:
        return 1.0, math.inf
    each, rate = context.forward_seconds, budget.matrix_rate(torch.device("cpu"))
    closing = budget.closing_seconds(len(data.classes)) + each * (len(data.test or ()) + budget.REPORT_PICTURES)
    seconds = job.budget.left - closing - budget.head_seconds(Discriminant(data.labels), pictures, width, rate)
    seconds = max(seconds, job.budget.left / 3)
    needed = pictures * each * context.frozen_features.new_share(data.train)
    # The estimate is of eager PyTorch, so a little more is begun than it allows; the deadline ends the pass.
    return min(1.0, 1.25 * seconds / max(needed, 1e-9)), time.monotonic() + seconds


def _in_time(
    context: Context, rows: Iterator[tuple[Example, np.ndarray]], deadline: float
) -> Iterator[tuple[Example, np.ndarray]]:
    """The training rows up to the deadline, but at least one of each class. A long pass saves an early head."""
    early, unseen = time.monotonic() + EARLY_SECONDS, set(context.data.train.counts())
    first: list[tuple[Example, np.ndarray]] | None = [] if deadline < math.inf else None
    for example, row in rows:
        yield example, row
        unseen.discard(example.label)
        if time.monotonic() > deadline and not unseen:
            return
        if first is not None:
            first.append((example, row))
            if time.monotonic() > early and not unseen:
                table, first = FeatureTable.collect(first, len(first), len(row), context.data.labels), None
                _save(context, Discriminant(context.data.labels, scale=0.1).head(table, 1.0))


def _warn_of_near_copies(train: FeatureTable, val: FeatureTable) -> None:
    both = train + val
    pairs = [both.examples[[a, b]] for a, b in near_copies(both.rows) if a < len(train) <= b]
    if named := {
        second: f"{second} (as {first})" for first, second in pairs if not first.unit or first.unit != second.unit
    }:
        warn(
            f"{len(named):,} validation pictures look like near-copies of training pictures, which flatters the score: "
            f"{some(named.values(), 2)}. `sightsmith audit` lists them; --group-from or a group column joins them."
        )


def _mirroring_matters(context: Context, head: LinearHead, sample: FeatureTable) -> bool:
    """The head has seen no mirrored picture, so it shows what the mirroring in fine-tuning would blur."""
    reader, runner = context.reader, context.frozen_features.runner
    mirrored = (reader.preprocessing.pixels(reader.read(example))[:, ::-1] for example in sample.examples)
    rows = np.vstack([runner(np.stack(batch)) for batch in batched(mirrored, runner.batch_size)])
    task = context.data.labels.task
    rights = (task.agrees(task.probabilities(head.logits(x)), sample.labels) for x in (sample.rows, rows))
    return warn_of_mirroring(*rights)


def _choose_fitter(context: Context, train: FeatureTable) -> HeadFitter:
    plan, labels = context.plan, context.data.labels
    fitter = usual_fitter(labels, train, plan.recipe.balance if plan.recipe else plan.config.balance)
    if plan.config.time:
        needed = budget.head_seconds(fitter, len(train), train.rows.shape[1], budget.matrix_rate(torch.device("cpu")))
        closing = budget.CLOSING_SECONDS + context.forward_seconds * len(context.data.test or ())
        if needed > context.job.budget.left - closing:
            return Discriminant(labels, fitter.balanced)
    return fitter


def _save(context: Context, head: LinearHead) -> dict[str, torch.Tensor]:
    head.copy_to(context.network.head.linear)
    weights = {key: value.to("cpu", copy=True) for key, value in context.network.state_dict().items()}
    write_model(context.job.run.folder, context.plan.model, weights)
    return weights
