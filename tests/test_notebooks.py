import gc
import pickle
import shutil
import sys
from pathlib import Path

import nbformat
import pytest
from helpers import ROOT, TINY, write_pictures
from nbclient import NotebookClient

import sightsmith
from sightsmith import SightsmithError

NAME = "<img src=x onerror=alert(1)>"
KINDS = ("daisy", "dandelion", "roses", "sunflowers", "tulips")


# Tiny networks take the place of the pretrained ones, and patches of colour that of the flowers.
STAND_INS = """
import sys
from pathlib import Path
sys.path.insert(0, {tests!r})
import pytest, words
import sightsmith.features.backbone as backbone
from sightsmith.networks.options import NetworkOptions
tiny = dict(model="timm:test_resnet", weights={weights!r})
words.FakeWords(Path("."), tiny).install(pytest.MonkeyPatch())
backbone._best_candidate = lambda *_: backbone._from_named_weights(NetworkOptions(**tiny, size=(32, 32)))
"""


def test_the_example_notebook(tmp_path, monkeypatch, timm_model):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent))
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    write_pictures(tmp_path / "flower_photos", dict.fromkeys(KINDS, 5), side=32)
    notebook = nbformat.read(ROOT / "docs/example.ipynb", 4)
    stand_ins = STAND_INS.format(tests=str(ROOT / "tests"), weights=str(timm_model["weights"]))
    notebook.cells.insert(0, nbformat.v4.new_code_cell(stand_ins))
    slow = "import time, sightsmith.support.console as c\nfor _ in c.track(range(4), 'Slow', 4): time.sleep(0.3)"
    notebook.cells.append(nbformat.v4.new_code_cell(slow))
    NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    shown = [output.data.get("text/html", "") for output in outputs if output.output_type == "execute_result"]
    assert any("accuracy" in html for html in shown) and any("Heat map" in html for html in shown)
    assert [output.data for output in notebook.cells[-1].outputs] == [{"text/html": ""}]
    assert not any("\x1b[?25" in output.get("text", "") for output in outputs)
    assert (tmp_path / "runs/flowers/report.html").exists() and (tmp_path / "flowers.onnx").exists()


def test_a_run_without_a_folder_lives_until_it_is_saved(colours, tmp_path):
    model = sightsmith.train(colours, model=TINY, epochs=2)
    folder, scores = model.folder, model.scores
    model.save(tmp_path / "kept")
    del model
    gc.collect()
    assert not folder.exists() and sightsmith.load(tmp_path / "kept").scores == scores
    assert sightsmith.calibrate(tmp_path / "kept", max_error=0.5)["max_error"] == 0.5
    with pytest.raises(SightsmithError, match="`resume` continues"):
        sightsmith.train(colours, resume=True)


def test_a_save_that_fails_can_be_tried_again(colours, tmp_path, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    model = sightsmith.train(colours, model=TINY, epochs=1)
    with monkeypatch.context() as patch, pytest.raises(SightsmithError, match="No space"):
        patch.setattr(shutil, "copyfileobj", full)
        model.save(tmp_path / "kept")
    model.save(tmp_path / "kept")
    assert (tmp_path / "kept/report.html").exists()


def test_what_is_shown_is_true_and_names_stay_text(timm_model, tmp_path, page):
    data = write_pictures(tmp_path / "data", {"red": 6, NAME: 6})
    rows = []
    model = sightsmith.train(data, callbacks=[rows.append], **timm_model)
    assert [(row["epoch"], row["val_top1"]) for row in rows] == [(0, 1)]
    [prediction] = model.predict(shutil.copy(next((data / NAME).iterdir()), tmp_path))
    page.set_content("".join(one._repr_html_() for one in (model, sightsmith.evaluate(model, data), prediction)))
    text = page.inner_text("body")
    assert (
        f"{NAME} {prediction.probability:.1%}" in text
        and "accuracy: 100.0%" in text
        and "has already seen some" in text
    )
    assert page.locator("img").count() == 2 and pickle.loads(pickle.dumps(prediction)) == prediction
    page.goto("about:blank")
