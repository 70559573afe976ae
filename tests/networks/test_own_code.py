"""`--import`, a `base` with a user's own `family`, and a plain `nn.Module` as a model."""

import copy
import json
import re
import shutil
import sys
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from helpers import TINY, TINY_TOML, Killed, die, files_of, finish, on_call, read, split_command, start, weights_of
from PIL import Image
from torch import nn

import sightsmith
from sightsmith import SightsmithError
from sightsmith.cli.commands import COMMANDS
from sightsmith.networks.catalogue import find_spec, spec_from_table
from sightsmith.sklearn import ImageClassifier
from sightsmith.support.own_code import import_files
from sightsmith.training.loop.step import TrainStep

SWAPPED = """
import sightsmith
from swapped_neighbour import plain_block

print("imported")

class Swapped(sightsmith.CoAtNetSpec):
    def block(self, letter, widths, stride, *others):
        return plain_block(widths, stride) if letter == "C" else super().block(letter, widths, stride, *others)
"""
NEIGHBOUR = """
from torch import nn

def plain_block(widths, stride):
    return nn.Conv2d(*widths, 5, stride, 2)
"""
STUDY = """
[[rows]]
name = "ours"
model = "coatnet-mini"
[[rows]]
name = "mine"
model = { base = "coatnet-mini", family = "Swapped" }
"""


def write(file, text):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text, encoding="utf-8")
    return file


@pytest.fixture(scope="module")
def own_file(tmp_path_factory):
    """A user's file, in a folder that is not on Python's path. tiny.toml lies beside it."""
    folder = tmp_path_factory.mktemp("code") / "secret folder"
    write(folder / "swapped_neighbour.py", NEIGHBOUR)
    write(folder / "tiny.toml", f'family = "Swapped"{TINY_TOML}')
    return write(folder / "swapped.py", SWAPPED)


def train_words(own_file, colours, run):
    model = shutil.copy(own_file.with_name("tiny.toml"), run.parent)
    return "train", colours, "--out", run, "--model", model, "--epochs", 2, "--batch-size", 16, "--precision", "fp32"


def test_an_imported_family_trains_and_the_next_command_works_but_nothing_stored_names_the_file(
    cli, own_file, colours, tmp_path
):
    run = tmp_path / "run"
    status, out, err = cli(*train_words(own_file, colours, run), "--import", own_file)
    assert status == 0, err
    assert weights_of(run)["trunk.stages.s1.0.weight"].shape == (8, 8, 5, 5)
    assert not [name for name, data in files_of(run).items() if b"swapped.py" in data or b"secret folder" in data]

    _, *words = split_command(out.partition("Next: ")[2].strip())
    assert words == ["predict", str(run), "PHOTO_OR_FOLDER", "--import", str(own_file)]
    words[2] = colours / "red/red00.png"
    assert "red00.png" in cli(*words)[1]


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_the_flag(cli, command):
    assert "--import FILE.py" in cli(command, "--help")[1]


def test_a_family_goes_by_its_name_and_what_a_file_prints_stays_out_of_the_results(cli, own_file, tmp_path):
    noisy = write(tmp_path / "noisy_file.py", "print('hello')")
    small = write(tmp_path / "small_file.py", "import sightsmith, swapped\nclass Small(swapped.Swapped): pass")
    flags = "--import", noisy, "--import", own_file, "--import", small
    _, out, err = cli("models", "Small", "--size", 32, "--json", *flags)
    assert json.loads(out)["description"]["family"] == "Small" and "hello" in err


def test_a_file_in_a_package_has_its_dotted_name(tmp_path):
    write(tmp_path / "own_package/__init__.py", "")
    write(tmp_path / "own_package/values.py", "WIDTH = 7")
    import_files([write(tmp_path / "own_package/nets.py", "from .values import WIDTH")])
    assert sys.modules["own_package.nets"].WIDTH == 7


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("absent.py", None, "There is no file"),
        ("notes.txt", "", "ends in .py"),
        ("net.v2.py", "", "two dots"),
        ("json.py", "", "another module called 'json'"),
        ("bad_syntax.py", "x = 1\ndef f(:\n", "bad_syntax.py, line 2: SyntaxError"),
        ("raising.py", "def f():\n    return 1 / 0\n\nf()", "raising.py, line 2: ZeroDivisionError: division by zero"),
        ("lacking.py", "\n\nimport not_installed", "lacking.py, line 3: ModuleNotFoundError"),
        ("exiting.py", "import sys\nsys.exit(0)", "exiting.py, line 2 ends the program"),
    ],
)
def test_a_file_that_cannot_be_imported_gets_one_line(cli, colours, tmp_path, name, text, message):
    if text is not None:
        write(tmp_path / name, text)
    status, out, err = cli("data", colours, "--import", tmp_path / name)
    assert (status, out) == (2, "") and message in err and err.count("\n") == 1


@pytest.mark.parametrize(
    ("module", "advice"),
    [
        ("trap", r"--import trap\.py .*`import trap`"),
        ("lab.nets", r"--import lab/nets\.py .*`import lab\.nets`"),
        ("__main__", r"--import FILE\.py"),
        ("trap; echo", r"--import FILE\.py"),
    ],
)
def test_an_unknown_family_says_what_to_import_and_imports_nothing(run, tmp_path, monkeypatch, module, advice):
    changed = shutil.copytree(run, tmp_path / "run")
    config = read(changed / "model.json")
    config["network"] |= {"family": "Stranger", "module": module}
    write(changed / "model.json", json.dumps(config))
    monkeypatch.syspath_prepend(write(tmp_path / "trap.py", "").parent)
    with pytest.raises(SightsmithError, match=f"'Stranger'.*{advice}"):
        sightsmith.load(changed)
    assert "trap" not in sys.modules


def test_a_family_takes_the_values_of_its_base():
    @dataclass(frozen=True, kw_only=True)
    class WithGain(sightsmith.CoAtNetSpec):
        gain: float

    table = {"base": "coatnet-mini", "family": "WithGain", "gain": 2.0, "mbconv": {"kernel_size": 5}}
    spec = spec_from_table(table, "test")
    mini = find_spec("coatnet-mini")
    assert type(spec) is WithGain and (spec.gain, spec.widths, spec.size) == (2, mini.widths, mini.size)
    assert (spec.mbconv.kernel_size, spec.mbconv.stride_in) == (5, "pool")

    for changes, message in [
        ({"base": "inception-mini"}, "not a subclass of InceptionSpec"),
        ({"family": "Unheard"}, r"no family 'Unheard'.*--import FILE\.py"),
        ({"family": "ModuleSpec"}, "lacks the method module"),
    ]:
        with pytest.raises(SightsmithError, match=message):
            spec_from_table(table | changes, "test")


@pytest.mark.slow
def test_an_imported_family_reaches_other_processes_and_commands(cli, own_file, colours, tmp_path, monkeypatch):
    run = tmp_path / "run"
    flag = "--import", own_file
    finish(start("-m", "sightsmith", *train_words(own_file, colours, run), "--devices", 2, *flag))

    study = "study", write(tmp_path / "own.toml", STUDY), "--data", colours, "--out", tmp_path / "study"
    finish(start("-m", "sightsmith", *study, "--epochs", 1, "--seeds", 1, "--jobs", 2, *flag))
    families = [read(file)["network"]["family"] for file in sorted(tmp_path.glob("study/runs/*/*/model.json"))]
    assert families == ["coatnet", "Swapped"]

    monkeypatch.setattr("uvicorn.Server.run", lambda *_: None)
    for words in [
        ("train", colours, "--out", run, "--resume", "--devices", 1),
        ("evaluate", run, "--data", colours),
        ("calibrate", run, "--max-error", "20%"),
        ("explain", run, colours / "red/red00.png", "--out", tmp_path / "heat"),
        ("export", run, "--out", tmp_path / "own.onnx"),
        ("serve", run, "--port", 0),
    ]:
        status, _, err = cli(*words, *flag)
        assert status == 0, err
    assert not [name for name, data in files_of(tmp_path).items() if b"swapped.py" in data or b"secret folder" in data]


class Flat(nn.Module):
    """A module that gives N×C features through `view`, which fails on channels-last memory."""

    def __init__(self):
        super().__init__()
        self.trunk = nn.Sequential(nn.Conv2d(3, 4, 3, 8), nn.BatchNorm2d(4), nn.AvgPool2d(14))

    def forward(self, x):
        x = self.trunk(x)
        return x.view(x.shape[0], -1)


def run_the_advice(module, data):
    """Run the very lines of the message that refuses the module, and return their variables."""
    with pytest.raises(SightsmithError) as refusal:
        sightsmith.train(data, model=module)
    lines = re.search(r"^import .*sightsmith\.train\(.*?$", str(refusal.value), re.DOTALL | re.MULTILINE)[0]
    exec(lines, scope := {"module": module, "data": data, "__name__": "notebook"})
    return scope


@pytest.mark.parametrize("gives_map", [False, True])
def test_the_lines_that_wrap_a_module_train_it_with_its_own_weights(colours, tmp_path, monkeypatch, gives_map):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    module = (Flat().trunk if gives_map else Flat()).eval()
    classifier = run_the_advice(module, colours)["classifier"]
    assert classifier.predict(colours / "red/red00.png")[0].label == "red"

    colour = (200, 40, 90)
    mean, std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])
    normalised = (torch.tensor(colour) / 255 - mean) / std
    expected = module(normalised.view(1, 3, 1, 1).expand(1, 3, 224, 224).contiguous()).detach()
    expected = expected.mean((2, 3)) if gives_map else expected
    features = sightsmith.load(classifier.folder, precision="fp32").embed([Image.new("RGB", (224, 224), colour)])
    np.testing.assert_allclose(features[:, -expected.shape[1] :], expected, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("gives_map", [False, True])
def test_a_wrapped_module_is_tuned_resumed_and_exported(colours, tmp_path, monkeypatch, gives_map):
    monkeypatch.chdir(tmp_path)
    module = Flat().trunk if gives_map else Flat()
    spec = run_the_advice(module, colours)["spec"]
    if gives_map:  # The module's own state dict serves too.
        torch.save(module.state_dict(), "wrapped.pt")
    options = {"model": spec, "weights": "wrapped.pt", "precision": "fp32"}

    with monkeypatch.context() as patch, pytest.raises(Killed):
        on_call(patch, TrainStep, "__call__", 5, die)
        sightsmith.train(colours, "run", **options, epochs=2, batch_size=16)
    sightsmith.train(colours, "run", resume=True)
    assert sightsmith.export("run", "wrapped.onnx")["fp32"]["agreement"] == 1

    files = sorted(colours.glob("*/*"))
    labels = [file.parent.name for file in files]
    assert ImageClassifier(**options).fit(files, labels).score(files, labels) == 1


def test_every_function_that_takes_a_model_refuses_a_module_with_the_lines(colours):
    module = nn.Sequential(nn.Conv2d(3, 4, 3))  # It is iterable, and so could pass for a list of runs.
    files = sorted(colours.glob("*/*"))
    for call in [
        lambda: sightsmith.train(colours, teacher=module),
        lambda: sightsmith.embed(colours, model=module),
        lambda: sightsmith.audit(colours, model=module),
        lambda: sightsmith.create_model(module),
        lambda: sightsmith.describe_model(module),
        lambda: sightsmith.load(module),
        lambda: sightsmith.predict(module, colours),
        lambda: sightsmith.evaluate(module, colours),
        lambda: sightsmith.compare([module, module]),
        lambda: sightsmith.export(module, "model.onnx"),
        lambda: ImageClassifier(model=module).fit(files, [file.parent.name for file in files]),
    ]:
        with pytest.raises(SightsmithError, match=r"class Wrapped\(sightsmith\.ModuleSpec\)"):
            call()


def test_the_advice_for_a_network_of_ours_keeps_its_weights(colours, tmp_path):
    network = sightsmith.create_model(TINY)
    with pytest.raises(SightsmithError, match=r"save its state_dict\(\) as `weights`"):
        sightsmith.train(colours, model=network)
    torch.save(network.state_dict(), tmp_path / "network.pt")
    trained = sightsmith.train(colours, model=TINY, weights=tmp_path / "network.pt")
    torch.testing.assert_close(trained.network.trunk.state_dict(), network.trunk.state_dict())


def test_a_module_from_scratch_keeps_its_normalisation_and_one_without_features_is_refused(colours):
    def wrapped(module):
        class Given(sightsmith.ModuleSpec):
            def module(self):
                return copy.deepcopy(module)

        return Given(size=(16, 16), mean=(0.1, 0.2, 0.3), std=(1, 1, 1))

    preprocessing = sightsmith.train(colours, model=wrapped(nn.Conv2d(3, 4, 3)), epochs=1).config.preprocessing
    assert (preprocessing.mean, preprocessing.std) == ((0.1, 0.2, 0.3), (1, 1, 1))

    for module, message in [(nn.Flatten(2), r"shape \[2, 3, 256\]"), (nn.Linear(5, 5), "fails on RGB pictures")]:
        with pytest.raises(SightsmithError, match=message):
            sightsmith.create_model(wrapped(module))
