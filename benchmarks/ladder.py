"""What `--model auto` chooses among, and what a time budget buys. A line of JSON for each goes to standard output.

    python benchmarks/ladder.py DATA WORK [GROUP...]

DATA holds flowers/{train,test}, solar/{train,test} and cifar10.tar.xz. `rungs` uses training pictures only.
`budgets` runs whole commands with an empty cache, and draws accuracy-time.svg in WORK.
"""

import json
import shutil
import time
from pathlib import Path

from figures import cifar
from harness import emit, main, python, sightsmith

import sightsmith as api
from sightsmith.features.ladder import LADDER

PEERS = Path(__file__).resolve().with_name("peers.py")


def rungs(data):
    """Held-out accuracy among 1,000 training pictures of each set, and the seconds that the last of them took."""
    tiny = [file for folder in sorted((cifar(data) / "train").iterdir()) for file in sorted(folder.iterdir())[:100]]
    sets = {
        "flowers": data / "flowers/train",
        "solar": data / "solar/train",
        "cifar": (tiny, [f.parent.name for f in tiny]),
    }
    for rung in LADDER:
        scores = {}
        for name, pictures in sets.items():
            began = time.monotonic()
            api.train(pictures, "rung", model=rung.model, size=rung.side, fit="squash", overwrite=True)
            scores[name] = json.loads(Path("rung/metrics.json").read_text())["held_out"]["top1"]
        emit(name=str(rung), seconds=round(time.monotonic() - began), **scores)


def measure(run, data, *flags):
    """The scoring afterwards is not timed."""
    shutil.rmtree("cache", ignore_errors=True)
    seconds = sightsmith("train", data / "train", "--out", run, "--overwrite", *flags).seconds
    scores = json.loads(sightsmith("evaluate", run, "--data", data / "test", "--json").printed)
    plan = json.loads(Path(run, "recipe.json").read_text())["model"]
    network = f"{plan['name']} at {plan['preprocessing']['size'][0]}"
    emit(
        name=run,
        flags=flags,
        network=network,
        seconds=round(seconds, 1),
        top1=scores["top1"],
        ece=round(scores["ece"], 4),
    )
    return seconds, scores["top1"]


def budgets(data):
    flowers = data / "flowers"
    peer = python(PEERS, "finetune", flowers / "train", "peer.pt", 0, "fp32").seconds
    top1 = json.loads(python(PEERS, "score", "peer.pt", flowers / "test").printed)["top1"]
    emit(name="timm", seconds=round(peer, 1), top1=top1)
    points = [measure(f"time-{part}", flowers, "--time", round(peer / part)) for part in (20, 10, 5)]
    plot([*points, measure("auto", flowers)], (peer, top1))


def solar(data):
    measure("solar", data / "solar")


def many_classes(data):
    """15,000 CIFAR-10 pictures under 1,000 arbitrary labels. Only the time is of interest."""
    for number, file in enumerate(sorted((cifar(data) / "train").glob("*/*"))[:15_000]):
        (folder := Path("many", f"{number // 15:04}")).mkdir(parents=True, exist_ok=True)
        shutil.copy(file, folder / f"{number}.jpg")
    shutil.rmtree("cache", ignore_errors=True)
    emit(
        name="1,000 classes, --time 40s",
        seconds=sightsmith("train", "many", "--out", "many-run", "--overwrite", "--time", 40).seconds,
    )


def plot(ours, peer):
    from matplotlib.figure import Figure

    figure = Figure((6, 3.4), layout="constrained")
    axes = figure.subplots()
    axes.plot(*zip(*sorted(ours), strict=True), "o-", label="sightsmith train, with --time or no flag")
    axes.plot(*peer, "s", label="timm's ResNet-18, fine-tuned for five epochs")
    axes.set(xscale="log", xlabel="seconds for the whole command", ylabel="accuracy on the test flowers")
    axes.set_xticks(ticks := [20, 50, 100, 200, 500, 1000], ticks)
    axes.minorticks_off()
    axes.yaxis.set_major_formatter("{x:.0%}")
    axes.yaxis.get_major_locator().set_params(steps=[1, 2, 10])
    axes.grid(alpha=0.3)
    axes.legend(loc="lower right")
    figure.savefig("accuracy-time.svg", metadata={"Date": None})


if __name__ == "__main__":
    main((rungs, budgets, solar, many_classes), __doc__)
