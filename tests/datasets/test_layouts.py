"""Data as people get it: what `sightsmith data` finds, warns of and refuses."""

import inspect
import json
import shutil
import tarfile
import zipfile

import numpy as np
import openpyxl
import pytest
from desk import KINDS, picture
from helpers import IS_WINE, TINY, assert_same_weights, finish, needs_links, quoted, read, start
from PIL import Image
from recorded_runs import STOPPED

import sightsmith
from sightsmith.datasets.finding import find_splits
from sightsmith.datasets.sources.folders import archives
from sightsmith.datasets.sources.tables.locating import NearbyPictures


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("training_set", "test_set"),
        ("TrainingData", "testdata"),
        ("archive/pets/train2017", "archive/pets/test2017"),
        ("seg_train/seg_train", "seg_test/seg_test"),
        ("train/train", "test/test"),
        ("Final_Training/Images", "Final_Test/Images"),
        ("pets train", "held-back test"),
    ],
)
def test_split_words_and_wrappers(desk, train, test):
    desk.put(train + "/{k}/{n}.jpg")
    desk.put(test + "/{k}/{n}.jpg", 2)
    (desk.folder / "README.txt").write_text("About these pets, and more.")
    desk.finds(labelled=15, test=6, unlabelled=0)


@pytest.mark.parametrize(
    "kinds",
    [["bullet train", "bus"], ["bullet train", "test tube"], ["invalid", "valid"], ["negative_test", "positive_test"]],
)
@pytest.mark.parametrize("pattern", ["{k}/{n}.jpg", "{k}/{n}/a.jpg"])
def test_classes_with_split_words_stay_classes(desk, kinds, pattern):
    desk.put(pattern, kinds=kinds)
    if "valid" in kinds and "/a" in pattern:
        desk.refuses("split or a class.*--label-from")
        desk.finds(classes=kinds, labelled=10, flags={"label_from": "^([^/]+)/"})
    else:
        desk.finds(classes=kinds, labelled=10)


@pytest.mark.parametrize(
    "folder", ["test", "test/unknown", "test1", "seg_pred/seg_pred", "unlabeled", "single_prediction"]
)
def test_pictures_without_labels_are_counted(desk, folder):
    desk.put("train/{k}/{n}.jpg")
    desk.put(folder + "/{n}.jpg", 2)
    desk.finds(labelled=15, test=0, unlabelled=6)


def test_an_unlabelled_folder_is_no_class(desk):
    desk.put("{k}/{n}.ppm")
    desk.put("Unlabelled/{n}.jpg", 1)
    desk.finds(labelled=15, unlabelled=3)


def test_classes_and_groups_in_names(desk):
    for number, kind in desk.put("train/{n}.jpg", 6):
        (desk.folder / f"train/{number}.jpg").rename(desk.folder / f"train/{kind}.{number}.p{number // 2}.jpg")
    desk.put("test1/{n}.jpg", 1)
    desk.refuses("--label-from .* finds cat, dog, fox")
    desk.finds(labelled=18, unlabelled=3, groups=9, flags={"label_from": r"/([a-z]+)\.", "group_from": r"(p\d+)"})
    desk.refuses("no group; put", label_from="cat")
    desk.refuses("not a regular expression", label_from="(")
    desk.refuses("finds no label", label_from="(cow)")
    desk.refuses("finds no group", label_from=r"/([a-z]+)\.", group_from="(cow)")


def test_the_same_folders_under_every_class_get_a_warning_whose_flags_work(desk):
    desk.put("north/images/{k}/{n}.jpg")
    desk.put("south/images/{k}/{n}.jpg")
    deep, shallow = "^(?:[^/]+/){2}([^/]+)/", "^(?:[^/]+/){0}([^/]+)/"
    for pattern in (deep, shallow):
        desk.finds(classes=["north", "south"], warns=quoted(f"--label-from '{pattern}'"))
    desk.finds(labelled=30, flags={"label_from": deep})
    desk.finds(classes=["north", "south"], flags={"label_from": shallow})


def test_splits_below_classes(desk):
    desk.put("{k}/train/{n}.jpg")
    desk.put("{k}/test/{n}.jpg", 2)
    desk.finds(labelled=21, warns="--label-from")
    desk.finds(labelled=15, test=6, flags={"label_from": "^([^/]+)/"})


def test_a_group_may_not_straddle_the_users_splits(desk):
    desk.put("train/{k}/p1_{n}.jpg")
    desk.put("test/{k}/p1_{n}.jpg")
    desk.refuses("'p1' is in both train and test", group_from=r"(p\d)_")


@pytest.mark.parametrize(
    ("name", "glob"), [("{n}_mask.png", "*_MASK.png"), ("{n}_outline.png", "*outline*"), ("gt/{n}.png", "gt")]
)
def test_masks(desk, name, glob):
    for index, (number, kind) in enumerate(desk.put("{k}/{n}.png")):
        (file := desk.folder / kind / name.format(n=number)).parent.mkdir(exist_ok=True)
        (mask := Image.new("L", (24, 24))).paste(255, (index, 2, index + 6, 9 + index))
        mask.save(file)
    desk.finds(labelled=15, warns="--ignore")
    assert desk.finds(labelled=15, flags={"ignore": glob})["left_out"][0]["reason"] == f"--ignore {glob}"
    desk.finds(labelled=15, warns="matches no file", flags={"ignore": [glob, "*.gif"]})


def test_a_competition_whose_test_pictures_have_the_training_ones_names(desk):
    desk.table("train.csv", "image_id,label", "{n},{k}", rows := desk.put("train_images/{n}.png"))
    shutil.copytree(desk.folder / "train_images", desk.folder / "test_images")
    desk.table("sample_submission.csv", "image_id,label", "{n},cat", rows)
    desk.table("test.csv", "image_id", "{n}", rows)
    desk.finds(labelled=15, test=0, unlabelled=15)
    assert "train_images" in find_splits(desk.folder / "train.csv")["train"].examples[0].source


@pytest.mark.parametrize(
    ("name", "header", "row"),
    [
        ("labels.csv", "id,breed", "{n},{k}"),
        ("labels.csv", "Foto;Tier", "{n}.JPG;{k}"),
        ("labels.csv", ",Image Index,Finding", "{n}0,{n}.jpg,{k}"),
        ("labels.csv", "", "images/{n}.jpg,{k}"),
        ("labels.csv", "path,label", "../input/pets/images/{n}.jpg,{k}"),
        ("labels.csv", "path,label", "/home/me/pets/images/{n}.jpg,{k}"),
        ("labels.csv", "file,cat,dog,fox", "{n}.jpg,{hot}"),
        ("labels.csv", "file,labels", "{n}.jpg,['{k}']"),
        ("annotations/all.txt", "", "{k} {n}"),
        ("list.txt", "path label", "images/{n}.jpg   {k}"),
        ("boxes.tsv", "", "{n}.jpg\t{k}\t0\t1\t20\t20"),
        ("metadata.jsonl", "", '{{"file_name": "images/{n}.jpg", "label": "{k}", "size": 24}}'),
    ],
)
def test_one_table_for_all(desk, name, header, row):
    desk.table(name, header, row, desk.put("images/{n}.jpg"))
    for data in ("", name):
        found = desk.finds(data, labelled=15, multi_label=False, unlabelled=0)
        assert {sum(counts.values()) for counts in found["counts"].values()} == {5}


def test_pictures_in_several_folders(desk):
    desk.table(
        "labels.csv", "id,label", "{n},{k}", desk.put("images_part_1/{n}.jpg") + desk.put("images_part_2/{n}.jpg")
    )
    desk.finds(labelled=30)
    shutil.copytree(desk.folder / "images_part_1", desk.folder / "resized")
    desk.refuses("fits .*--pictures", "labels.csv")
    desk.refuses("fits .*--pictures")
    desk.finds(labelled=15, warns="Skipping", flags={"pictures": "resized"})


def test_columns_by_number(desk):
    desk.table("t.csv", "", "x{c},{n}.jpg,{k},7", desk.put("{n}.jpg"))
    desk.refuses("--label-column", "t.csv")
    desk.refuses("--label-column")
    desk.finds("t.csv", labelled=15, flags={"path_column": "2", "label_column": 3})
    desk.refuses("no column '9'", "t.csv", label_column="9")


def test_a_table_to_a_split(desk):
    for name, each in {"train": 5, "val": 2, "test": 1}.items():
        desk.table(f"{name}_list.txt", "", "pics/{k}/a {n}.jpg {c}", desk.put("pics/{k}/a {n}.jpg", each))
    desk.finds(classes=["0", "1", "2"], train=15, validation=6, test=3)


def test_class_folders_to_train_on_and_a_list_to_validate(desk):
    desk.table("train/cat/boxes.txt", "", "{n}.jpg 0 0 9 9", desk.put("train/{k}/images/{n}.jpg")[:5])
    desk.table("val/notes.txt", "", "{n}.jpg\t{k}\t3", desk.put("val/images/{n}.jpg", 2))
    desk.finds(train=15, validation=6, warns="boxes.txt")


def test_a_table_that_disagrees_with_class_folders(desk):
    desk.table("labels.csv", "path,label", "{k}/{n}.jpg,{c}", rows := desk.put("{k}/{n}.jpg"))
    desk.finds(labelled=15)
    (desk.folder / "labels.csv").write_text("\n".join(["path,label", *(f"{k}/{n}.jpg,{'ab'[n % 2]}" for n, k in rows)]))
    desk.finds(warns="--label-column")
    desk.finds(classes=["a", "b"], flags={"label_column": "label"})


@pytest.mark.parametrize(
    ("title", "words"), [("is_valid", ("False", "True")), ("is_train", "10"), ("Usage", ("Training", "Validation"))]
)
def test_split_columns(desk, title, words):
    rows = [
        f"{n}.jpg,{k},{word}" for word, each in zip(words, (5, 2), strict=True) for n, k in desk.put("{n}.jpg", each)
    ]
    (desk.folder / "t.csv").write_text("\n".join([f"fname,labels,{title}", *rows]))
    desk.finds("t.csv", train=15, validation=6)
    desk.finds("t.csv", train=18, validation=3, flags={"split_column": "none"})


@pytest.mark.parametrize("cell", ['"[""{k}"", ""wet""]"', '"{{""choices"": [""{k}"", ""wet""]}}"', "{k} wet"])
def test_several_labels_in_a_cell(desk, cell):
    desk.table("a.csv", "image,tags", "{n}.jpg," + cell, desk.put("{n}.jpg"))
    desk.table("b.csv", "image,tags", "{n}.jpg,{k}", desk.put("{n}.jpg"))
    if spaces := " wet" in cell:
        desk.finds(classes=sorted([*KINDS, *(f"{kind} wet" for kind in KINDS)]), warns=quoted("--label-separator ' '"))
    desk.finds(
        classes=[*KINDS, "wet"], multi_label=True, labelled=30, flags={"label_separator": " " if spaces else None}
    )


def test_merged_cells_and_error_values(desk):
    book = openpyxl.Workbook()
    book.active.append(["path", "label", "group"])
    for index, (number, kind) in enumerate(desk.put("{n}.jpg", 6)):
        book.active.append([f"{number}.jpg", "#REF!" if index == 17 else kind, None if index % 2 else f"site {index}"])
    for row in range(2, 20, 2):
        book.active.merge_cells(f"C{row}:C{row + 1}")
    book.save(desk.folder / "t.xlsx")
    assert "#REF!" in desk.finds("t.xlsx", labelled=17, groups=9, warns="#REF!")["left_out"][0]["reason"]


def zipped(desk, name="../pets.zip"):
    with zipfile.ZipFile(desk.folder / name, "w", zipfile.ZIP_DEFLATED) as archive:
        for file in sorted(set(desk.folder.rglob("*.*")) - {desk.folder / name}):
            archive.write(file, f"pets/{file.relative_to(desk.folder)}")
            archive.writestr(f"__MACOSX/pets/._{file.name}", "x")
            file.unlink()
    return name


def test_a_zip_with_a_table_and_a_folder_of_zips(desk):
    desk.table("train.csv", "id,label", "{n},{k}", desk.put("images/{n}.jpg"))
    desk.finds(zipped(desk, "all.zip"), labelled=15)
    desk.finds(labelled=15)


def test_a_zips_limits(desk, monkeypatch):
    with zipfile.ZipFile(desk.folder / "z.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a/1.bmp", bytes(10**7))
    monkeypatch.setattr(archives, "MAX_MEMBER_BYTES", 10**6)
    desk.refuses("a/1.bmp .* expands to over", "z.zip")
    monkeypatch.setattr(archives, "_ALWAYS_ALLOWED_BYTES", 10**6)
    desk.refuses("over 100 times its size", "z.zip")
    (desk.folder / "cut.zip").write_bytes((desk.folder / "z.zip").read_bytes()[:5000])
    desk.refuses("cut short", "cut.zip")


def test_parquet(desk):
    desk.parquet("data/train-00000-of-00002.parquet", [0, 1, 2] * 3)
    desk.parquet("data/train-00001-of-00002.parquet", [0, 1, 2] * 2)
    desk.parquet("data/validation-00000-of-00001.parquet", [0, 1, 2])
    desk.parquet("data/test-00000-of-00001.parquet", [-1] * 4)
    desk.finds(train=15, validation=3, test=0, unlabelled=4, groups=18)
    desk.finds("data/train-0000{0..1}-of-00002.parquet", labelled=15)
    desk.parquet("other/train-00000-of-00001.parquet", [0, 1])
    desk.refuses("several data sets")


def test_shards(desk):
    for name in ("pets-train-00.tar", "pets-train-01.tar"):
        desk.shard(name, [0, 1, 2, -1] * 3, ["seg.png", "depth.jpg"])
    desk.shard("pets-val-00.tar.gz", [0, 1, 2])
    numbers = {"classes": ["0", "1", "2"]}
    desk.finds(train=18, validation=3, unlabelled=6, **numbers)
    desk.finds("pets-train-{00..01}.tar", labelled=18, **numbers)
    desk.refuses("pets-train-02.tar", "pets-train-{00..02}.tar")
    whole = (file := desk.folder / "pets-train-01.tar").read_bytes()
    with tarfile.open(file) as archive:
        boundary = archive.getmembers()[8].offset
    for length in (boundary, boundary + 100, boundary + 600):
        file.write_bytes(whole[:length])
        desk.refuses(r"01\.tar .*cut short")


@pytest.mark.parametrize("source", ["zip", "parquet", "a.tar", "a.tar.gz"])
def test_every_command_takes_every_source(desk, tmp_path, source):
    if source == "zip":
        desk.put("{k}/{n}.jpg", 6)
        data = desk.folder / zipped(desk)
    else:
        desk.parquet("a.parquet", [0, 1, 2] * 6) if source == "parquet" else desk.shard(source, [0, 1, 2] * 6)
        data = desk.folder
    sightsmith.train(data, tmp_path / "run", model=TINY, epochs=1, folds=2, share=0.5)
    assert sum(read(tmp_path / "run/metrics.json")["folds"]["counts"]) == 18
    assert sightsmith.evaluate(tmp_path / "run", data)["count"] == 18
    audited = sightsmith.audit(data, weights="none", report=tmp_path / "audit.html")
    assert audited["count"] == 18 and not audited["duplicates"]
    assert (
        sightsmith.study(STOPPED / "data/study.toml", data, tmp_path / "study", seeds=1, epochs=1)["pictures"]["val"]
        == 3
    )


@needs_links
def test_folders_linked_to_each_other_are_read_once_and_where_they_are(desk):
    desk.put("{k}/{n}.jpg", 2, kinds := list("abcdefghij"))
    for first in kinds:
        for second in kinds:
            (desk.folder / first / f"to {second}").symlink_to(desk.folder / second)
    assert {sum(counts.values()) for counts in desk.finds(classes=kinds)["counts"].values()} == {2}


@pytest.mark.skipif(IS_WINE, reason="Wine 8 cannot resolve a path of over 259 characters")
def test_the_depth_of_folders_is_limited(desk):
    desk.put("{k}/" + "x/" * 99 + "{n}.jpg")
    desk.finds(labelled=15)
    (desk.folder / "cat" / ("x/" * 100)).mkdir()
    desk.refuses("more than 100 deep")


def test_mirrored_and_turned_pictures_are_copies(desk):
    for number, kind in desk.put("{k}/{n}.png"):
        original = Image.open(desk.folder / f"{kind}/{number}.png")
        for turn in Image.Transpose:
            for side in (24, 40):
                original.transpose(turn).resize((side, side)).save(
                    desk.folder / f"{kind}/{turn}{side}{number}.jpg", quality=95, subsampling=0
                )
    desk.finds(labelled=225, groups=15)


def test_the_same_picture_in_two_classes(desk):
    [(number, _), *_] = desk.put("{k}/{n}.png")
    Image.open(desk.folder / f"cat/{number}.png").save(desk.folder / "dog/again.jpg", quality=95, subsampling=0)
    desk.finds(groups=15, warns="same picture is in two classes")


def test_classes_that_mirroring_swaps(desk, tmp_path, capsys):
    for number, kind in desk.put("{k}/{n}.png", 30, ["left", "right"]):
        pixels = np.array(Image.open(file := desk.folder / f"{kind}/{number}.png"))
        pixels[:, slice(8) if kind == "left" else slice(16, None)] = 0
        Image.fromarray(pixels).save(file)
    desk.finds(classes=["left", "right"], warns="Mirroring changes the class")
    for flip in (False, None, True):
        sightsmith.train(desk.folder, tmp_path / str(flip), model=TINY, epochs=1, flip=flip)
        assert ("Mirroring" in capsys.readouterr().err) == (flip is not False)
        assert read(tmp_path / str(flip) / "recipe.json")["recipe"]["augmentation"]["flip"] == bool(flip)
    assert_same_weights(tmp_path / "False", tmp_path / "None")


def test_long_pictures_are_kept_whole(tmp_path):
    pictures = [picture().resize((240, 100)) for _ in range(8)]
    assert (
        sightsmith.train((pictures, list("ab") * 4), tmp_path, model=TINY, epochs=1).config.preprocessing.fit
        == "squash"
    )


def test_warnings_are_capped_and_the_cause_is_given(desk, capsys):
    for number, kind in desk.put("{k}/{n}.jpg", 20):
        (desk.folder / f"{kind}/{number}.jpg").write_bytes(b"")
    desk.refuses("no readable picture .*60 of the 60 skipped files: empty file")
    assert capsys.readouterr().err.count("\n") == 6


def test_the_command_needs_no_torch_and_shows_what_train_uses(desk, tmp_path, cli):
    desk.put("train/{k}/p{n}.jpg", 10)
    desk.put("test/{k}/p{n}.jpg", 2)
    (desk.folder / "test/cat/bad.jpg").write_text("no picture")
    flags = ("--ignore", "*5.jpg", "--ignore", "*6.jpg", "--group-from", r"(\w+/\w+/p\d\d[0-4]?)", "--seed", 3)
    printed, imports = finish(start("-X", "importtime", "-m", "sightsmith", "data", desk.folder, "--json", *flags))
    assert " torch" not in imports and "reading" not in inspect.signature(sightsmith.data).parameters
    found, shown = json.loads(printed), cli("data", desk.folder, *flags)[1]
    assert "bad.jpg: not a picture" in shown and "usually 24x24" in shown and found["groups"] == 18
    said = cli("train", desk.folder, "--out", tmp_path / "run", "--model", "coatnet-mini", "--epochs", 1, *flags)[2]
    split = read(tmp_path / "run/split.json")
    assert said.startswith(found["layout"][0]) and read(tmp_path / "run/metrics.json")["test"]["count"] == found["test"]
    assert (len(split["train"]), len(split["val"])) == (found["train"], found["validation"])
    assert cli("train", desk.folder, "--out", tmp_path / "run", "--resume")[0] == 0


def test_index_files_beside_shards_are_no_pictures(desk):
    for split in ("train", "val"):
        (desk.folder / split).mkdir()
        for number in range(4):
            desk.shard(f"{split}/{number}.tar", [0, 1, 2])
            (desk.folder / split / f"{number}.idx").write_text("0 512")
    desk.finds(classes=["0", "1", "2"], train=12, validation=12)


def test_shards_too_large_to_search_for_copies_get_a_caveat(desk, monkeypatch):
    desk.shard("a.tar", [0, 1, 2] * 3)
    monkeypatch.setattr("sightsmith.datasets.sources.shards.webdataset.MAX_LISTED_PICTURES", 8)
    summary = desk.finds(classes=["0", "1", "2"], labelled=9, warns="too large to be searched for copies")
    assert len(summary["doubts"]) == 1


def test_pictures_in_memory_without_labels_are_refused_in_one_sentence():
    with pytest.raises(sightsmith.SightsmithError, match=r"^the data in memory has no labelled picture"):
        sightsmith.data((np.zeros((2, 8, 8, 3), np.uint8), [[], []]))


def test_an_archive_beside_its_unpacked_folders_is_not_the_data(desk):
    desk.put("{k}/{n}.jpg")
    desk.shard("download.tar", [0, 1])
    desk.finds(labelled=15)


def test_a_run_is_not_taken_for_its_held_out_pictures(desk, run):
    shutil.copytree(run, desk.folder, dirs_exist_ok=True)
    desk.refuses("is a run, not data")


def test_a_cell_that_is_no_path_costs_few_lookups(desk, monkeypatch):
    lengths, ending_in = [], NearbyPictures.find_by_tail
    monkeypatch.setattr(
        NearbyPictures, "find_by_tail", lambda *given: lengths.append(len(given[1])) or ending_in(*given)
    )
    desk.put("{k}/{n}.jpg")
    (desk.folder / "notes.json").write_text(json.dumps([{"seen": " ".join(["old/a.jpg"] * 1000)}]))
    desk.finds(labelled=15)
    assert 0 < sum(lengths) < 20_000
