import json
import shutil
import signal
from pathlib import Path

import pytest
from helpers import HEAVY, files_of, finish, start
from PIL import Image

import sightsmith
from sightsmith import SightsmithError
from sightsmith.exporting.folder import FILES

ALONE = "import runpy, sys; sys.modules |= dict.fromkeys({}); runpy.run_path(sys.argv.pop(1))"


@pytest.mark.parametrize("fixed_size", [False, True])
def test_the_example_gives_predicts_answer_without_sightsmith(run, colours, tmp_path, fixed_size):
    sightsmith.export(run, f"{tmp_path}/model/", fixed_size=fixed_size)
    turned, exif = Image.new("RGBA", (40, 24), (200, 40, 40, 200)), Image.Exif()
    turned.paste((40, 200, 40, 255), (0, 0, 18, 24))
    exif[0x0112] = 6
    turned.save(tmp_path / "turned.png", exif=exif)
    files = [colours / "blue/blue00.png", tmp_path / "turned.png"]
    printed, _ = finish(start("-c", ALONE.format([*HEAVY, "sightsmith"]), tmp_path / "model/example.py", *files))
    for answer, expected in zip(map(json.loads, printed.splitlines()), sightsmith.predict(run, files), strict=True):
        assert (answer["label"], answer["unknown"]) == (expected.label, expected.unknown)
        assert answer["probability"] == pytest.approx(expected.probability, abs=0.01)
    assert (tmp_path / "model/classes.txt").read_text() == "blue\ngreen\nred\n"
    config = (tmp_path / "model/README.md").read_text()
    assert "example.py" in config and "accuracy" in config and "model.safetensors" not in config


def test_nothing_of_the_users_is_replaced(run, tmp_path):
    sightsmith.export(run, folder := tmp_path / "model")
    with pytest.raises(SightsmithError, match="--overwrite"):
        sightsmith.export(run, folder)
    sightsmith.export(run, folder, overwrite=True)
    (folder / "example.py").write_text("mine")
    own = shutil.copytree(run, tmp_path / "run")
    before = files_of(tmp_path)
    for out, message in {folder: "has been edited", own: "holds a run"}.items():
        with pytest.raises(SightsmithError, match=message):
            sightsmith.export(run, out, overwrite=True)
    assert files_of(tmp_path) == before


def test_ctrl_c_during_the_move_stops_the_command_once_the_folder_is_whole(run, tmp_path, monkeypatch):
    move = Path.replace

    def interrupted(file, target):
        if target == tmp_path / "model/model.onnx":
            signal.raise_signal(signal.SIGINT)
        return move(file, target)

    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job ignores it
    monkeypatch.setattr(Path, "replace", interrupted)
    with pytest.raises(KeyboardInterrupt):
        sightsmith.export(run, tmp_path / "model")
    assert all((tmp_path / "model" / name).exists() for name in FILES)
