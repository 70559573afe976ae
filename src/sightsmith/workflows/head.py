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
from sightsmith.workflows.planning import Preparation


def make_extractor(prepared: Preparation, compute: Compute) -> Extractor:
    plan = prepared.plan
    # A run of set epochs must repeat to the bit, so nothing in it may depend on a timing or on a cache.
    exact = plan.recipe is not None and plan.seconds is None
    if exact and compute.engine == "auto":
        compute = replace(compute, engine="eager")
    network = to_device(prepared.network, compute.device).eval()
    runner = Runner(Program(Features(network), plan.model.spec, plan.model.preprocessing), compute)
    return Extractor(runner, prepared.reader, on_disk=not exact, batch_limit=plan.options.get("batch_size"))


def fit_head(prepared: Preparation, extractor: Extractor, run: Run, position: Position) -> Preparation:
    """Deliver a head on frozen features, and leave the network ready to be fine-tuned."""
    from sightsmith.training.transfer import choose_strength, fit_heads  # scikit-learn loads slowly

    plan, data, linear = prepared.plan, prepared.data, prepared.network.head.linear
    extractor.expect(pictures := len(data.train) + len(data.val))
    train, val = (
        extract(extractor, part, data.classes, linear.in_features, plan.seed) for part in (data.train, data.val)
    )
    if extractor.on_disk and extractor.computed < pictures:
        say(f"Features: {extractor.computed:,} pictures were new; the others were known.")
    strength = choose_strength(train, data.classes)
    [head] = fit_heads(train, (strength,))
    tally = head.score(val, data.classes)
    say(f"Head on frozen features (L2 penalty {strength:g}): validation {tally.top1:.1%}")

    [delivered] = fit_heads(train + val, (strength,)) if data.own_split else [head]
    delivered.copy_to(linear)
    write_model(run.folder, plan.model, prepared.network.state_dict())
    position.best = standing(tally, 0, "head")
    write_metrics(run, tally, position.best)
    write_json(run.history, [])
    # Fine-tuning is judged on the validation pictures, so it starts from the head that has not seen them.
    head.copy_to(linear)
    return replace(prepared, plan=replace(plan, head_strength=strength))
