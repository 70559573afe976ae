"""The public function `study`, and what the `sightsmith study` command prints."""

from pathlib import Path
from time import monotonic
from typing import Annotated, Any

from sightsmith.datasets.opening import Data, OpenedData, open_data
from sightsmith.runs.folder import RunDir
from sightsmith.studies.definition import Study, list_studies, read_study
from sightsmith.studies.options import StudyOptions
from sightsmith.studies.verdicts import UNRESOLVED
from sightsmith.studies.wording import SEEDS_ADVICE, difference_text, top1_text
from sightsmith.support.console import print_table, printable
from sightsmith.support.errors import require, require_full_package
from sightsmith.support.files import PathLike
from sightsmith.support.formatting import abbreviate_count, cost_text, size_text
from sightsmith.support.options import POSITIONAL, Option, public_function
from sightsmith.support.outputs import output_path
from sightsmith.support.own_code import next_command_text


@public_function
def study(
    name: Annotated[PathLike, Option("A study from `list_studies`, or a TOML file.")],
    data: Annotated[Data, Option("Labelled pictures, in any form that train takes.")],
    out: Annotated[PathLike, Option("The study's folder.")],
    *,
    options: StudyOptions,
) -> dict[str, Any]:
    """Repeat one of the papers' experiments on your pictures.

    A study that was stopped is continued. It returns the content of its results.json, or with `dry_run` its plan.
    """
    start_time = monotonic()
    # This imports torch, which `--help` must not wait for.
    from sightsmith.studies.experiment import Experiment, check_folder

    definition = read_study(name, options.scale)
    folder = output_path(out, "--out", data, options.pretrain_data, options.pictures).resolve()
    _check_pretraining_data(definition, options)
    source = _open_source(data)
    pretraining_source = None if options.pretrain_data is None else _open_source(options.pretrain_data)
    check_folder(folder)

    experiment = Experiment(definition, options, source, pretraining_source, folder)
    if options.dry_run:
        return experiment.plan(start_time)
    with RunDir(folder).lock():
        steps = experiment.plan(start_time)["steps"]
        experiment.train(steps)
        return experiment.write_results(steps)


def _check_pretraining_data(definition: Study, options: StudyOptions) -> None:
    """Require --pretrain-data for a study that pretrains, and refuse it for any other."""
    if any(settings.pretrain is not None for settings in definition.settings):
        require(options.pretrain_data, f"{definition.name} pretrains; give pictures with --pretrain-data.")
    else:
        require(not options.pretrain_data, f"{definition.name} does not pretrain; leave out --pretrain-data.")


def _open_source(data: Data) -> OpenedData:
    """Open the data. If it is a path, make that absolute."""
    source = open_data(data)
    return source.resolve() if isinstance(source, Path) else source


def command_line(
    name: Annotated[str | None, Option("A study, or FILE.toml. Without one, they are listed."), POSITIONAL] = None,
    data: Annotated[str | None, Option("Labelled pictures, in any form that train takes.", "DATA")] = None,
    out: Annotated[str, Option("The study's folder. Give it again to continue.", "DIR")] = "",
    **flags: Any,
) -> None:
    """Run `sightsmith study`: list the built-in studies, or carry one out and print its plan or its results."""
    require_full_package("`study`")
    if name is None:
        _show_studies(list_studies())
        return

    require(data and out, "A study needs pictures and a folder: sightsmith study NAME --data DATA --out DIR")
    try:
        results = study(name, data, out, **flags)
    except KeyboardInterrupt as interrupt:
        interrupt.add_note("The same command continues the study.")
        raise

    if flags.get("dry_run"):
        _show_plan(results)
    else:
        _show_results(results, Path(out))


def _show_studies(studies: list[dict[str, Any]]) -> None:
    """Print a table of the built-in studies, and the command that runs one."""
    lines = [(entry["name"], len(entry["rows"]), entry["question"]) for entry in studies]
    print_table(("study", "rows", "question"), lines, "<><")
    print(f"\nNext: {next_command_text('study', 'NAME', '--data', 'PHOTOS', '--out', 'DIR', '--time', '1h')}")


def _show_plan(plan: dict[str, Any]) -> None:
    """Print the result of --dry-run: the size and cost of each row's network, and the estimated time and memory."""
    lines = [
        (
            row["name"],
            size_text(row["size"]),
            abbreviate_count(row["parameters"]),
            abbreviate_count(row["multiply_adds"]),
        )
        for row in plan["rows"]
    ]
    print_table(("row", "size", "parameters", "multiply-adds"), lines, "<>>>")
    print(f"\n{plan['runs']} runs of {plan['steps']:,} steps: {cost_text(plan['seconds'], plan['bytes'])}.")


def _show_results(results: dict[str, Any], folder: Path) -> None:
    """Print each row's accuracy beside the paper's, each claim's verdict, and the path of the report."""
    lines = []
    for row in results["rows"]:
        top1 = top1_text(row)
        paper_top1 = "-" if row["paper_top1"] is None else f"{row['paper_top1']}%"
        lines.append(
            (row["name"], abbreviate_count(row["parameters"]), abbreviate_count(row["multiply_adds"]), top1, paper_top1)
        )
    print_table(("row", "parameters", "multiply-adds", "top-1 here", "the paper's"), lines, "<>>>>")

    if results["claims"]:
        print()
        claim_lines = [(claim["text"], difference_text(claim), claim["verdict"]) for claim in results["claims"]]
        print_table(("the claim", "difference here", "verdict"), claim_lines, "<<<")
    if results["seeds"] > 1 and any(claim["verdict"] == UNRESOLVED for claim in results["claims"]):
        print(f"\n{SEEDS_ADVICE}")
    print(f"\nThe page is {printable(folder / 'report.html')}")
