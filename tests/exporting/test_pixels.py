"""The exported graph and the example program give the network the very bytes that `predict` gives it."""

import runpy
from dataclasses import replace
from types import SimpleNamespace

import imagecodecs
import numpy as np
import onnx
import pytest
import tifffile
from onnx import TensorProto, helper
from PIL import Image

import sightsmith
from sightsmith.exporting.folder import write_folder
from sightsmith.exporting.graph.preprocessing import write_resizing
from sightsmith.images.preprocessing import Preprocessing
from sightsmith.model.engines.graph_writer import GraphWriter
from sightsmith.model.engines.runtimes import INPUT, import_onnxruntime, open_session

VIEWS = {
    f"{fit} {name}": Preprocessing(size=(24, 33), fit=fit, **settings)
    for fit in ("crop", "squash", "pad")
    for name, settings in {
        "whole": {},
        "centre": {"crop_fraction": 0.875, "interpolation": "bilinear"},
        "centre filled": {"crop_fraction": 0.9, "fill": (10, 90, 200)},
        "framed": {"crop_fraction": 1.15, "fill": (10, 90, 200)},
    }.items()
}


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    """JPEG files of pure noise, in which any difference of method shows."""
    folder, random = tmp_path_factory.mktemp("photos"), np.random.default_rng(0)
    for number, sides in enumerate([(1, 1), (3, 200), (200, 30), (50, 71), (24, 33), (301, 413), (547, 151)]):
        exif = Image.Exif()
        exif[0x0112] = 6 if number == 5 else 1
        Image.fromarray(random.integers(0, 256, (*sides, 3), np.uint8)).save(folder / f"{number}.jpg", exif=exif)
    return sorted(folder.iterdir())


@pytest.fixture
def example(run, tmp_path, monkeypatch):
    """Write the example program for some preprocessing, and give its function from a file to the graph's input."""
    model = sightsmith.load(run)

    def pixels_function(view, fixed_size):
        model.set_config(replace(model.config, preprocessing=view))
        write_folder(tmp_path, b"", model, fixed_size, int8=False)
        metadata = SimpleNamespace(custom_metadata_map={"reasons": "[]"})
        session = SimpleNamespace(get_modelmeta=lambda: metadata)
        with monkeypatch.context() as patch:
            patch.setattr(import_onnxruntime(), "InferenceSession", lambda _: session)
            patch.setattr("sys.argv", ["example.py"])
            return runpy.run_path(str(tmp_path / "example.py"))["read_pixels"]

    return pixels_function


def front_of_graph(view):
    """Open the nodes that come before the network."""
    write = GraphWriter(constants := onnx.GraphProto())
    write_resizing(write, "pictures", view)
    inputs = [helper.make_tensor_value_info("pictures", TensorProto.UINT8, ["N", "H", "W", 3])]
    outputs = [helper.make_tensor_value_info(INPUT, TensorProto.UINT8, None)]
    nodes = helper.make_graph(write.nodes, "front", inputs, outputs, constants.initializer)
    model = helper.make_model(nodes, opset_imports=[helper.make_opsetid("", 18)], ir_version=9)
    return open_session(model.SerializeToString())


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_the_graph_resizes_a_plain_decode_to_the_same_bytes(view, photos, example):
    plain, front = example(view, fixed_size=False), front_of_graph(view)
    for photo in photos:
        whole = plain(photo)
        [found] = front.run(None, {"pictures": np.stack([255 - whole, whole])})
        np.testing.assert_array_equal(found[1], view.pixels(view.read(photo)))


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_the_example_for_a_fixed_size_resizes_to_the_same_bytes(view, photos, example):
    pixels = example(view, fixed_size=True)
    for photo in photos:
        np.testing.assert_array_equal(pixels(photo), view.pixels(view.read(photo)))


def test_the_example_scales_sixteen_bits_by_the_training_range(example, tmp_path):
    view = Preprocessing(size=(24, 33), levels=(96, 4000))
    samples = np.random.default_rng(0).integers(0, 4096, (40, 50, 3), np.uint16)
    (tmp_path / "grey.png").write_bytes(imagecodecs.png_encode(samples[:, :, 0].copy()))
    (tmp_path / "colour.png").write_bytes(imagecodecs.png_encode(samples))
    (tmp_path / "faint.png").write_bytes(imagecodecs.png_encode(np.dstack([samples, 16 * samples[:, :, 0]])))
    tifffile.imwrite(tmp_path / "turned.tif", samples, photometric="rgb", extratags=[(274, "H", 1, 6, True)])
    tifffile.imwrite(tmp_path / "planes.tif", np.moveaxis(samples, 2, 0), photometric="rgb", planarconfig="separate")
    pixels = example(view, fixed_size=True)
    for name in "grey.png", "colour.png", "faint.png", "turned.tif", "planes.tif":
        np.testing.assert_array_equal(pixels(tmp_path / name), view.pixels(view.read(tmp_path / name)), name)
