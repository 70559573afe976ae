"""`sightsmith evaluate`: score a model on labelled pictures, and say whether it has seen them before."""

import operator
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from pathlib import Path
from typing import Annotated, Any

from sightsmith.datasets.finding import find_held_out
from sightsmith.datasets.grouping.groups import FindGroups, list_found_groups
from sightsmith.datasets.opening import Data, open_data
from sightsmith.datasets.options import DataOptions
from sightsmith.datasets.random_draws import hard_picture_caveats
from sightsmith.datasets.reader import DecodeOptions
from sightsmith.datasets.sources.pictures import Pictures
from sightsmith.evaluation.exclusion import Exclusion
from sightsmith.evaluation.exposure import Exposure, find_exposure
from sightsmith.evaluation.group_scoring import score_groups
from sightsmith.evaluation.report import write_report
from sightsmith.evaluation.score import Score
from sightsmith.evaluation.scorer import (
    check_framing_of,
    compared_region,
    score_pictures,
    scored_size_caveats,
    with_groups,
)
from sightsmith.evaluation.strata import check_strata, score_strata
from sightsmith.evaluation.verdict import ReportContext, names_advice, shrinking_advice
from sightsmith.model.ensemble import members_of
from sightsmith.model.group_answers import Background, PerGroup
from sightsmith.model.notebook import Panel, panels_html, score_lines
from sightsmith.model.options import Crops, LoadOptions
from sightsmith.model.predictor import Predicting, grouping_for
from sightsmith.model.single_model import Model
from sightsmith.runs.folder import RunDir
from sightsmith.runs.loading import ModelSource, ensure_loaded
from sightsmith.support.console import say, warn
from sightsmith.support.errors import require
from sightsmith.support.files import PathLike
from sightsmith.support.options import POSITIONAL, Option, public_function
from sightsmith.support.outputs import output_file
from sightsmith.support.ownership import write_with_receipt


@public_function
def evaluate(
    model: Annotated[
        ModelSource, Option("A run, exported file or public model; several are an ensemble.", "RUN..."), POSITIONAL
    ],
    data: Annotated[Data, Option("Labelled pictures. Of splits, test/ is taken, or else val/.", "DATA")],
    *,
    crops: Crops = 1,
    exclude: Annotated[PathLike | None, Option("A file that lists pictures to leave out.", "LIST")] = None,
    report: Annotated[PathLike | None, Option("Write the report as well.", "FILE.html")] = None,
    predictions: Annotated[PathLike | None, Option("Write each answer, as held_out.csv has them.", "FILE.csv")] = None,
    by: Annotated[
        str | None, Option("Also score each value of this column, such as a camera or a site.", "COLUMN")
    ] = None,
    per_group: PerGroup = False,
    background: Background = None,
    find_groups: FindGroups = True,
    loading: LoadOptions,
    reading: DataOptions,
    decoding: DecodeOptions,
) -> dict[str, Any]:
    """Score a model on labelled pictures.

    The model may be a loaded one. It returns the metrics that `sightsmith evaluate --json` prints.
    """
    grouping = grouping_for(per_group, background, find_groups, reading=None)
    require(not (per_group and report), "The report is of single pictures; leave out --report or --per-group.")
    opened = open_data(data)
    inputs = opened, exclude, reading.pictures
    report_file = output_file(report, "--report", ".html .htm", *inputs) if report else None
    table_file = output_file(predictions, "--predictions", ".csv", *inputs) if predictions else None
    exclusion = None if exclude is None else Exclusion(Path(exclude).expanduser())
    predictor = ensure_loaded(model, loading)
    predictor.check_crops(crops)
    members = members_of(predictor)

    given = find_held_out(opened, replace(reading, by=by, max_pixels=decoding.max_pixels), predictor.encoder)
    check_framing_of(members, given, decoding.max_pixels)
    pictures = with_groups(given, decoding, compared_region(members), find_groups)
    if by:
        check_strata({example.stratum for example in pictures.in_order()}, by)
    if len(members) > 1:
        say(f"Scoring an ensemble of {len(members)} models as one; `sightsmith compare` scores them side by side.")
    if grouping:
        # The groups that were just found lean on the labels, which `predict` does not have.
        metrics, scorer = score_groups(predictor, given, Predicting(decoding, crops), grouping, exclusion)
    else:
        metrics, scorer = score_pictures(predictor, pictures, decoding, crops, exclusion)
    if by:
        metrics |= {"by_column": by, "by": score_strata(scorer.table)}

    exposure = _exposure_of_any(members, pictures, exclusion, decoding)
    caveats = list(exposure.caveats) if exposure else []
    caveats += scored_size_caveats(pictures, decoding.max_pixels)
    if pictures.random_access:
        caveats += hard_picture_caveats(list(pictures.in_order()))
    metrics |= {"models": len(members), "met": exposure.counts() if exposure else None}
    table_name = table_file.name if table_file else None
    score = Score.of(metrics, predictor.task, _role(metrics["met"]), table_name, caveats=caveats)
    if score["role"] == "met":
        warn(score.caveats[0])
    context = _report_context(members, pictures, decoding.max_pixels)
    if advice := shrinking_advice(context.run_metrics, score) or names_advice(context.run_metrics, score):
        say(advice)

    if table_file:
        write_with_receipt(table_file, scorer.table.to_csv())
    if report_file:
        write_report(report_file, context, predictor, score, scorer)
    return Evaluation(score.values)


class Evaluation(dict[str, Any]):
    """The metrics that `evaluate` returns, as a dictionary that shows itself in a notebook."""

    def _repr_html_(self) -> str:
        score = Score(self)
        lines = [*score_lines(score.task, self), score.trust_note]
        return panels_html([Panel(f"The score on {score.pictures}", lines, {})])


def show(metrics: dict[str, Any]) -> None:
    """Print what `evaluate` has returned."""
    heading = "Score" if metrics["models"] == 1 else f"Score of the ensemble of {metrics['models']}"
    Score(metrics).show(heading)


def _exposure_of_any(
    models: Sequence[Model], pictures: Pictures, exclusion: Exclusion | None, decoding: DecodeOptions
) -> Exposure | None:
    """Return what the scored pictures have done for any of the models, or None if one has no record of its pictures."""
    if not all(model.folder for model in models):
        return None
    examples = with_groups(pictures.as_listed(), decoding, compared_region(models), search=False).as_listed().examples
    examples = list(filter(models[0].encoder.can_score, examples))
    if exclusion:
        examples = [example for example in examples if not exclusion.covers(example)]
    exposures = [find_exposure(model, examples, decoding) for model in models]
    return reduce(operator.or_, exposures) if all(exposures) else None


def _role(seen_counts: dict[str, int] | None) -> str:
    """Return the score's `role`, from the numbers of its pictures that the model has seen."""
    if seen_counts is None:
        return "unknown"
    return "met" if any(seen_counts.values()) else "new"


def _report_context(models: Sequence[Model], pictures: Pictures, max_pixels: int) -> ReportContext:
    """Return what the report says beside the score. For a single run, that includes how it was trained."""
    folders = [model.folder for model in models if model.folder]
    context = ReportContext(
        name=" + ".join(folder.resolve().name for folder in folders) or "Classifier",
        data=pictures.display_name,
        groups=list_found_groups(pictures.in_order()) if pictures.random_access else [],
        max_pixels=max_pixels,
    )
    if len(models) == 1 and folders:
        run = RunDir(folders[0])
        if run.history.exists() and run.metrics.exists():
            return replace(context, history=run.read_history(), run_metrics=run.read_metrics())
    return context
