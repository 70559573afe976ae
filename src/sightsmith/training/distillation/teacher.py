"""Choosing a teacher, and computing the distillation targets from it.

A teacher is an earlier run or, with `--teacher auto`, a pretrained backbone under a new linear head. It must not have
learnt the student's validation pictures, or it would pass their labels on and flatter the student's score. For the
same reason, unlabelled pictures that belong with held-out ones are left out.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from sightsmith.datasets.examples import Example
from sightsmith.datasets.layout import Layout
from sightsmith.datasets.reader import DecodeOptions, Reader, commonest_skip_reason
from sightsmith.datasets.sources.pictures import ListedPictures, Pictures
from sightsmith.datasets.training_data import TrainingData
from sightsmith.features.backbone import choose_backbone
from sightsmith.features.blend import Blend
from sightsmith.features.cross_validation import cross_validate
from sightsmith.features.extractor import Extractor
from sightsmith.features.frozen import build_frozen_model
from sightsmith.features.head import LinearHead, feature_sets_of
from sightsmith.features.table import MAX_FEATURE_BYTES, FeatureTable
from sightsmith.images.options import FramingOptions
from sightsmith.images.region import WHOLE_PICTURE
from sightsmith.model.config import ModelConfig
from sightsmith.model.engines.runner import Compute
from sightsmith.networks.cost import count_parameters
from sightsmith.networks.network import Network
from sightsmith.networks.options import NetworkOptions
from sightsmith.runs.folder import find_run_folder
from sightsmith.runs.seen import NO_ROLE, TRAINED_HEAD, TRAINED_NETWORK, VALIDATED_MODEL, SeenPictures
from sightsmith.runs.stored_model import read_model
from sightsmith.support.console import say, track, warn
from sightsmith.support.errors import SightsmithError, require, short_list
from sightsmith.support.parallel import batched
from sightsmith.training.budget import STEP_COST, Budget, backbone_limit
from sightsmith.training.config import TrainConfig
from sightsmith.training.distillation.targets import DistillationTargets, TeacherSnapshot

_COMPONENTS = 64  # The student predicts this many principal components of the teacher's features.
_COMPONENT_SAMPLE = 4096  # The components are found from at most this many pictures.
_MAX_OUTPUT_BYTES = 4 * 2**30  # the most memory that the teacher's outputs may take
_CHUNK_ROWS = 1024  # This many pictures' features are turned into outputs at a time.
_SAME_VIEW_EPOCHS = 60  # The teacher runs in every step only if the budget then still allows this many epochs.


@dataclass(frozen=True)
class Teacher:
    """A model to distil into the student."""

    name: str
    config: ModelConfig
    network: Network
    seen: SeenPictures | None  # the pictures that made it, if there is a record of them
    needs_head: bool  # whether a new head is to be fitted for it, on the student's training pictures

    @property
    def inherited_pictures(self) -> SeenPictures | None:
        """The pictures that reach the student through the teacher. A head that is replaced passes on no learning."""
        if self.seen is not None and self.needs_head:
            return self.seen.without_head()
        return self.seen


def choose_teacher(
    name: str | None, layout: Layout, unlabelled_count: int, budget: Budget, device: torch.device, reader: Reader
) -> Teacher | None:
    """Return the teacher that `--teacher` names, which is "auto" or a run's folder, or None if it was not given.

    `reader` is the student's. The teacher must see the same part of each picture.
    """
    if name is None:
        return None
    if name == "auto":
        return _pretrained_teacher(layout, unlabelled_count, budget, device, reader)

    folder = find_run_folder(name)
    if folder is None:
        raise SightsmithError(f"--teacher takes auto or a folder made by train, and {name} holds no model.")
    model_config, network = read_model(folder)
    preprocessing = model_config.preprocessing
    require(preprocessing.tile is None, f"{name} sees pictures in tiles, which a student cannot; give another teacher.")
    require(
        preprocessing.region == reader.preprocessing.region,
        f"The student must see what its teacher sees; give --region {preprocessing.region or WHOLE_PICTURE}.",
    )
    teacher = Teacher(folder.resolve().name, model_config, network, SeenPictures.from_run(folder), needs_head=False)
    require(
        teacher.config.task == layout.task,
        f"Only one of {teacher.name} and the data has several labels to a picture; give a teacher of the data's kind.",
    )
    return teacher


def _pretrained_teacher(
    layout: Layout, unlabelled_count: int, budget: Budget, device: torch.device, reader: Reader
) -> Teacher:
    """Return the best backbone that can go through every picture in half of the budget, with its head unfitted."""
    train = layout.splits["train"]
    classes = sorted(train.class_counts())
    labelled_count = sum(len(pictures) for split, pictures in layout.splits.items() if split != "test")
    if budget.seconds is not None:
        budget = replace(budget, seconds=budget.seconds / 2)
    limit = backbone_limit(budget, device, labelled_count + unlabelled_count, len(classes), every_picture=True)

    say("Choosing the teacher.")
    framing = FramingOptions(region=reader.preprocessing.region)
    backbone = choose_backbone(NetworkOptions(), train, reader.decoding.max_pixels, limit, framing=framing)
    model_config, network = build_frozen_model(backbone, classes)
    return Teacher(backbone.name, replace(model_config, task=layout.task), network, seen=None, needs_head=True)


def vet_teacher(teacher: Teacher, data: TrainingData, reader: Reader) -> Teacher:
    """Check the teacher against the split pictures, and return it as it may be used with them.

    A head that has learnt held-out pictures is to be fitted again. A network that has learnt validation pictures
    cannot unlearn them, and is refused.
    """
    if teacher.needs_head:  # A class may have gone since the head was made, if none of its pictures can be read.
        teacher.network.use_transfer_head(teacher.config.taps or (), len(data.classes))
        return replace(teacher, config=replace(teacher.config, classes=data.classes))

    unshared_classes = sorted(set(teacher.config.classes) ^ set(data.classes))
    require(
        not unshared_classes,
        f"The teacher {teacher.name} and the data do not share the classes {short_list(unshared_classes)}; "
        "give a teacher trained on the same classes, or --teacher auto.",
    )
    if teacher.seen is None:
        warn(f"There is no record of whether the teacher {teacher.name} has learnt the validation pictures.")
        return teacher

    roles = teacher.seen.overlap(_held_out_examples(data), reader).roles
    learnt_count = int((roles[: len(data.val)] == TRAINED_NETWORK).sum())
    require(
        not learnt_count,
        f"The teacher {teacher.name} has learnt {learnt_count:,} of the validation pictures, which would flatter the "
        "student; give other pictures with --val, or use --teacher auto.",
    )
    if (roles == TRAINED_HEAD).any():
        say(f"The head of {teacher.name} has learnt held-out pictures, so it is fitted again on the training pictures.")
        return replace(teacher, needs_head=True)
    return teacher


def with_unlabelled(data: TrainingData, examples: list[Example], reader: Reader) -> TrainingData:
    """Return the data with those unlabelled pictures that can be read and are new to it.

    A picture is not new if it is a copy of a labelled one, or if it is in the group of a held-out one.
    """
    if not examples:
        return data
    readable = ListedPictures("--unlabelled", examples).keep_readable(reader)
    require(readable, f"No picture in --unlabelled can be read{commonest_skip_reason(reader.skipped)}; give others.")

    # Sharing a group with a training picture does no harm, so those pictures' groups are left out of the comparison.
    ungrouped_train = [replace(example, group="", subject="") for example in data.train.in_order()]
    labelled = SeenPictures.from_examples(
        ungrouped_train, _held_out_examples(data), None, VALIDATED_MODEL
    )  # Any role but NO_ROLE would do.
    roles = labelled.overlap(readable.examples, reader).roles
    unlabelled = [example for example, role in zip(readable.examples, roles, strict=True) if role == NO_ROLE]
    require(
        unlabelled, "Every picture in --unlabelled is a copy of a labelled one, or in a held-out group; give others."
    )

    say(f"{len(unlabelled):,} unlabelled pictures will be model-labelled by the teacher.")
    if dropped_count := len(readable) - len(unlabelled):
        say(f"{dropped_count:,} more are left out, as copies of labelled pictures or members of held-out groups.")
    return replace(data, unlabelled=unlabelled, fingerprints=data.fingerprints | {"unlabelled": readable.fingerprint()})


def _held_out_examples(data: TrainingData) -> Sequence[Example]:
    """Return the validation pictures, followed by any test pictures."""
    examples = list(data.val.in_order())
    if data.test:
        examples.extend(data.test.in_order())
    return examples


def compute_distillation_targets(
    teacher: Teacher,
    student: tuple[ModelConfig, Network],
    data: TrainingData,
    config: TrainConfig,
    budget: Budget,
    device: torch.device,
    file: Path,
) -> DistillationTargets:
    """Run the teacher once over the pictures, and return the distillation targets.

    They are saved to `file`, so that a resumed run learns from the very same ones. The teacher's features go to the
    cache, so that the next student need not wait for them.
    """
    pictures = data.epoch_pictures  # the training pictures, and then the unlabelled ones
    _check_output_size(len(pictures), len(data.classes))
    extractor = _make_extractor(teacher, config, device)

    teacher_costs = _measure_costs(teacher.config, teacher.network, device)
    student_costs = _measure_costs(*student, device)
    picture_count = len(pictures) + len(data.val)
    budget.check_pass(teacher_costs["seconds"] * picture_count * extractor.uncached_share(pictures), teacher.name)
    extractor.expect(picture_count)

    head, output_layer = _fit_output_layer(teacher, extractor, data, config)
    outputs = _compute_outputs(output_layer, extractor, pictures)
    score = _validation_score(teacher, head, extractor, data)
    say(f"The teacher, {teacher.name}: validation {score:.1%}")

    epoch_seconds = len(pictures) * (teacher_costs["seconds"] + STEP_COST * student_costs["seconds"])
    snapshot = _snapshot_if_affordable(teacher, epoch_seconds, budget, device)
    summary = {
        "name": teacher.name,
        "score": score,
        **teacher_costs,
        "student": student_costs,
        "model_labelled": len(data.unlabelled),
        "same_view": snapshot is not None,
    }
    weight = torch.from_numpy(output_layer.weight).float()
    bias = torch.from_numpy(output_layer.bias).float()
    targets = DistillationTargets(outputs, weight, bias, summary, snapshot)
    targets.write(file)
    return targets


def _check_output_size(pictures: int, classes: int) -> None:
    """Refuse so many pictures that the teacher's outputs would not fit in memory."""
    output_bytes = pictures * (classes + _COMPONENTS) * torch.float16.itemsize
    require(
        output_bytes <= _MAX_OUTPUT_BYTES,
        f"A teacher's answers for {pictures:,} pictures pass {_MAX_OUTPUT_BYTES >> 30} GB; use fewer, as with --share.",
    )


def _make_extractor(teacher: Teacher, config: TrainConfig, device: torch.device) -> Extractor:
    """Return an extractor of the teacher's features, which caches them on disk and keeps no decoded pictures."""
    compute = Compute(device, config.engine, config.precision)
    reader = Reader(teacher.config.preprocessing, replace(config.subset(DecodeOptions), cache_mb=0))
    return Extractor(teacher.config, teacher.network, compute, reader, on_disk=True)


def _measure_costs(model_config: ModelConfig, network: Network, device: torch.device) -> dict[str, Any]:
    """Return a model's input size, number of parameters and seconds for a picture, as metrics.json has them."""
    return {
        "size": list(model_config.spec.size),
        "parameters": count_parameters(network.trunk, network.head),
        "seconds": model_config.program(network).seconds_per_picture(device),
    }


def _fit_output_layer(
    teacher: Teacher, extractor: Extractor, data: TrainingData, config: TrainConfig
) -> tuple[LinearHead, LinearHead]:
    """Return the teacher's calibrated head, and a wider layer that gives the principal components after the logits."""
    width = teacher.network.head.linear.in_features
    max_rows = MAX_FEATURE_BYTES // (width * torch.float32.itemsize) if teacher.needs_head else _COMPONENT_SAMPLE
    count, sample = data.train.sample(max_rows, config.seed)
    rows = track(extractor.extract(sample), "Computing the teacher's features", count)
    table = FeatureTable.collect(rows, count, width, data.encoder)

    if teacher.needs_head:
        blend = Blend(data.encoder, feature_sets_of(teacher.network), config.balance)
        head = cross_validate(blend, table).fit(table)
    else:
        head = _existing_head(teacher, data.classes)

    components = _principal_components(table.rows[:_COMPONENT_SAMPLE])
    weight = np.vstack([head.weight, components.weight])
    bias = np.concatenate([head.bias, components.bias])
    return head, LinearHead(weight, bias)


def _existing_head(teacher: Teacher, classes: Sequence[str]) -> LinearHead:
    """Return the teacher's own head, divided by its temperature, with its rows in the order of `classes`."""
    head = LinearHead.from_linear(teacher.network.head.linear).scaled(1 / teacher.config.calibration.temperature)
    row_by_class = {name: row for row, name in enumerate(teacher.config.classes)}
    order = [row_by_class[name] for name in classes]
    return LinearHead(head.weight[order], head.bias[order])


def _principal_components(features: np.ndarray) -> LinearHead:
    """Return the linear map from features to the principal components of their standardised values.

    The components are scaled together, so that their mean square is 1.
    """
    from sklearn.utils.extmath import randomized_svd  # It is slow to import, and most runs have no teacher.

    mean = features.mean(0)
    deviation = features.std(0)
    deviation += 0.01 * deviation.mean() + 1e-12  # A feature that hardly varies must not be magnified.

    count = min(_COMPONENTS, *features.shape)
    _, singular_values, directions = randomized_svd((features - mean) / deviation, count, random_state=0)
    root_mean_square = float(np.sqrt(np.mean(singular_values**2) / len(features)))
    weight = directions / deviation / max(root_mean_square, 1e-6)
    return LinearHead(weight, -weight @ mean)


def _compute_outputs(output_layer: LinearHead, extractor: Extractor, pictures: Pictures) -> torch.Tensor:
    """Return the teacher's outputs, in half precision, with a row for each picture."""
    pairs = track(extractor.extract(pictures.in_order()), "Teacher's answers", len(pictures))
    chunks = []
    for chunk in batched(pairs, _CHUNK_ROWS):
        features = np.stack([row for _, row in chunk])
        chunks.append(torch.from_numpy(output_layer.logits(features)).half())
    return torch.cat(chunks)


def _validation_score(teacher: Teacher, head: LinearHead, extractor: Extractor, data: TrainingData) -> float:
    """Return the task's main score for the teacher, on the student's validation pictures."""
    metrics = data.encoder.metrics()
    for chunk in batched(extractor.extract(data.val.in_order()), _CHUNK_ROWS):
        examples, features = zip(*chunk, strict=True)
        probabilities = teacher.config.task.deciding.outputs(head.logits(np.stack(features)))
        metrics.add(probabilities, data.encoder.encode(examples))
    return metrics.score(False)


def _snapshot_if_affordable(
    teacher: Teacher, epoch_seconds: float, budget: Budget, device: torch.device
) -> TeacherSnapshot | None:
    """Return a snapshot of the teacher if there is time to run it in every step, and otherwise None.

    `epoch_seconds` is what an epoch would then take. Without a budget, any accelerator is taken to have the time.
    """
    is_affordable = budget.left >= _SAME_VIEW_EPOCHS * epoch_seconds if budget.seconds else device.type != "cpu"
    if not is_affordable:
        return None
    say("The teacher will see each augmented view that the student sees.")
    weights = {key: value.cpu() for key, value in teacher.network.state_dict().items()}
    return TeacherSnapshot(teacher.config, weights)
