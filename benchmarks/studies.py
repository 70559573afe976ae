"""Run the papers' studies at a small scale, and publish each in docs/studies/ and the main results in docs/studies.md.

    python benchmarks/studies.py DATA WORK [MEASUREMENT...]

DATA holds cifar10.tar.xz and flowers/train. The results go into the docs; it prints only the line about the machine.
Each measurement takes one core for 25 to 60 minutes, so run one to a core, with OMP_NUM_THREADS=1. WORK keeps every
run, so the same command continues a stopped measurement.

- modules, ladder, principles, crops, resolution: the studies of the Inception paper.
- layouts, transfer, data_size, ablations: those of the CoAtNet paper.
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
from sightsmith.studies.verdicts import AGREES, DISAGREES

DOCS = Path(__file__).resolve().parents[1] / "docs"
DEFINITIONS_FOLDER = Path(definition.__file__).with_name("definitions")
GENERATED_SECTION = re.compile(r"(?s)(?<=<!-- claims -->\n).*(?=<!-- end -->)")  # in docs/studies.md

# The studies on which the papers' arguments rest. Their seeds were fixed before any was run, and must not be raised to
# reach a verdict. The others take the default of three.
MAIN_STUDIES = ("inception-ladder", "coatnet-layouts", "coatnet-transfer")
MAIN_FLAGS = ("--seeds", 10, "--test")

HALF_WIDTH = "small.model.width = 0.5"
NARROW_COATNET = "small.model = { stem_widths = [16, 16], widths = [32, 32, 64, 64] }"
# With Muon at the recipe's own rate, the training loss is still falling fast when these runs end.
SLOWER_MUON = "small.recipe.muon_lr_scale = 8.0"


def batch_settings(batch_size: int, repeats: int) -> list[str]:
    """Return the lines of TOML for a batch size, with `repeats` passes over the pictures between two validations."""
    return [
        f"small.recipe.batch_size = {batch_size}",
        f"small.recipe.total_batch = {batch_size}",
        f"small.recipe.repeats = {repeats}",
    ]


def row_setting(row_name: str, *settings: str) -> list[str]:
    """Return the lines of TOML that change some settings in one row. They must come after those for all rows."""
    return ["[[rows]]", f'name = "{row_name}"', *settings]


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


def cifar_subset_with_test(data: Path, per_class: int, val_count: int) -> Path:
    """Return a folder with so many training and validation pictures of each CIFAR-10 class, and all the test ones."""
    cifar = unpack_cifar(data)
    folder = copy_subset(cifar, f"cifar10-{10 * per_class}-and-test", per_class, val_count)
    if not (folder / "test").exists():
        shutil.copytree(cifar / "test", folder / "test")
    return folder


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
    write_overview()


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


def write_overview() -> None:
    """Rewrite the results in docs/studies.md from the pages in docs/studies/: what is resolved, and the main tables."""
    other_studies = [study["name"] for study in list_studies() if study["name"] not in MAIN_STUDIES]
    resolved_lines = []
    claim_count = 0
    for name in (*MAIN_STUDIES, *other_studies):
        for claim in read_table(name, "the claim"):
            claim_count += 1
            if claim["verdict"] in (AGREES, DISAGREES):
                link = f"[{name}](studies/{name}.md)"
                resolved_lines.append([claim["the claim"], claim["difference here"], claim["verdict"], link])

    blocks = [
        f"Of the {claim_count} claims, these {len(resolved_lines)} are resolved. The others are in each study's file.",
        markdown_table(["The paper's claim", "Difference here", "Verdict", "Study"], resolved_lines),
    ]
    for name in MAIN_STUDIES:
        columns = ["row", "top-1 here", "the paper's top-1"]
        lines = [[row[column] for column in columns] for row in read_table(name, "row")]
        blocks.append(f"### {definition.read_study(name).top_level.title}")
        blocks.append(markdown_table([f"[{name}](studies/{name}.md)", "Top-1 here", "In the paper"], lines))

    section = "\n" + "\n\n".join(blocks) + "\n\n"
    overview = DOCS / "studies.md"
    # Given a function, `sub` leaves any backslashes in the new text alone.
    overview.write_text(GENERATED_SECTION.sub(lambda _: section, overview.read_text()))


def read_table(study_name: str, first_header: str) -> list[dict[str, str]]:
    """Return the lines of the first table on a study's page that begins with this header, each as cells by header."""
    blocks = (DOCS / f"studies/{study_name}.md").read_text().split("\n\n")
    table = next(block for block in blocks if block.startswith(f"| {first_header} |"))
    headers, _rule, *lines = [line.strip("| ").split(" | ") for line in table.splitlines()]
    return [dict(zip(headers, cells, strict=True)) for cells in lines]


def markdown_table(headers: Sequence[str], lines: Sequence[Sequence[str]]) -> str:
    """Return a table in Markdown."""
    rule = ["---"] * len(headers)
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (headers, rule, *lines))


def study_inception_modules(data: Path) -> None:
    """Study the factorised convolutions, the halving of the grid and the auxiliary heads."""
    names = ["inception-factorisation", "inception-reduction", "inception-auxiliary"]
    settings = [HALF_WIDTH, *batch_settings(128, repeats=20)]
    run_and_publish(names, cifar_subset(data, 50), epochs=120, settings=settings)


def study_inception_versions(data: Path) -> None:
    """Study each step from GoogLeNet to Inception-v3."""
    settings = [
        *batch_settings(64, repeats=10),
        # Over the run, the learning rate falls to a twentieth, as in the paper.
        "small.recipe.decay_epochs = 1",
        "small.recipe.decay_rate = 0.55",
        # The GoogLeNets are deeper and take longer to settle, above all without BatchNorm. A row inherits its factor.
        *row_setting("GoogLeNet", "small.model.width = 0.25", "length_factor = 6"),
        *row_setting("BN-GoogLeNet", "length_factor = 2"),
        *row_setting("Inception-v2", HALF_WIDTH, "length_factor = 1"),
    ]
    pictures = cifar_subset_with_test(data, 32, val_count=50)
    run_and_publish(["inception-ladder"], pictures, epochs=60, settings=settings, flags=MAIN_FLAGS)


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
    """Study the layouts of convolution and attention."""
    settings = [
        NARROW_COATNET,
        *batch_settings(64, repeats=5),
        *row_setting("ViT-rel", "small.model = { stem_widths = [64, 64], widths = [64], depths = [3] }"),
    ]
    pictures = cifar_subset_with_test(data, 100, val_count=100)
    run_and_publish(["coatnet-layouts"], pictures, epochs=30, settings=settings, flags=MAIN_FLAGS)


def study_coatnet_data_size(data: Path) -> None:
    """Study how the layouts fare with more pictures."""
    run_and_publish(["coatnet-data-size"], cifar_subset(data, 100), epochs=36, settings=batch_settings(64, repeats=6))


def study_coatnet_ablations(data: Path) -> None:
    """Study which of CoAtNet's details matter."""
    settings = ["small.recipe.lr = 3e-3", *batch_settings(128, repeats=8)]
    run_and_publish(["coatnet-ablations"], cifar_subset(data, 50), epochs=48, settings=settings)


def study_coatnet_transfer(data: Path) -> None:
    """Study fine-tuning, after pretraining on CIFAR-10 pictures that are in no other subset."""
    pretraining = copy_subset(unpack_cifar(data), "cifar10-others", train_count=300, val_count=30, skip=400)
    settings = [
        NARROW_COATNET,
        # Without augmentation, the loss of the pretraining settles within its run.
        'small.pretrain = { repeats = 4, augmentation = { crop = "none", flip = false } }',
        'small.recipe.augmentation.crop = "shift"',
        *batch_settings(16, repeats=5),
    ]
    pictures = cifar_subset_with_test(data, 20, val_count=50)
    flags = ["--pretrain-data", pretraining, *MAIN_FLAGS]
    run_and_publish(["coatnet-transfer"], pictures, epochs=24, settings=settings, flags=flags)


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
        "data_size": study_coatnet_data_size,
        "ablations": study_coatnet_ablations,
        "transfer": study_coatnet_transfer,
        "families": study_families,
    }
    main(measurements, __doc__)
