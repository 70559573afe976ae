"""The first part of a transfer run: a head on the frozen network's features."""

from dataclasses import replace

from sightsmith.classifier.storage import write_model
from sightsmith.console import say
from sightsmith.engines.hardware import to_device
from sightsmith.engines.program import Features, Program
from sightsmith.engines.runner import Compute, Runner
from sightsmith.files import write_json
from sightsmith.training.checkpoint import Position
from sightsmith.training.features import Extractor, extract
from sightsmith.training.loop import standing, write_metrics
from sightsmith.training.run import Run
from sightsmith.training.transfer import Fitter, HeldOut, LinearHead
from sightsmith.workflows.planning import Preparation

# At full size, the head's weights magnify every change in the features, and fine-tuning ends worse than it began.
_TUNING_SCALE = 0.1


def make_extractor(prepared: Preparation, compute: Compute) -> Extractor:
    plan, network = prepared.plan, to_device(prepared.network, compute.device).eval()
    runner = Runner(Program(Features(network), plan.model.spec, plan.model.preprocessing), plan.repeatably(compute))
    return Extractor(runner, prepared.reader, on_disk=not plan.exact, batch_limit=plan.options.get("batch_size"))


def fit_head(prepared: Preparation, extractor: Extractor, run: Run, position: Position) -> Preparation:
    """Deliver a head on frozen features, and leave the network ready to be fine-tuned."""
    plan, data, linear = prepared.plan, prepared.data, prepared.network.head.linear
    extractor.expect(pictures := len(data.train) + len(data.val))
    train, val = (extract(extractor, p, data.labels, linear.in_features, plan.seed) for p in (data.train, data.val))
    if extractor.on_disk and extractor.computed < pictures:
        say(f"Features: {extractor.computed:,} pictures were new; the others were known.")
    fitter = Fitter(data.classes, plan.recipe.balance if plan.recipe else plan.options.get("balance", False))
    strength, crossed = fitter.search(train)
    head = fitter.head(train, strength)
    tally = head.score(val, data.classes)
    position.best = standing(tally, 0, "head", fitter.balanced)
    say(f"Head on frozen features (L2 penalty {strength:g}): validation {position.best['merit']:.1%}")

    (fitter.head(train + val, strength) if data.own_split else head).copy_to(linear)
    HeldOut(head, crossed).write(run.held_out)
    write_model(run.folder, plan.model, prepared.network.state_dict())
    write_metrics(run, tally, position.best)
    write_json(run.history, [])
    # Fine-tuning is judged on the validation pictures, so it starts from the head that has not seen them.
    LinearHead(head.weight * _TUNING_SCALE, head.bias * _TUNING_SCALE).copy_to(linear)
    return replace(prepared, plan=replace(plan, head_strength=strength))
