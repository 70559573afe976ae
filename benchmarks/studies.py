"""Run the papers' studies at a small scale, and publish each in docs/studies/ and in the table of docs/studies.md.

    python benchmarks/studies.py DATA WORK [MEASUREMENT...]

DATA holds cifar10.tar.xz and flowers/train. The results go into the docs; it prints only the line about the machine.
Each measurement takes one core for 25 to 50 minutes, so run one to a core, with OMP_NUM_THREADS=1.

- modules, ladder, principles, crops, resolution: the studies of the Inception paper.
- layouts, ablations, transfer: those of the CoAtNet paper.
- families: the families of networks beside each other.

Each writes a study file that has a built-in study as its `base`, and changes some settings so that it suits a CPU.
"""

import json
import re
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from harness import main, run_sightsmith, unpack_cifar

from sightsmith import list_studies
from sightsmith.studies import definition
from sightsmith.studies.report import write_study_report

DOCS = Path(__file__).resolve().parents[1] / "docs"
DEFINITIONS_FOLDER = Path(definition.__file__).with_name("definitions")
GENERATED_SECTION = re.compile(r"(?s)(?<=<!-- claims -->\n).*(?=<!-- end -->)")  # in docs/studies.md
REMEDY = re.compile("; (.+) would resolve it")  # what a study's page says that an unresolved claim needs

HALF_WIDTH = "small.model.width = 0.5"
# With Muon at the recipe's own rate, the training loss is still falling fast when these runs end.
SLOWER_MUON = "small.recipe.muon_lr_scale = 8.0"


def batch_settings(batch_size: int, repeats: int) -> list[str]:
    """Return the lines of TOML for a batch size, with `repeats` passes over the pictures between two validations."""
    return [
        f"small.recipe.batch_size = {batch_size}",
        f"small.recipe.total_batch = {batch_size}",
        f"small.recipe.repeats = {repeats}",
    ]


def row_setting(row_name: str, setting: str) -> list[str]:
    """Return the lines of TOML that change a setting in one row. They must come after those for all rows."""
    return ["[[rows]]", f'name = "{row_name}"', setting]


def copy_subset(source: Path, name: str, train_count: int, val_count: int, skip: int = 0) -> Path:
    """Make a small data set in WORK from `source`/train, unless it is there already, and return its folder.

    The counts are for each class. Its files are taken in the order of their names, after the first `skip`.
    """
    folder = Path(name)
    if folder.exists():
        return folder
    for class_folder in sorted((source / "train").iterdir()):
        files = sorted(class_folder.iterdir())[skip : skip + train_count + val_count]
        for number, file in enumerate(files):
            split = "train" if number < train_count else "val"
            target = folder / split / class_folder.name
            target.mkdir(parents=True, exist_ok=True)
            shutil.copy(file, target)
    return folder


def cifar_subset(data: Path, per_class: int) -> Path:
    """Return a folder with so many training pictures of each CIFAR-10 class, and 200 of each to validate on."""
    return copy_subset(unpack_cifar(data), f"cifar10-{10 * per_class}", train_count=per_class, val_count=200)


def flower_subset(data: Path) -> Path:
    """Return a folder with 300 flowers to train on and 500 to validate on."""
    return copy_subset(data / "flowers", "flowers-300", train_count=60, val_count=100)


def run_and_publish(
    names: Sequence[str], pictures: Path, epochs: int, settings: Sequence[str], flags: Sequence[object] = ()
) -> None:
    """Run some built-in studies with further lines of TOML, and write their results into the docs.

    They run as one study, the first with the rows and claims of the others added, so that a row which they share is
    trained once.
    """
    base, *others = names
    text = "".join(f"{line}\n" for line in [f'base = "{base}"', *settings])
    for name in others:
        other_text = (DEFINITIONS_FOLDER / f"{name}.toml").read_text()
        text += other_text[other_text.index("[[rows]]") :]
    Path(f"{base}.toml").write_text(text)

    run_sightsmith("study", f"{base}.toml", "--data", pictures, "--out", base, "--epochs", epochs, *flags)
    results = json.loads(Path(base, "results.json").read_text())
    for name in names:
        write_study_page(definition.read_study(name), results)
    write_claims_table()


def write_study_page(study: definition.Study, joint_results: dict[str, Any]) -> None:
    """Write one study's page and plot into docs/studies/, from results that may also hold other studies."""
    row_names = {row.name for row in study.rows}
    claim_texts = {claim.text for claim in study.claims}
    results = joint_results | {
        "title": study.top_level.title,
        "question": study.top_level.question,
        "source": study.top_level.source,
        "rows": [row for row in joint_results["rows"] if row["name"] in row_names],
        "claims": [claim for claim in joint_results["claims"] if claim["text"] in claim_texts],
    }
    folder = Path("pages", study.name)
    folder.mkdir(parents=True, exist_ok=True)
    write_study_report(folder, results)

    # The report ends with a comment that marks it as sightsmith's own file, which the docs do not need.
    text, _, _ = (folder / "results.md").read_text().partition("<!--")
    (DOCS / f"studies/{study.name}.md").write_text(text.replace("top1.svg", f"{study.name}.svg"))
    shutil.copy(folder / "top1.svg", DOCS / f"studies/{study.name}.svg")


def write_claims_table() -> None:
    """Rewrite the table of all claims in docs/studies.md, and the plots under it, from the pages in docs/studies/."""
    table = ["| Study | Claim | Verdict |", "|---|---|---|"]
    plots = []
    for name in [study["name"] for study in list_studies()]:
        page = DOCS / f"studies/{name}.md"
        if page.exists():
            verdicts = read_verdicts(page)
            study_cell = f"[{name}](studies/{name}.md)"
            plots.append(f"![Top-1 of each row of {name}](studies/{name}.svg)")
        else:
            verdicts = {}
            study_cell = name

        for claim in definition.read_study(name).claims:
            table.append(f"| {study_cell} | {claim.text} | {verdicts.get(claim.text, 'not run')} |")
            study_cell = ""  # Only a study's first claim names it.

    section = "\n".join(["", *table, "", *plots, "", ""])
    overview = DOCS / "studies.md"
    # Given a function, `sub` leaves any backslashes in the new text alone.
    overview.write_text(GENERATED_SECTION.sub(lambda _: section, overview.read_text()))


def read_verdicts(page: Path) -> dict[str, str]:
    """Return each claim's verdict on a study's page, by the claim's text, with what it needs if it is unresolved.

    Every line is read as a row of the table of claims. The other lines give entries that no claim looks up.
    """
    verdicts = {}
    for line in page.read_text().splitlines():
        cells = line.strip("| ").split(" | ")
        verdict = cells[-1].removesuffix(" at this scale")
        if remedy := REMEDY.search(" ".join(cells[1:])):
            verdict += f"; needs {remedy[1]}"
        verdicts[cells[0]] = verdict
    return verdicts


def study_inception_modules(data: Path) -> None:
    """Study the factorised convolutions, the halving of the grid and the auxiliary heads."""
    names = ["inception-factorisation", "inception-reduction", "inception-auxiliary"]
    settings = [HALF_WIDTH, *batch_settings(128, repeats=20)]
    run_and_publish(names, cifar_subset(data, 50), epochs=120, settings=settings)


def study_inception_versions(data: Path) -> None:
    """Study each step from GoogLeNet to Inception-v3."""
    settings = [
        *batch_settings(64, repeats=16),
        # Over the run, the learning rate falls to a twentieth, as in the paper.
        "small.recipe.decay_epochs = 1",
        "small.recipe.decay_rate = 0.55",
        *row_setting("GoogLeNet", "small.model.width = 0.25"),
        *row_setting("Inception-v2", HALF_WIDTH),
    ]
    run_and_publish(["inception-ladder"], cifar_subset(data, 50), epochs=96, settings=settings)


def study_inception_principles(data: Path) -> None:
    """Study the paper's four principles of design."""
    settings = [
        HALF_WIDTH,
        SLOWER_MUON,
        *batch_settings(128, repeats=36),
        *row_setting("all depth", "small.model.depth = 4.0"),
    ]
    run_and_publish(["inception-principles"], cifar_subset(data, 30), epochs=216, settings=settings)


def study_inception_crops(data: Path) -> None:
    """Study what more crops and more models add in prediction."""
    settings = [HALF_WIDTH, SLOWER_MUON, *batch_settings(64, repeats=20), 'small.recipe.augmentation.crop = "area"']
    run_and_publish(["inception-crops"], flower_subset(data), epochs=120, settings=settings, flags=["--size", 32])


def study_inception_resolution(data: Path) -> None:
    """Study what a smaller input loses, if the network's cost is kept."""
    settings = ["small.model.width = 0.25", SLOWER_MUON, *batch_settings(64, repeats=15)]
    run_and_publish(["inception-resolution"], flower_subset(data), epochs=90, settings=settings, flags=["--size", 128])


def study_coatnet_layouts(data: Path) -> None:
    """Study the layouts of convolution and attention, and how they fare with more pictures."""
    names = ["coatnet-data-size", "coatnet-layouts"]
    run_and_publish(names, cifar_subset(data, 100), epochs=36, settings=batch_settings(64, repeats=6))


def study_coatnet_ablations(data: Path) -> None:
    """Study which of CoAtNet's details matter."""
    settings = ["small.recipe.lr = 3e-3", *batch_settings(128, repeats=8)]
    run_and_publish(["coatnet-ablations"], cifar_subset(data, 50), epochs=48, settings=settings)


def study_coatnet_transfer(data: Path) -> None:
    """Study fine-tuning, after pretraining on CIFAR-10 pictures that are in no other subset."""
    pretraining = copy_subset(unpack_cifar(data), "cifar10-others", train_count=500, val_count=50, skip=400)
    settings = batch_settings(64, repeats=13)
    flags = ["--pretrain-data", pretraining]
    run_and_publish(["coatnet-transfer"], cifar_subset(data, 20), epochs=9, settings=settings, flags=flags)


def study_families(data: Path) -> None:
    """Study the families of networks beside each other."""
    settings = ["small.recipe.muon_iterations = 3", *batch_settings(128, repeats=15)]
    run_and_publish(["families"], cifar_subset(data, 30), epochs=90, settings=settings)


if __name__ == "__main__":
    measurements = {
        "modules": study_inception_modules,
        "ladder": study_inception_versions,
        "principles": study_inception_principles,
        "crops": study_inception_crops,
        "resolution": study_inception_resolution,
        "layouts": study_coatnet_layouts,
        "ablations": study_coatnet_ablations,
        "transfer": study_coatnet_transfer,
        "families": study_families,
    }
    main(measurements, __doc__)
