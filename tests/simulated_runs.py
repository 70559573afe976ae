"""What is run on a simulated device: `python simulated_runs.py DEVICE FOLDER WEIGHTS CASE...`.

It prints a line of JSON for each case, with the traceback if the case has failed. The cases share one process, because
starting it takes longer than most of them do.
"""

import json
import pickle
import sys
import traceback
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
import torch
from helpers import FAMILIES, TINY, part, read, saved_as, small_network, write_pictures
from simulated_device import DeviceError, is_tagged, simulated
from words import FakeWords

import sightsmith
from sightsmith.images.preprocessing import Preprocessing
from sightsmith.model.engines import program
from sightsmith.serving.serve import _warm_up
from sightsmith.tasks import TASKS

MIXED = ["", "r", "g", "b", "rg", "rb", "gb", "rgb"]
# For each task: the marks on its parts, their label, and the options that ask for it.
DATA = {
    "single-label": (["r", "g", "b"], str, {}),
    "multi-label": (MIXED, ";".join, {}),
    "regression": (MIXED, lambda marks: 1_700_000_004 + 3 * len(marks), {"numeric": True}),
    "normal-only": (["", "", "", "rg"], lambda marks: "marked" if marks else "good", {"normal": "good"}),
}
SCRATCH = {"model": TINY, "epochs": 2, "batch_size": 8}


class Cases:
    def __init__(self, device, folder, weights):
        self.device, self.folder = device, folder
        self.network = {"model": "timm:test_resnet", "weights": weights, "size": 32}
        self.colours = write_pictures(folder / "colours", 12)

    def table(self, task, split, first_seed, count):
        kinds, label, _ = DATA[task]
        rows = ["path,label"]
        for number in range(count):
            marks, name = kinds[number % len(kinds)], f"{split}-{number}.png"
            saved_as(part(first_seed + number, marks), self.folder / task / name)
            rows.append(f"{name},{label(marks)}")
        (self.folder / task / f"{split}.csv").write_text("\n".join(rows))
        return self.folder / task / f"{split}.csv"

    def train(self, data, name, **options):
        """Train with the default device, which must turn out to be the simulated one."""
        model = sightsmith.train(data, self.folder / "runs" / name, find_groups=False, **options)
        assert read(model.folder / "recipe.json")["device"] == self.device.type
        assert all(map(is_tagged, model.network.state_dict().values()))
        return model

    def task(self, task, **options):
        """Train, predict, explain, evaluate and calibrate. The answers must be those of the CPU."""
        train, test = self.table(task, "train", 0, 32), self.table(task, "test", 1000, 12)
        run = self.train(train, "-".join([task, *options]), **self.network | DATA[task][2] | options).folder
        photos = sorted(test.parent.glob("test-*.png"))
        here, on_cpu = (sightsmith.load(run, device=device, precision="fp32") for device in (None, "cpu"))
        assert [answer.label for answer in here.predict(photos)] == [answer.label for answer in on_cpu.predict(photos)]
        assert not any(answer.error for answer in sightsmith.predict(run, photos))
        sightsmith.explain(run, photos[0], out=self.folder / "heat" / run.name)
        assert sightsmith.evaluate(run, data=test, find_groups=False)["count"] == 12
        sightsmith.calibrate(run, refuse=0.1, data=test, find_groups=False)

    def export(self, task):
        """Export a model that is loaded on the device, as it is after `train`."""
        model = sightsmith.load(self.folder / "runs" / task)
        result = sightsmith.export(model, self.folder / f"{task}.onnx")
        assert result["count"] > 0

    def resuming(self):
        """Begin on the CPU, go on on the device, and end on the CPU in a precision that needs a loss scaler."""

        def stop_at(epoch, row):
            if row["epoch"] == epoch:
                raise InterruptedError

        run, options = self.folder / "resumed", SCRATCH | {"epochs": 4, "batch_size": 15}
        with pytest.raises(InterruptedError):
            sightsmith.train(self.colours, run, device="cpu", callbacks=[partial(stop_at, 2)], **options)
        with pytest.raises(InterruptedError):
            sightsmith.train(self.colours, run, resume=True, callbacks=[partial(stop_at, 4)])
        record = read(run / "recipe.json")
        expected = {"cuda": "bf16", "mps": "fp32"}[self.device.type]
        assert (record["device"], record["execution"]["precision"]) == (self.device.type, expected)
        assert len(sightsmith.train(self.colours, run, resume=True, device="cpu", precision="fp16").history) == 4
        assert read(run / "recipe.json")["device"] == "cpu"

    def estimator(self):
        from sightsmith.sklearn import ImageClassifier

        photos = sorted(self.colours.glob("*/*"))
        labels = [photo.parent.name for photo in photos]
        for device, expected in (("cpu", "cpu"), (None, self.device.type)):
            estimator = pickle.loads(pickle.dumps(ImageClassifier(device=device, **self.network).fit(photos, labels)))
            assert estimator.classifier_.device.type == expected and estimator.score(photos, labels) > 0.9
            assert pickle.loads(pickle.dumps(estimator.classifier_)).predict(photos[0])[0].label == labels[0]

    def recipe(self, name):
        self.train(self.colours, name, recipe=name, balance=True, checkpoint_activations=True, **SCRATCH)

    def half_precision(self):
        """Train with a loss scaler, as on a Turing card, and warm a server up."""
        model = self.train(self.colours, "fp16", precision="fp16", **SCRATCH)
        _warm_up(model)
        assert not any(answer.error for answer in model.predict(self.colours))

    def family(self, name):
        spec, _ = small_network(name)
        self.train(self.colours, name.replace(":", "-"), model=spec, weights="none", epochs=1, batch_size=16)

    def distilling(self):
        teacher = self.train(self.colours, "teacher", **self.network).folder
        self.train(self.colours, "student", teacher=teacher, **SCRATCH)

    def budgets(self):
        self.train(self.colours, "budget", time="1h", **SCRATCH)
        self.train(self.colours, "normal-budget", time="1h", normal="red", **self.network)
        for options in (SCRATCH, self.network, self.network | {"normal": "red"}):
            plan = sightsmith.train(self.colours, self.folder / "dry", dry_run=True, **options)
            assert plan["device"] == self.device.type

    def curating(self):
        sightsmith.audit(self.colours, report=self.folder / "audit.html", **self.network)
        sightsmith.embed(self.colours, self.folder / "vectors.npz", **self.network)
        sightsmith.similar(self.colours / "red/red00.png", among=self.colours, **self.network)

    def words(self):
        with pytest.MonkeyPatch.context() as monkeypatch:
            FakeWords(self.folder, self.network).install(monkeypatch)
            self.train(self.colours, "zero-shot", classes="red,green,blue")
            self.train(self.colours, "words", words=True)

    def planted_faults(self):
        """Each of these slips in the product must be caught, in the middle of an ordinary command."""
        model = sightsmith.load(self.folder / "runs/single-label", precision="fp32")
        mean_and_std, forward = Preprocessing.mean_and_std, program.FeatureModule.forward
        faults = {
            "on the CPU": (Preprocessing, "mean_and_std", lambda self, _: mean_and_std(self, "cpu")),
            "NumPy": (program.FeatureModule, "forward", lambda *given: torch.tensor(np.asarray(forward(*given)))),
        }
        if self.device.type == "mps":
            faults["float64"] = (program.FeatureModule, "forward", lambda *given: forward(*given).double())
        for message, fault in faults.items():
            with patch.object(*fault), pytest.raises(DeviceError, match=message):
                model.predict(self.colours / "red/red00.png")
        assert model.predict(self.colours / "red/red00.png")[0].label

        weight = torch.ones(2, device=self.device, requires_grad=True)
        weight.register_hook(lambda gradient: gradient * ones_on_cpu)
        ones_on_cpu = torch.ones(2)
        with pytest.raises(DeviceError, match="on the CPU"):  # The backward pass is watched too.
            weight.sum().backward()

    def by_name(self):
        cases = {task.name: partial(self.task, task.name) for task in TASKS}
        for name in DATA:
            cases[f"export {name}"] = partial(self.export, name)
            cases[f"tiled {name}"] = partial(self.task, name, tile=32)
            cases[f"tuned {name}"] = partial(self.task, name, tune="all", epochs=1)
        cases |= {f"recipe {name}": partial(self.recipe, name) for name in RECIPES}
        cases |= {f"family {name}": partial(self.family, name) for name in FAMILIES}
        others = (self.planted_faults, self.resuming, self.estimator, self.distilling, self.budgets, self.curating)
        return cases | {case.__name__: case for case in (*others, self.words, self.half_precision)}


RECIPES = ["fast", "fast-whitened", "growing", "scratch", "inception", "inception-momentum", "coatnet"]


def main(device_type, folder, weights, *names):
    torch.set_num_threads(1)
    with simulated(device_type) as device:
        cases = Cases(device, Path(folder), weights).by_name()
        for name in names:
            failure = None
            try:
                with redirect_stdout(sys.stderr):
                    cases[name]()
            except (Exception, pytest.fail.Exception):
                failure = traceback.format_exc()
            print(json.dumps([name, failure]), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
