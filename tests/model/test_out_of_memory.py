"""A device that runs out of memory gets smaller batches, or else the user gets advice that works."""

import numpy as np
import pytest
import torch
from helpers import TINY

import sightsmith
from sightsmith.images.preprocessing import Preprocessing
from sightsmith.model.engines.hardware import to_device
from sightsmith.model.engines.out_of_memory import BatchLimit, OutOfMemory
from sightsmith.networks.network import Network

CUDA = torch.device("cuda")
FAILURES = [
    torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB."),
    RuntimeError("CUDA error: out of memory"),
    RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
    RuntimeError("MPS backend out of memory (MPS allocated: 9.57 GiB, other allocations: 1.10 GiB)."),
    RuntimeError("Invalid buffer size: 19.38 GiB"),
]


def with_room_for(count, failure=FAILURES[0]):
    sizes = []

    def forward(batch):
        sizes.append(len(batch))
        if len(batch) > count:
            raise failure
        return batch

    return forward, sizes


def limit_passes(monkeypatch, count):
    """Make every pass for inference on more than this many pictures fail as it does on a Mac."""
    normalise = Preprocessing.normalise

    def limited(self, pixels, device):
        if len(pixels) > count and torch.is_inference_mode_enabled():
            raise FAILURES[3]
        return normalise(self, pixels, device)

    monkeypatch.setattr(Preprocessing, "normalise", limited)


@pytest.mark.parametrize("failure", FAILURES)
def test_the_batch_is_halved_until_it_fits_and_stays_so(failure, capsys):
    limit, (forward, sizes) = BatchLimit(), with_room_for(4, failure)
    for _ in range(2):
        assert np.concatenate(limit.run(forward, np.arange(11), CUDA)).tolist() == list(range(11))
    assert sizes == [11, 6, 3, 3, 3, 2, 3, 3, 3, 2]
    assert capsys.readouterr().err == "Memory ran out, so the network goes on in batches of 3.\n"


def test_the_cpus_own_failure_is_recognised():
    limit = BatchLimit()
    limit.run(lambda batch: torch.empty(2**60 if len(batch) > 1 else 1), np.arange(2), torch.device("cpu"))
    assert limit.pictures == 1


def test_another_error_is_not_tried_again():
    forward, sizes = with_room_for(1, RuntimeError("shapes do not match"))
    with pytest.raises(RuntimeError, match="shapes"):
        BatchLimit().run(forward, np.arange(8), CUDA)
    assert sizes == [8]


def test_no_room_for_one_picture_is_a_sentence_and_leaves_no_limit():
    limit = BatchLimit()
    with pytest.raises(OutOfMemory, match=r"GPU has too little memory for one picture .* --device cpu"):
        limit.run(with_room_for(0)[0], np.arange(8), CUDA)
    assert limit.pictures is None


def test_no_room_for_the_weights_is_a_sentence(monkeypatch):
    monkeypatch.setattr(Network, "to", lambda *_, **__: with_room_for(0)[0]([1]))
    with pytest.raises(OutOfMemory, match=r"the network's weights; .* --device cpu"):
        to_device(TINY.build(3), CUDA)


def test_answers_and_heat_maps_are_the_same_in_smaller_batches(run, colours, monkeypatch):
    pixels = np.random.default_rng(0).integers(0, 256, (7, *TINY.size, 3), np.uint8)

    def results():
        features, maps = sightsmith.load(run).features_and_maps(pixels)
        probabilities = [prediction.probability for prediction in sightsmith.load(run).predict(colours / "red")]
        return features, maps, probabilities

    expected = results()
    limit_passes(monkeypatch, 3)
    torch.testing.assert_close(results(), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("options", [{}, {"normal": "red"}, {"dry_run": True}])
def test_the_passes_of_training_go_on(colours, tmp_path, frozen, empty_cache, monkeypatch, capsys, options):
    limit_passes(monkeypatch, 1)
    sightsmith.train(colours, tmp_path / "run", **frozen | options)
    assert "goes on in batches of 1" in capsys.readouterr().err


def test_a_training_step_names_a_batch_size_that_works_and_validation_divides_itself(colours, tmp_path, monkeypatch):
    forward = Network.forward

    def limited(self, pictures, **options):
        if len(pictures) > (4 if self.training else 2) and not pictures.is_meta:
            raise FAILURES[0]
        return forward(self, pictures, **options)

    monkeypatch.setattr(Network, "forward", limited)
    options = {"model": TINY, "epochs": 1}
    with pytest.raises(OutOfMemory, match="--overwrite and --batch-size 4 or --checkpoint-activations"):
        sightsmith.train(colours, tmp_path, batch_size=8, **options)
    assert len(sightsmith.train(colours, tmp_path, batch_size=4, overwrite=True, **options).history) == 1
