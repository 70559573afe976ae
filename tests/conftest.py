import os
import shutil
from pathlib import Path

import pytest
from helpers import TINY, write_pictures
from hypothesis import settings

import sightsmith

settings.register_profile("seeded", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("seeded")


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
