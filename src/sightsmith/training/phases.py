"""The phases of a run. Each takes the network as the one before left it, and hands back a candidate or None."""

from collections.abc import Callable
from dataclasses import replace
from itertools import islice

import numpy as np

from sightsmith.classifier.novelty import NEIGHBOUR, directions, novelty
from sightsmith.classifier.storage import read_model, write_model
from sightsmith.console import clock, say, track
from sightsmith.data.parallel import batched
from sightsmith.engines.program import Program
from sightsmith.engines.runner import Runner
from sightsmith.evaluation.held_out import HeldOut, HeldOutRow
from sightsmith.features.cross_validation import choose_strength
from sightsmith.features.extractor import Extractor
from sightsmith.features.head import HeadFitter, LinearHead
from sightsmith.files import write_json
from sightsmith.networks.halves import Back, Front
from sightsmith.networks.network import Network
from sightsmith.training import budget
from sightsmith.training.context import Context
from sightsmith.training.loader import ActivationLoader, Loader
from sightsmith.training.objective import Objective
from sightsmith.training.recipes import Recipe
from sightsmith.training.state import Candidate, Score, State
from sightsmith.training.step import TrainStep
from sightsmith.training.trainer import Trainer, validation_record

REFERENCE_BYTES = 32 * 2**20
_LAST_STAGES_RATE = 3.0  # times the recipe's learning rate, which is set for the whole network
# At full size, the head's weights magnify every change in the features, and fine-tuning ends worse than it began.
_TUNING_SCALE = 0.1


def fit_head(context: Context, state: State) -> Candidate | None:
    """Fit a linear head on the frozen network's features. The main process does this alone."""
    candidate = context.job.group.on_main(lambda: _fit_head(context))
    state.best = context.job.group.broadcast(candidate and candidate.score)
    if context.plan.tune == "staged":
        _plan_tuning(context)
    return candidate


def tune_last_stages(context: Context, state: State) -> Candidate | None:
    """Train the last stages on stored outputs of the frozen ones."""
    network, card, cut, recipe = context.network, context.plan.model, context.plan.cut, context.plan.recipe
    assert cut and recipe
    say(f"Training the stages from {cut.stage} on, with {cut.views} stored views of each picture.")
    step = _train_step(
        context, Back(network, cut.stage, card.spec.size), replace(recipe, lr=recipe.lr * _LAST_STAGES_RATE)
    )
    front = Runner(Program(Front(network, cut.stage).eval(), card.spec, card.preprocessing), context.compute)
    loader = ActivationLoader(**vars(_loader(context)), front=front, views=cut.views, seed=context.job.config.seed)
    trainer = Trainer(context, state, step, loader, _length(context, budget.LAST_EPOCHS * cut.then_all, cut.share))
    if not state.done:
        loader.store(context.data.train, context.data.val, recipe.augmentation)
    return trainer.fit()


def tune_all(context: Context, state: State) -> Candidate | None:
    """Train the whole network, from scratch or from its weights."""
    recipe = context.plan.recipe
    assert recipe
    step = _train_step(context, context.network, recipe)
    return Trainer(context, state, step, _loader(context), _length(context, recipe.epochs, 1.0)).fit()


PHASES: dict[str, Callable[[Context, State], Candidate | None]] = {
    "head": fit_head,
    "last": tune_last_stages,
    "all": tune_all,
}


def run_phases(context: Context, state: State) -> Candidate | None:
    """Run the phases that are left. Returns the best candidate, unless that dates from before a resumption."""
    best = None
    for name in list(PHASES)[list(PHASES).index(state.phase) :]:
        if name in context.plan.phases and not state.stopped:
            state.enter(name)
            best = PHASES[name](context, state) or best
    return best


def saved_candidate(context: Context, state: State) -> Candidate:
    """The best model from before a resumption. A head is fitted again, to get its held-out predictions."""
    assert state.best
    _, network = read_model(context.job.run.folder)
    if state.best.weights == "head":
        return _fit_head(replace(context, network=network))
    return Candidate(state.best, network.state_dict())


def predict_validation(context: Context, extractor: Extractor, head: LinearHead) -> HeldOut:
    """Choose the reference pictures for novelty, and stream the head's answers on the validation pictures."""
    data, network = context.data, context.network
    width = network.trunk.widths[network.head.taps[-1]]
    most = REFERENCE_BYTES // (4 * width)
    count, sample = data.train.sample(min(data.reference_pictures, most), context.job.config.seed)
    extractor.expect((count := min(count, most)) + len(data.val))
    features = [row for _, row in track(extractor.rows(islice(sample, count)), "References", count)]
    references = directions(np.stack(features), width)

    def answers(chunk: list) -> list[HeldOutRow]:
        examples, rows = zip(*chunk, strict=True)
        return list(map(HeldOutRow, examples, head.logits(np.stack(rows)), novelty(np.stack(rows), references)))

    stream = track(extractor.rows(data.val.shuffled("calibration")), "Calibrating", len(data.val))
    return HeldOut(references, (row for chunk in batched(stream, 256) for row in answers(chunk)))


def _fit_head(context: Context) -> Candidate:
    plan, data, linear, extractor = context.plan, context.data, context.network.head.linear, context.frozen_features
    extractor.expect(pictures := len(data.train) + len(data.val))
    train, val = (extractor.table(p, data.labels, linear.in_features, plan.config.seed) for p in (data.train, data.val))
    if extractor.on_disk and extractor.computed < pictures:
        say(f"Features: {extractor.computed:,} pictures were new; the others were known.")
    fitter = HeadFitter(data.labels, plan.recipe.balance if plan.recipe else plan.config.balance)
    strength, crossed = choose_strength(fitter, train)
    head = fitter.head(train, strength)
    metrics = head.metrics(val, data.labels)
    score = Score.of(metrics, 0, "head", fitter.balanced)
    say(f"Head on frozen features (L2 penalty {strength:g}): validation {score.value:.1%}")

    (fitter.head(train + val, strength) if data.own_split else head).copy_to(linear)
    weights = {key: value.to("cpu", copy=True) for key, value in context.network.state_dict().items()}
    write_model(context.job.run.folder, plan.model, weights)
    write_json(context.job.run.metrics, validation_record(score, metrics.to_json()))
    context.amend_plan(head_strength=strength)

    held_out = predict_validation(context, extractor, head)
    held_out = replace(held_out, validation=list(held_out.validation), crossed=(crossed.rows, crossed.labels))
    if len(held_out.references) > NEIGHBOUR and not plan.from_run:
        held_out = replace(held_out, reference_novelties=novelty(held_out.references, held_out.references, skip=1))
    # Fine-tuning is scored on the validation pictures, so it starts from the head that has not seen them.
    LinearHead(head.weight * _TUNING_SCALE, head.bias * _TUNING_SCALE).copy_to(linear)
    return Candidate(score, weights, held_out)


def _plan_tuning(context: Context) -> None:
    """Choose what follows the head, in the time that it has left."""
    network, data, card, left = context.network, context.data, context.plan.model, context.job.budget.left
    pictures, costs = len(data.train) + len(data.val), budget.stage_seconds(network, card.spec.size)
    forward = sum(costs.values()) or budget.forward_seconds(card.program(network), context.compute)
    seconds = left - budget.CLOSING_SECONDS - forward * data.closing_pictures
    if costs and (cut := budget.choose_cut(network, card.spec.size, costs, pictures, seconds)):
        context.amend_plan(cut=cut)
    elif budget.STEP_COST * forward * pictures <= seconds:
        context.amend_plan(tune="all")
    else:
        say(f"The head is the model: the {clock(max(0, left))} left are too little to train further.")
        context.amend_plan(tune="head", recipe=None, batching=None)


def _train_step(context: Context, network: Network, recipe: Recipe) -> TrainStep:
    job, data = context.job, context.data
    counts = data.train.class_counts()
    objective = Objective(
        recipe, data.labels.task, [counts[c] for c in data.classes], job.group.device, job.inputs.loss
    )
    return TrainStep(network, objective, job.config, context.plan.precision, job.group)


def _loader(context: Context) -> Loader:
    group = context.job.group
    return Loader(context.reader, context.data.labels, group.device, group.share, context.job.config.batch_size)


def _length(context: Context, epochs: int | None, share: float) -> budget.PhaseLength:
    """`share` is the part of the network that a step runs; the closing passes run all of it, on one process."""
    recipe, batching, data = context.plan.recipe, context.plan.batching, context.data
    assert recipe and batching
    scored = len(data.val) * (2 if recipe.average_decay else 1) + data.closing_pictures * batching.processes / share
    steps = recipe.steps or (epochs * batching.steps_per_epoch if epochs else None)
    return budget.PhaseLength(steps, context.job.budget, budget.SCORING_COST * scored / batching.total_batch)
