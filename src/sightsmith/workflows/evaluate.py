"""`sightsmith evaluate`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

from sightsmith.arguments import public
from sightsmith.classifier.ensemble import members_of
from sightsmith.classifier.loading import load
from sightsmith.classifier.prediction_table import rows_as_csv
from sightsmith.classifier.predictor import Predictor
from sightsmith.console import say, warn
from sightsmith.data.crops import check_crops
from sightsmith.data.decoding import MAX_PIXELS
from sightsmith.data.exclusion import Exclusion
from sightsmith.data.finding import Data, find_held_out, open_data
from sightsmith.data.options import DataKeywords, DataOptions
from sightsmith.data.reader import DecodeOptions
from sightsmith.data.sources.base import Pictures
from sightsmith.evaluation.scoring import identified, score
from sightsmith.files import PathLike, read_json
from sightsmith.outputs import output_file
from sightsmith.ownership import write_with_receipt
from sightsmith.report.model_page import write_report
from sightsmith.report.verdict import Subject, independence
from sightsmith.training.run_dir import RunDir
from sightsmith.training.seen import CHOSE, NEW, Seen


@public
def evaluate(
    model: Predictor | PathLike | Sequence[PathLike],
    data: Data,
    *,
    crops: int = 1,
    exclude: PathLike | None = None,
    report: PathLike | None = None,
    predictions: PathLike | None = None,
    strict: bool = False,
    max_pixels: int = MAX_PIXELS,
    workers: int | None = None,
    **reading: Unpack[DataKeywords],
) -> dict[str, Any]:
    """Score a model on labelled pictures, and return the metrics that `sightsmith evaluate --json` prints.

    Args:
        model: A loaded model, a run or an exported file. Several are scored as an ensemble.
        data: Labelled pictures, in any form that `train` takes. Of splits, test/ is taken, or else val/.
        crops: The number of views to average for each picture: 1, 2, 12 or 144.
        exclude: A file that lists pictures to leave out.
        report: An HTML file to write the report to.
        predictions: A CSV file to write each picture's answer to, with the columns of held_out.csv.
        strict: Stop at an unreadable file or an unknown class.
        max_pixels: Refuse pictures with more pixels than this.
        workers: The number of threads that decode pictures.
    """
    check_crops(crops)
    opened = open_data(data)
    inputs = opened, exclude, reading.get("pictures")
    page = output_file(report, "--report", ".html .htm", *inputs) if report else None
    table = output_file(predictions, "--predictions", ".csv", *inputs) if predictions else None
    decoding = DecodeOptions(max_pixels=max_pixels, strict=strict, workers=workers)
    exclusion = None if exclude is None else Exclusion(Path(exclude).expanduser())
    predictor = model if isinstance(model, Predictor) else load(model)
    pictures = identified(find_held_out(opened, DataOptions.from_keywords(reading), predictor.labels), decoding)
    members = members_of(predictor)
    if len(members) > 1:
        say(f"Scoring an ensemble of {len(members)} models as one; `sightsmith compare` scores them side by side.")
    metrics, findings = score(predictor, pictures, decoding, crops, exclusion)
    subject = _subject([member.folder for member in members], pictures, exclusion, decoding)
    if subject.role == "met":
        warn(independence(subject)[0])
    metrics |= {"models": len(members), "met": subject.met or None}
    if table:
        write_with_receipt(table, rows_as_csv(findings.rows))
    if page:
        write_report(page, replace(subject, table=table.name if table else None), predictor, metrics, findings)
    return metrics


def _subject(
    folders: list[Path | None], pictures: Pictures, exclusion: Exclusion | None, decoding: DecodeOptions
) -> Subject:
    """Whether the model has met these pictures is told by their content, from each run's record."""
    name = " + ".join(folder.resolve().name for folder in folders if folder) or "Classifier"
    subject = Subject(name=name, data=pictures.title, role="unknown", max_pixels=decoding.max_pixels)
    if len(folders) == 1 and folders[0] and (run := RunDir(folders[0])).history.exists() and run.metrics.exists():
        subject = replace(subject, history=read_json(run.history), delivered=read_json(run.metrics))
    records = [seen for folder in folders if folder and (seen := Seen.read(folder))]
    if len(records) < len(folders):
        return subject
    examples = identified(pictures.listed(), decoding).listed().examples
    examples = [example for example in examples if not (exclusion and exclusion.covers(example))]
    met = sum(records[1:], records[0]).meetings(examples)
    counts = {
        "train": (met.roles > NEW) & ~met.val,
        "val": met.val,
        "val_learnt": met.val & (met.roles > CHOSE),
        "copies": (met.roles > NEW) & ~met.exact,
    }
    return replace(subject, role="met" if met.roles.any() else "new", met={k: int(v.sum()) for k, v in counts.items()})
