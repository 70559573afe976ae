"""The manual's commands and examples, on tiny pictures and with their lengths cut."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
import typer
from helpers import TINY, write_pictures
from PIL import Image

import sightsmith
from sightsmith.cli.commands import application
from sightsmith.studies.definition import read_study
from sightsmith.support.quantities import parse_duration
from sightsmith.training.loop.recipes import find_recipe
from sightsmith.training.plan import _DefaultLength

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(text):
    return re.findall(r"^```(\w*)\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


def commands(block):
    lines = (shlex.split(line, comments=True) for line in block.replace("\\\n", " ").splitlines())
    return [words[words.index("sightsmith") + 1 :] for words in lines if "sightsmith" in words and "cd" not in words]


@pytest.fixture(scope="module")
def desk(tmp_path_factory):
    """What the pages suppose that a reader has."""
    folder = tmp_path_factory.mktemp("desk")
    write_pictures(folder / "photos/train", 5)
    write_pictures(folder / "photos/test", 2, seed=1)
    write_pictures(folder / "more-photos", 1, seed=2)
    shutil.copytree(folder / "photos", folder / "flowers")
    Image.open(folder / "photos/test/red/red00.png").save(folder / "leaf.jpg")
    (folder / "doubtful.txt").write_text("red00.png")
    (folder / "my-network.toml").write_text('base = "coatnet-mini"')
    rows = [f"{file.relative_to(folder)},{file.parent.name},{file.stem}" for file in folder.glob("photos/train/*/*")]
    (folder / "labels.csv").write_text("\n".join(["path,label,group", *rows]))
    sightsmith.train(folder / "photos", folder / "runs/mine", model=TINY, epochs=15, batch_size=4)
    for name in "ab":
        shutil.copytree(folder / "runs/mine", folder / "runs" / name)
    return folder


@pytest.fixture
def reader(desk, tmp_path, monkeypatch):
    """At a copy of the desk, where runs are short and a server stops once it is ready."""
    monkeypatch.chdir(shutil.copytree(desk, tmp_path / "desk"))
    monkeypatch.setattr("sightsmith.training.demo.EPOCHS", 1)
    for length in ("_SCRATCH_LENGTH", "_FINETUNE_LENGTH"):
        monkeypatch.setattr(f"sightsmith.training.plan.{length}", _DefaultLength(1, 2, 2))
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path / 'mlflow.db'}")
    monkeypatch.setattr("uvicorn.Server.run", lambda *_: None)


def shortened(words):
    if "--time" in words:
        parse_duration(words[words.index("--time") + 1])  # the page's own value must be valid
        words = [*words, "--time", "4s"]
        if words[0] == "study":  # its budget is tested in test_studies.py
            words = [*words[: words.index("--time")], "--epochs", 1, "--seeds", 1]
    if words[0] == "train" and "--size" in words:
        words = [*words, "--size", 24]
    return [*words, "--port", 0] if words[0] in ("serve", "review") else words


@pytest.mark.parametrize("page_file", PAGES, ids=lambda page: page.name)
def test_examples(page_file, reader, cli):
    for kind, block in blocks(page_file.read_text("utf-8")):
        for words in commands(block) if kind in ("sh", "shell") else ():
            known = typer.main.get_command(application()).commands[words[0]]
            assert {word for word in words if word.startswith("--")} <= {o for p in known.params for o in p.opts}
            if kind == "sh":
                status, _, said = cli(*shortened(words))
                assert status == 0, (words, said)
        if kind == "python":
            exec(block, scope := {"sightsmith": sightsmith, "__name__": "example"})
            if mlflow := scope.get("mlflow"):
                assert mlflow.last_active_run().data.metrics.keys() >= {"val_score", "held_out_top1"}
        if kind == "toml":
            Path("example.toml").write_text(block, "utf-8")
            readers = {"studies.md": read_study, "recipes.md": lambda file: find_recipe(file, "scratch")}
            readers.get(page_file.name, sightsmith.describe_model)("example.toml")


@pytest.mark.parametrize("page_file", PAGES, ids=lambda page: page.name)
def test_links(page_file):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page_file.read_text("utf-8")):
        target = page_file.parent / path if path else page_file
        assert target.exists(), path
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]
