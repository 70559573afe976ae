"""The training of a model of normal pictures alone: filling its bank of patches, and scoring what it has seen."""

from collections.abc import Iterable, Iterator
from itertools import chain, islice

import numpy as np
import torch
from torch import Tensor

from sightsmith.datasets.reader import Example, group_of
from sightsmith.datasets.training_data import TrainingData
from sightsmith.features.coreset import coreset
from sightsmith.features.extractor import Extractor
from sightsmith.features.held_out import HeldOut, HeldOutRow
from sightsmith.model.torch_model import write_model
from sightsmith.networks.network import Network
from sightsmith.networks.patches import NearestPatches, Patches, strangeness
from sightsmith.runs.folder import RunDir
from sightsmith.support.console import say, track
from sightsmith.support.errors import require
from sightsmith.training.budget import CLOSING_SECONDS, Budget
from sightsmith.training.plan import Plan
from sightsmith.training.state import Candidate, Validation

PATCH_NUMBERS = 10**8  # of the normal pictures that the bank is chosen from: about 1,000 with DINOv2-S
MOST_SCORED = 5000  # further pictures
_PASS_SHARE = 0.6  # of a budget; choosing the bank and scoring take the rest


def fit_bank(frozen: Extractor, plan: Plan, data: TrainingData, budget: Budget, run: RunDir) -> Candidate:
    """Every picture is then scored against the bank without the patches of its own group."""
    head, normal = frozen.network.head, data.labels.task.normal
    assert isinstance(head, NearestPatches)
    count, width = head.bank.shape
    passing = Network(frozen.network.trunk, Patches(head.taps, 1, 1))
    extractor = Extractor(plan.model, passing, frozen.runner.compute, frozen.reader, False)
    pictures = [*data.val.shuffled("bank"), *data.train.shuffled("bank")]
    if budget.seconds:
        affordable = _PASS_SHARE * (budget.left - CLOSING_SECONDS) / frozen.seconds - len(data.test or ())
        pictures = [e for e in pictures if e.label == normal][:8] + pictures[: max(8, int(affordable))]
        pictures = list(dict.fromkeys(pictures))
    val = set(data.val.in_order())
    good = [e for e in pictures if e.label == normal and (data.own_split or e not in val)]
    extractor.expect(len(pictures))

    def patches_of(examples: list[Example], title: str) -> Iterator[tuple[Example, Tensor]]:
        rows = track(extractor.rows(examples), title, len(examples))
        return ((example, torch.from_numpy(row.copy()).view(-1, width).half()) for example, row in rows)

    [first] = patches_of(good[:1], "Patches")
    kept = dict(patches_of(good[: max(2, PATCH_NUMBERS // first[1].numel())], "Patches"))
    groups = {name: number for number, name in enumerate(dict.fromkeys(map(group_of, kept)))}
    require(len(groups) > 1, f"All pictures of '{normal}' belong together; add others, or --no-find-groups.")
    chosen = coreset(every := torch.cat(list(kept.values())), count)
    owners = torch.tensor([groups[group_of(example)] for example in kept])[chosen // len(first[1])]
    head.bank.copy_(bank := every[chosen].float())
    del every
    say(f"The bank has {count:,} patches from {len(kept):,} pictures of {normal}.")

    def scored(pairs: Iterable[tuple[Example, Tensor]]) -> Iterator[HeldOutRow]:
        for example, patches in pairs:
            likeness = (patches.float() @ bank.T).masked_fill_(owners == groups.get(group_of(example), -1), -1)
            score = float(strangeness(1 - likeness.amax(1)[None]))
            yield HeldOutRow(example, np.array([0, score], np.float32), score)

    # The user's own validation pictures are the score, if they have normal ones to set the limit by.
    alone = not data.own_split and any(example.label == normal for example in val)
    others = list(islice((e for e in pictures if e not in kept and (e in val or not alone)), MOST_SCORED))
    rows = list(
        scored(chain(() if alone else track(kept.items(), "Scoring", len(kept)), patches_of(others, "Scoring")))
    )
    weights = {key: value.to("cpu", copy=True) for key, value in frozen.network.state_dict().items()}
    write_model(run.folder, plan.model, weights)
    held_out = HeldOut(None, [row for row in rows if row.example in val], [r for r in rows if r.example not in val])
    return Candidate(Validation(0, 0, 0, 0, "head"), weights, held_out, data.own_split)
