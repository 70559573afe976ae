"""`--region` and `--tile` in the commands that check, group and compare pictures, and the advice that names them."""

import io
import json
import re
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from fastapi.testclient import TestClient
from films import pattern, write_film
from helpers import read, saved_as, shot, texture, without_the_heavy_packages
from PIL import Image, ImageDraw
from tiled import FRAMING, REGION

import sightsmith
from sightsmith.curation.labelling.app import make_app
from sightsmith.curation.labelling.fingerprints import read_appearance
from sightsmith.curation.labelling.label_store import LabelStore
from sightsmith.curation.labelling.session import open_session
from sightsmith.curation.review import open_listing
from sightsmith.datasets.examples import Example
from sightsmith.datasets.grouping.signatures import make_preview_reader
from sightsmith.datasets.options import DataOptions
from sightsmith.datasets.reader import DecodeOptions
from sightsmith.datasets.sources.pictures import ListedPictures
from sightsmith.evaluation import recalibration
from sightsmith.evaluation.score import scores_of
from sightsmith.evaluation.scorer import with_groups
from sightsmith.evaluation.verdict import shrinking_advice
from sightsmith.features import frozen as frozen_networks
from sightsmith.images.options import FramingOptions
from sightsmith.runs.seen import SeenPictures
from sightsmith.support.errors import SightsmithError
from sightsmith.training.config import TrainConfig

BELOW_STRIP = "0,90,100%,100%"


def with_strip(picture, seed):
    """Return a picture below a strip of 90 pixels, whose content the seed decides."""
    whole = Image.new("RGB", (picture.width, 90 + picture.height))
    whole.paste(texture(1000 + seed).resize((picture.width, 90)))
    whole.paste(picture, (0, 90))
    return whole


def restamped(file, copy):
    """Save a copy of a picture of the tiled cases, with other surroundings."""
    picture = Image.open(file)
    whole = texture(7).resize(picture.size)
    whole.paste(picture.crop(REGION), REGION[:2])
    return saved_as(whole, copy)


def found_groups(result):
    return [sorted(Path(path).stem for path in group["paths"]) for group in result["found_groups"]]


def grouped(files, region):
    pictures = ListedPictures("", [Example(file.name, "part", str(file)) for file in files])
    return with_groups(pictures, DecodeOptions(), region).examples


def review_session(folder, options):
    table = folder.parent / "labels.csv"
    config = TrainConfig.parse(options)
    store = LabelStore(table, open_listing(folder, None, table, DataOptions()))
    session = open_session(store, config, config, config, framing=config.subset(FramingOptions))
    session.features.compute_queued()
    return session


@pytest.fixture(scope="module")
def stamped(tmp_path_factory):
    """Pictures whose strips are all alike, but for that of one copy."""
    folder = tmp_path_factory.mktemp("stamped") / "data"
    for number in range(8):
        saved_as(with_strip(texture(number, 120), 0), folder / "ab"[number % 2] / f"{number}.png")
    saved_as(with_strip(texture(0, 120), 1), folder / "a/copy.png")
    return folder


def test_a_strip_neither_joins_pictures_nor_hides_a_copy(stamped, frozen, tmp_path):
    assert found_groups(sightsmith.data(stamped)) != [["0", "copy"]]  # This also fills the cache from whole pictures.
    result = sightsmith.data(stamped, region=BELOW_STRIP)
    assert found_groups(result) == [["0", "copy"]] and result["found_groups"][0]["kind"] == "copies"

    page = tmp_path / "audit.html"
    audit = sightsmith.audit(stamped, region=BELOW_STRIP, tile=64, report=page, **frozen)
    assert audit["duplicates"] == [[str(stamped / "a/0.png"), str(stamped / "a/copy.png")]]
    thumbnails = re.findall(r'src="(data:image/jpeg[^"]+)"', page.read_text("utf-8").partition('id="copies"')[2])
    assert thumbnails[0] == thumbnails[1] and f"Only the region {BELOW_STRIP}" in page.read_text("utf-8")


def test_shards_are_searched_in_the_region(tmp_path):
    for number in range(6):
        saved_as(
            with_strip(texture(number % 5, 40), number), tmp_path / "data" / "ab"[number % 5 // 3] / f"{number}.png"
        )
    for name, packing in {"whole": {}, "region": {"region": BELOW_STRIP}}.items():
        shards = sightsmith.pack(tmp_path / "data", tmp_path / name, **packing)
        assert sightsmith.data(shards)["groups"] == 6 - len(packing)
        assert sightsmith.data(shards, region=BELOW_STRIP)["groups"] == 5


def test_a_drafted_jpeg_shows_nothing_from_outside_the_region(tmp_path):
    files = []
    for shade in (0, 255):
        picture = texture(0, 100).resize((1600, 1700))
        picture.paste((shade,) * 3, (0, 0, 1600, 101))
        files.append(saved_as(picture, tmp_path / f"{shade}.jpg", quality=92))
    assert [example.grouping_reason for example in grouped(files, "0,101,100%,100%")] == ["copies"] * 2


def tray(seed):
    """Return twelve round parts on a grey ground. Each lies a little differently, and so does the tray."""
    random = np.random.default_rng(seed)
    picture = Image.new("RGB", (460, 345), "grey")
    draw = ImageDraw.Draw(picture)
    shift = random.integers(0, 11, 2)
    for place in range(12):
        left, top = shift + random.integers(0, 3, 2) + (place % 4 * 112, place // 4 * 111)
        draw.rectangle((left, top, left + 107, top + 107), "white")
        for margin, shade in ((6, 40), (22, 110), (34, 20)):
            draw.ellipse((left + margin, top + margin, left + 107 - margin, top + 107 - margin), (shade,) * 3)
    return picture


def test_trays_of_parts_are_not_shots_of_one_another(tmp_path):
    files = [saved_as(tray(seed), tmp_path / f"{seed}.png") for seed in range(36)]
    known = grouped(files[:24], None)
    assert len({example.group_id for example in known}) == 24

    copy = saved_as(tray(3), tmp_path / "copy.jpg", quality=90)
    new = grouped([*files[24:], copy], None)
    reader = make_preview_reader(DecodeOptions(), known)
    overlap = SeenPictures.from_examples(known, [], reader, role=2).overlap(new, reader)
    assert overlap.is_seen.tolist() == [False] * 12 + [True]


def test_a_record_is_searched_in_its_own_region(tmp_path, capsys):
    known = grouped([saved_as(with_strip(texture(n), 0), tmp_path / f"{n}.png") for n in range(4)], BELOW_STRIP)
    reader = make_preview_reader(DecodeOptions(), known)
    SeenPictures.from_examples(known, [], reader, role=2).write(tmp_path / "seen.npz")

    pictures = [
        with_strip(texture(0), 1),
        with_strip(shot(texture(1), 0), 2),
        with_strip(texture(9), 0),
        texture(8, 80),
    ]
    new = grouped([saved_as(picture, tmp_path / f"new{n}.png") for n, picture in enumerate(pictures)], None)
    overlap = SeenPictures.from_file(tmp_path / "seen.npz").overlap(new, reader)
    assert overlap.is_seen.tolist() == [True, True, False, False]
    assert re.search(r"not fit 1 of these, such as \S+new3.png", " ".join(capsys.readouterr().err.split()))


def test_every_command_finds_a_copy_of_a_training_picture(tiled, timm_model, tmp_path):
    table, _ = tiled.data("classes")
    run = tiled.run("classes")
    for number, label in enumerate(["good", "red", "blue"] * 2):
        file = table.parent / f"{number}.png"
        saved_as(Image.open(file), tmp_path / "originals" / label / file.name)
        restamped(file, tmp_path / "copies" / label / file.name)
    met = sightsmith.evaluate(run, tmp_path / "copies")["met"]
    assert met["train"] + met["val"] == met["copies"] == 6

    # This run knows whole pictures, and the copies differ from those in all but the region.
    whole = sightsmith.train(tmp_path / "originals", tmp_path / "whole", find_groups=False, **timm_model).folder
    assert not sightsmith.evaluate(whole, tmp_path / "copies")["met"]["copies"]
    assert sightsmith.evaluate([whole, run], tmp_path / "copies")["met"]["copies"] == 6
    with pytest.raises(SightsmithError, match="has trained one of these runs"):
        sightsmith.compare([whole, run], data=tmp_path / "copies")

    options = {"weights": whole, "region": FRAMING["region"], "seed": 3, "split_seed": 3}
    child = sightsmith.train(tmp_path / "copies", tmp_path / "child", **options).folder
    held_out = [read(folder / "split.json")["val"] for folder in (whole, child)]
    assert held_out[0] == held_out[1]  # A copy stays on the side of its original, though the seed is another.


def test_calibration_counts_tiles_against_its_memory(tiled, monkeypatch):
    model = sightsmith.load(tiled.run("classes"))
    table, _ = tiled.data("classes")
    pictures = ListedPictures("", [Example("0", "good", str(table.parent / "0.png"))])
    monkeypatch.setattr("sightsmith.features.table.MAX_FEATURE_BYTES", 4 * model.feature_count * 120)
    reader = recalibration.Reader(model.config.preprocessing, DecodeOptions())
    assert recalibration._pictures_that_fit(model, pictures, reader) == 10  # Each has twelve tiles.


@pytest.mark.parametrize("case", ["classes", "good-only"])
def test_embed_and_similar_use_a_runs_region_and_tiles(case, tiled, tmp_path):
    table, _ = tiled.data(case)
    files = [table.parent / f"{number}.png" for number in (0, 1, 2)]
    copy = restamped(files[1], tmp_path / "copy.png")
    features = sightsmith.embed([*files, copy], model=tiled.run(case))["features"]
    np.testing.assert_allclose(features[3], features[1], atol=1e-5)
    other_tiles = sightsmith.embed(files, model=tiled.run(case), tile=64)["features"]
    assert not np.allclose(other_tiles, features[:3], atol=1e-5)

    [match] = sightsmith.similar(Image.open(copy), files, top=1, model=tiled.run(case))
    assert match == {"path": str(files[1]), "similarity": pytest.approx(1, abs=0.01)}


def test_review_shows_and_compares_the_region(frozen, tmp_path):
    folder = tmp_path / "data"
    photo = saved_as(texture(0, 64), folder / "photo.png")
    for name, strip, scene in (("a", 0, 0), ("copy", 255, 0), ("other", 0, 1)):
        pixels = pattern(scene)
        pixels[:16] = strip
        write_film(folder / f"{name}.avi", range(3), codec="mjpeg", show=lambda _, pixels=pixels: pixels)
    session = review_session(folder, frozen | {"region": "0,16,64,48"})
    session.features.update_groups()
    ids = {Path(item.file).stem: id for id, item in session.store.items.items()}
    groups = session.features.group_ids
    assert groups[ids["a"]] == groups[ids["copy"]] != groups[ids["other"]]

    client = TestClient(make_app(session), "http://127.0.0.1:8001")
    assert "Only the region 0,16,64,48" in client.get("/").text
    shown = {name: Image.open(io.BytesIO(client.get(f"/pictures/{ids[name]}").content)).size for name in ("photo", "a")}
    assert shown == {"photo": (64, 32), "a": (128, 64)}
    # A photo that is saved again is recognised by the whole of it.
    assert session.store.memory.fingerprints["data/photo.png"].appearance == read_appearance(str(photo))


def test_the_default_network_is_chosen_for_the_tiles(stamped, monkeypatch):
    counts = []
    monkeypatch.setattr(frozen_networks, "default_limit", lambda count, *_: counts.append(count) or 1 / 0)
    with pytest.raises(ZeroDivisionError):
        sightsmith.audit(stamped, region=BELOW_STRIP, tile=64)
    assert counts == [9 * 4]


@pytest.mark.parametrize(
    ("framing", "complaint"),
    [
        ({"region": "0,0,20,20"}, r"odd.png: the region 0,0,20,20 does not .* 30,000 pixels wide and 16 high"),
        ({"tile": 16}, r"odd.png: tiles of 16 pixels would cut its 30,000 by 16 pixels into 2,143"),
    ],
)
def test_one_picture_that_does_not_fit_is_refused_before_any_network(framing, complaint, tmp_path, monkeypatch):
    folder = tmp_path / "data"
    for number in range(4):
        query = saved_as(texture(number, 24), folder / "ab"[number % 2] / f"{number}.png")
    odd = saved_as(Image.new("RGB", (30_000, 16)), folder / "b/odd.png")
    monkeypatch.setattr("sightsmith.features.backbone.locate_weights", None)
    calls = [
        (sightsmith.data, [folder], {}),
        (sightsmith.train, [folder, tmp_path / "run"], {}),
        (sightsmith.audit, [folder], {}),
        (sightsmith.review, [folder, tmp_path / "labels.csv"], {"list": 1}),
        (sightsmith.embed, [folder], {}),
        (sightsmith.similar, [query, folder], {}),
        (sightsmith.similar, [odd, [query]], {}),
    ]
    for function, arguments, options in calls:
        with pytest.raises(SightsmithError, match=complaint):
            function(*arguments, **options, **framing)


def test_a_models_region_is_held_against_the_pictures(tiled, data):
    run = tiled.run("classes")
    (data / "green").rename(data / "good")
    for call in (lambda: sightsmith.evaluate(run, data), lambda: sightsmith.audit(data, model=run)):
        with pytest.raises(SightsmithError, match=r"\.png: the region 20,10,130,90 does not lie within"):
            call()


def test_turned_and_unreadable_files_cause_no_refusal(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    for number, extension in enumerate(["png", "webp", "tiff", "jpg"]):
        stored = texture(number).resize((40, 100))
        saved_as(stored, tmp_path / "data" / "ab"[number % 2] / f"{number}.{extension}", exif=exif)
    cut = saved_as(texture(5, 30), tmp_path / "data/a/cut.png")
    cut.write_bytes(cut.read_bytes()[:200])
    result = sightsmith.data(tmp_path / "data", region="0,0,100,40", tile=40)
    assert result["tiles"] == {"side": 40, "least": 3, "median": 3, "greatest": 3}
    assert [entry["path"] for entry in result["left_out"]] == [str(cut)]

    for file in tmp_path.glob("data/*/*"):
        file.write_bytes(b"nothing")
    with pytest.raises(SightsmithError, match="not a picture"):
        sightsmith.data(tmp_path / "data", region="0,0,100,40", tile=40)


def test_data_says_the_tiles_and_the_shrinking_without_torch(tmp_path):
    for number, width in enumerate([2000, 2000, 2000, 3000]):
        saved_as(texture(number).resize((width, 100)), tmp_path / "ab"[number % 2] / f"{number}.jpg")
    flags = [[], ["--tile", 448], ["--region", "0,0,1700,100"]]
    whole, tiles, region = (out for _, out, _ in without_the_heavy_packages([["data", tmp_path, *f] for f in flags]))
    assert re.search(r"pictures are shrunk \d+ times .* --tile 448 keeps", whole) and "boxes" not in whole
    assert "Tiles of 448 pixels to a picture: 5" in tiles and "shrunk" not in tiles + region


def test_a_weak_scores_advice_can_be_followed(timm_model, tmp_path, cli):
    for number in range(12):
        saved_as(texture(number, 24).resize((400, 300)), tmp_path / "data" / "ab"[number % 2] / f"{number}.jpg")
    options = [f"--{name}={value}" for name, value in timm_model.items()]
    command = ["train", tmp_path / "data", *options, "--no-find-groups", "--out"]
    _, printed, said = cli(*command, tmp_path / "run", "--fit", "pad")
    assert "The pictures are shrunk 12 times for the network, from 300x400 to 32x32" in " ".join(said.split())
    metrics = read(tmp_path / "run/metrics.json")
    advice = metrics["shrunk"]["advice"]
    assert advice in printed and "--tile 64, and without --fit pad." in advice
    report = (tmp_path / "run/report.html").read_text("utf-8")
    assert report.index(advice) < report.index("Check the labels")

    flags = re.findall(r"(--tile|--region) ([\d%,]+[\d%])", advice)
    status, printed, said = cli(*command, tmp_path / "tiled", *(word for flag in flags for word in flag))
    assert (len(flags), status) == (2, 0) and "shrunk" not in printed + said


def test_only_a_weak_score_gets_that_advice(tiled):
    metrics = read(tiled.run("count") / "metrics.json")
    score = scores_of(metrics)[-1].score
    shrunk = {"shrunk": {"advice": "Use tiles."}}
    for error, advice in ((0.1, ""), (0.5, "Use tiles.")):
        score.values.update(mae=error, mae_interval=[error, error], baseline_mae=1.0)
        assert (shrinking_advice(shrunk, score), shrinking_advice({}, score)) == (advice, "")


BOX_FILES = {
    "table": ("boxes.csv", "path,label,left,top,right,bottom\n0.jpg,dent,500,20,1500,60\n1.jpg,hole,500,20,1500,60"),
    "coco": (
        "instances.json",
        json.dumps(
            {
                "images": [{"id": number, "file_name": f"{number}.jpg"} for number in range(2)],
                "categories": [{"id": 0, "name": "dent"}, {"id": 1, "name": "hole"}],
                "annotations": [{"image_id": n, "category_id": n, "bbox": [500, 20, 1000, 40]} for n in range(2)],
            }
        ),
    ),
    "voc": (
        "0.xml",
        "<annotation><filename>0.jpg</filename><object><name>dent</name><bndbox><xmin>500</xmin><ymin>20</ymin>"
        "<xmax>1500</xmax><ymax>60</ymax></bndbox></object></annotation>",
    ),
    "yolo": ("0.txt", "0 0.5 0.4 0.5 0.4\n"),
}


@pytest.mark.parametrize("kind", BOX_FILES)
def test_boxes_are_pointed_out_and_the_manuals_recipe_cuts_them(kind, tmp_path):
    folder = tmp_path / "data"
    files = [saved_as(texture(number).resize((2000, 100)), folder / f"{number}.jpg") for number in range(2)]
    name, text = BOX_FILES[kind]
    (folder / name).write_text(text)
    if kind in ("voc", "yolo"):
        (folder / "labels.csv").write_text("path,label\n0.jpg,dent\n1.jpg,hole")
    assert "“Labelled boxes”" in sightsmith.data(folder)["shrunk"]["advice"]

    manual = (Path(__file__).parents[2] / "docs/framing.md").read_text("utf-8")
    recipe = SimpleNamespace()
    exec(re.search(r"## Labelled boxes.*?```python\n(.*?)```", manual, re.DOTALL)[1], vars(recipe))
    arguments = {"voc": [folder, folder], "yolo": [folder, folder, ["dent"]]}.get(kind, [folder / name, folder])
    recipe.cut_out(getattr(recipe, f"{kind}_boxes")(*arguments), tmp_path / "parts")
    assert Image.open(tmp_path / "parts/0.png").tobytes() == Image.open(files[0]).crop((500, 20, 1500, 60)).tobytes()
    assert (tmp_path / "parts/labels.csv").read_text("utf-8").splitlines()[1] == f"0.png,dent,{files[0]}"
