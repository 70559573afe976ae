"""Learning from scratch, beside the plain convnet of convnet.py. A line of JSON for each goes to standard output.

    python benchmarks/scratch.py DATA WORK [GROUP...]

DATA holds cifar10.tar.xz and eurosat/{train,test}.
"""

import json
import time
from collections import Counter
from pathlib import Path

from harness import cifar, emit, main, python, sightsmith


def side_by_side(folder, seconds, **rivals):
    """Each is a whole process with the same budget. `rivals` are further flags for ours."""
    peer = python(Path(__file__).with_name("convnet.py"), folder, seconds)
    emit(data=folder.name, budget=seconds, name="convnet", seconds=round(peer.seconds), **json.loads(peer.printed))
    for name, flags in {"--weights none": (), **rivals}.items():
        run = Path(f"{folder.name}-in-{seconds}s")
        ours = sightsmith("train", folder, "--out", run, "--overwrite", "--weights", "none", "--time", seconds, *flags)
        metrics, epochs = (json.loads((run / file).read_text()) for file in ("metrics.json", "history.json"))
        scores = {"test": metrics["test"]["top1"], "validation": metrics["top1"], "epochs": len(epochs)}
        emit(data=folder.name, budget=seconds, name=name, seconds=round(ours.seconds), **scores)


def five_minutes(data):
    side_by_side(cifar(data), 300)


def half_hour(data):
    side_by_side(cifar(data), 1800)


def eurosat(data):
    side_by_side(data / "eurosat", 60, coatnet=("--model", "coatnet-mini"))


def profile(data):
    """The seconds in each part of a run of one epoch, and the step's rate as a share of a matrix product's."""
    import torch

    import sightsmith
    from sightsmith.model.engines.hardware import choose_precision
    from sightsmith.support.machine import keep_freed_memory
    from sightsmith.training import budget, pipeline
    from sightsmith.training.loop import device_augmentation, loader, muon, step, trainer

    spent = Counter()

    def timing(owner, name, part):
        work = getattr(owner, name)

        def timed(*arguments, **options):
            began = time.perf_counter()
            result = work(*arguments, **options)
            spent[part] += time.perf_counter() - began
            return result

        setattr(owner, name, timed)

    parts = {
        "checking and decoding": [(pipeline, "prepare")],
        "augmenting": [(loader.ViewMaker, "__call__"), (loader, device_augmentation.augment_batch.__name__)],
        "forward and backward": [(step.TrainStep, "_forward"), (torch.Tensor, "backward")],
        "optimiser": [(muon.Muon, "_update"), (torch.optim.AdamW, "step")],
        "validation": [(trainer.Trainer, "validate")],
        "closing": [(pipeline, name) for name in ("calibrated", "measured", "save")],
    }
    for part, places in parts.items():
        for place in places:
            timing(*place, part)
    keep_freed_memory()
    model = sightsmith.train(cifar(data), "profile", weights="none", epochs=1, overwrite=True)
    cpu = torch.device("cpu")
    pictures = len(json.loads(Path("profile/split.json").read_text())["train"])
    work = 3 * pictures * sightsmith.describe_model(model.config.spec, classes=10)["multiply_adds"]
    # One timing is so short that a moment's other work can halve it.
    peak = max(budget.matrix_rate(cpu, choose_precision("auto", cpu)) for _ in range(50))
    share = work / spent["forward and backward"] / peak
    emit(seconds={part: round(seconds, 1) for part, seconds in spent.items()}, of_matrix_rate=round(share, 2))


if __name__ == "__main__":
    main((five_minutes, half_hour, eurosat, profile), __doc__)
