"""Scoring the network in training: every picture once, however many processes share them."""

import math

import torch

from sightsmith.data.pictures import Pictures
from sightsmith.evaluation.metrics import Tally
from sightsmith.training.feed import Feed
from sightsmith.training.learner import Learner


@torch.no_grad()
def validate(learner: Learner, feed: Feed, pictures: Pictures) -> Tally:
    """In fp32, so that the score is the one that `evaluate` gives."""
    network, team = learner.network.eval(), learner.team
    tally, passes = Tally(feed.classes), 0
    for batch, labels in feed.plain(pictures.in_order(team.share)):
        tally.add(network(batch).softmax(1).cpu().numpy(), labels.cpu().numpy())
        passes += 1
    if learner.scaled.sharded:  # every pass gathers weights from all, so those with fewer pictures join in idly
        longest = math.ceil(math.ceil(len(pictures) / team.size) / feed.plain_size)
        for _ in range(longest - passes):
            network(torch.zeros(1, 3, *feed.reader.preprocessing.size, device=team.device))
    learner.scaled.release()
    return sum(team.gather(tally), Tally(feed.classes))
