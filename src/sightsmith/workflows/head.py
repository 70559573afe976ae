"""The first part of a transfer run: a head on the frozen network's features."""

from dataclasses import replace

import torch

from sightsmith.classifier.storage import write_model
from sightsmith.console import say
from sightsmith.data.pictures import EVERYTHING
from sightsmith.files import write_json
from sightsmith.training.checkpoint import Position
from sightsmith.training.feed import Feed
from sightsmith.training.loop import standing, write_metrics
from sightsmith.training.run import Run
from sightsmith.workflows.planning import Preparation


def fit_head(prepared: Preparation, run: Run, device: torch.device, position: Position) -> Preparation:
    """Deliver a head on frozen features, and leave the network ready to be fine-tuned."""
    from sightsmith.training.transfer import (
        choose_strength,
        extract,
        fit_heads,
    )  # scikit-learn loads slowly

    plan, data, network = prepared.plan, prepared.data, prepared.network
    feed = Feed(prepared.reader, data.classes, device, EVERYTHING, plan.options.get("batch_size"))
    train, val = (extract(network, feed, part, plan.execution.precision, plan.seed) for part in (data.train, data.val))
    strength = choose_strength(train, data.classes)
    [head] = fit_heads(train, (strength,))
    tally = head.score(val, data.classes)
    say(f"Head on frozen features (L2 penalty {strength:g}): validation {tally.top1:.1%}")

    [delivered] = fit_heads(train + val, (strength,)) if data.own_split else [head]
    delivered.copy_to(network.head.linear)
    write_model(run.folder, plan.model, network.state_dict())
    position.best = standing(tally, 0, "head")
    write_metrics(run, tally, position.best)
    write_json(run.history, [])
    # Fine-tuning is judged on the validation pictures, so it starts from the head that has not seen them.
    head.copy_to(network.head.linear)
    plan = replace(plan, head_strength=strength)
    plan.write(run.plan)
    return replace(prepared, plan=plan)
