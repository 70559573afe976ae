"""Gathering the answers of several models to the same pictures, none of which has trained any of them."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from sightsmith.datasets.examples import Example, group_of, path_of
from sightsmith.datasets.finding import find_held_out
from sightsmith.datasets.opening import OpenedData
from sightsmith.datasets.options import DataOptions
from sightsmith.datasets.reader import DecodeOptions, commonest_skip_reason
from sightsmith.datasets.sources.names import nfc
from sightsmith.datasets.sources.pictures import ListedPictures
from sightsmith.evaluation.common_classes import CommonClasses
from sightsmith.evaluation.exposure import find_exposure
from sightsmith.evaluation.review_figures import needs_review
from sightsmith.evaluation.scorer import check_framing_of, compared_region, with_groups
from sightsmith.model.prediction_table import PredictionTable
from sightsmith.model.predictor import Inference
from sightsmith.model.single_model import Model
from sightsmith.runs.folder import RunDir
from sightsmith.runs.seen import VALIDATED_MODEL
from sightsmith.runs.tables import read_held_out
from sightsmith.support.console import say, track, warn
from sightsmith.support.errors import SightsmithError, UnreadablePicture, require, short_list
from sightsmith.support.parallel import batched
from sightsmith.tasks.operators import in_numpy

_PICTURES_PER_BATCH = 256

# This names a picture alike in every run: by its content, and by which copy of that it is.
_PictureKey = tuple[str, int]


@dataclass(frozen=True)
class Rivals:
    """The models that are compared, and how pictures are read for them."""

    names: list[str]
    models: list[Model]
    common: CommonClasses
    decoding: DecodeOptions
    find_groups: bool

    def grouped(self, pictures: ListedPictures) -> ListedPictures:
        """Return the pictures with their groups. Refuse any that do not fit a model's region or tile."""
        check_framing_of(self.models, pictures, self.decoding.max_pixels)
        return with_groups(pictures, self.decoding, compared_region(self.models), self.find_groups).as_listed()


class Answers(NamedTuple):
    """One model's answers, in the common classes."""

    table: PredictionTable
    needs_review: np.ndarray  # This is by the model's own limits.


class _Answer(NamedTuple):
    """One model's answer to one picture."""

    path: str
    label: str
    predicted: str
    needs_review: bool
    group: str


def answers_to_data(rivals: Rivals, data: OpenedData, reading: DataOptions) -> list[Answers]:
    """Return each model's answers to those pictures of some data that have trained none of them."""
    encoder = rivals.common.encoder
    held_out = find_held_out(data, replace(reading, max_pixels=rivals.decoding.max_pixels), encoder).as_listed()
    if held_out.multi_label:
        encoder.task.reading.check_multi_label_data(held_out.root)
    _warn_of_classes_that_none_knows(held_out, rivals.common)
    pictures = rivals.grouped(held_out)
    examples = _unlearnt_examples(rivals, list(filter(encoder.can_score, pictures.examples)), pictures.root)
    labels = encoder.task.scoring.label_cells(encoder.encode(examples), encoder.classes)

    skipped: list[dict[str, str]] = []
    by_model = [_predict(rivals, number, examples, labels, skipped) for number in range(len(rivals.models))]
    rows = [answers for answers in zip(*by_model, strict=True) if all(answers)]
    require(rows, f"No picture in {pictures.root} is left to score{commonest_skip_reason(skipped)}; check the data.")
    return _as_tables(rivals, rows)


def held_out_answers(rivals: Rivals) -> list[Answers]:
    """Return each run's answers to the pictures that one has held out, and that have trained no other.

    A run's stored answer is taken where it has one. A picture that it has never seen is read from its file.
    """
    stored = [_stored_answers(rivals, number) for number in range(len(rivals.models))]
    labelled = _with_agreed_labels(stored, rivals.common)
    known_contents = [set(_digests_by_path(model).values()) for model in rivals.models]

    def can_be_answered(key: _PictureKey) -> bool:
        content, _ = key
        runs = zip(stored, known_contents, strict=True)
        # A run that has recorded no pictures may have learnt any.
        return all(key in answers or (contents and content not in contents) for answers, contents in runs)

    labelled = {key: answer for key, answer in labelled.items() if can_be_answered(key)}
    partly_answered = {key: answer for key, answer in labelled.items() if not all(key in answers for answers in stored)}
    examples = _find_files(rivals, partly_answered)
    for number, answers in enumerate(stored):
        unseen = {key: example for key, example in examples.items() if key not in answers}
        answers |= _answer_unless_learnt(rivals, number, unseen)

    rows = [
        [answers[key]._replace(label=answer.label) for answers in stored]
        for key, answer in labelled.items()
        if all(key in answers for answers in stored)
    ]
    require(rows, "No picture was held out from all of these runs; give new pictures with --data.")
    return _as_tables(rivals, rows)


def _as_tables(rivals: Rivals, rows: Sequence[Sequence[_Answer | None]]) -> list[Answers]:
    """Turn rows, each with every model's answer to one picture, into a table for each model."""
    tables = []
    for column in zip(*rows, strict=True):
        cells = [answer._asdict() | {"probability": None, "novelty": None} for answer in column]
        is_marked = np.array([answer.needs_review for answer in column], bool)
        tables.append(Answers(PredictionTable.from_rows(rivals.common.encoder, cells), is_marked))
    return tables


def _predict(
    rivals: Rivals, number: int, examples: list[Example], labels: list[str], skipped: list[dict[str, str]]
) -> list[_Answer | None]:
    """Return one model's answer to each picture, or None for one that cannot be read, which is added to `skipped`."""
    model = rivals.models[number]
    model.expect(len(examples))
    reported_paths = {entry["path"] for entry in skipped}
    answers: list[_Answer | None] = []
    labelled_examples = track(zip(examples, labels, strict=True), "Scoring", len(examples))
    for batch in batched(labelled_examples, _PICTURES_PER_BATCH):
        results = model.infer([example.source for example, _ in batch], 1, rivals.decoding, locate=False)
        for (example, label), result in zip(batch, results, strict=True):
            if isinstance(result, UnreadablePicture):
                if str(example) not in reported_paths:
                    rivals.decoding.skip(example, result, skipped)
                answers.append(None)
            else:
                cell, is_marked = _decide(model, result)
                predicted = rivals.common.translate(number, cell)
                answers.append(_Answer(path_of(example), label, predicted, is_marked, group_of(example)))
    return answers


def _decide(model: Model, inference: Inference) -> tuple[str, bool]:
    """Return a model's answer to one picture as a table's cell, and whether it needs review."""
    outputs = inference.outputs[None]
    [cell] = model.task.scoring.answer_cells(outputs, model.thresholds, model.classes)
    if model.review_limit is None:
        return cell, False
    novelties = None if inference.novelty is None else np.array([inference.novelty])
    return cell, bool(model.decide(in_numpy, outputs, novelties)["needs_review"][0])


def _warn_of_classes_that_none_knows(pictures: ListedPictures, common: CommonClasses) -> None:
    """Warn of the classes on which no model can be scored, and refuse the pictures if they have no other."""
    counts = pictures.class_counts()
    unknown = [label for label in counts if label not in common.encoder.class_numbers]
    require(
        len(unknown) < len(counts),
        f"None of the classes in {pictures.root} ({short_list(counts)}) is among those of these runs "
        f"({short_list(common.encoder.classes)}); name them as the runs' are named.",
    )
    if unknown:
        left_out = "Those labels" if pictures.multi_label else f"Their {sum(map(counts.__getitem__, unknown))} pictures"
        warn(f"No run is trained on {short_list(unknown, 10)}, in {pictures.root}. {left_out} are left out.")


def _unlearnt_examples(rivals: Rivals, examples: list[Example], source: object) -> list[Example]:
    """Return the examples that have trained none of the models, and warn of those that flatter one all the same."""
    is_learnt = np.zeros(len(examples), bool)
    has_chosen = np.zeros(len(examples), bool)
    for name, model in zip(rivals.names, rivals.models, strict=True):
        exposure = find_exposure(model, examples, rivals.decoding)
        if exposure is None:
            warn(f"There is no record of which pictures made {name}. If these did, its score is optimistic.")
            continue
        for caveat in exposure.caveats:
            warn(f"{name}: {caveat}")
        is_learnt |= exposure.training.is_learnt
        has_chosen |= (exposure.training.roles == VALIDATED_MODEL) | exposure.set_limits

    require(
        not is_learnt.all(),
        f"Every picture in {source}, or a copy or another shot of it, has trained one of these runs; "
        "give new ones, or leave --data out.",
    )
    if is_learnt.any():
        classes = {label for example in examples for label in example.all_labels}
        classes -= {label for example in compress(examples, ~is_learnt) for label in example.all_labels}
        message = f"Leaving out {is_learnt.sum():,} pictures that trained one of the runs, or are other shots of those."
        if classes:
            message += f" No picture of {short_list(sorted(classes))} remains."
        say(message)
    if flattering := int((has_chosen & ~is_learnt).sum()):
        warn(f"{flattering:,} of these pictures chose or calibrated one of the runs, which flatters it a little.")
    return list(compress(examples, ~is_learnt))


def _stored_answers(rivals: Rivals, number: int) -> dict[_PictureKey, _Answer]:
    """Return the held-out answers that a run has stored.

    A picture's content is its digest if the run has recorded that, since the data may have moved between runs.
    """
    name = rivals.names[number]
    model = rivals.models[number]
    no_answers = f"{name} has no held-out predictions in a run; give pictures with --data."
    if not model.folder:
        raise SightsmithError(no_answers)
    run = RunDir(model.folder)
    table = read_held_out(run, model)
    # The limits of --catch cannot be applied to the answers alone.
    require(table and (table.outputs is not None or not model.watches), no_answers)
    if run.read_metrics().get("leaks", {}).get("val"):
        warn(f"Some held-out pictures of {name}, or copies of them, have trained it, which flatters it.")

    digests = _digests_by_path(model)
    is_marked = needs_review(model, table)
    answers = {}
    copies = Counter[str]()
    for row in np.argsort(table.paths, kind="stable").tolist():
        path = table.paths[row]
        content = digests.get(nfc(path)) or digests.get(nfc(str(Path(path).resolve()))) or path
        label = rivals.common.translate(number, table.true[row])
        predicted = rivals.common.translate(number, table.predicted[row])
        answers[content, copies[content]] = _Answer(path, label, predicted, is_marked[row], table.groups[row])
        copies[content] += 1
    return answers


def _digests_by_path(model: Model) -> dict[str, str]:
    """Return the digest of each training and validation picture of a run, as far as it has recorded them."""
    split = RunDir(model.folder).read_split() if model.folder else {}
    digests = {}
    for side, side_digests in (split.get("digests") or {}).items():
        folder = split["folders"][side]
        for name, digest in zip(split[side], side_digests, strict=True):
            digests[name] = digest  # The table of predictions has this for a picture that is no file.
            if folder is not None:
                digests[nfc(str(Path(folder, name)))] = digest
    return digests


def _with_agreed_labels(stored: list[dict[_PictureKey, _Answer]], common: CommonClasses) -> dict[_PictureKey, _Answer]:
    """Return for each picture the answer that has its label, and leave out those whose labels the runs dispute.

    Labels may differ in classes that some run lacks, and then the latest of the fullest counts.
    """
    lacked = {name for number in range(len(stored)) for name in common.lacked_by(number)}
    labelled = {}
    for key in dict.fromkeys(key for answers in stored for key in answers):
        latest_first = [answers[key] for answers in reversed(stored) if key in answers]
        labels = [set(answer.label.split(";")) - {""} for answer in latest_first]
        if all(names - lacked == labels[0] - lacked for names in labels):
            labelled[key] = latest_first[labels.index(max(labels, key=len))]
    return labelled


def _find_files(rivals: Rivals, labelled: dict[_PictureKey, _Answer]) -> dict[_PictureKey, Example]:
    """Return a checked example for each of these held-out pictures whose file is still there, and warn of the rest."""
    files = {key: answer for key, answer in labelled.items() if os.path.isfile(answer.path)}  # noqa: PTH113
    examples = [Example(answer.path, answer.label, answer.path) for answer in files.values()]
    if examples:
        pictures = ListedPictures("the held-out pictures", examples)
        examples = rivals.grouped(pictures).examples
    found = {key: example for key, example in zip(files, examples, strict=True) if example.thumbnail}

    if lost := [answer for key, answer in labelled.items() if key not in found]:
        warn(
            f"{len(lost):,} held-out pictures that only some of the runs have answered are left out, since there is no "
            f"file such as {lost[0].path} to read. They may be of a new class; give such pictures with --data."
        )
    return found


def _answer_unless_learnt(
    rivals: Rivals, number: int, unseen: dict[_PictureKey, Example]
) -> dict[_PictureKey, _Answer]:
    """Return a model's answers to pictures that are not among its own, except for copies and other shots of those."""
    if not unseen:
        return {}
    exposure = find_exposure(rivals.models[number], list(unseen.values()), rivals.decoding)
    if exposure:
        unseen = dict(compress(unseen.items(), ~exposure.training.is_learnt))
    examples = list(unseen.values())
    answers = _predict(rivals, number, examples, [example.label for example in examples], skipped=[])
    return {key: answer for key, answer in zip(unseen, answers, strict=True) if answer}
