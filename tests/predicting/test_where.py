"""Heat maps, boxes and close-ups for models with a region or tiles, in every command that shows them."""

import base64
import csv
import io
import json
import shutil
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from fastapi.testclient import TestClient
from PIL import Image
from tiled import CASES, FRAMING, HEIGHT, REGION, TILE, WIDTH, spotted
from torch import nn

import sightsmith
from sightsmith.evaluation.model_card import model_card
from sightsmith.images import decoding
from sightsmith.images.decoding import MAX_PIXELS
from sightsmith.model import evidence as evidence_module
from sightsmith.model.canvas import Canvas
from sightsmith.model.evidence import examine
from sightsmith.model.tile_heat import TileEvidence, tiled_heat_map
from sightsmith.serving.app import make_app
from sightsmith.serving.limits import Limits
from sightsmith.support.formatting import shell_word

TILE_COUNT = 12


def load(tiled, case, **preprocessing):
    model = sightsmith.load(tiled.run(case), engine="eager")
    model.set_config(replace(model.config, preprocessing=replace(model.config.preprocessing, **preprocessing)))
    return model


def encoded(picture, **options):
    picture.save(stream := io.BytesIO(), "PNG", **options)
    return stream.getvalue()


def shown(url):
    return Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2])))


def outside_region(heat):
    left, top, right, bottom = REGION
    outside = heat.copy()
    outside[top:bottom, left:right] = 0
    return outside


@pytest.fixture
def red():
    picture, [spot] = spotted(["red"], np.random.default_rng(5))
    return picture, spot


def made_up_heat(tiles, limit=None, pooling="strongest"):
    config = SimpleNamespace(
        preprocessing=SimpleNamespace(size=(2, 2)),
        calibration=SimpleNamespace(novelty_limit=limit),
        pooling=pooling,
        feature_is_novelty=limit is not None,
    )
    return tiled_heat_map(config, Canvas(8, 2), [(0, 0, 2, 2), (2, 0, 4, 2), (4, 0, 6, 2)], tiles)


def test_overlaps_take_the_greatest_value_on_a_bounded_canvas():
    placed = Canvas(6, 1).place([np.array([[1, 5]]), np.array([[7, 2]])], [(0, 0, 4, 1), (3, 0, 5, 1)])
    assert placed.tolist() == [[1, 1, 5, 7, 2, -np.inf]]
    placed = Canvas(10_240, 5120).place([np.ones((3, 3))], [(1000, 2000, 3000, 2500)])
    assert placed.shape == (512, 1024) and np.argwhere(placed == 1)[[0, -1]].tolist() == [[200, 100], [249, 299]]


def test_only_the_strong_tile_is_hot():
    bump = np.array([[1.0, 0], [0, 0]])
    heat = made_up_heat([TileEvidence(0, [100 * bump]), TileEvidence(9, [bump]), TileEvidence(1, [bump])])
    assert heat[0, 2] == pytest.approx(1) and not heat[:, :2].any() and not heat[:, 4:].any()
    without_maps = made_up_heat([TileEvidence(-5, []), TileEvidence(-4, []), TileEvidence(-1, [])])
    assert without_maps[0].tolist() == pytest.approx([0, 0, 0, 0, 1, 1, 0, 0])
    counted = made_up_heat([TileEvidence(count, [bump]) for count in (0, 4, 1)], pooling="sum")
    assert counted[0].tolist() == pytest.approx([0, 0, 1, 0, 0.25, 0, 0, 0])


@pytest.mark.parametrize(("distances", "hot"), [((0.5, 0.8, 0.6), []), ((0.5, 2, 1.5), [2, 4]), ((3, 30, 5), [2])])
def test_a_bank_of_patches_heats_tiles_by_its_limit(distances, hot):
    heat = made_up_heat([TileEvidence(value, [np.array([[value, 0], [0, 0]])]) for value in distances], limit=1)
    assert np.flatnonzero(heat[0]).tolist() == hot


@pytest.mark.parametrize("case", CASES)
def test_explain_agrees_with_predict_and_covers_the_whole_picture(tiled, case, red):
    model = load(tiled, case)
    for picture in (red[0], spotted([], np.random.default_rng(1))[0]):
        [prediction], [explanation] = model.predict(picture), sightsmith.explain(model, picture)
        assert (explanation.box, explanation.label) == (prediction.box, prediction.label)
        assert (explanation.value, explanation.novelty) == pytest.approx(
            (prediction.value, prediction.novelty), abs=1e-3
        )
        assert explanation.heat.shape == (HEIGHT, WIDTH) and not outside_region(explanation.heat).any()
        left, top, right, bottom = prediction.box
        assert case == "good-only" or explanation.heat[top:bottom, left:right].max() == pytest.approx(1)
        assert prediction._repr_html_().count("<img") == 3


def test_the_heat_and_the_close_up_are_on_the_spot(tiled, red):
    picture, (left, top, right, bottom) = red
    evidence = examine(load(tiled, "good-only"), picture, MAX_PIXELS).evidence(1)
    row, column = divmod(evidence.heat.argmax(), WIDTH)
    assert left - 6 <= column < right + 6 and top - 6 <= row < bottom + 6
    expected = picture.resize(evidence.close_up.size, box=evidence.box)
    assert np.abs(np.asarray(evidence.close_up, int) - np.asarray(expected)).mean() < 1


def test_many_classes_give_the_same_explanation(tiled, red, monkeypatch):
    model = load(tiled, "classes")
    [few] = sightsmith.explain(model, red[0], label="blue")
    monkeypatch.setattr(evidence_module, "_MAX_KEPT_CLASSES", 2)
    [many] = sightsmith.explain(model, red[0], label="blue")
    assert many.box == few.box and np.array_equal(many.heat, few.heat)
    assert not np.allclose(few.heat, sightsmith.explain(model, red[0], label="red")[0].heat, atol=0.1)


@pytest.mark.parametrize("fit", ["squash", "crop", "pad"])
def test_a_region_is_explained_where_it_lies_in_the_upright_picture(tiled, red, fit):
    model = load(tiled, "classes", tile=None, fit=fit)
    exif = Image.Exif()
    exif[0x0112] = 6
    turned = encoded(red[0].transpose(Image.Transpose.ROTATE_90), exif=exif)
    [explanation], [prediction] = sightsmith.explain(model, turned), model.predict(red[0])
    assert explanation.box is None and explanation.probability == pytest.approx(prediction.probability, abs=1e-6)

    # The features have one hot position, at the right and in the upper of the two middle rows.
    weight, _ = model.linear
    features = np.zeros((8, 8, weight.shape[1]), np.float32)
    features[3, 7] = weight[0] - weight[model.classes.index("good")]
    model.feature_maps = lambda _: [features]
    evidence = examine(model, turned, MAX_PIXELS).evidence(0)
    assert evidence.heat.shape == (HEIGHT, WIDTH) and not outside_region(evidence.heat).any()
    rows = np.flatnonzero(evidence.heat.max(1) > 0.5)
    assert len(rows) == pytest.approx(110 / 8 if fit == "pad" else 80 / 8, abs=2) and 42 < rows.mean() < 46
    assert evidence.seen[2] * WIDTH == pytest.approx(115 if fit == "crop" else 130, abs=1)


def test_predict_and_explain_print_the_box(tiled, red, tmp_path, cli):
    run, folder = tiled.run("classes"), tmp_path / "new"
    folder.mkdir()
    red[0].save(folder / "a.png")
    red[0].resize((70, 50)).save(folder / "b.png")
    misfit = f"the region {FRAMING['region']} does not lie within this picture, which is 70 pixels wide and 50 high"

    status, out, _ = cli("predict", run, folder, "--format", "jsonl", "--sort-into", tmp_path / "sorted")
    answer, failure = map(json.loads, out.splitlines())
    assert status and failure["error"] == misfit
    assert [file.name for file in (tmp_path / "sorted").glob("*/*")] == ["a.png"]
    rows = list(csv.DictReader(io.StringIO(cli("predict", run, folder, "--format", "csv")[1])))
    assert [int(rows[0][f"box_{edge}"]) for edge in ("left", "top", "right", "bottom")] == answer["box"]
    assert (rows[1]["box_left"], rows[1]["error"]) == ("", misfit)
    for command in (["predict"], ["explain", "--out", tmp_path / "heat"]):
        header, first, second = cli(command[0], run, folder, *command[1:])[1].splitlines()
        assert first[header.index("box") :].split()[0] == ",".join(map(str, answer["box"])) and misfit in second
    assert Image.open(tmp_path / "heat/a-heat.png").size == (256, 182)


def test_heat_can_be_left_out_of_the_answer(tiled, red, tmp_path):
    [explanation] = sightsmith.explain(tiled.run("classes"), red[0], tmp_path, keep_heat=False)
    assert explanation.heat is None and explanation.box and explanation.file.is_file()


def test_a_warning_of_drift_names_the_region_and_the_tile(tiled, tmp_path, capsys):
    model = load(tiled, "classes")
    model.novelty_limit = -1
    random = np.random.default_rng(0)
    for number in range(12):
        Image.fromarray(random.integers(0, 256, (HEIGHT, WIDTH, 3), np.uint8)).save(tmp_path / f"{number}.png")
    assert all(prediction.unknown for prediction in list(sightsmith.predict(model, tmp_path)))
    assert f"new-labels.csv --region {shell_word(FRAMING['region'])} --tile {TILE}" in " ".join(
        capsys.readouterr().err.split()
    )


def test_the_server_explains_from_one_decoding_and_one_pass(tiled, red, monkeypatch):
    model = load(tiled, "classes")
    client, upload = TestClient(make_app(model, Limits())), {"file": ("a.png", encoded(red[0]))}
    predicted = client.post("/predict", files=upload).json()

    inputs, decodings, convert = [], [], decoding._to_upright_rgb
    first_layer = next(module for module in model.network.modules() if isinstance(module, nn.Conv2d))
    first_layer.register_forward_pre_hook(lambda _, given: inputs.append(len(given[0])))
    monkeypatch.setattr(decoding, "_to_upright_rgb", lambda *given: decodings.append(1) or convert(*given))
    explained = client.post("/explain", files=upload).json()
    assert (sum(inputs), len(decodings)) == (TILE_COUNT, 1)
    assert (explained["box"], explained["label"]) == (predicted["box"], predicted["label"])
    assert explained["crop"] == pytest.approx(np.divide(REGION, (WIDTH, HEIGHT) * 2).tolist())
    assert shown(explained["close_up"]).size == (384, 384)
    schemas = client.get("/openapi.json").json()["components"]["schemas"]
    assert explained.keys() <= schemas["Explained"]["properties"].keys() and "box" in schemas["Answer"]["properties"]

    for route in ("/predict", "/explain"):
        refusal = client.post(route, files={"file": ("b.png", encoded(red[0].resize((70, 50))))})
        assert refusal.status_code == 422 and "70 pixels wide and 50 high" in refusal.json()["error"]


def test_the_server_takes_larger_files_for_large_pictures(tiled, run, red):
    upload = {"file": ("a.png", encoded(red[0]) + bytes(26 * 2**20))}
    statuses = [
        TestClient(make_app(sightsmith.load(folder), limits)).post("/predict", files=upload).status_code
        for folder, limits in [
            (tiled.run("classes"), Limits()),
            (tiled.run("classes"), Limits(max_mb=25)),
            (run, Limits()),
        ]
    ]
    assert statuses == [200, 413, 413]


def test_the_report_shows_close_ups_and_draws_the_tiles(tiled, tmp_path, page):
    table, _ = tiled.data("good-only")
    for number in range(0, 48, 2):  # These are all good, so most of those that are called defective slip through.
        label = "good" if number % 3 == 0 else "defect"
        (tmp_path / "data" / label).mkdir(parents=True, exist_ok=True)
        shutil.copy(table.parent / f"{number}.png", tmp_path / "data" / label)
    sightsmith.evaluate(tiled.run("good-only"), tmp_path / "data", report=tmp_path / "page.html")
    page.goto((tmp_path / "page.html").as_uri())
    assert page.locator("#slipped .close-up").count() == page.locator("#mistakes .close-up").count() == 3
    assert "The blue box" in page.inner_text("#defects")
    words = page.inner_text("#samples")
    assert f"tiles of {TILE} pixels. The strangest tile decides." in words and f"{TILE_COUNT} tiles" in words
    assert page.locator("#samples .gallery img").count() == TILE_COUNT
    drawing = shown(page.get_attribute("#layout img", "src"))
    assert min(drawing.getpixel((REGION[0] * 800 // WIDTH + 1, 300))) > 200


@pytest.mark.parametrize("pooling", ["strongest", "mean", "sum"])
def test_the_model_card_says_the_region_the_tile_and_the_pooling(tiled, pooling):
    card = model_card(replace(load(tiled, "count").config, pooling=pooling), {}, {})
    assert f"region {FRAMING['region']}" in card and f"tiles of {TILE} pixels" in card
    assert f"pooled by the {pooling}" in card.replace("their", "the")
