"""An exported file takes the whole picture, and cuts out its region or its tiles itself."""

import json
import runpy
from dataclasses import replace

import numpy as np
import onnx
import pytest
from helpers import without_the_heavy_packages
from onnx import TensorProto, helper
from PIL import Image
from tiled import CASES, HEIGHT, REGION, WIDTH, spotted

import sightsmith
from sightsmith import SightsmithError
from sightsmith.datasets.reader import DecodeOptions
from sightsmith.exporting import check_set, quantisation
from sightsmith.exporting.comparison import box_agreement
from sightsmith.exporting.graph.assembly import assemble_graph
from sightsmith.exporting.graph.canvas import place_region
from sightsmith.exporting.graph.preprocessing import write_resizing
from sightsmith.exporting.graph.tiling import cut_tile, write_tile_grid
from sightsmith.images.decoding import MAX_PIXELS
from sightsmith.images.preprocessing import Preprocessing
from sightsmith.images.region import region_box
from sightsmith.images.tiles import tile_boxes
from sightsmith.model.engines.graph_writer import GraphWriter
from sightsmith.model.engines.program import Program
from sightsmith.model.engines.runtimes import INPUT, installed_runtimes, open_with_all_outputs
from sightsmith.model.evidence import examine
from sightsmith.model.locating import located_class

ENGINES = installed_runtimes()


def open_nodes(write_nodes, engine="onnxruntime"):
    """Open the nodes that a function writes. It returns the type of each tensor that is wanted, by its name."""
    pictures = helper.make_tensor_value_info("pictures", TensorProto.UINT8, ["N", "H", "W", 3])
    write = GraphWriter(helper.make_graph([], "part", [pictures], []))
    wanted = write_nodes(write)
    write.graph.node.extend(write.nodes)
    write.graph.output.extend(helper.make_tensor_value_info(name, kind, None) for name, kind in wanted.items())
    model = helper.make_model(write.graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9)
    compute = open_with_all_outputs(engine, model.SerializeToString())
    return lambda pixels: [compute(pixels[None])[name] for name in wanted]


def open_grid(region, tile, engine):
    def write_nodes(write):
        grid = write_tile_grid(write, region, tile)
        return {grid.corners: TensorProto.INT64, write("Identity", grid.tile_size): TensorProto.INT64}

    compute = open_nodes(write_nodes, engine)
    return lambda width, height: compute(np.zeros((height, width, 3), np.uint8))


def changed(run, pooling=None, **settings):
    """Load a run, with another pooling or other settings of its preprocessing."""
    model = sightsmith.load(run, device="cpu", precision="fp32")
    preprocessing = replace(model.config.preprocessing, **settings)
    model.set_config(replace(model.config, preprocessing=preprocessing, pooling=pooling or model.config.pooling))
    return model


def trunk_of(model):
    return model.config.program(model.network, positions=True).cached_graph(simplified=True)


def graph_of(model):
    return assemble_graph(model, trunk_of(model))


@pytest.fixture(scope="module")
def pixels():
    """A batch of two pictures with one spot each."""
    random = np.random.default_rng(7)
    return np.stack([spotted([colour], random)[0] for colour in ("red", "blue")])


@pytest.fixture(scope="module")
def handover(tiled, tmp_path_factory):
    folder = tmp_path_factory.mktemp("handover") / "model"
    return folder, sightsmith.export(tiled.run("classes"), folder)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("region", [None, "3,10%,50%,92.5%", "12.5%,2,30,100%"])
def test_the_graph_finds_the_same_tiles_in_pictures_of_any_size(engine, region):
    grid = open_grid(region, 16, engine)
    for width, height in zip(range(30, 230, 3), range(205, 5, -3), strict=True):
        corners, size = grid(width, height)
        boxes = np.hstack([corners, corners + size])[:, [1, 0, 3, 2]]
        np.testing.assert_array_equal(boxes, tile_boxes(region_box(region, width, height), 16))


@pytest.mark.parametrize("engine", ENGINES)
def test_rounding_does_not_move_a_tile_whose_start_is_a_whole_quotient(engine):
    corners, _ = open_grid(None, 46, engine)(1688, 1)
    assert corners[:, 1].tolist() == [left for left, *_ in tile_boxes((0, 0, 1688, 1), 46)]


@pytest.mark.parametrize("engine", ENGINES)
def test_a_picture_that_does_not_fit_fails_with_the_reason(engine):
    grid = open_grid("10,50%,40,60", 16, engine)
    grid(40, 60)
    for size in (39, 60), (40, 59), (40, 120):
        with pytest.raises(Exception, match="the region 10,50%,40,60 does not lie within the picture"):
            grid(*size)
    grid = open_grid(None, 16, engine)
    assert len(grid(16 + 49 * 14, 16 + 39 * 14)[0]) == 2000
    with pytest.raises(Exception, match="tiles of 16 pixels would cut the picture into more than 2,000"):
        grid(16 + 49 * 14, 17 + 39 * 14)


@pytest.mark.parametrize("tile", [17, 70, 500])
def test_a_tile_gets_the_same_bytes_as_in_predict(tile):
    view = Preprocessing(size=(12, 16), fit="squash", region="7,3%,95%,150", tile=tile)

    def write_nodes(write):
        write_resizing(write, cut_tile(write, write_tile_grid(write, view.region, tile), -1), view)
        return {INPUT: TensorProto.UINT8}

    noise = np.random.default_rng(0).integers(0, 256, (157, 211, 3), np.uint8)
    [[found]] = open_nodes(write_nodes)(noise)
    np.testing.assert_array_equal(found, view.read_tiles(noise).pixels[-1])


@pytest.mark.parametrize("fit", ["squash", "crop", "pad"])
def test_a_regions_heat_lies_on_what_the_network_saw(fit):
    view = Preprocessing(size=(40, 40), fit=fit, region="200,100,1400,700")

    def write_nodes(write):
        grid = write_tile_grid(write, view.region, None)
        seen = write_resizing(write, cut_tile(write, grid, 0), view)
        brightness = write("Gather", write.as_float(INPUT), 0, axis=3)
        return {place_region(write, brightness, view.size, grid, seen): TensorProto.FLOAT}

    picture = np.zeros((1024, 2048, 3), np.uint8)
    picture[300:500, 600:800] = 255
    [[heat]] = open_nodes(write_nodes)(picture)
    assert heat.shape == (512, 1024) and heat.sum() == pytest.approx(heat[50:350, 100:700].sum())
    rows, columns = np.nonzero(heat[70:330] > 128)  # The padding is white too, and blurs into the region's edge.
    assert (rows.min() + 70, rows.max() + 70, columns.min(), columns.max()) == pytest.approx(
        (150, 249, 300, 399), abs=4
    )


@pytest.mark.parametrize(
    ("case", "pooling"),
    [*((case, None) for case in CASES), ("classes", "mean"), ("labels", "strongest"), ("count", "sum")],
)
def test_the_file_gives_predicts_numbers_and_box(tiled, pixels, case, pooling):
    model = changed(tiled.run(case), pooling)
    expected = model.infer(list(pixels), 1, DecodeOptions())
    outputs = open_with_all_outputs("onnxruntime", graph_of(model))(pixels)

    first, *_, last = outputs
    assert (first, last) == (model.task.deciding.output_name, "box")
    for name, field in (model.task.deciding.output_name, "outputs"), ("features", "features"), ("novelty", "novelty"):
        np.testing.assert_allclose(outputs[name], [getattr(one, field) for one in expected], atol=2e-3)
    np.testing.assert_array_equal(outputs["box"], [one.box for one in expected])


@pytest.mark.parametrize(("case", "pooling"), [("good-only", None), ("classes", None), ("count", "sum")])
def test_the_heat_covers_the_whole_picture_as_explains_does(tiled, pixels, case, pooling):
    model = changed(tiled.run(case), pooling)
    compute = open_with_all_outputs("onnxruntime", graph_of(model))
    outputs = compute(pixels)
    left, top, right, bottom = REGION
    for picture, heat, answer in zip(pixels, outputs["heat"], outputs[model.task.deciding.output_name], strict=True):
        assert heat.shape == (HEIGHT, WIDTH) and heat.min() == 0 < heat.max() <= 1
        assert heat.sum() == pytest.approx(heat[top:bottom, left:right].sum())
        expected = examine(model, picture, MAX_PIXELS).evidence(located_class(model, answer)).heat
        # The file enlarges a coarse stage in two steps, which smooths this network's maps of 2×2 a little.
        assert np.abs(heat - expected).sum() < 0.2 * expected.sum() and np.abs(heat - expected).max() < 0.25
    np.testing.assert_allclose(compute(pixels[1:])["heat"][0], outputs["heat"][1], atol=1e-4)


def test_without_feature_maps_the_box_is_the_strongest_tile(tiled, pixels):
    model = changed(tiled.run("classes"))
    trunk = onnx.load_model_from_string(trunk_of(model))
    del trunk.graph.output[1:]
    outputs = open_with_all_outputs("onnxruntime", assemble_graph(model, trunk.SerializeToString()))(pixels)
    model.feature_maps = lambda _: []
    assert outputs["box"].tolist() == [prediction.box for prediction in model.predict(pixels)]
    left, top, right, bottom = outputs["box"][0]
    np.testing.assert_allclose(outputs["heat"][0, top:bottom, left:right], 1, atol=1e-4)


def test_the_folder_and_the_light_runtime_take_whole_pictures(tiled, handover, capsys, monkeypatch, tmp_path):
    folder, result = handover
    assert result["fp32"]["box_agreement"] == 1 and result["engines"].keys() == {*ENGINES}
    assert all(verdict["agrees"] for verdict in result["engines"].values())
    settings = json.loads((folder / "preprocessing.json").read_text("utf-8"))
    assert (settings["region"], settings["tile"]) == ("20,10,130,90", 32)

    table, _ = tiled.data("classes")
    picture = table.with_name("1.png")
    [expected] = sightsmith.predict(tiled.run("classes"), picture)
    monkeypatch.setattr("sys.argv", ["example.py", str(picture)])
    capsys.readouterr()
    runpy.run_path(str(folder / "example.py"))
    by_example = json.loads(capsys.readouterr().out)

    file = folder / "model.onnx"
    commands = [
        ("predict", file, picture, "--format", "jsonl"),
        ("evaluate", file, "--data", table, "--json"),
        ("explain", file, picture, "--out", tmp_path / "heat"),
        ("serve", file, "--port", 0),
    ]
    results = without_the_heavy_packages(commands)
    assert [status for status, *_ in results] == [0] * len(commands), results
    for answer in by_example, json.loads(results[0][1]):
        assert (answer["label"], answer["box"]) == (expected.label, expected.box)
        assert answer["probability"] == pytest.approx(expected.probability, abs=1e-3)


@pytest.mark.parametrize("fixed_size", [False, True])
def test_a_region_alone_is_cut_by_the_file_or_by_the_example(tiled, pixels, tmp_path, monkeypatch, fixed_size):
    trunk = trunk_of(changed(tiled.run("classes")))
    monkeypatch.setattr(Program, "cached_graph", lambda *_, **__: trunk)  # It is the same, and takes seconds to write.
    model = changed(tiled.run("classes"), region="15%,10,130,90.5%", tile=None)
    assert sightsmith.export(model, tmp_path / "model", fixed_size=fixed_size)["pictures"] == "made-up"
    Image.fromarray(pixels[0]).save(tmp_path / "whole.png")
    Image.fromarray(pixels[0, :, :129]).save(tmp_path / "narrow.png")
    monkeypatch.setattr("sys.argv", ["example.py"])
    run_model = runpy.run_path(str(tmp_path / "model/example.py"))["run_model"]

    outputs = run_model(tmp_path / "whole.png")
    assert "box" not in outputs
    assert outputs["heat"].shape == (model.config.preprocessing.size if fixed_size else (HEIGHT, WIDTH))
    for features in outputs["features"], sightsmith.load(tmp_path / "model/model.onnx").embed(pixels[0])[0]:
        np.testing.assert_allclose(features, model.embed(pixels[0])[0], atol=1e-4)
    with pytest.raises(Exception, match="does not lie within"):
        run_model(tmp_path / "narrow.png")


def test_tiles_cannot_have_a_fixed_size(tiled, tmp_path):
    with pytest.raises(SightsmithError, match=r"into tiles.*leave out --fixed-size"):
        sightsmith.export(tiled.run("classes"), tmp_path / "model.onnx", fixed_size=True)


@pytest.mark.slow
def test_int8_measures_its_ranges_on_tiles(tiled, tmp_path, monkeypatch):
    calibrated_on = []
    quantise_trunk = quantisation.quantise_trunk

    def recording(trunk, pixels):
        calibrated_on.extend(pixels)
        return quantise_trunk(trunk, pixels)

    monkeypatch.setattr(quantisation, "quantise_trunk", recording)
    table, boxes = tiled.data("classes")
    sightsmith.export(tiled.run("classes"), tmp_path / "small.onnx", data=table, int8=True, max_loss=100)
    preprocessing = sightsmith.load(tmp_path / "small.onnx").config.preprocessing
    tiles = {tile.tobytes() for file in boxes for tile in preprocessing.read_tiles(file).pixels}
    assert len(calibrated_on) > len(boxes) and {pixels.tobytes() for pixels in calibrated_on} <= tiles


def test_the_check_stops_at_its_number_of_tiles(tiled, monkeypatch):
    monkeypatch.setattr(check_set, "_MAX_CHECKED_TILES", 30)
    run = tiled.run("classes")
    checked = check_set.default_check_set(changed(run), run, DecodeOptions())
    assert (checked.origin, len(checked.sources)) == ("validation", 3)  # Each has 12 tiles.


@pytest.mark.parametrize("region", ["300,150,840,530", "300,90%,50%,91%", "50%,0,400,0.5%", None])
def test_made_up_pictures_hold_any_region(region):
    view = Preprocessing(size=(24, 24), fit="squash", region=region, tile=40)
    pictures = check_set.fitting_pictures(view, 3)
    assert len(pictures) == 3 and max(len(view.read_tiles(picture).boxes) for picture in pictures) > 1


def test_a_box_agrees_if_its_centre_is_in_the_expected_one():
    expected = np.array([[10, 20, 30, 40]] * 4)
    shifts = np.array([[0] * 4, [9] * 4, [11, 0, 11, 0], [0, -11, 0, -11]])
    assert box_agreement(expected, expected + shifts) == 0.5
