"""Choosing a teacher that has not learnt the held-out pictures, and collecting its answers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from sightsmith.datasets.examples import Example
from sightsmith.datasets.layout import Layout
from sightsmith.datasets.reader import DecodeOptions, Reader, commonest_cause
from sightsmith.datasets.sources.listed import ListedPictures
from sightsmith.datasets.training_data import TrainingData
from sightsmith.features.backbone import choose_backbone
from sightsmith.features.blend import Blend
from sightsmith.features.cross_validation import cross_validate
from sightsmith.features.extractor import Extractor
from sightsmith.features.frozen import frozen_model
from sightsmith.features.head import LinearHead, views_of
from sightsmith.features.table import FEATURE_BYTES, FeatureTable
from sightsmith.model.config import ModelConfig
from sightsmith.model.engines.runner import Compute
from sightsmith.networks.cost import parameters
from sightsmith.networks.network import Network
from sightsmith.networks.options import NetworkOptions
from sightsmith.runs.folder import run_folder
from sightsmith.runs.seen import CHOSE, NEW, TAUGHT_HEAD, TAUGHT_NETWORK, Seen
from sightsmith.runs.storage import read_model
from sightsmith.support.console import say, track, warn
from sightsmith.support.errors import SightsmithError, require, some
from sightsmith.support.parallel import batched
from sightsmith.training import budget
from sightsmith.training.config import TrainConfig
from sightsmith.training.distillation.targets import COMPONENTS, DistillationTargets

MOST_BYTES = 4 * 2**30  # of a teacher's answers
_SAME_VIEW_EPOCHS = 60  # that a budget must afford with the teacher in every step
_SAMPLE = 4096  # pictures, to find the principal components from


@dataclass(frozen=True)
class Teacher:
    name: str
    config: ModelConfig
    network: Network
    seen: Seen | None  # the pictures that made it
    needs_head: bool  # whether its head is to be fitted on the student's training pictures

    @property
    def passed_on(self) -> Seen | None:
        """The pictures that reach the student through the teacher."""
        return self.seen and (self.seen.inherited() if self.needs_head else self.seen)


def choose_teacher(
    asked: str | None, layout: Layout, unlabelled: int, time: budget.Budget, device: torch.device, max_pixels: int
) -> Teacher | None:
    train = layout.splits["train"]
    if asked is None:
        return None
    if asked == "auto":
        pictures = unlabelled + sum(len(part) for name, part in layout.splits.items() if name != "test")
        half = replace(time, seconds=time.seconds and time.seconds / 2)
        limit = budget.ladder_limit(half, device, pictures, len(train.class_counts()), every_picture=True)
        say("Choosing the teacher.")
        backbone = choose_backbone(NetworkOptions(), train, max_pixels, limit)
        model_config, network = frozen_model(backbone, sorted(train.class_counts()))
        return Teacher(backbone.name, replace(model_config, task=layout.task), network, None, True)
    folder = run_folder(asked)
    if folder is None:
        raise SightsmithError(f"--teacher takes auto or a folder made by train, and {asked} holds no model.")
    teacher = Teacher(folder.resolve().name, *read_model(folder), Seen.read(folder), False)
    require(
        teacher.config.task == layout.task,
        f"Only one of {teacher.name} and the data has several labels to a picture; give a teacher of the data's kind.",
    )
    return teacher


def vetted(teacher: Teacher, data: TrainingData, reader: Reader) -> Teacher:
    """A head that has learnt held-out pictures is replaced. A network that has cannot unlearn them."""
    if teacher.needs_head:  # a class may have been lost with its unreadable pictures
        teacher.network.use_transfer_head(teacher.config.taps or (), len(data.classes))
        return replace(teacher, config=replace(teacher.config, classes=data.classes))
    apart = sorted(set(teacher.config.classes) ^ set(data.classes))
    require(
        not apart,
        f"The teacher {teacher.name} and the data do not share the classes {some(apart)}; "
        "give a teacher trained on the same classes, or --teacher auto.",
    )
    if teacher.seen is None:
        warn(f"There is no record of whether the teacher {teacher.name} has learnt the validation pictures.")
        return teacher
    roles = teacher.seen.meetings(_held_out(data), reader).roles
    learnt = int((roles[: len(data.val)] == TAUGHT_NETWORK).sum())
    require(
        not learnt,
        f"The teacher {teacher.name} has learnt {learnt:,} of the validation pictures, which would flatter the "
        "student; give other pictures with --val, or use --teacher auto.",
    )
    if refit := bool((roles == TAUGHT_HEAD).any()):
        say(f"The head of {teacher.name} has learnt held-out pictures, so it is fitted again on the training pictures.")
    return replace(teacher, needs_head=refit)


def with_unlabelled(data: TrainingData, found: list[Example], reader: Reader) -> TrainingData:
    """Add the readable pictures that are neither copies of labelled ones nor in a held-out group."""
    if not found:
        return data
    readable = ListedPictures("--unlabelled", found).checked(reader)
    require(readable, f"No picture in --unlabelled can be read{commonest_cause(reader.skipped)}; give others.")
    ungrouped = [replace(example, group="", subject="") for example in data.train.in_order()]
    met = Seen.of(ungrouped, _held_out(data), None, CHOSE).meetings(readable.examples, reader)
    kept = [example for example, role in zip(readable.examples, met.roles, strict=True) if role == NEW]
    require(kept, "Every picture in --unlabelled is a copy of a labelled one, or in a held-out group; give others.")
    dropped = len(readable) - len(kept)
    say(f"{len(kept):,} unlabelled pictures will be model-labelled by the teacher.")
    if dropped:
        say(f"{dropped:,} more are left out, as copies of labelled pictures or members of held-out groups.")
    return replace(data, unlabelled=kept, fingerprints=data.fingerprints | {"unlabelled": readable.fingerprint()})


def take_lesson(
    teacher: Teacher,
    student: tuple[ModelConfig, Network],
    data: TrainingData,
    config: TrainConfig,
    time: budget.Budget,
    device: torch.device,
    file: Path,
) -> DistillationTargets:
    """The teacher answers each picture once. Its features go to the cache, so the next student waits for none.

    The answers are saved, so that a resumed run learns the very same.
    """
    compute = Compute(device, config.engine, config.precision)
    model_config, network, taught = teacher.config, teacher.network, data.taught
    require(
        2 * len(taught) * (len(data.classes) + COMPONENTS) <= MOST_BYTES,
        f"A teacher's answers for {len(taught):,} pictures pass {MOST_BYTES >> 30} GB; use fewer, as with --share.",
    )
    extractor = Extractor(
        model_config,
        network,
        compute,
        Reader(model_config.preprocessing, replace(config.part(DecodeOptions), cache_mb=0)),
        True,
    )
    costs = [_costs(*model, compute) for model in ((model_config, network), student)]
    time.check_pass(costs[0]["seconds"] * (len(taught) + len(data.val)) * extractor.new_share(taught), teacher.name)
    extractor.expect(len(taught) + len(data.val))

    width = network.head.linear.in_features
    count, sample = data.train.sample(FEATURE_BYTES // (4 * width) if teacher.needs_head else _SAMPLE, config.seed)
    table = FeatureTable.collect(track(extractor.rows(sample), "Teacher", count), count, width, data.labels)
    head = _head(teacher, table, data, config.balance)
    components = _principal_components(table.rows[:_SAMPLE])
    answer = LinearHead(np.vstack([head.weight, components.weight]), np.concatenate([head.bias, components.bias]))

    rows = (row for _, row in track(extractor.rows(taught.in_order()), "Teacher's answers", len(taught)))
    answers = torch.cat([torch.from_numpy(answer.logits(np.stack(part))).half() for part in batched(rows, 1024)])
    scores = data.labels.metrics()
    for part in batched(extractor.rows(data.val.in_order()), 1024):
        examples, features = zip(*part, strict=True)
        scores.add(model_config.task.probabilities(head.logits(np.stack(features))), data.labels.encode(examples))
    say(f"The teacher, {teacher.name}: validation {scores.score(False):.1%}")

    epoch = len(taught) * (costs[0]["seconds"] + budget.STEP_COST * costs[1]["seconds"])
    same_view = time.left >= _SAME_VIEW_EPOCHS * epoch if time.seconds else compute.device.type != "cpu"
    if same_view:
        say("The teacher will see each augmented view that the student sees.")
    summary = {"name": teacher.name, "score": scores.score(False), **costs[0], "student": costs[1]}
    summary |= {"model_labelled": len(data.unlabelled), "same_view": same_view}
    kept = (model_config, {key: value.cpu() for key, value in network.state_dict().items()}) if same_view else None
    weight, bias = (torch.from_numpy(part).float() for part in (answer.weight, answer.bias))
    (lesson := DistillationTargets(answers, weight, bias, summary, kept)).write(file)
    return lesson


def _held_out(data: TrainingData) -> Sequence[Example]:
    return [*data.val.in_order(), *(data.test.in_order() if data.test else ())]


def _costs(model_config: ModelConfig, network: Network, compute: Compute) -> dict[str, Any]:
    return {
        "size": list(model_config.spec.size),
        "parameters": parameters(network.trunk, network.head),
        "seconds": model_config.program(network).seconds(compute.device),
    }


def _head(teacher: Teacher, table: FeatureTable, data: TrainingData, balance: bool) -> LinearHead:
    """The teacher's calibrated logits, in the order of the student's classes."""
    if teacher.needs_head:
        return cross_validate(Blend(data.labels, views_of(teacher.network), balance), table).fit(table)
    own = LinearHead.of(teacher.network.head.linear).scaled(1 / teacher.config.calibration.temperature)
    numbers = {name: number for number, name in enumerate(teacher.config.classes)}
    order = [numbers[name] for name in data.classes]
    return LinearHead(own.weight[order], own.bias[order])


def _principal_components(rows: np.ndarray) -> LinearHead:
    """Of the standardised features, scaled so that the components' mean square is 1."""
    from sklearn.utils.extmath import randomized_svd

    mean, deviation = rows.mean(0), rows.std(0)
    deviation += 0.01 * deviation.mean() + 1e-12  # a feature that hardly varies must not be magnified
    _, lengths, directions = randomized_svd((rows - mean) / deviation, min(COMPONENTS, *rows.shape), random_state=0)
    weight = directions / deviation / max(float(np.sqrt(np.mean(lengths**2) / len(rows))), 1e-6)
    return LinearHead(weight, -weight @ mean)
