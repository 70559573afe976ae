"""`sightsmith evaluate`."""

import operator
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from pathlib import Path
from typing import Annotated, Any

from sightsmith.datasets.finding import Data, find_held_out, open_data
from sightsmith.datasets.grouping.groups import FindGroups, found_groups
from sightsmith.datasets.options import DataOptions
from sightsmith.datasets.picture_warnings import doubt_sizes
from sightsmith.datasets.reader import DecodeOptions
from sightsmith.datasets.sources.base import Pictures
from sightsmith.evaluation.exclusion import Exclusion
from sightsmith.evaluation.findings import identified, score_pictures
from sightsmith.evaluation.independence import Overlap, overlap_with
from sightsmith.evaluation.report import write_report
from sightsmith.evaluation.score import Score
from sightsmith.evaluation.strata import by_stratum, check_strata
from sightsmith.evaluation.verdict import Subject
from sightsmith.model.ensemble import members_of
from sightsmith.model.options import Crops, LoadOptions
from sightsmith.model.prediction import rows_as_csv
from sightsmith.model.predictor import Model
from sightsmith.model.showing import Shown, as_html, score_lines
from sightsmith.runs.folder import RunDir
from sightsmith.runs.loading import Models, loaded
from sightsmith.support.console import say, warn
from sightsmith.support.files import PathLike
from sightsmith.support.options import ARGUMENT, Option, public
from sightsmith.support.outputs import output_file
from sightsmith.support.ownership import write_with_receipt


@public
def evaluate(
    model: Annotated[
        Models, Option("A run, exported file or public model; several are an ensemble.", "RUN..."), ARGUMENT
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
    find_groups: FindGroups = True,
    loading: LoadOptions,
    reading: DataOptions,
    decoding: DecodeOptions,
) -> dict[str, Any]:
    """Score a model on labelled pictures.

    The model may be a loaded one. It returns the metrics that `sightsmith evaluate --json` prints.
    """
    opened = open_data(data)
    inputs = opened, exclude, reading.pictures
    page = output_file(report, "--report", ".html .htm", *inputs) if report else None
    table = output_file(predictions, "--predictions", ".csv", *inputs) if predictions else None
    exclusion = None if exclude is None else Exclusion(Path(exclude).expanduser())
    predictor = loaded(model, loading)
    predictor.task.check_crops(crops)
    pictures = identified(find_held_out(opened, replace(reading, by=by), predictor.labels), decoding, find_groups)
    if by:
        check_strata({example.stratum for example in pictures.in_order()}, by)
    members = members_of(predictor)
    if len(members) > 1:
        say(f"Scoring an ensemble of {len(members)} models as one; `sightsmith compare` scores them side by side.")
    metrics, findings = score_pictures(predictor, pictures, decoding, crops, exclusion)
    metrics |= {"by_column": by, "by": by_stratum(predictor.task, findings.rows, findings.strata)} if by else {}
    folders = [member.folder for member in members]
    overlap = _overlap(members, pictures, exclusion, decoding)
    met = overlap.counts() if overlap else None
    doubts = list(overlap.doubts) if overlap else []
    if pictures.random_access:
        doubts += doubt_sizes([example for example in pictures.in_order() if example.group_id], decoding.max_pixels)
    role = "unknown" if met is None else "met" if any(met.values()) else "new"
    score = Score.of(
        metrics | {"models": len(members), "met": met},
        predictor.task,
        role,
        table.name if table else None,
        doubts=doubts,
    )
    if role == "met":
        warn(score.doubts[0])
    if table:
        write_with_receipt(table, rows_as_csv(findings.rows))
    if page:
        groups = found_groups(pictures.in_order()) if pictures.random_access else []
        write_report(
            page,
            replace(_subject(folders, pictures.title, decoding.max_pixels), groups=groups),
            predictor,
            score,
            findings,
        )
    return Evaluation(score.values)


class Evaluation(dict[str, Any]):
    def _repr_html_(self) -> str:
        score = Score(self)
        lines = score_lines(score.task, self | {"doubts": [score.standing]})
        return as_html([Shown(f"The score on {score.pictures}", lines, {})])


def show(metrics: dict[str, Any]) -> None:
    Score(metrics).show("Score" if metrics["models"] == 1 else f"Score of the ensemble of {metrics['models']}")


def _subject(folders: list[Path | None], data: str, max_pixels: int) -> Subject:
    name = " + ".join(folder.resolve().name for folder in folders if folder) or "Classifier"
    subject = Subject(name=name, data=data, max_pixels=max_pixels)
    if len(folders) == 1 and folders[0] and (run := RunDir(folders[0])).history.exists() and run.metrics.exists():
        return replace(subject, history=run.read_history(), delivered=run.read_metrics())
    return subject


def _overlap(
    models: Sequence[Model], pictures: Pictures, exclusion: Exclusion | None, decoding: DecodeOptions
) -> Overlap | None:
    """Return what the scored pictures have been to any of the models, or None if one has no record."""
    if not all(model.folder for model in models):
        return None
    examples = identified(pictures.listed(), decoding, search=False).listed().examples
    labels = models[0].labels
    scored = [e for e in examples if labels.can_score(e) and not (exclusion and exclusion.covers(e))]
    overlaps = [overlap for model in models if (overlap := overlap_with(model, scored, decoding))]
    return reduce(operator.or_, overlaps) if len(overlaps) == len(models) else None
