import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import TINY, assert_same_weights, finish, read, start, weights_of, write_pictures

import sightsmith
from sightsmith import SightsmithError
from sightsmith.datasets.sources.pictures import ProcessShare
from sightsmith.model.engines.hardware import choose_precision
from sightsmith.networks.catalogue import find_spec
from sightsmith.training.config import TrainConfig
from sightsmith.training.distributed.parallel_network import ParallelNetwork
from sightsmith.training.distributed.process_group import ProcessGroup
from sightsmith.training.loop.recipes import RECIPES

QUICK = {"model": TINY, "epochs": 1, "batch_size": 8, "precision": "fp32"}
NO_BATCH_NORM = replace(TINY, mbconv=replace(TINY.mbconv, norm="layer"))


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def test_a_run_learns_and_records_itself(run, colours):
    metrics, split, plan = (read(run / f"{name}.json") for name in ("metrics", "split", "recipe"))
    assert metrics["top1"] == 1 and metrics["count"] == 12
    assert len(split["train"]) == 48 and not set(split["train"]) & set(split["val"])
    assert plan["recipe"]["epochs"] == 6 and plan["execution"]["precision"] == "fp32" and plan["finished"]
    history = read(run / "history.json")
    assert history[-1]["train_loss"] < history[0]["train_loss"]
    predictions = sightsmith.load(run).predict([colours / name for name in split["val"]])
    assert -np.mean([np.log(p.probability) for p in predictions]) == pytest.approx(metrics["loss"], abs=1e-5)


def test_auto_takes_the_small_network_for_tiny_pictures(colours, out, capsys):
    sightsmith.train(colours, out, epochs=1)
    assert "too small for a pretrained network" in capsys.readouterr().err
    assert read(out / "model.json")["preprocessing"]["size"] == [32, 32]


@pytest.mark.parametrize("recipe", RECIPES)
def test_every_recipe_lowers_the_loss(colours, out, recipe):
    model = replace(find_spec("inception-mini"), width=0.1) if "inception" in recipe else TINY
    lr = 0.045 if "inception" in recipe else 3e-3  # the papers' rates are set for many thousands of steps
    sightsmith.train(colours, out, **QUICK | {"model": model, "recipe": recipe, "epochs": 4, "lr": lr})
    saved = read(out / "recipe.json")["recipe"]
    assert (saved["optimizer"], saved["schedule"]) == (RECIPES[recipe].optimizer, RECIPES[recipe].schedule)
    first, *_, last = (row["train_loss"] for row in read(out / "history.json"))
    assert last < 0.98 * first


@pytest.mark.parametrize(
    "changes",
    [
        'base = "googlenet"\nwidth = 0.1',
        'base = "inception-v2"\nwidth = 0.1',
        'base = "inception-v3-79"\nwidth = 0.05',
        'base = "coatnet-0-tutorial"\nwidths = [8, 8, 32, 32]\nstem_widths = [8, 8]',
        'base = "coatnet-0-rw"\nwidths = [8, 32, 32, 32]\nstem_widths = [8, 8]',
        'base = "coatnet-7"\ndepths = [1, 1, 1, 1]\nwidths = [8, 8, 128, 128]\nmixed_s3 = [1, 8]\nstem_widths = [8, 8]',
        'base = "vit-rel"\ndepths = [1]\nwidths = [32]',
        'base = "maxvit-t"\ndepths = [1, 1]\nwidths = [32, 32]\nstem_width = 8',
        'base = "timm:test_resnet"',
    ],
    ids=lambda text: text.split('"')[1],
)
def test_every_family_trains_saves_and_loads(tmp_path, out, changes):
    (tmp_path / "net.toml").write_text(changes)
    data = write_pictures(tmp_path / "data", 3)
    sightsmith.train(data, out, model=tmp_path / "net.toml", weights="none", size="80x96", epochs=1)
    (tmp_path / "net.toml").unlink()
    predictions = sightsmith.load(out).predict([data / name for name in read(out / "split.json")["val"]])
    true = [next(g.probability for g in p.top if g.label == Path(p.path).parent.name) for p in predictions]
    assert -np.log(true).mean() == pytest.approx(read(out / "metrics.json")["loss"], abs=1e-4)


def test_accumulation_equals_the_larger_batch(colours, tmp_path):
    options = {**QUICK, "model": NO_BATCH_NORM, "recipe": {"optimizer": "momentum", "lr": 0.1}}
    sightsmith.train(colours, tmp_path / "whole", **options | {"batch_size": 16})
    sightsmith.train(colours, tmp_path / "parts", **options | {"batch_size": 4, "total_batch": 16})
    assert read(tmp_path / "parts/recipe.json")["batching"]["passes"] == 4
    assert_same_weights(tmp_path / "whole", tmp_path / "parts", 1e-5)


@pytest.mark.parametrize("change", [{"checkpoint_activations": True}, {"workers": 3}, {"cache_mb": 0}], ids=str)
def test_how_it_is_run_does_not_change_the_result(colours, tmp_path, change):
    options = {**QUICK, "recipe": "coatnet"}
    sightsmith.train(colours, tmp_path / "a", **options)
    sightsmith.train(colours, tmp_path / "b", **options | change)
    assert_same_weights(tmp_path / "a", tmp_path / "b")


def test_compile_runs_the_network_through_the_compiler(colours, out, monkeypatch):
    graphs, compile_with = [], torch.compile

    def backend(graph, inputs):  # tracing is what can break here; Inductor would take minutes
        graphs.append(graph)
        return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)

    monkeypatch.setattr(torch, "compile", lambda module: compile_with(module, backend=backend, fullgraph=True))
    sightsmith.train(colours, out, **QUICK, compile=True, checkpoint_activations=True)
    assert len(graphs) == 1 and sightsmith.load(out).classes == ["blue", "green", "red"]


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_half_precision_learns(colours, out, precision):
    sightsmith.train(colours, out, **QUICK | {"precision": precision, "epochs": 5})
    assert read(out / "metrics.json")["top1"] > 0.9


@pytest.mark.parametrize(("generation", "precision"), [(6, "fp32"), (7, "fp16"), (9, "bf16")])
def test_half_precision_only_where_it_is_native(monkeypatch, generation, precision):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (generation, 0))
    assert choose_precision("auto", torch.device("cuda")) == precision


def test_the_better_of_live_and_averaged_is_delivered(colours, out):
    sightsmith.train(colours, out, **QUICK | {"epochs": 3, "recipe": {"average_decay": 0.99}, "tensorboard": True})
    scores = [
        (row[f"{kind}_top1"], -row[f"{kind}_loss"])
        for row in read(out / "history.json")
        for kind in ("val", "averaged")
    ]
    assert len(set(scores)) == 6
    metrics = read(out / "metrics.json")
    assert (metrics["top1"], -metrics["uncalibrated"]["loss"]) == pytest.approx(max(scores), abs=1e-6)

    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    logged = EventAccumulator(str(out / "tensorboard")).Reload().Scalars("val_loss")
    assert [event.value for event in logged] == pytest.approx([-loss for _, loss in scores[::2]])


def test_batch_norm_forgets_its_starting_values_in_one_step(colours, out):
    sightsmith.train(colours, out, **QUICK | {"batch_size": 48})
    state = weights_of(out)
    assert state["trunk.stages.s1.0.depthwise_norm.num_batches_tracked"] == 1
    assert state["trunk.stages.s1.0.depthwise_norm.running_var"].mean() < 0.5  # torch's own rule keeps 0.9


def test_early_stopping(colours, out):
    frozen = {"lr": 1e-30, "freeze_batch_norm": True}
    sightsmith.train(colours, out, **QUICK | {"epochs": 50, "patience": 2, "recipe": frozen})
    assert len(read(out / "history.json")) == 3


def test_the_test_folder_chooses_nothing(tmp_path, colours):
    for name in ("with", "without"):
        shutil.copytree(colours, tmp_path / name / "train")
    write_pictures(tmp_path / "with/test", 2, seed=1)
    for name in ("with", "without"):
        sightsmith.train(tmp_path / name, tmp_path / f"run-{name}", **QUICK)
    assert_same_weights(tmp_path / "run-with", tmp_path / "run-without")
    assert read(tmp_path / "run-with/metrics.json")["test"]["count"] == 6


def test_validation_classes_go_by_name(colours, tmp_path, out, capsys):
    val = write_pictures(tmp_path / "val", {"green": 3, "red": 3, "purple": 2}, seed=1)
    sightsmith.train(colours, out, **QUICK | {"val": val, "epochs": 5})
    metrics = read(out / "metrics.json")
    assert (metrics["count"], metrics["top1"], metrics["per_class"]["blue"]["support"]) == (6, 1, 0)
    assert metrics["unknown_classes"] == {"purple": 2} and "purple" in capsys.readouterr().err


def test_unreadable_files_are_named_skipped_and_counted(data, out, capsys):
    (data / "red/empty.jpg").touch()
    (data / "red/notes.txt").write_text("words")
    (data / "red/cut.png").write_bytes((data / "red/red00.png").read_bytes()[:300])
    with pytest.raises(SightsmithError, match=r"cut\.png"):
        sightsmith.train(data, out, **QUICK, strict=True)
    sightsmith.train(data, out, **QUICK)
    said = capsys.readouterr().err
    assert all(name in said for name in ("empty.jpg", "notes.txt", "cut.png", "3 unreadable"))
    assert len(read(out / "metrics.json")["skipped"]) == 3


@pytest.mark.parametrize(
    "counts",
    [{"red": 5, "blue": 5, "empty": 0}, {"red": 5, "blue": 1}, {"red": 2, "blue": 2}, {"red": 6, "blue": 5}],
    ids=["an empty class", "a class of one", "less than a batch", "a last batch of one"],
)
def test_awkward_data_trains(tmp_path, out, counts):
    data = write_pictures(tmp_path / "data", counts)
    model = replace(find_spec("inception-mini"), width=0.1)
    assert sightsmith.train(data, out, **QUICK | {"model": model}).classes == ["blue", "red"]


@pytest.mark.parametrize(
    ("counts", "options", "message"),
    [
        ({"red": 5}, {}, "only one class"),
        ({"red": 1, "blue": 1}, {}, "none can be held out"),
        (3, {"model": "inception-v3", "weights": "none", "size": 32}, "--size 75"),
        (3, {"tune": "head"}, "needs pretrained weights"),
        (3, {"epoch": 3}, "did you mean 'epochs'"),
        (3, {"time": "soon"}, "not a duration"),
        (3, {"size": "0"}, "from 1 to 4096"),
        (3, {"lr": -1}, "not negative"),
        (3, {"device": "tpu"}, "--device takes"),
        (3, {"shard": True}, "needs --devices"),
        (3, {"weights": "nowhere.safetensors"}, "no weights file"),
    ],
)
def test_mistakes_get_a_sentence(tmp_path, out, counts, options, message):
    with pytest.raises(SightsmithError, match=message):
        sightsmith.train(write_pictures(tmp_path / "data", counts), out, **QUICK | options)


def test_runs_and_data_are_not_written_over(run, data, out):
    shutil.copytree(run, out)
    with pytest.raises(SightsmithError, match="holds a run"):
        sightsmith.train(data, out, **QUICK)
    with pytest.raises(SightsmithError, match="no class folders"):
        sightsmith.train(data / "red", out, **QUICK, overwrite=True)
    assert_same_weights(run, out)
    with pytest.raises(SightsmithError, match="inside the data folder"):
        sightsmith.train(data, data / "run", **QUICK)
    assert not (data / "run").exists()
    sightsmith.train(data, out, **QUICK, overwrite=True)
    assert len(read(out / "history.json")) == 1


@pytest.mark.parametrize("counts", [20, {"red": 9, "blue": 9}, {"red": 9, "blue": 9, "green": 1}], ids=str)
def test_transfer_fits_a_head(tmp_path, out, timm_model, counts):
    data = write_pictures(tmp_path / "data", counts)
    classifier = sightsmith.train(data, out, **timm_model)
    assert len(read(out / "model.json")["taps"]) == 6 and read(out / "recipe.json")["tune"] == "head"
    assert read(out / "metrics.json")["top1"] == 1
    assert sightsmith.evaluate(classifier, data)["top1"] > 0.9


def test_the_head_is_scored_on_held_out_pictures_then_refitted_on_all(tmp_path, out, timm_model, monkeypatch):
    monkeypatch.setattr("sightsmith.features.head.RIDGE_ALPHAS", (1e-4, 1e-4))
    noise = write_pictures(tmp_path / "data", {"a": 30, "b": 30})  # nothing to learn but the pictures themselves
    classifier = sightsmith.train(noise, out, **timm_model)
    assert read(out / "metrics.json")["top1"] < 0.85
    assert sightsmith.evaluate(classifier, noise)["top1"] == 1


def test_a_small_batch_or_no_flip_does_not_start_fine_tuning(colours, out, timm_model):
    sightsmith.train(colours, out, **timm_model, batch_size=2, flip=False)
    assert read(out / "recipe.json")["tune"] == "head"


def test_a_head_that_saw_the_validation_pictures_is_not_carried_over(tmp_path, out, timm_model, monkeypatch):
    monkeypatch.setattr("sightsmith.features.head.RIDGE_ALPHAS", (1e-4, 1e-4))
    noise = write_pictures(tmp_path / "data", {"a": 30, "b": 30})
    sightsmith.train(noise, tmp_path / "first", **timm_model)
    sightsmith.train(noise, out, weights=tmp_path / "first", epochs=1, lr=1e-9)
    assert read(out / "metrics.json")["top1"] < 0.85


def test_a_run_that_failed_at_once_can_be_tried_again(colours, out):
    with pytest.raises(SightsmithError, match="larger --batch-size"):
        sightsmith.train(colours, out, model="inception-mini", batch_size=1)
    assert sightsmith.train(colours, out, **QUICK).config.spec == TINY


def test_tune_all_goes_on_from_the_head(colours, out, timm_model):
    sightsmith.train(colours, out, **timm_model, tune="all", epochs=1, lr=1e-9)
    assert read(out / "history.json")[0]["val_top1"] == 1
    with pytest.raises(SightsmithError, match="--epochs would do nothing"):
        sightsmith.train(colours, out, **timm_model, tune="head", epochs=1, overwrite=True)


def test_fine_tuning_a_run_at_a_larger_size(run, colours, tmp_path, capsys):
    sightsmith.train(colours, tmp_path / "same", weights=run, size=32, epochs=1)
    assert "head carries over" in capsys.readouterr().err
    assert weights_of(tmp_path / "same")["trunk.stages.s2.0.attention.bias.table"].shape == (2, 7, 7)
    assert read(tmp_path / "same/metrics.json")["top1"] == 1

    other = write_pictures(tmp_path / "data", {"red": 8, "blue": 8, "grey": 8})
    sightsmith.train(other, tmp_path / "other", weights=run, size=32, epochs=1)
    sightsmith.train(colours, tmp_path / "back", weights=tmp_path / "other", tune="head")
    sightsmith.train(other, tmp_path / "again", weights=tmp_path / "other", epochs=1)
    assert all(read(tmp_path / name / "metrics.json")["top1"] == 1 for name in ("other", "back", "again"))


def test_a_script_needs_no_main_guard_or_shared_memory(colours, tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import multiprocessing, torch, sightsmith\n"
        "multiprocessing.set_start_method('spawn')\n"
        "torch.UntypedStorage._share_fd_cpu_ = torch.UntypedStorage._new_shared = None\n"
        f"model = sightsmith.train({str(colours)!r}, out={str(tmp_path / 'run')!r}, epochs=1, workers=2)\n"
        f"print(model.predict([{str(colours / 'red/red00.png')!r}] * 9, workers=2)[0].label in model.classes)\n"
    )
    assert finish(start(script))[0] == "True\n"


def test_a_strided_1x1_on_few_channels_gets_its_true_gradient():
    network = sightsmith.create_model(TINY, 3, stem_widths=[4, 4])
    ParallelNetwork(network, TrainConfig(), ProcessGroup(torch.device("cpu"), ProcessShare()))
    conv, x = network.trunk.stages["s1"][0].expand, torch.randn(16, 64, 64, 4).permute(0, 3, 1, 2)
    conv(x).backward(gradient := torch.randn(16, 32, 32, 32))
    expected = torch.einsum("nohw,nihw->oi", gradient, x[:, :, ::2, ::2])
    torch.testing.assert_close(conv.weight.grad.flatten(1), expected, atol=0.01, rtol=0)


@pytest.mark.parametrize("word", ["auto", "none"])
def test_a_run_may_be_named_like_a_keyword(colours, tmp_path, monkeypatch, word):
    monkeypatch.chdir(tmp_path)
    for _ in range(2):
        sightsmith.train(colours, word, **QUICK, weights=word, overwrite=True)
    assert read(tmp_path / word / "recipe.json")["weights"] is None


@pytest.mark.parametrize("devices", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_fine_tuning_does_not_mirror_what_the_head_finds_to_change(timm_model, tmp_path, monkeypatch, capfd, devices):
    """Stripes that are too fine for a thumbnail lean one way or the other."""
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    random, (down, across) = np.random.default_rng(0), np.mgrid[:32, :32]
    labels = ["rising", "falling"] * 100
    waves = [
        np.sin((down + (1 if label == "rising" else -1) * across) * 2.2 + random.uniform(0, 7)) for label in labels
    ]
    noise = np.kron(random.normal(128, 12, (200, 4, 4)), np.ones((8, 8)))
    data = (np.stack(waves) * 90 + noise).clip(0, 255).astype(np.uint8), labels
    assert sightsmith.data(data) and "Mirroring" not in capfd.readouterr().err
    for flip in (None, False, True):
        sightsmith.train(data, tmp_path / str(flip), **timm_model, tune="all", epochs=1, flip=flip, devices=devices)
    plans = {flip: read(tmp_path / str(flip) / "recipe.json")["recipe"] for flip in (None, True)}
    assert (plans[None]["augmentation"]["flip"], plans[True]["augmentation"]["flip"]) == (False, True)
    losses = [read(tmp_path / str(flip) / "history.json")[0]["train_loss"] for flip in (None, False, True)]
    assert losses[0] == losses[1] != losses[2]
