"""What is particular to numbers, and to models of normal pictures alone."""

import numpy as np
import pytest
import torch
from helpers import read, texture, write_pictures
from PIL import Image

import sightsmith
from sightsmith import SightsmithError
from sightsmith.datasets.finding import read_layout
from sightsmith.features.coreset import select_coreset
from sightsmith.tasks import task_named


def parts(folder, count, seed, marked=False):
    random = np.random.default_rng(seed)
    folder.mkdir(parents=True)
    for number in range(count):
        pixels = random.normal(120, 12, (64, 64, 3))
        pixels[8:20, 40:52, 0] += 120 * marked
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(folder / f"{number}.png")


def test_from_good_parts_in_the_makers_layout(tmp_path, timm_model, cli):
    data, run, options = tmp_path / "data", tmp_path / "run", timm_model | {"size": 64, "find_groups": False}
    for seed, (name, count) in enumerate({"train/good": 60, "test/good": 60, "test/stain": 60}.items()):
        parts(data / name, count, seed, marked="stain" in name)
    for unasked in (data, data / "train"):
        assert "--normal good" in cli("train", unasked, "--out", run)[2]
    assert "'god'; its other classes are good" in cli("train", data / "test", "--out", run, "--normal", "god")[2]
    assert "leave out --epochs" in cli("train", data, "--out", run, "--normal", "good", "--epochs", 1)[2]

    model = sightsmith.train(data, run, normal="good", **options)
    test = read(run / "metrics.json")["test"]
    assert test["auroc"] > 0.99 and test["per_class"]["good"]["recall"] > 0.85
    [good, bad] = model.predict([data / "train/good/0.png", data / "test/stain/0.png"])
    assert (good.label, bad.label) == (
        "good",
        "anomalous",
    ) and bad.novelty > model.calibration.novelty_limit > good.novelty
    heat = sightsmith.explain(model, data / "test/stain/0.png")[0].heat
    assert np.abs(np.subtract(np.unravel_index(heat.argmax(), heat.shape), (14, 46))).max() <= 16  # a patch

    sightsmith.calibrate(run, refuse="50%")
    passed = read(run / "metrics.json")["test"]["per_class"]["good"]["recall"]
    assert 0.3 < passed < 0.75 and sightsmith.evaluate(run, data)["per_class"]["good"]["recall"] == passed
    [entry] = sightsmith.calibrate(run, data=data / "test", catch="stain=90%")["catch"]
    assert entry["caught"] >= 0.9 and not entry["more_pictures"] and entry["false_alarms"] == 0


def test_a_coreset_keeps_the_rare_patches():
    generator = torch.Generator().manual_seed(0)
    patches = torch.cat([torch.randn(20_000, 32, generator=generator) / 20, 3 * torch.eye(32)])
    chosen = select_coreset(patches, 512)
    assert len(set(chosen.tolist())) == 512 and (chosen >= 20_000).sum() == 32


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["-1", "1.50", "2e1", "NA"], [-1, 1.5, 20]),
        (["1,5", "2,125", "3", ""], [1.5, 2.125, 3]),
        (["1", "2", "many", "4"], "row 4"),
        (["1,234", "2", "3", "4"], "row 2"),
    ],
)
def test_numbers_as_people_write_them(desk, cells, expected):
    rows = [f"{n}.png;{cell}" for (n, _), cell in zip(desk.put("{n}.png", 4, ["x"]), cells, strict=True)]
    (desk.folder / "t.csv").write_text("\n".join(["image;weight", *rows]))
    if isinstance(expected, str):
        desk.refuses(f"{expected}, has the label", numeric=True)
    else:
        layout = read_layout(desk.folder, task=task_named("regression"))
        assert [
            example.value for example in layout.splits["train"].examples
        ] == expected and layout.unlabelled_count == 1


def test_numbers_from_memory_are_fine_tuned_and_other_flags_are_refused(tmp_path, timm_model):
    files = sorted(write_pictures(tmp_path / "data").glob("*/*"))
    data = files, [{"blue": -0.5, "green": 1000.5, "red": 2000.25}[file.parent.name] for file in files]
    with pytest.raises(SightsmithError, match="numeric=True"):
        sightsmith.train(data, tmp_path / "run", **timm_model)
    with pytest.raises(SightsmithError, match="--balance makes no sense where each picture gets a number"):
        sightsmith.train(data, tmp_path / "run", **timm_model, numeric=True, balance=True)
    model = sightsmith.train(data, tmp_path / "run", **timm_model, numeric=True, epochs=2)
    [answer] = model.predict(files[-1])
    assert abs(answer.value - 2000) < 200 and answer.interval[0] < answer.value < answer.interval[1]
    assert answer.to_json().keys() == {"path", "value", "interval", "unknown", "novelty"}
    with pytest.raises(SightsmithError, match="--sort-into makes no sense"):
        sightsmith.predict(model, files[0], sort_into=tmp_path / "sorted")


@pytest.mark.parametrize("count", [8, 20])
def test_good_parts_that_look_alike_are_neither_one_group_nor_leaks(tmp_path, timm_model, count):
    for number in range(count + 4):
        (folder := tmp_path / "data" / ("train" if number < count else "test") / "good").mkdir(
            parents=True, exist_ok=True
        )
        pixels = np.asarray(texture(0, 40)) + np.random.default_rng(number).integers(0, 3, (40, 40, 3), np.uint8)
        Image.fromarray(pixels).save(folder / f"{number}.png")
    model = sightsmith.train(tmp_path / "data", tmp_path / "run", normal="good", **timm_model)
    metrics = read(tmp_path / "run/metrics.json")
    assert metrics["held_out"]["groups"] == count
    if count > 10:
        assert not metrics["leaks"] and sightsmith.evaluate(model, tmp_path / "data")["role"] == "new"
