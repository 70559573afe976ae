"""The phases of a run. Each takes the network as the one before left it, and hands back a candidate or None."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from sightsmith.classifier.storage import read_model
from sightsmith.console import clock, say
from sightsmith.engines.program import Program
from sightsmith.engines.runner import Runner
from sightsmith.evaluation.calibration import best_scale
from sightsmith.features.extractor import Extractor
from sightsmith.networks.halves import Back, Front
from sightsmith.networks.network import Network
from sightsmith.training import budget
from sightsmith.training.context import Context
from sightsmith.training.distillation import Distillation, LessonLoader, Student
from sightsmith.training.head_phase import head_candidate
from sightsmith.training.loader import ActivationLoader, Loader
from sightsmith.training.objective import Objective
from sightsmith.training.plan import Batching
from sightsmith.training.predictions import FeatureRows, measure_references, predict_validation
from sightsmith.training.recipes import Recipe
from sightsmith.training.state import Candidate, State
from sightsmith.training.step import TrainStep
from sightsmith.training.trainer import RefitTrainer, Trainer

_LAST_STAGES_RATE = 3.0  # times the recipe's learning rate, which is set for the whole network
_REFIT_RATE = 0.5  # of the learning rate of the phase before


def fit_head(context: Context, state: State) -> Candidate | None:
    """Fit a linear head on the frozen network's features. The main process does this alone."""
    candidate = context.job.group.on_main(lambda: head_candidate(context))
    state.best, context.plan = context.job.group.broadcast((candidate and candidate.score, context.plan))
    if context.plan.tune == "staged":
        _plan_tuning(context)
    return candidate


def tune_last_stages(context: Context, state: State) -> Candidate | None:
    """Train the last stages on stored outputs of the frozen ones."""
    network, card, cut, recipe = context.network, context.plan.model, context.plan.cut, context.plan.recipe
    assert cut and recipe
    say(f"Training the stages from {cut.stage} on, with {cut.views} stored views of each picture.")
    recipe = replace(recipe, lr=recipe.lr * _LAST_STAGES_RATE, layer_decay=min(recipe.layer_decay, cut.layer_decay))
    back, data = Back(network, cut.stage, card.spec.size), context.data
    front = Runner(Program(Front(network, cut.stage).eval(), card.spec, card.preprocessing), context.compute)
    # The plain view, where it is stored, also gives the final model's features without another pass.
    views = [None, *range(1, cut.views)] if context.plan.refit else list(range(cut.views))
    loader = ActivationLoader(**vars(_loader(context)), front=front, views=views, seed=context.job.config.seed)
    length = _length(context, budget.LAST_EPOCHS if cut.then_all else budget.MOST_EPOCHS, cut.share)
    trainer = Trainer(context, state, _train_step(context, back, recipe), loader, length)  # restores any checkpoint
    if not state.done:
        loader.store([(data.train, views), (data.val, [None])], recipe.augmentation)
    best = trainer.fit()
    if best and context.plan.refit and not cut.then_all and not state.stopped:
        return _refit(context, state, best, back, recipe, loader)
    return best


def tune_all(context: Context, state: State) -> Candidate | None:
    """Train the whole network, from scratch or from its weights."""
    recipe, loader = context.plan.recipe, _loader(context)
    assert recipe
    length = _length(context, recipe.epochs or (budget.MOST_EPOCHS if context.plan.refit else None), 1.0)
    best = Trainer(context, state, _train_step(context, context.network, recipe), loader, length).fit()
    if best and context.plan.refit and not state.stopped:
        return _refit(context, state, best, context.network, recipe, loader)
    return best


PHASES: dict[str, Callable[[Context, State], Candidate | None]] = {
    "head": fit_head,
    "last": tune_last_stages,
    "all": tune_all,
}


def run_phases(context: Context, state: State) -> Candidate | None:
    """Run the phases that are left. Returns the best candidate, unless that dates from before a resumption."""
    candidates: list[Candidate] = []
    for name in list(PHASES)[list(PHASES).index(state.phase) :]:
        if name in context.plan.phases and not state.stopped:
            state.enter(name)
            candidates += filter(None, [PHASES[name](context, state)])
    first, best = (candidates[0], candidates[-1]) if candidates else (None, None)
    if (
        first
        and best
        and first.held_out
        and best.held_out
        and best is not first
        and _fair_loss(context, first) < _fair_loss(context, best)
    ):
        say("The head is the model: fine-tuning scored higher only by chance, as its validation loss is no lower.")
        return first
    return best


def saved_candidate(context: Context, state: State) -> Candidate:
    """The best model from before a resumption. A head is fitted again, to get its held-out predictions."""
    assert state.best
    _, network = read_model(context.job.run.folder)
    if state.best.weights == "head":
        return head_candidate(replace(context, network=network))
    return Candidate(state.best, network.state_dict())


def _refit(
    context: Context, state: State, best: Candidate, network: Network, recipe: Recipe, loader: Loader
) -> Candidate:
    """Keep the best epoch's held-out predictions, then train it a little more, on the validation pictures too."""
    data, batching, whole = context.data, context.plan.batching, context.data.whole
    assert batching
    context.network.load_state_dict(best.weights)
    held_out = predict_validation(context, _feature_rows(context, network, loader))
    best = replace(best, held_out=replace(held_out, validation=list(held_out.validation)))
    if whole is None or context.job.config.max_error:  # an error target is to hold for the very weights delivered
        return best
    say("Training on the validation pictures too.")
    if isinstance(loader, ActivationLoader):
        loader.store([(whole, loader.views)], recipe.augmentation)
    plan = replace(context.plan, batching=Batching.of(recipe, len(whole), batching.processes))
    refitting = replace(context, plan=plan, data=replace(data, train=whole))
    share = plan.cut.share if plan.cut and network is not context.network else 1.0
    length = _length(refitting, max(1, round((best.score.epoch - state.earlier_epochs) / 3)), share, last=True)
    step = _train_step(refitting, network, replace(recipe, lr=recipe.lr * _REFIT_RATE))
    RefitTrainer(refitting, State(earlier_epochs=len(state.history), best=state.best), step, loader, length).fit()
    references, _ = measure_references(refitting, _feature_rows(context, network, loader))
    weights = {key: value.to("cpu", copy=True) for key, value in context.network.state_dict().items()}
    assert best.held_out
    return Candidate(best.score, weights, replace(best.held_out, references=references), True, best.weights)


def _fair_loss(context: Context, candidate: Candidate) -> float:
    """The validation log loss at the best temperature. It is far less noisy than the accuracy of a best epoch."""
    assert candidate.held_out
    rows, labels = list(candidate.held_out.validation), context.data.labels
    logits, targets = np.stack([row.logits for row in rows]), labels.encode([row.example for row in rows])
    return labels.task.log_loss(logits * best_scale(labels.task, logits, targets), targets)


def _feature_rows(context: Context, network: Network, loader: Loader) -> FeatureRows:
    if isinstance(loader, ActivationLoader):
        return partial(loader.features, network)
    return Extractor(context.plan.model, network, context.compute, context.reader, on_disk=False).rows


def _plan_tuning(context: Context) -> None:
    """Choose what follows the head, in the time that it has left."""
    network, data, card, left = context.network, context.data, context.plan.model, context.job.budget.left
    pictures, costs = len(data.train) + len(data.val), budget.stage_seconds(network, card.spec.size)
    forward = sum(costs.values()) or context.forward_seconds
    seconds = (
        left - budget.closing_seconds(len(data.classes)) - forward * (len(data.test or ()) + budget.REPORT_PICTURES)
    )
    seconds *= 1 - budget.REFIT_SHARE
    if costs and (cut := budget.choose_cut(network, card.spec.size, costs, pictures, seconds)):
        context.amend_plan(cut=cut, refit=True)
    elif budget.STEP_COST * forward * pictures <= seconds - 2 * forward * data.reference_pictures:
        context.amend_plan(tune="all", refit=True)
    else:
        say(f"The head is the model: the {clock(max(0, left))} left are too little to train further.")
        context.amend_plan(tune="head", recipe=None, batching=None)


def _train_step(context: Context, network: Network, recipe: Recipe) -> TrainStep:
    job, data = context.job, context.data
    counts = data.train.class_counts()
    objective = Objective(
        recipe, data.labels.task, [counts[c] for c in data.classes], job.group.device, job.inputs.loss
    )
    if lesson := context.lesson:
        objective = Distillation(objective, lesson, data, context.reader.preprocessing, context.plan.precision)
        network = Student(network, len(lesson.bias) - len(data.classes))
    return TrainStep(network, objective, job.config, context.plan.precision, job.group)


def _loader(context: Context) -> Loader:
    group = context.job.group
    loader = Loader(context.reader, context.data.labels, group.device, group.share, context.job.config.batch_size)
    return LessonLoader.of(loader, context.lesson, context.data) if context.lesson else loader


def _length(context: Context, epochs: int | None, share: float, last: bool = False) -> budget.PhaseLength:
    """`share` is the part of the network that a step runs. `last` says that no refitting is to follow."""
    recipe, batching, data, refit = context.plan.recipe, context.plan.batching, context.data, context.plan.refit
    assert recipe and batching
    # Counted in passes through the part that trains. The closing ones are made by one process.
    calibrating = (data.reference_pictures + len(data.val)) / (1 if refit else share)
    closing = calibrating + (len(data.test or ()) + budget.REPORT_PICTURES) / share
    scored = len(data.val) * (2 if recipe.average_decay else 1) + closing * batching.processes
    steps = recipe.steps or (epochs * batching.steps_per_epoch if epochs else None)
    time_share = 1 - budget.REFIT_SHARE if refit and data.whole and not (last or context.job.config.max_error) else 1.0
    return budget.PhaseLength(
        steps, context.job.budget, budget.SCORING_COST * scored / batching.total_batch, time_share
    )
