"""Training the whole network, from pretrained weights or from scratch. `loop/trainer.py` has the loop itself."""

import math
from dataclasses import replace

from torch import Tensor

from sightsmith.datasets.sources.pictures import ProcessShare
from sightsmith.model.engines.out_of_memory import explaining_out_of_memory
from sightsmith.support.console import say
from sightsmith.support.formatting import duration_text
from sightsmith.training.budget import (
    REPORT_PICTURES,
    SCORING_COST,
    START_UP_SECONDS,
    STEP_COST,
    ClosingWork,
    TrainingLength,
    closing_seconds,
    decoding_seconds,
    measure_training_seconds,
)
from sightsmith.training.candidate import Candidate, HeadFindings
from sightsmith.training.config import ProcessOptions
from sightsmith.training.distillation.objective import DistillationLoader, DistillationObjective, Student
from sightsmith.training.distributed.process_group import ProcessGroup
from sightsmith.training.fitters.base import FitCost, Fitter
from sightsmith.training.job import TrainJob
from sightsmith.training.loop import progressive_resizing
from sightsmith.training.loop.loader import Loader
from sightsmith.training.loop.objective import Objective
from sightsmith.training.loop.recipes import Recipe
from sightsmith.training.loop.step import TrainStep
from sightsmith.training.loop.trainer import Trainer
from sightsmith.training.plan import Batching, Tuning

# These bound the fine-tuning that only a time budget has asked for.
MIN_EPOCHS = 3  # Fewer epochs do not catch up with the head.
MAX_EPOCHS = 30  # More epochs overfit.
MIN_VALIDATION_GROUPS = 100  # Fewer independent pictures cannot show that an epoch beats the head.


class FineTuner(Fitter):
    """Trains every weight by the plan's recipe, unless the head on the frozen network is to be the model."""

    def fit(self, job: TrainJob, best: Candidate | None) -> Candidate | None:
        """Train to the end of the run, from its start or from its checkpoint."""
        tuning = job.record.tuning or _record_tuning(job, best)
        if tuning.recipe is None or job.state.done:
            return best
        remedy = f"train again with --overwrite and {_ways_to_save_memory(job)}"
        with explaining_out_of_memory(job.group.device, "a training step", remedy):
            step, loader = _step_and_loader(job, tuning.recipe)
            trainer = Trainer(
                step=step,
                loader=loader,
                length=_training_length(job, tuning.recipe),
                state=job.state,
                plan=job.plan,
                data=job.tuning_data,
                run=job.run,
                options=job.config,
                callbacks=job.inputs.callbacks,
                head_losses=tuning.head_losses,
            )
            return trainer.fit() or best

    def estimate(self, job: TrainJob, forward_seconds: float) -> FitCost:
        """Time a few steps as one of the run's processes would take them, and scale that to the whole run."""
        plan = job.plan
        if not (plan.recipe and plan.batching):
            return FitCost()
        device = job.group.device
        objective = Objective(plan.recipe, job.task, [1] * len(job.data.classes), device)
        options = ProcessOptions(checkpoint_activations=job.config.checkpoint_activations)
        with explaining_out_of_memory(device, "a training step", f"give {_ways_to_save_memory(job)}"):
            step = TrainStep(job.network, objective, options, plan.precision, ProcessGroup(device, ProcessShare()))
            picture_seconds = measure_training_seconds(step, plan.model.spec.size, max(2, plan.batching.batch_size))
        validation_per_step = forward_seconds * len(job.data.val) / plan.batching.steps_per_epoch
        seconds_per_step = picture_seconds * plan.batching.total_batch + validation_per_step

        steps = plan.batching.total_steps(plan.recipe) or math.inf
        speed_up = 1 if device.type == "cpu" else job.config.devices  # Processes on a CPU share its cores.
        spared_bytes = _spared_by_sharding(step, job.config.devices) if job.config.shard else 0
        return FitCost(steps * seconds_per_step / speed_up, spared_bytes=spared_bytes)


def _spared_by_sharding(step: TrainStep, processes: int) -> int:
    """Return the bytes that each process would not hold, if what this step holds for its weights were divided.

    That is the weights, their gradients, the optimiser's state and any average. The block that is running stays whole.
    """
    weights = list(step.network.parameters())
    tensors: list[Tensor] = [*weights]
    tensors += [weight for weight in weights if weight.requires_grad]  # These stand for their gradients.
    for state in step.optimizer.state.values():
        tensors += [value for value in state.values() if isinstance(value, Tensor)]
    if step.average:
        tensors += step.average.tensors.values()
    whole_bytes = sum(tensor.nbytes for tensor in tensors)
    block_bytes = max(
        (sum(weight.nbytes for weight in block.parameters()) for block in step.network.trunk.blocks()), default=0
    )
    return max(0, whole_bytes - whole_bytes // processes - 2 * block_bytes)


def _ways_to_save_memory(job: TrainJob) -> str:
    """Name the flags that would make a training step take less memory, apart from those that are given already.

    A step is not divided unasked, as a pass for inference is, since that would change what BatchNorm learns.
    """
    assert job.plan.batching
    batch_size = job.plan.batching.batch_size
    ways = []
    if batch_size > 2:  # BatchNorm needs two pictures.
        ways.append(f"--batch-size {(batch_size + 1) // 2}")
    if not job.config.checkpoint_activations:
        ways.append("--checkpoint-activations")
    if job.group.size > 1 and not job.config.shard:
        ways.append("--shard")
    return " or ".join(ways) or "a smaller --size or --model"


def _record_tuning(job: TrainJob, best: Candidate | None) -> Tuning:
    """Decide how the network is trained, and record that, so that a resumed run does the same."""
    head = best.head if best else None
    tuning = _choose_tuning(job, head) if head else Tuning(job.plan.recipe)
    # Only the main process has fitted the head, so the others take its decision and the score to beat.
    tuning, job.state.best = job.group.broadcast((tuning, best.validation if best else None))
    plan = job.plan
    if tuning.recipe and tuning.held_back:
        say(
            f"Fine-tuning leaves out {len(tuning.held_back):,} training pictures that look like near-copies of "
            "validation pictures. With --group-from or a group column, they stay on one side and none is left out."
        )
        pictures = job.data.without_training_pictures(tuning.held_back).epoch_pictures
        plan = replace(plan, batching=Batching.of(tuning.recipe, len(pictures), job.group.size))
    job.update_record(plan=plan, tuning=tuning)
    return tuning


def _choose_tuning(job: TrainJob, head: HeadFindings) -> Tuning:
    """Return the fine-tuning that follows a head. Under `--tune auto`, there is none unless it is worth the time."""
    head_alone = Tuning(None, head.blend, None, head.near_copies)
    recipe = job.plan.recipe
    if recipe is None:
        return head_alone
    if head.mirroring_matters and not job.config.flip:  # The user's own --flip overrules what the head has found.
        recipe = recipe.without_mirroring()
    tuning = replace(head_alone, recipe=recipe, held_back=tuple(head.held_back))
    if job.plan.tune == "all":
        return tuning

    data = job.data
    if len(data.val) < MIN_VALIDATION_GROUPS * data.group_size:
        say("There is no fine-tuning: too few pictures are held out to show that fine-tuning would do better.")
        return head_alone
    passes_per_epoch = STEP_COST * len(data.train) + len(data.val)
    forward_passes = MIN_EPOCHS * passes_per_epoch + data.final_pass_count + REPORT_PICTURES
    if forward_passes * head.forward_seconds > job.budget.left - closing_seconds(len(data.classes)):
        say(f"There is no fine-tuning: the {duration_text(max(0, job.budget.left))} left are too little for it.")
        return head_alone
    return replace(tuning, recipe=replace(recipe, epochs=MAX_EPOCHS), head_losses=head.losses)


def _step_and_loader(job: TrainJob, recipe: Recipe) -> tuple[TrainStep, Loader]:
    """Return the update step and the loader. A teacher changes the objective and the targets, and nothing else."""
    data = job.data
    group = job.group
    network = job.network
    counts = job.tuning_data.train.class_counts()
    objective = Objective(recipe, job.task, [counts[name] for name in data.classes], group.device, job.inputs.loss)
    loader = Loader(job.reader, data.encoder, group.device, group.share, job.config.batch_size)
    if targets := job.distillation_targets:
        objective = DistillationObjective(objective, targets, data, job.reader.preprocessing, job.plan.precision)
        network = Student(network, len(targets.bias) - len(data.classes))
        loader = DistillationLoader.of(loader, targets, data)
    return TrainStep(network, objective, job.config, job.plan.precision, group), loader


def _training_length(job: TrainJob, recipe: Recipe) -> TrainingLength:
    """Return the length of training, which under a time budget leaves room for the passes that follow it."""
    plan = job.plan
    data = job.data
    assert plan.batching
    validation_pictures = len(data.val) * (2 if recipe.average_decay else 1)
    final_pictures = data.final_pass_count + REPORT_PICTURES
    # One process makes the final passes alone, while a step and a validation are shared among them all.
    processes = plan.batching.processes
    scored_pictures = validation_pictures + final_pictures * processes

    # Scoring is at full size and in fp32, so it costs more steps if those are on small pictures or in half precision.
    step_speed = progressive_resizing.speed_up(plan.model.spec.size) if recipe.grow else 1.0
    if plan.precision != "fp32":
        step_speed *= 2

    other_seconds = START_UP_SECONDS + closing_seconds(len(data.classes))
    if job.budget.seconds:
        other_seconds += decoding_seconds(data.test, job.reader)
    closing = ClosingWork(
        steps=step_speed * SCORING_COST * scored_pictures / plan.batching.total_batch,
        validation_pictures=validation_pictures / processes,
        final_pictures=final_pictures,
        other_seconds=other_seconds,
    )
    return TrainingLength(plan.batching.total_steps(recipe), job.budget, closing)
