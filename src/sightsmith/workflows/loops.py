"""Setting up the training loop: once for the whole network, and before that for its last stages if so planned."""

from dataclasses import dataclass, replace
from typing import Any

from sightsmith.console import clock, say, track
from sightsmith.engines.hardware import pictures_per_pass
from sightsmith.engines.program import Features, Program
from sightsmith.engines.runner import Compute, Runner
from sightsmith.networks.halves import Back, Front
from sightsmith.networks.network import Network
from sightsmith.training.checkpoint import Position, read_checkpoint, restore
from sightsmith.training.feed import Feed
from sightsmith.training.learner import Learner
from sightsmith.training.loop import Loop
from sightsmith.training.pace import Pace
from sightsmith.training.plan import Plan
from sightsmith.training.recipe import Recipe
from sightsmith.training.run import Run
from sightsmith.training.staging import LAST_EPOCHS, RATE_FACTOR, Staging, affords_an_epoch, divide, stage_seconds
from sightsmith.training.stored_feed import StoredFeed
from sightsmith.training.team import Team
from sightsmith.workflows.budget import CLOSING_SECONDS, Budget, forward_seconds
from sightsmith.workflows.options import Options
from sightsmith.workflows.planning import Preparation

_SCORING_COST = 0.3  # of scoring a picture, as a share of training on one


def plan_stages(prepared: Preparation, compute: Compute, budget: Budget) -> Plan:
    """What follows the head, in the time that it has left."""
    plan, network, data = prepared.plan, prepared.network, prepared.data
    size, pictures = plan.model.spec.size, len(data.train) + len(data.val)
    costs = stage_seconds(network, size, pictures_per_pass(size, compute.device))
    program = Program(Features(network), plan.model.spec, plan.model.preprocessing)
    forward = sum(costs.values()) or forward_seconds(program, compute)
    seconds = budget.left - CLOSING_SECONDS - forward * data.closing_pictures
    if costs and (staging := divide(network, size, costs, pictures, seconds)):
        return replace(plan, staging=staging)
    if affords_an_epoch(forward, pictures, seconds):
        return replace(plan, tune="all")
    say(f"The head is the model: the {clock(max(0, budget.left))} left are too little to train further.")
    return replace(plan, tune="head", recipe=None, batching=None)


@dataclass(frozen=True)
class Loops:
    prepared: Preparation
    run: Run
    options: Options
    team: Team
    started: float

    def fit(self, position: Position | None) -> None:
        """From `position`, or with None from the checkpoint."""
        saved = None
        if position is None:
            position, saved = read_checkpoint(self.run)
        plan, started = self.prepared.plan, self.started - position.seconds
        assert plan.recipe
        if plan.staging and position.stage == "last":
            self._last_stages(plan.staging, plan.recipe, position, saved, started)
            if not plan.staging.everything:
                return
            say("Training everything.")
            position, saved = position.next_stage(), None
        learner = self._learner(self.prepared.network, plan.recipe, position, saved)
        self._loop(learner, self._feed(), position, self._pace(plan.recipe.epochs, started, 1.0)).fit()

    def _last_stages(
        self, staging: Staging, recipe: Recipe, position: Position, saved: dict[str, Any] | None, started: float
    ) -> None:
        card, data, network = self.prepared.plan.model, self.prepared.data, self.prepared.network
        say(f"Training the stages from {staging.cut} on, with {staging.views} stored views of each picture.")
        back = Back(network, staging.cut, card.spec.size)
        learner = self._learner(back, replace(recipe, lr=recipe.lr * RATE_FACTOR), position, saved)
        program = Program(Front(network, staging.cut).eval(), card.spec, card.preprocessing)
        front = Runner(program, self.options.compute(self.team.device))
        feed = StoredFeed(**vars(self._feed()), front=front, views=staging.views, seed=self.prepared.plan.seed)
        if not position.done:
            stored = feed.store(data.train, data.val, recipe.augmentation)
            for _ in track(stored, "Views", staging.views * len(data.train) + len(data.val)):
                pass
        pace = self._pace(LAST_EPOCHS if staging.everything else None, started, staging.share)
        self._loop(learner, feed, position, pace).fit()

    def _learner(self, network: Network, recipe: Recipe, position: Position, saved: dict[str, Any] | None) -> Learner:
        plan, data, options = self.prepared.plan, self.prepared.data, self.options
        execution = replace(
            plan.execution, compile=options.compile, checkpoint_activations=options.checkpoint_activations
        )
        counts = data.train.class_counts()
        learner = Learner(network, recipe, execution, [counts[name] for name in data.classes], self.team)
        if saved:
            assert plan.batching
            restore(self.run, learner, saved)
            saved.clear()  # its tensors are as large as the learner's
            epoch, step = divmod(position.step, steps := plan.batching.steps_per_epoch)
            epoch += position.earlier_epochs + 1
            say(f"Resuming at epoch {epoch}, step {step} of {steps} ({position.step} done).")
        return learner

    def _feed(self) -> Feed:
        team = self.team
        return Feed(self.prepared.reader, self.prepared.data.labels, team.device, team.share, self.options.batch_size)

    def _pace(self, epochs: int | None, started: float, share: float) -> Pace:
        """`share` is the part of the network that a step runs; the closing passes run all of it, on one process."""
        plan, data = self.prepared.plan, self.prepared.data
        assert plan.recipe and plan.batching
        validated = len(data.val) * (2 if plan.recipe.average_decay else 1)
        scored = validated + data.closing_pictures * self.team.size / share
        return Pace(
            plan.recipe.steps or (epochs and epochs * plan.batching.steps_per_epoch),
            plan.seconds and max(plan.seconds - CLOSING_SECONDS, plan.seconds / 2),
            started,
            closing_steps=_SCORING_COST * scored / plan.batching.total_batch,
        )

    def _loop(self, learner: Learner, feed: Feed, position: Position, pace: Pace) -> Loop:
        plan, data = self.prepared.plan, self.prepared.data
        assert plan.batching
        return Loop(
            run=self.run,
            plan=plan,
            batching=plan.batching,
            learner=learner,
            feed=feed,
            train=data.train,
            val=data.val,
            pace=pace,
            position=position,
            checkpoint_seconds=self.options.checkpoint_every,
            tensorboard=self.options.tensorboard,
        )
