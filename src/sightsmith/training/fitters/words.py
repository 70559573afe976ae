"""Fitting from the classes' names: alone, which is zero-shot classification, or together with labels."""

import time
from dataclasses import replace

import numpy as np

from sightsmith.datasets.class_list import ClassList
from sightsmith.datasets.sources.pictures import Pictures
from sightsmith.datasets.training_data import TrainingData
from sightsmith.evaluation.unlabelled_report import UnlabelledAnswers
from sightsmith.features import text
from sightsmith.features.backbone import Backbone, choose_backbone
from sightsmith.features.backbone_candidates import BackboneLimit
from sightsmith.features.blend import Blend
from sightsmith.features.extractor import Extractor
from sightsmith.features.head import feature_sets_of
from sightsmith.features.words_backbone import embedding_backbone, pair_backbone
from sightsmith.features.words_head import WordsBlend, adapted_head
from sightsmith.model.config import ModelConfig
from sightsmith.networks.network import Network
from sightsmith.networks.timm_models.heads import POOLED
from sightsmith.networks.timm_models.pair import PairSpec
from sightsmith.support.console import track
from sightsmith.support.errors import require
from sightsmith.support.spelling import match_spellings
from sightsmith.training.candidate import Candidate, copy_weights
from sightsmith.training.fitters.base import HeadFitter
from sightsmith.training.fitters.linear_head import LinearHeadFitter
from sightsmith.training.job import TrainJob, TrainRequest


class ZeroShotFitter(HeadFitter):
    """Makes a head from the names, and adapts it to pictures that have no labels."""

    def choose_backbone(self, request: TrainRequest, train: Pictures, limit: BackboneLimit) -> tuple[Backbone, str]:
        return embedding_backbone(train, request.config.max_pixels, request.config), "head"

    def attach_head(self, network: Network, config: ModelConfig, data: TrainingData) -> ModelConfig:
        taps = (f"{POOLED}:unit",)
        network.use_transfer_head(taps, len(config.classes))
        return replace(config, taps=taps)

    def fit_head(self, job: TrainJob, extractor: Extractor) -> Candidate:
        """Adapt the names to the pictures, or under `--time` to as many as there is time for."""
        zero_shot = text.zero_shot_weight(_described_classes(job))
        pictures = job.data.train
        deadline = time.monotonic() + job.budget.feature_pass_seconds()
        extractor.expect(len(pictures))
        examples = []
        rows = []
        for example, row in track(extractor.extract(pictures.in_order()), "Computing features", len(pictures)):
            examples.append(example)
            rows.append(row)
            if time.monotonic() > deadline:
                break
        embeddings = np.stack(rows)
        head = adapted_head(zero_shot, embeddings)
        head.copy_to(extractor.network.head.linear)
        answers = UnlabelledAnswers(examples, head.logits(embeddings))
        return Candidate(copy_weights(extractor.network), unlabelled=answers)


class WordsHeadFitter(LinearHeadFitter):
    """Fits the usual head on two networks' features, with the names as a prior."""

    def choose_backbone(self, request: TrainRequest, train: Pictures, limit: BackboneLimit) -> tuple[Backbone, str]:
        """Return the two networks with their public weights, or with those of an earlier run that has left them so."""
        config = request.config
        if config.weights == "auto":
            return pair_backbone(train, config.max_pixels, config), "head"
        backbone = choose_backbone(config, train, config.max_pixels, limit, framing=config)
        require(
            isinstance(backbone.spec, PairSpec) and backbone.run_config and not backbone.is_tuned,
            "--words can follow only a run that was trained with --words; leave out --weights.",
        )
        return backbone, "head"

    def prior(self, job: TrainJob, network: Network) -> Blend:
        zero_shot = text.zero_shot_weight(_described_classes(job))
        return WordsBlend(job.data.encoder, feature_sets_of(network), job.balanced, zero_shot=zero_shot)


def _described_classes(job: TrainJob) -> ClassList:
    """Return the model's classes in their order, each with the description that `--classes` gives it, if any."""
    descriptions = dict(job.config.classes)
    listed_names = match_spellings(job.data.classes, descriptions)
    return tuple((name, descriptions.get(listed_names[name], "")) for name in job.data.classes)
