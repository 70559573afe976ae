"""A dry run, a resumed run and a time budget all reckon with the hardware that the run will have."""

import time

import pytest
from helpers import TINY, read

import sightsmith
from sightsmith import SightsmithError
from sightsmith.training import budget, dry_run, resuming
from sightsmith.training.distributed import parallel_network
from sightsmith.training.fitters import fine_tuning, patch_bank
from sightsmith.training.fitters.base import weight_bytes

QUICK = {"model": TINY, "epochs": 3, "batch_size": 24, "device": "cpu"}


@pytest.mark.parametrize("flag", [False, True])
def test_a_dry_run_times_the_step_with_checkpointed_activations(colours, tmp_path, monkeypatch, flag):
    blocks = []
    monkeypatch.setattr(parallel_network, "_checkpoint_activations", lambda block, _: blocks.append(block))
    sightsmith.train(colours, tmp_path, dry_run=True, checkpoint_activations=flag, **QUICK)
    assert bool(blocks) == flag


def test_a_dry_run_counts_the_memory_that_sharding_spares(colours, tmp_path, monkeypatch):
    monkeypatch.setattr(dry_run, "peak_memory_bytes", lambda: 10**9)
    options = QUICK | {"dry_run": True, "devices": 4, "recipe": "scratch"}
    whole, sharded = (sightsmith.train(colours, tmp_path, shard=shard, **options)["bytes"] for shard in (False, True))
    # Each of the four processes holds a quarter of the weights, the gradients, Adam's two moments and any average.
    spared_copies = (whole - sharded) / 4 / weight_bytes(TINY.build(3))
    assert 1 < spared_copies < 5 * 3 / 4
    with pytest.raises(SightsmithError, match="--shard needs --devices"):
        sightsmith.train(colours, tmp_path, dry_run=True, shard=True, **QUICK)


@pytest.mark.parametrize(
    ("options", "advice"), [({}, "give --batch-size 12 or"), ({"shard": True, "devices": 2}, "leave out --dry-run")]
)
def test_a_dry_run_without_enough_memory_says_what_to_do(colours, tmp_path, monkeypatch, options, advice):
    def fail(*_):
        raise RuntimeError("MPS backend out of memory")

    monkeypatch.setattr(fine_tuning, "measure_training_seconds", fail)
    with pytest.raises(SightsmithError, match=advice):
        sightsmith.train(colours, tmp_path, dry_run=True, **QUICK | options)


def test_a_resumed_run_takes_the_precision_of_its_new_device(colours, tmp_path, monkeypatch, capsys):
    def stop(row):
        if row["epoch"] == 2:
            raise InterruptedError

    with pytest.raises(InterruptedError):
        sightsmith.train(colours, tmp_path, callbacks=[stop], **QUICK)
    record = tmp_path / "recipe.json"
    record.write_text(record.read_text().replace('"device": "cpu"', '"device": "mps"'))
    monkeypatch.setattr(resuming, "choose_precision", lambda *_: "fp16")  # This one needs a loss scaler.
    capsys.readouterr()

    assert len(sightsmith.train(colours, tmp_path, resume=True, device="cpu").history) == 3
    assert "on cpu in fp16" in capsys.readouterr().err
    assert (read(record)["device"], read(record)["execution"]["precision"]) == ("cpu", "fp16")


def test_a_good_only_run_counts_the_search_of_its_bank_against_the_time(colours, tmp_path, timm_model, monkeypatch):
    """The network takes next to no time, as on a GPU, and each search puts the clock forward by ten seconds."""
    searched, novelty, clock = [], patch_bank._Bank.novelty, time.perf_counter
    monkeypatch.setattr(patch_bank._Bank, "novelty", lambda *given: searched.append(1) or novelty(*given))
    monkeypatch.setattr(time, "perf_counter", lambda: clock() + 10 * len(searched))
    monkeypatch.setattr(budget, "matrix_rate", lambda *_: 1e12)
    sightsmith.train(colours, tmp_path, normal="red", time="400s", **timm_model)
    assert 10 < len(searched) <= 40  # There are 60 pictures.
