"""Run the papers' studies, and publish each in docs/studies/ and in the table of docs/studies.md.

    python benchmarks/studies.py DATA WORK [GROUP...]

DATA holds cifar10.tar.xz, and flowers/train. Each group takes one core for 25 to 50 minutes, so run one
to a core, with OMP_NUM_THREADS=1.
"""

import json
import re
import shutil
from pathlib import Path

from harness import cifar, main, sightsmith

from sightsmith import list_studies
from sightsmith.studies import definition
from sightsmith.studies.report import write_study_report

DOCS = Path(__file__).resolve().parents[1] / "docs"
DEFINITIONS = Path(definition.__file__).with_name("definitions")
TABLE = re.compile(r"(?s)(?<=<!-- claims -->\n).*(?=<!-- end -->)")
BUDGET = re.compile("; (.+) would resolve it")
HALF = "small.model.width = 0.5\n"
CALM = "small.recipe.muon_lr_scale = 8.0\n"  # at the recipe's own rate, the loss falls fast to the end


def batches(size, repeats):
    """With `repeats` passes between two validations."""
    return "".join(
        f"small.recipe.{key} = {value}\n"
        for key, value in {"batch_size": size, "total_batch": size, "repeats": repeats}.items()
    )


def part(folder, name, train, val, first=0):
    """So many pictures of each class, in the order of their names."""
    for kind in () if Path(name).exists() else sorted((folder / "train").iterdir()):
        for number, file in enumerate(sorted(kind.iterdir())[first : first + train + val]):
            (target := Path(name, "train" if number < train else "val", kind.name)).mkdir(parents=True, exist_ok=True)
            shutil.copy(file, target)
    return name


def few(data, each=50):
    return part(cifar(data), f"cifar10-{10 * each}", each, 200)


def photos(data):
    return part(data / "flowers", "flowers-300", 60, 100)


def publish(names, pictures, epochs, changes, *flags):
    """Several studies run as one, so that a row which they share is trained once."""
    first, *others = names = names.split()
    texts = [(DEFINITIONS / f"{name}.toml").read_text() for name in others]
    added = "".join(text[text.index("[[rows]]") :] for text in texts)
    Path(f"{first}.toml").write_text(f'base = "{first}"\n{changes}{added}')
    sightsmith("study", f"{first}.toml", "--data", pictures, "--out", first, "--epochs", epochs, *flags)
    results = json.loads(Path(first, "results.json").read_text())
    for study in map(definition.read_study, names):
        rows, claims = {row.name for row in study.rows}, {claim.text for claim in study.claims}
        own = {key: getattr(study.top_level, key) for key in ("title", "question", "source")}
        own["rows"] = [row for row in results["rows"] if row["name"] in rows]
        own["claims"] = [claim for claim in results["claims"] if claim["text"] in claims]
        (folder := Path("pages", study.name)).mkdir(parents=True, exist_ok=True)
        write_study_report(folder, results | own)
        text = (folder / "results.md").read_text().partition("<!--")[0].replace("top1.svg", f"{study.name}.svg")
        (DOCS / f"studies/{study.name}.md").write_text(text)
        shutil.copy(folder / "top1.svg", DOCS / f"studies/{study.name}.svg")
    write_table()


def write_table():
    lines, plots = ["| Study | Claim | Verdict |", "|---|---|---|"], []
    for name in (study["name"] for study in list_studies()):
        file = DOCS / f"studies/{name}.md"
        rows = [line.strip("| ").split(" | ") for line in file.read_text().splitlines()] if file.exists() else []
        verdicts = {cells[0]: cells[-1].removesuffix(" at this scale") for cells in rows}
        budgets = {cells[0]: found[1] for cells in rows if (found := BUDGET.search(" ".join(cells[1:])))}
        title = f"[{name}](studies/{name}.md)" if rows else name
        for claim in definition.read_study(name).claims:
            needed = f"; needs {budgets[claim.text]}" if claim.text in budgets else ""
            lines.append(f"| {title} | {claim.text} | {verdicts.get(claim.text, 'not run')}{needed} |")
            title = ""
        plots += [f"![Top-1 of each row of {name}](studies/{name}.svg)"] * bool(rows)
    page = DOCS / "studies.md"
    page.write_text(TABLE.sub(lambda _: "\n".join(["", *lines, "", *plots, "", ""]), page.read_text()))


def modules(data):
    names = "inception-factorisation inception-reduction inception-auxiliary"
    publish(names, few(data), 120, HALF + batches(128, 20))


def ladder(data):
    widths = {"GoogLeNet": 0.25, "Inception-v2": 0.5}
    rows = "".join(f'[[rows]]\nname = "{name}"\nsmall.model.width = {width}\n' for name, width in widths.items())
    decay = "small.recipe.decay_epochs = 1\nsmall.recipe.decay_rate = 0.55\n"  # to a twentieth, as in the paper
    publish("inception-ladder", few(data), 96, batches(64, 16) + decay + rows)


def principles(data):
    deepest = '[[rows]]\nname = "all depth"\nsmall.model.depth = 4.0\n'
    publish("inception-principles", few(data, 30), 216, HALF + CALM + batches(128, 36) + deepest)


def crops(data):
    changes = HALF + CALM + batches(64, 20) + 'small.recipe.augmentation.crop = "area"\n'
    publish("inception-crops", photos(data), 120, changes, "--size", 32)


def resolution(data):
    changes = "small.model.width = 0.25\n" + CALM + batches(64, 15)
    publish("inception-resolution", photos(data), 90, changes, "--size", 128)


def layouts(data):
    publish("coatnet-data-size coatnet-layouts", few(data, 100), 36, batches(64, 6))


def ablations(data):
    publish("coatnet-ablations", few(data), 48, "small.recipe.lr = 3e-3\n" + batches(128, 8))


def transfer(data):
    others = part(cifar(data), "cifar10-others", 500, 50, first=400)
    publish("coatnet-transfer", few(data, 20), 9, batches(64, 13), "--pretrain-data", others)


def families(data):
    publish("families", few(data, 30), 90, "small.recipe.muon_iterations = 3\n" + batches(128, 15))


if __name__ == "__main__":
    main([modules, ladder, principles, crops, resolution, layouts, ablations, transfer, families], __doc__)
