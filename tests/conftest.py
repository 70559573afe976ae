import gc
import inspect
import os
import re
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import timm
import torch
from desk import Desk
from helpers import TINY, write_pictures
from hypothesis import settings
from safetensors.torch import save_file
from threadpoolctl import threadpool_limits
from tiled import TiledRuns
from words import FakeWords

import sightsmith
from sightsmith.support.own_code import import_files

settings.register_profile("seeded", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("seeded")

if "PYTEST_XDIST_WORKER" in os.environ:  # tests that run side by side take a core each
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)
    threadpool_limits(1)


@pytest.fixture(scope="session", autouse=True)
def _cache_apart(tmp_path_factory):
    """A new cache for each run of the tests. Its workers share it, so that a network is exported to ONNX once."""
    own = tmp_path_factory.getbasetemp()
    shared = own.parent if "PYTEST_XDIST_WORKER" in os.environ else own
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SIGHTSMITH_CACHE", str(shared / "cache"))
        yield


@pytest.fixture(scope="session", autouse=True)
def _quicker():
    """No test cuts the power, so none need wait for the disk. Nor need the collector visit the libraries' objects."""
    gc.freeze()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", lambda _: None)
        yield


@pytest.fixture(autouse=True)
def _forget_imports(monkeypatch):
    """A command's --import lasts as long as its process, which here goes on to other tests."""
    monkeypatch.setattr("sys.path", list(sys.path))
    yield
    import_files([])


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SIGHTSMITH_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(scope="session")
def shared_data():
    folder = Path(os.environ.get("SIGHTSMITH_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip(f"the real data is not at {folder}; set SIGHTSMITH_DATA")
    return folder


@pytest.fixture(scope="session")
def colours(tmp_path_factory):
    """Three classes of twenty pictures. Tests must not change it; `data` is a copy that they may."""
    return write_pictures(tmp_path_factory.mktemp("colours"))


@pytest.fixture
def data(colours, tmp_path):
    return shutil.copytree(colours, tmp_path / "data")


@pytest.fixture(scope="session")
def run(colours, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    sightsmith.train(colours, folder, model=TINY, epochs=6, batch_size=8, precision="fp32")
    return folder


@pytest.fixture(scope="session")
def exported(run, tmp_path_factory):
    file = tmp_path_factory.mktemp("export") / "model.onnx"
    result = sightsmith.export(run, file)
    assert (result["pictures"], result["count"], result["fp32"]["agreement"]) == ("validation", 12, 1)
    return file


@pytest.fixture(scope="session")
def timm_model(tmp_path_factory):
    torch.manual_seed(0)
    file = tmp_path_factory.mktemp("timm_model") / "w.safetensors"
    save_file(timm.create_model("test_resnet").state_dict(), file)
    return {"model": "timm:test_resnet", "weights": file, "size": 32, "precision": "fp32"}


@pytest.fixture(scope="session")
def frozen(timm_model):
    """For the commands that train nothing."""
    return {key: value for key, value in timm_model.items() if key != "precision"}


@pytest.fixture(scope="session")
def tiled(timm_model, tmp_path_factory):
    """`tiled.run(case)` is a tiled run's folder, and `tiled.data(case)` its table and the boxes of its spots."""
    return TiledRuns(tmp_path_factory.mktemp("tiled"), timm_model)


@pytest.fixture(scope="session")
def fake_words(timm_model, tmp_path_factory):
    return FakeWords(tmp_path_factory.mktemp("words"), timm_model)


@pytest.fixture
def words(fake_words, monkeypatch):
    """In this test, --classes and --words use a tiny model that knows the names of the `colours`."""
    fake_words.install(monkeypatch)
    return fake_words


@pytest.fixture(scope="session")
def zero_shot_run(fake_words, colours, tmp_path_factory):
    """A run from the names of the `colours` alone. Tests must not change it."""
    with pytest.MonkeyPatch.context() as patch:
        fake_words.install(patch)
        return sightsmith.train(colours, tmp_path_factory.mktemp("zero_shot"), classes="red,green,blue").folder


def _innermost_frame(_):
    frame = sys._getframe(1)
    return [inspect.FrameInfo(frame, frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name, None, None)]


@pytest.fixture(scope="session")
def browser():
    """The system's Chromium, or the Firefox that SIGHTSMITH_FIREFOX names."""
    from playwright.sync_api import sync_playwright

    firefox = os.environ.get("SIGHTSMITH_FIREFOX")
    # The headless shell comes first, since it opens a page with a sixth of the work.
    chromium = shutil.which("chromium-headless-shell") or shutil.which("chromium") or shutil.which("chromium-browser")
    if not (firefox or chromium):
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright, pytest.MonkeyPatch.context() as patch:
        # Playwright looks up the source of every frame at each call, only to name the call in its traces.
        patch.setattr(
            "playwright._impl._sync_base.inspect", SimpleNamespace(**vars(inspect) | {"stack": _innermost_frame})
        )
        if firefox:
            yield playwright.firefox.launch(channel="moz-firefox", executable_path=firefox)
        else:
            yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(browser):
    """A phone's page, on which no script may fail and nothing may be fetched from another machine."""
    opened, faults = browser.new_page(viewport={"width": 375, "height": 700}), []
    opened.on("pageerror", lambda error: faults.append(error))
    opened.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
    opened.route(re.compile(r"https?://(?!127\.0\.0\.1)"), lambda route: (faults.append(route.request), route.abort()))
    yield opened
    assert opened.evaluate("document.documentElement.scrollWidth") <= 375
    opened.close()
    assert not faults


@pytest.fixture
def cli(capsys, monkeypatch):
    """The command line in this process: gives (exit status, stdout, stderr)."""
    from sightsmith.cli import main

    def call(*words):
        capsys.readouterr()
        monkeypatch.setattr("sys.argv", ["sightsmith", *map(str, words)])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code or 0, *capsys.readouterr()

    return call


@pytest.fixture
def desk(tmp_path, capsys):
    return Desk(tmp_path / "data", capsys)
