"""Run the papers' studies, and publish each in docs/studies/ and in the table of docs/studies.md.

    python benchmarks/studies.py DATA WORK [GROUP...]

A group is a study's name with underscores. DATA holds cifar10.tar.xz, and flowers/ with train and test.
"""

import re
import shutil
from pathlib import Path

from harness import cifar, main, sightsmith

from sightsmith import list_studies
from sightsmith.studies.definition import read_study

DOCS = Path(__file__).resolve().parents[1] / "docs"
EPOCHS = {"coatnet-layouts": 10, "coatnet-ablations": 6, "inception-auxiliary": 7}  # the others get 10
TABLE = re.compile(r"(?s)(?<=<!-- claims -->\n).*(?=<!-- end -->)")


def cifar_part(data, name, first, train, val):
    """So many pictures of each class, in the order of their names."""
    for kind in () if Path(name).exists() else sorted((cifar(data) / "train").iterdir()):
        for number, file in enumerate(sorted(kind.iterdir())[first : first + train + val]):
            (folder := Path(name, "train" if number < train else "val", kind.name)).mkdir(parents=True, exist_ok=True)
            shutil.copy(file, folder)
    return name


def flags(name, data):
    if name == "inception-resolution":  # a quarter of CIFAR's size would show nothing
        return "--data", data / "flowers", "--size", 128
    if name == "inception-crops":
        return "--data", data / "flowers"
    usual = "--data", cifar_part(data, "cifar-7500", 0, 500, 250)
    if name == "coatnet-transfer":
        return *usual, "--pretrain-data", cifar_part(data, "cifar-others", 750, 1000, 50)
    return usual


def group(name):
    def publish(data):
        sightsmith("study", name, "--out", name, "--epochs", EPOCHS.get(name, 10), "--jobs", 2, *flags(name, data))
        text = Path(name, "results.md").read_text().partition("<!--")[0].replace("top1.svg", f"{name}.svg")
        (DOCS / f"studies/{name}.md").write_text(text)
        shutil.copy(Path(name, "top1.svg"), DOCS / f"studies/{name}.svg")
        write_table()

    publish.__name__ = name.replace("-", "_")
    return publish


def write_table():
    lines, plots = ["| Study | Claim | Verdict |", "|---|---|---|"], []
    for name in (study["name"] for study in list_studies()):
        file = DOCS / f"studies/{name}.md"
        rows = [line.strip("| ").split(" | ") for line in file.read_text().splitlines()] if file.exists() else []
        verdicts = {cells[0]: cells[-1].removesuffix(" at this scale") for cells in rows}
        seeds = {cells[0]: found[0] for cells in rows if (found := re.search(r"\d+ seeds", " ".join(cells[1:])))}
        title = f"[{name}](studies/{name}.md)" if rows else name
        for claim in read_study(name).claims:
            needed = f"; needs about {seeds[claim.text]}" if claim.text in seeds else ""
            lines.append(f"| {title} | {claim.text} | {verdicts.get(claim.text, 'not run')}{needed} |")
            title = ""
        plots += [f"![Top-1 of each row of {name}](studies/{name}.svg)"] * bool(rows)
    page = DOCS / "studies.md"
    page.write_text(TABLE.sub(lambda _: "\n".join(["", *lines, "", *plots, "", ""]), page.read_text()))


if __name__ == "__main__":
    main([group(study["name"]) for study in list_studies()], __doc__)
