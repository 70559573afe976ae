import shutil
import unicodedata
from collections import Counter
from dataclasses import replace
from pathlib import Path
from random import Random

import numpy as np
import pytest
import webdataset
from helpers import CAN_MAKE_LINKS, TINY, write_pictures
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import sightsmith
from sightsmith import SightsmithError
from sightsmith.datasets.examples import Example
from sightsmith.datasets.finding import find_splits
from sightsmith.datasets.reader import DecodeOptions, Reader
from sightsmith.datasets.sources.pictures import ListedPictures, ProcessShare
from sightsmith.datasets.sources.shards import webdataset as shard_reader
from sightsmith.images.augmentation import Augmentation
from sightsmith.images.preprocessing import Preprocessing
from sightsmith.images.randaugment import RANDAUGMENT

PREPROCESSING = Preprocessing(size=(16, 16))


def names(examples):
    return sorted(example.name for example in examples)


def test_clutter_changes_nothing_and_nested_folders_count(data, capsys):
    clean = find_splits(data)["train"].to_record()
    write_pictures(data / ".cache", 1)
    write_pictures(data / "__MACOSX", 1)
    for name in ("._red00.png", "Thumbs.db", ".DS_Store", "desktop.ini"):
        (data / "red" / name).write_text("x")
    if CAN_MAKE_LINKS:
        (data / "red/loop").symlink_to(data)
    assert find_splits(data)["train"].to_record() == clean
    assert capsys.readouterr().err == ""
    write_pictures(data / "red/2024", {"june": 2})
    assert find_splits(data)["train"].counts()["red"] == 22


@pytest.mark.parametrize("val", ["val", "valid", "Validation"])
def test_splits_are_found_by_name(tmp_path, val):
    for name, count in {"Train": 3, val: 2, "test": 1}.items():
        write_pictures(tmp_path / name, count)
    assert {name: len(part) for name, part in find_splits(tmp_path).items()} == {"train": 9, "val": 6, "test": 3}


def test_a_class_may_be_called_train(tmp_path):
    write_pictures(tmp_path, {"bus": 2, "train": 2})
    assert find_splits(tmp_path)["train"].counts() == {"bus": 2, "train": 2}


def test_a_test_folder_among_classes_is_not_taken_for_one(data):
    write_pictures(data / "test", 1)
    with pytest.raises(SightsmithError, match="split or a class"):
        find_splits(data)


def test_class_names_are_nfc(tmp_path):
    write_pictures(tmp_path, {unicodedata.normalize("NFD", "café"): 1, "tea": 1})
    assert sorted(find_splits(tmp_path)["train"].counts()) == ["caf\xe9", "tea"]


def checked_examples(counts):
    names, random = [(f"{c}/{i}", str(c)) for c, count in enumerate(counts) for i in range(count)], Random(0)
    return [Example(name, c, name, digest=name.encode(), thumbnail=random.randbytes(432)) for name, c in names]


@given(st.lists(st.integers(2, 40), min_size=2, max_size=4), st.integers(4, 30), st.randoms(), st.integers(2, 4))
def test_no_split_or_fold_parts_a_group_or_copies(counts, groups, random, folds):
    examples = [replace(e, group=f"g{random.randrange(groups)}") for e in checked_examples(counts)]
    examples += [replace(e, name=f"copy of {e.name}", group="") for e in random.sample(examples, 2)]
    pictures, folds = ListedPictures(Path(), examples), min(folds, len({e.group for e in examples} - {""}))
    folded = [pictures.fold(number, folds, 0) for number in range(folds)]
    for train, val in [pictures.split(0), *folded]:
        assert names(train.examples + val.examples) == names(examples)
        assert not {e.group for e in train.examples} & {e.group for e in val.examples} - {""}
        assert not {e.digest for e in train.examples} & {e.digest for e in val.examples}
    assert names([e for _, val in folded for e in val.examples]) == names(examples)
    assert pictures.split(0)[0].counts().keys() == pictures.counts().keys()


@given(st.lists(st.integers(1, 60), min_size=2, max_size=6), st.integers(0, 9))
def test_the_split_is_a_seeded_stratified_partition(counts, seed):
    examples = checked_examples(counts)
    train, val = ListedPictures(Path(), examples).split(seed)
    assert names(train.examples + val.examples) == names(examples)
    assert ListedPictures(Path(), examples).split(seed) == (train, val)
    for label, count in enumerate(counts):
        assert train.counts()[str(label)] >= 1
        assert abs(val.counts()[str(label)] - count / 5) < 1
        assert (val.counts()[str(label)] > 0) == (count > 1)


@pytest.mark.parametrize(("budget", "cached"), [(0, 0), (1, 25), (8, 60)])
def test_the_cache_keeps_to_its_budget(tmp_path, empty_cache, budget, cached):
    pictures = find_splits(write_pictures(tmp_path / "data", side=100))["train"]
    reader = Reader(Preprocessing(size=(100, 100)), DecodeOptions(cache_mb=budget))
    pictures.keep_readable(reader)
    shutil.rmtree(tmp_path / "data")
    assert sum(isinstance(reader.try_read(example), Image.Image) for example in pictures.examples) == cached


def test_augmentation_depends_only_on_its_generator():
    picture = Image.effect_noise((40, 30), 50).convert("RGB")
    before = picture.tobytes()
    for crop in ("area", "shift"):
        augmentation = Augmentation(crop=crop, colour=0.4, randaugment_layers=2, randaugment_magnitude=5)
        first, again, other = (augmentation.apply(picture, PREPROCESSING, Random(seed)) for seed in (1, 1, 2))
        assert np.array_equal(first, again) and not np.array_equal(first, other)
    assert picture.tobytes() == before


@pytest.mark.parametrize("name", RANDAUGMENT)
def test_each_randaugment_operation_acts_and_takes_any_magnitude(name):
    picture = Image.fromarray(np.random.default_rng(0).integers(60, 200, (32, 32, 3), dtype=np.uint8))
    assert RANDAUGMENT[name](picture, 0.7, Random(0)).tobytes() != picture.tobytes()
    assert all(RANDAUGMENT[name](picture, strength, Random(0)).size == (32, 32) for strength in (0, 1.5, 3))


@pytest.fixture(scope="module")
def packed(colours, tmp_path_factory):
    return sightsmith.pack(colours, tmp_path_factory.mktemp("shards"), shard_mb=0.006)


def test_packed_shards_are_webdataset_and_hold_the_same_bytes(packed, colours, monkeypatch):
    monkeypatch.chdir(packed)  # webdataset would take a Windows drive for the scheme of a URL.
    files = sorted(file.name for file in packed.glob("*.tar"))
    samples = list(webdataset.WebDataset(files, shardshuffle=False))
    assert len(files) > 5 and len(samples) == 60
    for sample in samples:
        path = sample["path.txt"].decode()
        assert sample["png"] == (colours / path).read_bytes()
        assert ["blue", "green", "red"][int(sample["cls"])] == path.split("/")[0]


@pytest.mark.parametrize("world", [1, 2, 7, 70])
def test_shares_of_a_stream_cover_each_picture_once(packed, world, monkeypatch):
    monkeypatch.setattr(shard_reader, "SHUFFLE_BUFFER_PICTURES", 4)
    whole = find_splits(packed)["train"]
    train, val = whole.split(3)
    assert Counter(example.label for example in val.in_order()) == val.counts() == {"blue": 4, "green": 4, "red": 4}
    assert names([*train.in_order(), *val.in_order()]) == names(whole.in_order())
    assert names(val.in_order()) != names(whole.split(4)[1].in_order())
    parts = [list(train.shuffled("epoch", ProcessShare(rank, world))) for rank in range(world)]
    assert names(example for part in parts for example in part) == names(train.in_order())
    assert min(map(len, parts)) == 48 // world


def test_shards_from_elsewhere_train_and_their_bad_pictures_are_skipped(colours, tmp_path):
    (tmp_path / "data").mkdir()
    with (tmp_path / "data/a.tar.gz").open("wb") as stream, webdataset.TarWriter(stream, compress="gz") as writer:
        writer.write({"__key__": "bad", "jpg": b"not a picture", "cls": 0})
        for file in sorted(colours.glob("*/*")):
            number = ["red", "green", "blue"].index(file.parent.name)
            writer.write({"__key__": file.stem, "png": file.read_bytes(), "cls": number, "json": {}})
    (tmp_path / "data/classes.txt").write_bytes(b"red\r\ngreen\r\nblue\r\n")
    classifier = sightsmith.train(tmp_path / "data", tmp_path / "run", model=TINY, epochs=6, batch_size=8)
    assert sightsmith.evaluate(classifier, colours)["top1"] > 0.9
    assert sightsmith.evaluate(classifier, tmp_path / "data")["skipped"][0]["path"] == "a.tar.gz/bad"


def test_a_missing_or_cut_shard_is_named(packed, tmp_path):
    copy = shutil.copytree(packed, tmp_path / "copy")
    (copy / "000001.tar").write_bytes((copy / "000001.tar").read_bytes()[:2048])
    with pytest.raises(SightsmithError, match=r"000001\.tar has changed"):
        find_splits(copy)
    (copy / "000001.tar").unlink()
    with pytest.raises(SightsmithError, match=r"000001\.tar is missing"):
        find_splits(copy)


def test_ignore_says_truly_whether_it_matches_in_a_stream(desk):
    desk.shard("a.tar", [0, 1] * 5)
    desk.finds("a.tar", classes=["0", "1"], labelled=9, flags={"ignore": "100.jpg"})
    desk.finds("a.tar", classes=["0", "1"], labelled=10, flags={"ignore": "*.gif"}, warns="matches no file")
