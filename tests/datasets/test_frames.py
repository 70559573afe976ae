"""DataFrames and Hugging Face Datasets are tables."""

import csv

import datasets
import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import TINY, write_pictures
from PIL import Image

import sightsmith
from sightsmith import SightsmithError

KINDS = [pd.DataFrame, pl.DataFrame, datasets.Dataset.from_dict]
NAMES = ["blue", "green", "red"]


@pytest.fixture
def columns(colours):
    files = sorted(colours.glob("*/*"))
    return {"file": list(map(str, files)), "label": [file.parent.name for file in files]}


@pytest.mark.parametrize("kind", KINDS)
def test_a_frame_is_read_as_its_file_would_be(kind, columns, tmp_path):
    columns |= {"patient_id": [n // 2 for n in range(60)], "split": (["train"] * 16 + ["test"] * 4) * 3}
    columns["label"][0] = None
    with (tmp_path / "t.csv").open("w", newline="") as stream:
        csv.writer(stream).writerows([columns, *zip(*columns.values(), strict=True)])
    found, expected = sightsmith.data(kind(columns)), sightsmith.data(tmp_path / "t.csv")
    assert found | {"layout": []} == expected | {"layout": []}
    assert (found["test"], found["unlabelled"], found["groups"]) == (12, 1, 24)


def test_pandas_own_forms(columns, colours, monkeypatch):
    monkeypatch.chdir(colours)
    frame = pd.DataFrame(columns).assign(file=lambda f: f.file.str.removeprefix(f"{colours}/"))
    assert sightsmith.data(frame.set_index("file").astype("category"))["classes"] == NAMES
    numbers = frame.assign(label=[np.nan, *[1.0, 2.0] * 29, pd.NA]).sample(frac=1, random_state=0)
    assert sightsmith.data(numbers)["classes"] == ["1", "2"]
    assert sightsmith.data(frame.assign(label=[np.array([name, "x"]) for name in frame.label]))["multi_label"]
    for bad, message in [
        (frame.iloc[:0], "no rows"),
        (frame.rename(columns={"label": "a"}).assign(b=["x", "y"] * 30), "--label-column"),
        (frame.set_axis(["file", "file"], axis=1), "repeats a column"),
        (pl.DataFrame(columns).lazy(), "LazyFrame"),
    ]:
        with pytest.raises(SightsmithError, match=message):
            sightsmith.data(bad)


def test_a_dataset_with_its_own_pictures_names_and_splits(columns):
    features = datasets.Features({"image": datasets.Image(), "label": datasets.ClassLabel(names=NAMES[::-1])})
    rows = {"image": columns["file"], "label": [NAMES[::-1].index(name) for name in columns["label"]]}
    parts = datasets.Dataset.from_dict(rows, features).train_test_split(0.2, seed=0)
    model = sightsmith.train(parts, model=TINY, epochs=6, batch_size=8)
    assert model.classes == NAMES and (model.scores["test_count"], model.scores["test_top1"]) == (12, 1)
    assert [p.label for p in model.predict(parts["test"])] == [NAMES[::-1][n] for n in parts["test"]["label"]]


def test_every_function_that_takes_a_table(run, columns, frozen, tmp_path):
    frame = pd.DataFrame(columns)
    held = pd.DataFrame({"picture": [np.asarray(Image.open(file)) for file in frame.file], "label": frame.label})
    for data in (frame, held):
        assert sightsmith.evaluate(run, data)["top1"] == 1
        assert [p.label for p in sightsmith.predict(run, data)] == columns["label"]
        assert sightsmith.audit(data, weights="none")["count"] == len(sightsmith.embed(data, **frozen)["paths"]) == 60
    assert sightsmith.evaluate(run, sightsmith.pack(held, tmp_path / "shards"))["top1"] == 1
    assert sightsmith.evaluate(run, held.assign(path="gone.jpg"))["count"] == 60
    first, *others = sightsmith.predict(run, frame.assign(file=[None, *frame.file[1:]]))
    assert first.error == "the row names no picture (the DataFrame, row at index 0)"
    assert [p.label for p in others] == columns["label"][1:]
    waiting = frame.assign(label=[None, *frame.label[1:]])
    assert sightsmith.review(waiting, tmp_path / "labels.csv", list=5, **frozen) == [frame.file[0]]


def test_validation_pictures_in_memory_are_not_mistaken_for_the_training_ones(tmp_path):
    def in_memory(folder, order):
        files = sorted(folder.glob("*/*"))[::order]
        return [np.asarray(Image.open(file)) for file in files], [file.parent.name for file in files]

    train, val = (write_pictures(tmp_path / str(seed), seed=seed) for seed in range(2))
    model = sightsmith.train(in_memory(train, 1), val=in_memory(val, -1), model=TINY, epochs=6, batch_size=8)
    assert model.history[-1]["val_top1"] == 1
