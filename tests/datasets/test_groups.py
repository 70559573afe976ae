"""Independence is settled once, from given groups, copies, bursts and repeated shots."""

import json
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import TINY, read, saved_as, shot, texture, write_pictures
from PIL import Image

import sightsmith
from sightsmith.datasets.grouping.repeated_shots import drop_unreliable_grades, prune_oversized_clusters


def saved(picture, file, second=None, day=1):
    exif = Image.Exif()
    if second is not None:
        exif.get_ifd(0x8769)[0x9003] = f"2020:01:{day:02} 06:{second // 60:02}:{second % 60:02}"
    return saved_as(picture, file, exif=exif, quality=90)


@pytest.fixture(scope="module")
def objects(tmp_path_factory):
    """Thirty objects with arbitrary classes, each shot three times. The names do not tell which."""
    folder = tmp_path_factory.mktemp("objects")
    for number in range(90):
        saved(shot(texture(number % 30), number), folder / "ab"[number % 2] / f"{number}.jpg")
    return folder


def thing(path):
    return int(Path(path).stem) % 30


def sides(run):
    split = read(run / "split.json")
    return [set(map(thing, split[side])) for side in ("train", "val")]


def test_repeated_shots_are_one_group_in_data_audit_and_evaluate(objects, run):
    found = sightsmith.data(objects)
    assert found["groups"] == 30 and sightsmith.data(objects, find_groups=False)["groups"] == 90
    assert all(g["kind"] == "repeated shots" and len({*map(thing, g["paths"])}) == 1 for g in found["found_groups"])
    assert len(sightsmith.audit(objects, weights="none")["repeated_shots"]) == 30


def test_the_score_is_that_of_new_objects_and_the_report_shows_the_groups(objects, timm_model, tmp_path, page):
    model = sightsmith.train(objects, tmp_path / "run", **timm_model)
    assert not set.intersection(*sides(tmp_path / "run"))
    # No object is divided. A random network's features may take two objects for near-copies, which joins them.
    assert len({(thing(row["path"]), row["group"]) for row in model.held_out}) == 30
    assert len({row["group"] for row in model.held_out}) >= 28
    low, high = read(tmp_path / "run/metrics.json")["held_out"]["top1_interval"]
    assert low < 0.5 < high and sightsmith.evaluate(model, objects)["groups"] == 30
    page.goto((tmp_path / "run/report.html").as_uri())
    assert (
        "3 pictures, taken for repeated shots" in page.inner_text("#groups") and page.locator("#groups img").count() > 9
    )


def test_an_earlier_runs_leak_is_not_inherited(objects, tmp_path):
    quick = {"epochs": 1, "batch_size": 8}
    sightsmith.train(objects, tmp_path / "first", model=TINY, **quick, find_groups=False)
    sightsmith.train(objects, tmp_path / "second", weights=tmp_path / "first", **quick)
    assert len(set.intersection(*sides(tmp_path / "first"))) > 10
    first_trained_on, _ = sides(tmp_path / "first")
    trained_on, validated_on = sides(tmp_path / "second")
    assert validated_on and validated_on.isdisjoint(trained_on | first_trained_on)
    assert not read(tmp_path / "second/metrics.json")["leaks"]


def test_other_shots_in_the_test_folder_are_a_leak(objects, timm_model, tmp_path):
    shutil.copytree(objects, tmp_path / "data/train")
    for number in range(8):
        saved(shot(texture(26 + number), 500 + number), tmp_path / "data/test" / "ab"[number % 2] / f"{number}.jpg")
    sightsmith.train(tmp_path / "data", tmp_path / "run", **timm_model)
    assert read(tmp_path / "run/metrics.json")["test"]["leaked"] == 4


def test_things_of_one_make_before_one_backdrop_stay_apart(tmp_path):
    for number in range(40):
        (picture := texture(0, 200)).paste(texture(number + 1, 80), (60, 60))
        saved(picture, tmp_path / "ab"[number % 2] / f"{number}.jpg", second=3 * number)
    assert sightsmith.data(tmp_path)["groups"] == 40


def test_a_class_of_one_object_is_not_swallowed_but_doubted(tmp_path):
    for number in range(28):
        saved(shot(texture(number * (number % 2)), number), tmp_path / ("one", "many")[number % 2] / f"{number}.jpg")
    found = sightsmith.data(tmp_path)
    assert found["counts"]["one"]["validation"] and "Most pictures of one look like shots" in found["doubts"][0]


def test_weak_evidence_makes_no_chain_and_must_agree_with_the_labels():
    chain = {(n, n + 1): 3 if n % 2 else 1 for n in range(40)}
    assert prune_oversized_clusters(chain, 41, lambda _: set()) == ([pair for pair in chain if chain[pair] == 3], [])
    assert drop_unreliable_grades(chain, ["a"] * 20 + ["b"] * 21) == chain
    assert set(drop_unreliable_grades(chain, ["ab"[(n + 1) // 2 % 2] for n in range(41)]).values()) == {3}


def test_bursts_are_one_group_though_the_animal_moves(tmp_path):
    random = np.random.default_rng(0)
    for number in range(72):  # one site, so only their times tell the bursts apart
        frame, (x, y), day = texture(0, 200), random.integers(0, 120, 2).tolist(), number // 6
        frame.paste(texture(100 + number, 70), (x, y))
        saved(frame, tmp_path / "ab"[day % 2] / f"{number}.jpg", number % 6 * 2, day + 1)
    found = sightsmith.data(tmp_path)
    assert found["groups"] == 12 and {group["kind"] for group in found["found_groups"]} == {"a burst"}


@pytest.mark.parametrize("seconds", [1, 3])
def test_a_studio_that_shoots_a_new_object_every_few_seconds_has_no_bursts(tmp_path, seconds):
    for number in range(24):
        (picture := Image.new("RGB", (200, 200), "white")).paste(texture(number, 120), (40, 40))
        saved(picture, tmp_path / "ab"[number // 12] / f"{number}.jpg", seconds * number)
    assert sightsmith.data(tmp_path)["groups"] == 24


@pytest.fixture
def patients(tmp_path):
    files = sorted(write_pictures(tmp_path / "data", 12).glob("*/*"))
    paths = [file.relative_to(tmp_path / "data").as_posix() for file in files]
    return pd.DataFrame({"file": paths, "label": [f.parent.name for f in files], "who": np.arange(36) // 3})


@pytest.mark.parametrize("title", ["patient_id", "Patient ID", "SubjectNo", "lesion_id", "specimen"])
def test_a_column_that_names_the_subject_is_the_group(patients, tmp_path, title):
    patients.rename(columns={"who": title}).to_csv(table := tmp_path / "data/t.csv", index=False)
    found = sightsmith.data(table)
    assert found["groups"] == 12 and any(title in line and "--group-column none" in line for line in found["layout"])
    assert sightsmith.data(table, group_column="none")["groups"] == 36


@pytest.mark.parametrize(("title", "values"), [("who", None), ("patient_id", "label"), ("case_id", "file")])
def test_other_columns_are_no_groups(patients, tmp_path, title, values):
    patients.assign(**{title: patients[values or "who"]}).to_csv(table := tmp_path / "data/t.csv", index=False)
    assert sightsmith.data(table)["groups"] == 36


@pytest.mark.parametrize("columns", [{"who": "group"}, {"who": "patient_id"}])
@pytest.mark.parametrize("dropped", [[], ["label"]])
def test_a_table_beside_class_folders_gives_their_groups(patients, tmp_path, columns, dropped):
    patients.rename(columns=columns).drop(columns=dropped).to_csv(tmp_path / "data/about.csv", index=False)
    found = sightsmith.data(tmp_path / "data")
    assert (found["classes"], found["groups"], found["left_out"]) == (["blue", "green", "red"], 12, [])
    assert sightsmith.data(tmp_path / "data", group_column="none")["groups"] == 36


def test_a_subject_in_two_of_the_users_splits_is_a_doubt(patients, tmp_path, timm_model):
    split = ["val" if number % 6 == 0 else "train" for number in range(36)]
    patients.rename(columns={"who": "patient"}).assign(split=split).to_csv(
        table := tmp_path / "data/t.csv", index=False
    )
    sightsmith.train(table, tmp_path / "run", **timm_model)
    assert read(tmp_path / "run/metrics.json")["leaked"] == 6


@pytest.mark.parametrize("indexed", [True, False])
def test_copies_in_shards_stay_together(timm_model, tmp_path, indexed):
    for number in range(160):
        saved(texture(number % 40, 32), tmp_path / "data" / "ab"[number % 2] / f"{number}.png")
    shards = sightsmith.pack(tmp_path / "data")
    if not indexed:  # as from elsewhere
        with tarfile.open(shards / "000000.tar") as old, tarfile.open(tmp_path / "plain.tar", "w") as new:
            for member in (member for member in old if not member.name.endswith(".txt")):
                new.addfile(member, old.extractfile(member))
        shards = tmp_path / "plain.tar"
    model = sightsmith.train(shards, tmp_path / "run", **timm_model)
    held_out = read(tmp_path / "run/metrics.json")["held_out"]
    assert held_out["groups"] == 40 == sightsmith.evaluate(model, shards)["groups"] and held_out["top1"] < 0.75
    assert sightsmith.train(shards, tmp_path / "run", resume=True).classes == model.classes


def test_pack_keeps_repeated_shots_and_given_groups(objects, patients, tmp_path):
    assert sightsmith.data(sightsmith.pack(objects, tmp_path / "a"), find_groups=False)["groups"] == 30
    patients.rename(columns={"who": "group"}).to_csv(table := tmp_path / "data/t.csv", index=False)
    assert sightsmith.data(sightsmith.pack(table, tmp_path / "b"))["groups"] == 12
    assert str(objects).encode() not in (tmp_path / "a/000000.tar").read_bytes()


def test_size_that_gives_the_class_away_reaches_the_verdict(timm_model, tmp_path, cli):
    for number in range(40):
        saved(texture(number, (40, 20)[number % 2]), tmp_path / "data" / "ab"[number % 2] / f"{number}.png")
    sightsmith.train(tmp_path / "data", run := tmp_path / "run", **timm_model)
    [doubt] = read(run / "metrics.json")["held_out"]["doubts"]
    assert "size and file format alone" in doubt and doubt in (run / "README.md").read_text("utf-8")
    assert "size and file format alone" in (run / "report.html").read_text("utf-8")
    assert doubt in json.loads(cli("evaluate", run, "--data", tmp_path / "data", "--json")[1])["doubts"]
