"""The manual's commands and examples, on tiny pictures and with their lengths cut."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
import typer
from helpers import ROOT, TINY, markdown_blocks, read, write_pictures
from PIL import Image

import sightsmith
from sightsmith.cli.commands import application
from sightsmith.studies.definition import read_study
from sightsmith.support.quantities import parse_duration
from sightsmith.training.loop.recipes import find_recipe
from sightsmith.training.plan import _DefaultLength

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), ROOT / "docs/reference/outputs.md"]
LINKED_PAGES = sorted({*PAGES, ROOT / "CHANGELOG.md", *ROOT.glob("docs/*/*.md")})
GUIDES = ("tutorial.md", "inspection.md", "research.md")  # test_docs_output.py follows these on the real data


def commands(block):
    lines = (shlex.split(line, comments=True) for line in block.replace("\\\n", " ").splitlines())
    return [words[words.index("sightsmith") + 1 :] for words in lines if "sightsmith" in words and "cd" not in words]


@pytest.fixture(scope="module")
def desk(tmp_path_factory):
    """What the pages suppose that a reader has."""
    folder = tmp_path_factory.mktemp("desk")
    kinds = {"red": "roses", "green": "daisy", "blue": "tulips"}
    for seed, (name, count) in enumerate({"photos": 5, "new-photos": 2, "more-photos": 1}.items()):
        for colour in list(write_pictures(folder / name, count, seed=seed).iterdir()):
            colour.rename(colour.with_name(kinds[colour.name]))
    Image.open(folder / "new-photos/roses/red00.png").save(folder / "photo.jpg")
    (folder / "my-network.toml").write_text('base = "coatnet-mini"')
    rows = [f"{file.relative_to(folder)},{file.parent.name},{file.stem[-1]}" for file in folder.glob("photos/*/*")]
    (folder / "labels.csv").write_text("\n".join(["path,label,camera", *rows]))
    sightsmith.train(folder / "photos", folder / "runs/flowers", model=TINY, epochs=15, batch_size=4)
    shutil.copytree(folder / "runs/flowers", folder / "runs/other")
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
    for kind, block in markdown_blocks(page_file):
        if kind == "console":
            block = "\n".join(line for line in block.splitlines() if line.startswith("$ "))
        for words in commands(block) if kind in ("sh", "shell", "console") else ():
            known = typer.main.get_command(application()).commands[words[0]]
            assert {word for word in words if word.startswith("--")} <= {o for p in known.params for o in p.opts}
            if kind == "sh":
                status, _, said = cli(*shortened(words))
                assert status == 0, (words, said)
        if page_file.name in GUIDES:
            continue
        if kind == "python":
            exec(block, scope := {"sightsmith": sightsmith, "__name__": "example"})
            if mlflow := scope.get("mlflow"):
                assert mlflow.last_active_run().data.metrics.keys() >= {"val_score", "held_out_top1"}
        if kind == "toml":
            Path("example.toml").write_text(block, "utf-8")
            readers = {"studies.md": read_study, "recipes.md": lambda file: find_recipe(file, "scratch")}
            readers.get(page_file.name, sightsmith.describe_model)("example.toml")


def documented_keys(*titles):
    sections = re.split(r"(?m)^## ", (ROOT / "docs/reference/outputs.md").read_text("utf-8"))
    text = "".join(section for section in sections if section.partition("\n")[0] in titles)
    return set(re.findall(r"`([\w./-]+)`", text))


def test_the_reference_has_every_key_and_file(reader, frozen):
    run = Path("runs/flowers")
    calibration = sightsmith.calibrate(run, max_error=0.5)
    outputs = {
        ("The run folder",): [file.name for file in run.iterdir() if not file.name.startswith(".")],
        ("metrics.json", "A score"): read(run / "metrics.json"),
        ("A score",): sightsmith.evaluate(run, "new-photos"),
        ("A prediction",): sightsmith.load(run).predict(["photo.jpg"])[0].to_json(),
        ("data",): sightsmith.data("photos"),
        ("audit",): sightsmith.audit("photos", **frozen),
        ("calibrate",): calibration,
        ("compare",): sightsmith.compare([run, "runs/other"], "new-photos"),
        ("export",): sightsmith.export(run, "model.onnx"),
    }
    undocumented = {titles: sorted(set(keys) - documented_keys(*titles)) for titles, keys in outputs.items()}
    assert not any(undocumented.values()), undocumented


@pytest.mark.parametrize("page_file", LINKED_PAGES, ids=lambda page: page.name)
def test_links(page_file):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page_file.read_text("utf-8")):
        target = page_file.parent / path if path else page_file
        assert target.exists(), path
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]
