"""The default way of fitting: a linear head on the features of a frozen, pretrained network (a linear probe).

`features/blend.py` has the head's mathematics. This file gathers the features within the limits on time and memory,
chooses the head by cross-validation, and gives its held-out predictions.
"""

import math
import time
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice

import numpy as np
from torch import Tensor

from sightsmith.datasets.examples import Example
from sightsmith.datasets.framing import tiles_per_picture
from sightsmith.datasets.grouping.components import Pair
from sightsmith.datasets.grouping.signatures import short_digest
from sightsmith.datasets.picture_warnings import check_mirroring
from sightsmith.datasets.sources.pictures import Pictures
from sightsmith.datasets.training_data import TrainingData
from sightsmith.features.backbone import Backbone, choose_backbone
from sightsmith.features.backbone_candidates import BackboneLimit
from sightsmith.features.blend import Blend
from sightsmith.features.cross_validation import FoldHead
from sightsmith.features.extractor import Extractor
from sightsmith.features.head import LinearHead, feature_sets_of
from sightsmith.features.held_out import HeldOut, choose_references, predict_features
from sightsmith.features.near_copies import near_copies_among
from sightsmith.features.table import FeatureTable, number_groups
from sightsmith.features.tile_blends import cross_validate_poolings, priors_for
from sightsmith.model.config import ModelConfig
from sightsmith.model.engines.hardware import choose_precision
from sightsmith.model.tiled import Features
from sightsmith.model.torch_model import write_model
from sightsmith.networks.network import Network
from sightsmith.support.console import say, track, warn
from sightsmith.support.errors import short_list
from sightsmith.support.parallel import batched
from sightsmith.training.budget import (
    CLOSING_SECONDS,
    REPORT_PICTURES,
    STEP_COST,
    closing_seconds,
    head_seconds,
    int8_closing_seconds,
    matrix_rate,
)
from sightsmith.training.candidate import Candidate, HeadFindings, Validation, copy_weights
from sightsmith.training.config import TrainConfig
from sightsmith.training.fitters.base import HeadFitter
from sightsmith.training.fitters.near_copy_split import HeadSplit, separate_near_copies
from sightsmith.training.job import TrainJob, TrainRequest
from sightsmith.training.plan import choose_tune

# Fine-tuning starts from a head with this logit scale in place of the task's own. At full size, the head's weights
# magnify every change in the features, and fine-tuning ends worse than it began.
_FINE_TUNING_SCALE = 1.2
_NEAR_COPY_SECONDS = 0.005  # Near-copies are looked for only if the budget has this much left for each picture.
_MIRRORED_PICTURES = 48
EARLY_HEAD_SECONDS = (
    30.0  # This far into a feature pass under --time, a first head is saved in case the run is stopped.
)

_POOLING_SENTENCES = {
    "strongest": "A picture's answer comes from its strongest tiles, which suits small evidence.",
    "mean": "A picture's answer is the mean of its tiles, which suits a texture.",
    "sum": "A picture's answer is the sum of its tiles, which suits a count.",
}

FeatureRows = Iterator[tuple[Example, Features]]


class LinearHeadFitter(HeadFitter):
    """Fits a blend of ridge regressions, and leaves the network ready to be fine-tuned."""

    def choose_backbone(self, request: TrainRequest, train: Pictures, limit: BackboneLimit) -> tuple[Backbone, str]:
        """Return the backbone, which without pretrained weights is sized to the time budget, and what is tuned."""
        config = request.config
        group = request.group
        precision = choose_precision(config.precision, group.device)

        def affordable_multiply_adds() -> float:
            return request.budget.left * matrix_rate(group.device, precision) * group.size

        work = affordable_multiply_adds if request.budget.seconds else None
        backbone = choose_backbone(config, train, config.max_pixels, limit, config.tiny_side, work, config)
        return backbone, choose_tune(config, backbone, group.size)

    def may_use_int8(self, config: TrainConfig) -> bool:
        return config.tune != "all" and not config.fine_tuning_flags()

    def attach_head(self, network: Network, config: ModelConfig, data: TrainingData) -> ModelConfig:
        network.use_transfer_head(network.trunk.head_taps, len(config.classes))
        return replace(config, taps=network.trunk.head_taps)

    def fitting_seconds(self, job: TrainJob) -> float:
        pictures = len(job.data.train) + len(job.data.val)
        rows = pictures * tiles_per_picture(job.data.train, job.reader)
        return head_seconds(feature_sets_of(job.network), rows, len(job.data.classes))

    def prior(self, job: TrainJob, network: Network) -> Blend:
        """Return the blend that cross-validation starts from."""
        return Blend(job.data.encoder, feature_sets_of(network), job.balanced)

    def fit_head(self, job: TrainJob, extractor: Extractor) -> Candidate:
        """Choose a head, score it on the validation pictures, and then refit it on those too if the split is ours."""
        data = job.data
        prior = self.prior(job, extractor.network)
        if not data.val:
            return _fit_without_validation(job, extractor, prior)

        train, val = self._extract_features(job, extractor, prior)
        near_copies = _find_near_copies(job, extractor, train, val)
        leaks = _describe_leaks(train, val, near_copies)
        separated = None
        if data.val_is_drawn and job.config.find_groups:
            separated = separate_near_copies(train, val, near_copies)
        if leaks and not separated:
            _warn_of_leaks(leaks)
        split = separated or HeadSplit.unchanged(train, val)
        train, val = split.train, split.val

        # A validation split that we made is the first fold. One that the user gave is never learnt from.
        learnable = train + split.beside_val + val if data.val_is_drawn else train
        first_fold = len(learnable) - len(train)
        stop_below = CLOSING_SECONDS + job.budget.left / 3
        chosen = cross_validate_poolings(prior, learnable, first_fold, lambda: job.budget.left < stop_below)
        if first_fold and chosen.folds:
            (_, head), *training_folds = chosen.folds
        else:
            head = chosen.fit(train)
            training_folds = []

        val_logits = head.picture_logits(val, job.task)
        metrics = data.encoder.metrics(val_logits, val.labels)
        validation = Validation.of(metrics, 0, "head", job.balanced)
        if job.plan.recipe:  # The epochs that follow are set against this score.
            score_text = job.task.telling.words.validation_pattern.format(validation.score)
            say(f"With only a new last layer (the head): validation {score_text}")
        if extractor.is_tiled:
            say(_POOLING_SENTENCES[head.pooling])

        findings = HeadFindings(
            blend=chosen.blend.shares,
            near_copies=len(leaks),
            keeps_near_copies_apart=separated is not None,
            held_back=list(map(short_digest, split.beside_val.examples)) if data.train.random_access else [],
            losses=_losses_to_beat(job, val, val_logits),
            mirroring_matters=_mirroring_matters(job, extractor, head, val[:_MIRRORED_PICTURES]),
            forward_seconds=_forward_seconds(job, extractor),
        )
        weights = _save(job, extractor.network, chosen.fit(learnable) if data.val_is_drawn else head)
        validation.write(metrics, job.task, job.run)

        # Fine-tuning is scored on the validation pictures, so it starts from the head that has not seen them.
        head.scaled(min(1, _FINE_TUNING_SCALE / job.task.training.logit_scale)).copy_to(extractor.network.head.linear)
        held_out = _held_out_predictions(job, extractor.network, split, head, training_folds)
        return Candidate(weights, validation, held_out, refitted=data.val_is_drawn, head=findings)

    def _extract_features(self, job: TrainJob, extractor: Extractor, prior: Blend) -> tuple[FeatureTable, FeatureTable]:
        """Return the features of the training and the validation pictures, or of as many as memory and time allow."""
        data = job.data
        width = extractor.network.head.linear.in_features
        share, deadline = self._affordable_pass(job, extractor)

        def sample(pictures: Pictures) -> tuple[int, Iterator[Example]]:
            max_count = min(extractor.max_table_pictures, math.ceil(share * len(pictures)))
            return pictures.sample(max_count, job.plan.seed)

        val_count, val_sample = sample(data.val)
        train_count, train_sample = sample(data.train)
        extractor.expect(val_count + train_count)
        examples = chain(val_sample, train_sample)
        rows = track(extractor.extract_unpooled(examples), "Computing features", val_count + train_count)
        val = FeatureTable.collect(islice(rows, val_count), val_count, width, data.encoder)
        if deadline is not None:
            rows = _until_deadline(job, extractor.network, prior, rows, deadline)
        train = FeatureTable.collect(rows, train_count, width, data.encoder)

        if len(train) < len(data.train):
            limit = "the time; give more --time to use them all" if job.budget.seconds else "memory"
            say(f"The head uses {len(train):,} of {len(data.train):,} training pictures, to stay within {limit}.")
        elif extractor.on_disk and extractor.computed_count < len(data.train) + len(data.val):
            cached_count = len(data.train) + len(data.val) - extractor.computed_count
            say(f"The features of {cached_count:,} pictures came from the cache.")
        return train, val

    def _affordable_pass(self, job: TrainJob, extractor: Extractor) -> tuple[float, float | None]:
        """Return the share of the pictures that the budget allows, and any deadline, on the monotonic clock."""
        if not job.budget.seconds:
            return 1.0, None
        data = job.data
        closing_pictures = len(data.test or ()) + REPORT_PICTURES
        closing = closing_seconds(len(data.classes)) + extractor.seconds_per_picture * closing_pictures
        if extractor.config.int8:
            closing += int8_closing_seconds()
        fitting = self.fitting_seconds(job)
        available = max(job.budget.left - closing - fitting, job.budget.left / 3)
        picture_count = len(data.train) + len(data.val)
        needed = picture_count * extractor.seconds_per_picture * extractor.uncached_share(data.train)
        # A faster engine may take over, so a little more is begun than it allows, and the deadline ends the pass.
        return min(1.0, 1.25 * available / max(needed, 1e-9)), time.monotonic() + available


def _fit_without_validation(job: TrainJob, extractor: Extractor, prior: Blend) -> Candidate:
    """Fit a head where no picture can be held out. Nothing can then choose the blend, so the prior is taken."""
    linear = extractor.network.head.linear
    count, sample = job.data.train.sample(extractor.max_table_pictures, job.plan.seed)
    rows = track(extractor.extract_unpooled(sample), "Computing features", count)
    table = FeatureTable.collect(rows, count, linear.in_features, job.data.encoder)
    _attach(job, extractor.network, priors_for(prior, table)[0].fit(table))
    return Candidate(copy_weights(extractor.network))


def _until_deadline(job: TrainJob, network: Network, prior: Blend, rows: FeatureRows, deadline: float) -> FeatureRows:
    """Yield training rows up to the deadline, but at least one of each class. A long pass saves an early head."""
    missing_classes = set(job.data.train.counts())
    early_head_time = time.monotonic() + EARLY_HEAD_SECONDS
    early_rows = []
    has_early_head = False
    for example, row in rows:
        yield example, row
        missing_classes.discard(example.label)
        if not has_early_head:
            early_rows.append((example, row))
        if missing_classes:
            continue
        if time.monotonic() > deadline:
            return
        if not has_early_head and time.monotonic() > early_head_time:
            table = FeatureTable.collect(early_rows, len(early_rows), network.head.linear.in_features, job.data.encoder)
            early_rows.clear()
            _save(job, network, priors_for(prior, table)[0].fit(table))
            has_early_head = True


def _attach(job: TrainJob, network: Network, head: LinearHead) -> None:
    """Put a head on the network, and its pooling into the plan's model."""
    head.copy_to(network.head.linear)
    model_config = replace(job.plan.model, pooling=head.pooling)
    job.record = replace(job.record, plan=replace(job.plan, model=model_config))


def _save(job: TrainJob, network: Network, head: LinearHead) -> dict[str, Tensor]:
    """Put a head on the network and write the model to the run's folder. Return a copy of its weights."""
    _attach(job, network, head)
    weights = copy_weights(network)
    write_model(job.run.folder, job.plan.model, weights)
    return weights


def _find_near_copies(job: TrainJob, extractor: Extractor, train: FeatureTable, val: FeatureTable) -> list[Pair]:
    """Return the pairs of pictures that have one answer and nearly the same features, but are not in one group.

    The pairs are of indices into `train + val`.
    """
    if extractor.is_tiled:  # The means of many tiles are alike in any two pictures of one scene.
        return []
    if job.budget.left <= closing_seconds(len(job.data.classes)) + _NEAR_COPY_SECONDS * len(train):
        return []
    both = train + val
    group_numbers = number_groups(both.examples)
    pairs = near_copies_among(list(both.examples), extractor.mean_pooled_columns(both.rows))
    return [
        (first, second)
        for first, second in pairs
        if group_numbers[first] != group_numbers[second] and both.examples[first].answer == both.examples[second].answer
    ]


def _describe_leaks(train: FeatureTable, val: FeatureTable, near_copies: list[Pair]) -> list[str]:
    """Name each validation picture that is a near-copy of a training picture, together with that picture."""
    descriptions = {}
    for first, second in near_copies:
        if first < len(train) <= second:
            copy = val.examples[second - len(train)]
            descriptions[copy] = f"{copy} (as {train.examples[first]})"
    return list(descriptions.values())


def _warn_of_leaks(leaks: list[str]) -> None:
    warn(
        f"{len(leaks):,} validation pictures look like near-copies of training pictures, which flatters the score: "
        f"{short_list(leaks, 2)}. `sightsmith audit` lists them; --group-from or a group column joins them."
    )


def _forward_seconds(job: TrainJob, extractor: Extractor) -> float:
    """Return the network's time for one picture in floats, by which a time budget judges whether to fine-tune."""
    if not job.budget.seconds:
        return 0.0
    seconds = extractor.seconds_per_picture
    # If even INT8 would be too slow for one epoch, the slower pass need not be timed.
    if extractor.config.int8 and STEP_COST * seconds * len(job.data.train) < job.budget.left:
        return job.plan.model.program(job.network).seconds_per_picture(job.group.device)
    return seconds


def _losses_to_beat(job: TrainJob, val: FeatureTable, logits: np.ndarray) -> list[float | None]:
    """Return the head's loss on each validation picture in the data's order, if fine-tuning has to prove its worth.

    A picture that the head has not been scored on gets None.
    """
    if job.plan.tune != "auto":
        return []
    losses = job.task.training.calibrated_losses(logits, val.labels).tolist()
    by_picture = {(example.name, example.label): loss for example, loss in zip(val.examples, losses, strict=True)}
    return [by_picture.get((example.name, example.label)) for example in job.data.val.in_order()]


def _mirroring_matters(job: TrainJob, extractor: Extractor, head: LinearHead, sample: FeatureTable) -> bool:
    """Tell whether mirroring changes the pictures' classes, if fine-tuning is about to mirror them.

    The head has seen no mirrored picture, so it fails on those of a class that mirroring changes.
    """
    recipe = job.plan.recipe
    if not (recipe and recipe.augmentation.flip) or job.data.mirroring_matters:
        return False
    reader = extractor.reader
    runner = extractor.runner
    mirrored = (reader.preprocessing.pixels(reader.read(example))[:, ::-1] for example in sample.examples)
    mirrored_features = np.vstack([runner(np.stack(batch)) for batch in batched(mirrored, runner.batch_size)])

    def is_right(features: np.ndarray) -> np.ndarray:
        return job.task.scoring.agrees(job.task.deciding.outputs(head.logits(features)), sample.labels)

    return check_mirroring(is_right(sample.rows), is_right(mirrored_features))


def _held_out_predictions(
    job: TrainJob, network: Network, split: HeadSplit, head: LinearHead, training_folds: list[FoldHead]
) -> HeldOut:
    """Return the predictions of `head` for the validation pictures, and of each fold's head for that fold's rows."""
    encoder = job.data.encoder
    references = choose_references(network, split.train, job.data.reference_count)
    out_of_fold = []
    if training_folds and not job.plan.from_tuned_network:  # Such a network may have learnt the training pictures.
        folds = [(split.train[rows], fold_head) for rows, fold_head in training_folds]
        for table, fold_head in [*folds, (split.beside_val, head)]:
            # Pictures that `review` chose for being hard are no fair sample.
            is_fair = np.array([not example.hard for example in table.examples], bool)
            out_of_fold += predict_features(table[is_fair], fold_head, references, encoder)
    return HeldOut(references.features, predict_features(split.val, head, references, encoder), out_of_fold)
