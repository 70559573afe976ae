"""Fitting for anomaly detection: a memory bank of patches from the normal pictures, as in PatchCore.

A picture's novelty is how far its least familiar patches lie from the bank. Each picture is scored against the bank
without the patches of its own group, so that the pictures in the bank give held-out predictions too.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import compress
from time import perf_counter

import numpy as np
import torch
from torch import Tensor

from sightsmith.datasets.examples import Example, group_of
from sightsmith.datasets.framing import tiles_per_picture
from sightsmith.datasets.reader import DecodeOptions, Reader
from sightsmith.datasets.sources.pictures import Pictures
from sightsmith.datasets.training_data import TrainingData
from sightsmith.features.backbone import Backbone, choose_backbone
from sightsmith.features.backbone_candidates import BackboneLimit, for_small_files
from sightsmith.features.coreset import select_coreset
from sightsmith.features.extractor import Extractor
from sightsmith.features.held_out import HeldOut
from sightsmith.images.tiles import Tiles
from sightsmith.model.config import ModelConfig
from sightsmith.model.prediction_table import PredictionTable
from sightsmith.model.tiled import tile_batches
from sightsmith.model.torch_model import write_model
from sightsmith.networks.network import Network
from sightsmith.networks.patches import NearestPatches, Patches, anomaly_score, choose_bank_layout
from sightsmith.support.console import say, track
from sightsmith.support.errors import require
from sightsmith.support.machine import time_fastest_call
from sightsmith.training.budget import CLOSING_SECONDS
from sightsmith.training.candidate import Candidate, copy_weights
from sightsmith.training.fitters.base import HeadFitter
from sightsmith.training.job import TrainJob, TrainRequest

MAX_PATCH_NUMBERS = 10**8  # The bank is chosen from this many numbers at most: about 1,000 pictures with DINOv2-S.
MAX_OTHERS_SCORED = 5000  # At most this many pictures are scored beside those.
_MIN_PICTURES = 8  # This many are used however short the time budget is.
_BUDGET_SHARE = 0.9  # This share of a time budget is planned for, since the timings are rough.
# Choosing the bank and scoring against it twice, as one outlier makes necessary, takes about this many searches of it.
_SEARCHES_PER_NORMAL_PICTURE = 3
_TIMED_PICTURES = 3
_MAX_ROUNDS = 4  # The bank is chosen again each time that outliers are found, up to this many times in all.


class PatchBankFitter(HeadFitter):
    """Fills the bank from the pictures of the model's first class, which is the normal one."""

    def choose_backbone(self, request: TrainRequest, train: Pictures, limit: BackboneLimit) -> tuple[Backbone, str]:
        """Return a pretrained backbone, of which nothing is tuned."""
        config = request.config
        backbone = choose_backbone(config, train, config.max_pixels, for_small_files(limit), framing=config)
        require(backbone.file, f"--normal needs pretrained weights, and {backbone.name} has none; give --weights.")
        return backbone, "head"

    def attach_head(self, network: Network, config: ModelConfig, data: TrainingData) -> ModelConfig:
        """Give the network an empty bank, whose size suits the number of normal pictures."""
        normal = data.classes[0]
        picture_count = data.train.counts()[normal]
        if data.val_is_drawn:
            picture_count += data.val.counts()[normal]
        view_count = picture_count * tiles_per_picture(data.train, Reader(config.preprocessing, DecodeOptions()))
        tap, patch_count = choose_bank_layout(network, config.spec.size, view_count)
        network.head = NearestPatches(tap, network.trunk.widths[tap], patch_count)
        return replace(config, taps=(tap,), patches=patch_count, pooling="strongest")

    def fitting_seconds(self, job: TrainJob) -> float:
        """Return about how long the CPU takes to choose the bank, and to score the pictures against it."""
        assert job.extractor
        pictures = min(len(job.data.train) + len(job.data.val), MAX_OTHERS_SCORED)
        return pictures * _bank_seconds(job, job.extractor, _PatchSource(job, job.extractor))

    def fit_head(self, job: TrainJob, extractor: Extractor) -> Candidate:
        """Fill the bank, and score the pictures against it."""
        data = job.data
        normal = data.classes[0]
        head = extractor.network.head
        assert isinstance(head, NearestPatches)
        source = _PatchSource(job, extractor)
        pictures = _affordable_pictures(job, extractor, source)
        source.expect(len(pictures))

        # A validation split that the user gave is never learnt from.
        val = set(data.val.in_order())
        learnable = pictures if data.val_is_drawn else [example for example in pictures if example not in val]
        patches = source.within_memory([example for example in learnable if example.label == normal])
        require(
            len(set(map(group_of, patches))) > 1,
            f"All pictures of '{normal}' are one group, so none can be held out; add others, or --no-find-groups.",
        )
        bank, novelties, outliers = _bank_without_outliers(job, patches, len(head.bank))
        head.bank.copy_(bank.patches)
        picture_count = len(patches) - len(outliers)
        say(f"The model remembers {len(head.bank):,} patches from {picture_count:,} pictures of {normal}.")

        # The user's own validation pictures give the score alone, if they have normal ones to set the limit by.
        others = [example for example in pictures if example not in patches]
        if not data.val_is_drawn and any(example.label == normal for example in val):
            novelties = {}
            others = [example for example in others if example in val]
        for example, its_patches in source.patches(others[:MAX_OTHERS_SCORED], "Scoring"):
            novelties[example] = bank.novelty(example, its_patches)

        weights = copy_weights(extractor.network)
        write_model(job.run.folder, job.plan.model, weights)
        table = _as_table(data, novelties)
        is_val = np.array([example in val for example in novelties])
        out_of_fold = [] if is_val.all() else [table[~is_val]]
        return Candidate(
            weights, None, HeldOut(None, [table[is_val]], out_of_fold, outliers), refitted=data.val_is_drawn
        )


class _PatchSource:
    """Runs the frozen network without its head, to give each picture's patches."""

    def __init__(self, job: TrainJob, extractor: Extractor) -> None:
        trunk = extractor.network.trunk
        taps = extractor.network.head.taps
        self._width = trunk.widths[taps[0]]
        network = Network(trunk, Patches(taps, 1, 1))
        self._extractor = Extractor(job.plan.model, network, extractor.runner.compute, extractor.reader, on_disk=False)
        self._pictures_to_come = 0

    def expect(self, pictures: int) -> None:
        """Announce how many pictures will come, so that a faster engine is used if it pays."""
        self._pictures_to_come = pictures
        self._extractor.expect(pictures)

    def blank_patches(self) -> Tensor:
        """Return the patches of one blank tile, for a timing."""
        size = self._extractor.reader.preprocessing.size
        program = self._extractor.runner.program
        rows = program.run_eager(np.zeros((1, *size, 3), np.uint8), self._extractor.runner.compute.device)
        return self._as_patches(rows)

    def patches(self, examples: list[Example], activity: str) -> Iterator[tuple[Example, Tensor]]:
        """Yield each picture with its patches in half precision: tiles × patches × channels. It may be one tile."""
        patches: Iterator[Tensor]
        if self._extractor.is_tiled:
            patches = map(self._of_tiles, self._extractor.read_tiles(examples, self._pictures_to_come))
        else:
            patches = (self._as_patches(row[None]) for _, row in self._extractor.extract(examples))
        return track(zip(examples, patches, strict=True), activity, len(examples))

    def within_memory(self, examples: list[Example]) -> dict[Example, Tensor]:
        """Return the patches of as many of the first pictures as `MAX_PATCH_NUMBERS` allows, and of two groups."""
        pictures = {}
        groups: set[object] = set()
        number_count = 0
        for example, patches in self.patches(examples, "Patches"):
            is_full = number_count + patches.numel() > MAX_PATCH_NUMBERS
            if is_full and len(groups) > 1:
                break
            if not is_full or group_of(example) not in groups:
                pictures[example] = patches
                groups.add(group_of(example))
                number_count += patches.numel()
        return pictures

    def _of_tiles(self, tiles: Tiles) -> Tensor:
        """Return the patches of a picture's tiles. They are too large to cache."""
        batches = tile_batches(tiles, self._extractor.batch_size)
        return torch.cat([self._as_patches(self._extractor.run(batch)) for batch in batches])

    def _as_patches(self, rows: np.ndarray) -> Tensor:
        return torch.from_numpy(rows.astype(np.float16)).view(len(rows), -1, self._width)


class _Bank:
    """A coreset of the patches of some normal pictures, with the group that each patch came from."""

    def __init__(self, pictures: dict[Example, Tensor], patch_count: int) -> None:
        all_patches = torch.cat(list(pictures.values())).flatten(0, 1)
        chosen = select_coreset(all_patches, patch_count)
        self.patches = all_patches[chosen].float()

        groups = list(map(group_of, pictures))
        self._group_numbers = {group: number for number, group in enumerate(dict.fromkeys(groups))}
        picture_groups = torch.tensor([self._group_numbers[group] for group in groups])
        patch_counts = torch.tensor([len(patches.flatten(0, 1)) for patches in pictures.values()])
        self._patch_groups = picture_groups.repeat_interleave(patch_counts)[chosen]

    def novelty(self, example: Example, patches: Tensor) -> float:
        """Return a picture's novelty against the bank's patches from other groups. Its strangest tile decides."""
        is_own_group = self._patch_groups == self._group_numbers.get(group_of(example), -1)
        scores = []
        for tile in patches:
            similarities = (tile.float() @ self.patches.T).masked_fill_(is_own_group, -1)
            distances = 1 - similarities.amax(1)
            scores.append(float(anomaly_score(distances[None])))
        return max(scores)


def _affordable_pictures(job: TrainJob, extractor: Extractor, source: _PatchSource) -> list[Example]:
    """Return the validation and then the training pictures, shuffled, or as many as the time budget allows."""
    data = job.data
    pictures = [*data.val.shuffled("bank"), *data.train.shuffled("bank")]
    if not job.budget.seconds:
        return pictures

    # Only the network runs on a GPU, so there the work on the CPU is most of a picture's time.
    pass_seconds = extractor.seconds_per_picture + _decoding_seconds(extractor.reader, pictures)
    picture_seconds = pass_seconds + _bank_seconds(job, extractor, source)
    seconds_left = _BUDGET_SHARE * (job.budget.left - CLOSING_SECONDS) - pass_seconds * len(data.test or ())
    affordable = seconds_left / picture_seconds
    first_normal = [example for example in pictures if example.label == data.classes[0]][:_MIN_PICTURES]
    return list(dict.fromkeys(first_normal + pictures[: max(_MIN_PICTURES, int(affordable))]))


def _decoding_seconds(reader: Reader, pictures: list[Example]) -> float:
    """Measure the time that the reader's threads take to decode each picture."""
    read = reader.read_tiles if reader.preprocessing.tile else reader.read
    sample = pictures[:_TIMED_PICTURES]
    start = perf_counter()
    for example in sample:
        read(example)
    return (perf_counter() - start) / len(sample) / max(1, reader.workers)


def _bank_seconds(job: TrainJob, extractor: Extractor, source: _PatchSource) -> float:
    """Measure the time for each picture that the CPU takes to choose the bank and to search it."""
    example = next(iter(job.data.train.in_order()))
    patches = source.blank_patches()
    assert job.plan.model.patches
    bank = _Bank({example: patches}, job.plan.model.patches)
    search_seconds = time_fastest_call(lambda: bank.novelty(example, patches))

    normal_share = job.data.train.counts()[job.data.classes[0]] / len(job.data.train)
    searches = normal_share * _SEARCHES_PER_NORMAL_PICTURE + (1 - normal_share)  # The others are scored once.
    return searches * search_seconds * extractor.tiles_per_picture


def _bank_without_outliers(
    job: TrainJob, pictures: dict[Example, Tensor], patch_count: int
) -> tuple[_Bank, dict[Example, float], list[Example]]:
    """Choose a bank without the outliers among these pictures. Return it, every picture's novelty, and the outliers.

    A defect in the bank makes similar defects look normal, so more may show once the first have been taken out.
    """
    budget = job.budget
    outliers: dict[Example, None] = {}  # This is a set that keeps its order.
    for round_number in range(1, _MAX_ROUNDS + 1):
        round_start = budget.spent
        bank = _Bank({example: pictures[example] for example in pictures if example not in outliers}, patch_count)
        novelties = {
            example: bank.novelty(example, pictures[example]) for example in track(pictures, "Scoring", len(pictures))
        }
        is_outlier = job.task.calibrating.find_outliers(np.array(list(novelties.values())))
        all_outliers = outliers | dict.fromkeys(compress(novelties, is_outlier))

        groups_left = {group_of(example) for example in pictures if example not in all_outliers}
        has_time = not outliers or budget.left - CLOSING_SECONDS >= budget.spent - round_start
        if all_outliers == outliers or len(groups_left) < 2 or not has_time or round_number == _MAX_ROUNDS:
            break
        outliers = all_outliers
    return bank, novelties, list(outliers)


def _as_table(data: TrainingData, novelties: dict[Example, float]) -> PredictionTable:
    """Return the uncalibrated predictions for pictures with these novelties, whose logits are 0 and the novelty."""
    distances = np.array(list(novelties.values()))
    logits = np.stack([np.zeros_like(distances), distances], 1).astype(np.float32)
    return PredictionTable.from_logits(data.encoder, novelties, logits, distances)
