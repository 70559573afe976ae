"""The default model on real photos. Patches of colour, as in the other tests, would hide a loss of accuracy."""

import pytest

import sightsmith
from sightsmith.features.backbone_candidates import DINOV2
from sightsmith.networks.catalogue import find_spec
from sightsmith.networks.weights.public import locate_weights
from sightsmith.support.errors import WeightsUnavailable

TRAINING_PHOTOS, SCORED_PHOTOS = 3, 4  # of each species


def test_the_default_head_tells_birds_apart(shared_data):
    try:
        locate_weights("auto", find_spec(DINOV2))
    except WeightsUnavailable as error:
        pytest.skip(f"{error.model}: {error.reason}")
    species = sorted((shared_data / "birds/train").iterdir())[:10]
    photos = [sorted(folder.iterdir()) for folder in species]

    def labelled(start, count):
        files = [file for of_one_species in photos for file in of_one_species[start : start + count]]
        return files, [file.parent.name for file in files]

    model = sightsmith.train(labelled(0, TRAINING_PHOTOS), precision="fp32", engine="eager")
    score = sightsmith.evaluate(model, labelled(TRAINING_PHOTOS, SCORED_PHOTOS))
    assert model.config.name == DINOV2 and score["count"] == 40
    # The model gets 31 of these right, with a loss of 0.605. The margin is for the rounding of other processors.
    assert score["top1"] >= 30 / 40 and score["loss"] <= 0.66
