"""Scoring the network in training: every picture once, however many processes share them."""

import math

import torch

from sightsmith.classifier.calibration import probabilities
from sightsmith.data.pictures import Pictures
from sightsmith.evaluation.multi_label import AnyTally, tally_for
from sightsmith.training.feed import Feed
from sightsmith.training.learner import Learner


@torch.no_grad()
def validate(learner: Learner, feed: Feed, pictures: Pictures) -> AnyTally:
    """In fp32, so that the score is the one that `evaluate` gives."""
    network, team = learner.network.eval(), learner.team
    classes, multi_label = feed.labels.classes, feed.labels.multi_label
    tally, passes = tally_for(classes, multi_label), 0
    for batch, labels in feed.plain(pictures.in_order(team.share)):
        tally.add(probabilities(network(batch), multi_label), labels.cpu().numpy())
        passes += 1
    if learner.scaled.sharded:  # every pass gathers weights from all, so those with fewer pictures join in idly
        longest = math.ceil(math.ceil(len(pictures) / team.size) / feed.plain_size)
        for _ in range(longest - passes):
            network(torch.zeros(1, 3, *feed.reader.preprocessing.size, device=team.device))
    learner.scaled.release()
    return sum(team.gather(tally), tally_for(classes, multi_label))
