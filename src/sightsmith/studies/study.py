"""`sightsmith study`, from start to finish."""

from pathlib import Path
from time import monotonic
from typing import Annotated, Any

import sightsmith
from sightsmith.datasets.finding import Data, open_data
from sightsmith.runs.folder import RunDir
from sightsmith.studies.definition import read_study
from sightsmith.studies.request import Request
from sightsmith.support.console import amount, command, cost_text, printable, size_text, table
from sightsmith.support.errors import require
from sightsmith.support.files import PathLike
from sightsmith.support.options import ARGUMENT, Option, public
from sightsmith.support.outputs import output_path


@public
def study(
    name: Annotated[PathLike, Option("A study from `list_studies`, or a TOML file.")],
    data: Annotated[Data, Option("Labelled pictures, in any form that train takes.")],
    out: Annotated[PathLike, Option("The study's folder.")],
    *,
    request: Request,
) -> dict[str, Any]:
    """Repeat one of the papers' experiments on your pictures.

    A study that was stopped is continued. It returns the content of its results.json, or with `dry_run` its plan.
    """
    started = monotonic()
    from sightsmith.studies.experiment import Experiment, check_folder

    definition = read_study(name, request.scale)
    folder = output_path(out, "--out", data, request.pretrain_data, request.pictures).resolve()
    pretrains = any(setting.pretrain is not None for setting in definition.settings)
    require(request.pretrain_data or not pretrains, f"{definition.name} pretrains; give pictures with --pretrain-data.")
    require(pretrains or not request.pretrain_data, f"{definition.name} does not pretrain; leave out --pretrain-data.")
    opened = [open_data(source) for source in (data, request.pretrain_data) if source is not None]
    sources = [source.resolve() if isinstance(source, Path) else source for source in opened]
    check_folder(folder)
    experiment = Experiment(definition, request, sources, folder)
    if request.dry_run:
        return experiment.plan(started)
    with RunDir(folder).claimed():
        steps = experiment.plan(started)["steps"]
        experiment.train(steps)
        return experiment.write(steps)


def command_line(
    name: Annotated[str | None, Option("A study, or FILE.toml. Without one, they are listed."), ARGUMENT] = None,
    data: Annotated[str | None, Option("Labelled pictures, in any form that train takes.", "DATA")] = None,
    out: Annotated[str, Option("The study's folder. Give it again to continue.", "DIR")] = "",
    **flags: Any,
) -> None:
    if name is None:
        return _show_studies(sightsmith.list_studies())
    require(data and out, "A study needs pictures and a folder: sightsmith study NAME --data DATA --out DIR")
    try:
        results = sightsmith.study(name, data, out, **flags)
    except KeyboardInterrupt as stop:
        stop.add_note("The same command continues the study.")
        raise
    return _show_plan(results) if flags.get("dry_run") else _show_results(results, Path(out))


def _show_plan(plan: dict[str, Any]) -> None:
    rows = [
        (r["name"], size_text(r["size"]), amount(r["parameters"]), amount(r["multiply_adds"])) for r in plan["rows"]
    ]
    table(("row", "size", "parameters", "multiply-adds"), rows, "<>>>")
    print(f"\n{plan['runs']} runs of {plan['steps']:,} steps: {cost_text(plan['seconds'], plan['bytes'])}.")


def _show_studies(listed: list[dict[str, Any]]) -> None:
    table(("study", "rows", "question"), [(s["name"], len(s["rows"]), s["question"]) for s in listed], "<><")
    print(f"\nNext: {command('study', 'NAME', '--data', 'PHOTOS', '--out', 'DIR', '--time', '1h')}")


def _show_results(results: dict[str, Any], folder: Path) -> None:
    rows = [
        (
            row["name"],
            amount(row["parameters"]),
            amount(row["multiply_adds"]),
            f"{row['mean']:.1%}" + (f" ± {100 * row['reach']:.1f}" if row["reach"] is not None else ""),
            "-" if row["paper_top1"] is None else f"{row['paper_top1']}%",
        )
        for row in results["rows"]
    ]
    table(("row", "parameters", "multiply-adds", "top-1 here", "the paper's"), rows, "<>>>>")
    if results["claims"]:
        print()
        table(("the claim", "verdict"), [(claim["text"], claim["verdict"]) for claim in results["claims"]], "<<")
    print(f"\nThe page is {printable(folder / 'report.html')}")
