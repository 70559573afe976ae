"""Telling the user what a run is about to do."""

from sightsmith.features.backbone_candidates import common_name, next_best_sentence
from sightsmith.support.console import say
from sightsmith.support.errors import short_list
from sightsmith.support.formatting import size_text
from sightsmith.training.config import USED_ONLY_IN_EPOCHS, TrainConfig, flag_of
from sightsmith.training.plan import Plan


def announce(plan: Plan, config: TrainConfig) -> None:
    """Say what is trained and how, and what the user may not expect of it."""
    say(_describe_work(plan))
    # The largest network is passed over on any CPU, which only the report mentions.
    if len(plan.passed_over) > 1 and not config.time:
        say(next_best_sentence(plan.passed_over))

    if not (plan.recipe and plan.batching):
        if unused := [flag_of(name) for name in config.changed_with_mark(USED_ONLY_IN_EPOCHS)]:
            say(
                f"A head on a frozen network has no epochs, so {short_list(unused)} will do nothing; "
                "--tune all fine-tunes."
            )
        return

    step_count = plan.batching.steps_per_epoch
    noun = "step" if step_count == 1 else "steps"
    steps = f"An epoch has {step_count:,} {noun} of {plan.batching.total_batch:,} pictures"
    if plan.recipe.total_batch not in (None, plan.batching.total_batch):
        steps += f" (the recipe's {plan.recipe.total_batch:,} does not suit this data)"
    say(f"{steps}.")
    if plan.recipe.grow:
        say("The pictures start small and grow, so validation scores stay low until the last third of the time.")


def _describe_work(plan: Plan) -> str:
    """Return a sentence on the network, where its weights come from, and where it runs."""
    name = common_name(plan.model.name)
    if not plan.weights:
        work = f"Training {name} from scratch"
    else:
        network = f"the network of {plan.weights}" if plan.from_run else f"the pretrained network {name}"
        work = f"Fine-tuning {network}" if plan.tune == "all" else f"Building a model on {network}"

    precision = plan.precision
    if plan.model.int8:
        precision = f"INT8, and in {precision} for any fine-tuning" if plan.recipe else "INT8"
    return f"{work}, at {size_text(plan.model.spec.size)}, on {plan.device} in {precision}."
