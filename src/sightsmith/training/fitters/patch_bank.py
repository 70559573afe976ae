"""The training of a model of normal pictures alone: filling its bank of patches, and scoring what it has seen."""

from collections.abc import Iterator
from itertools import compress, islice

import numpy as np
import torch
from torch import Tensor

from sightsmith.datasets.examples import Example, group_of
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
from sightsmith.tasks.task import Task
from sightsmith.training.budget import CLOSING_SECONDS, Budget
from sightsmith.training.loop.state import Candidate, Validation
from sightsmith.training.plan import Plan

PATCH_NUMBERS = 10**8  # of the normal pictures that the bank is chosen from: about 1,000 with DINOv2-S
MOST_SCORED = 5000  # further pictures
_PASS_SHARE = 0.6  # of a budget; choosing the bank and scoring take the rest
_MOST_ROUNDS = 4  # of choosing the bank, where outliers are found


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
    require(
        len({*map(group_of, kept)}) > 1, f"All pictures of '{normal}' belong together; add others, or --no-find-groups."
    )
    bank, scores, outliers = _clean_bank(kept, count, data.labels.task, budget)
    head.bank.copy_(bank.patches)
    say(f"The bank has {count:,} patches from {len(kept) - len(outliers):,} pictures of {normal}.")

    # The user's own validation pictures are the score, if they have normal ones to set the limit by.
    alone = not data.own_split and any(example.label == normal for example in val)
    others = list(islice((e for e in pictures if e not in kept and (e in val or not alone)), MOST_SCORED))
    scores = {} if alone else scores
    scores |= {example: bank.score(example, patches) for example, patches in patches_of(others, "Scoring")}
    rows = [HeldOutRow(example, np.array([0, score], np.float32), score) for example, score in scores.items()]
    weights = {key: value.to("cpu", copy=True) for key, value in frozen.network.state_dict().items()}
    write_model(run.folder, plan.model, weights)
    validation = [row for row in rows if row.example in val]
    held_out = HeldOut(None, validation, [row for row in rows if row.example not in val], outliers)
    return Candidate(Validation(0, 0, 0, 0, "head"), weights, held_out, data.own_split)


class _Bank:
    """Patches that cover those of some normal pictures, and the group that each came from."""

    def __init__(self, pictures: dict[Example, Tensor], count: int) -> None:
        every = torch.cat(list(pictures.values()))
        chosen = coreset(every, count)
        self.patches = every[chosen].float()
        self._groups = {name: number for number, name in enumerate(dict.fromkeys(map(group_of, pictures)))}
        owners = torch.tensor([self._groups[group_of(example)] for example in pictures])
        self._owners = owners[chosen // (len(every) // len(pictures))]

    def score(self, example: Example, patches: Tensor) -> float:
        """Return a picture's novelty against the patches of the other groups."""
        own = self._owners == self._groups.get(group_of(example), -1)
        likeness = (patches.float() @ self.patches.T).masked_fill_(own, -1)
        return float(strangeness(1 - likeness.amax(1)[None]))


def _clean_bank(
    pictures: dict[Example, Tensor], count: int, task: Task, budget: Budget
) -> tuple[_Bank, dict[Example, float], list[Example]]:
    """Choose a bank without the outliers among these pictures. Return it, every picture's score, and the outliers.

    A defect in the bank makes similar defects look normal, so more may show once the first have been taken out.
    """
    outliers: dict[Example, None] = {}
    for rounds_left in reversed(range(_MOST_ROUNDS)):
        began = budget.spent
        bank = _Bank({example: patches for example, patches in pictures.items() if example not in outliers}, count)
        scores = {e: bank.score(e, patches) for e, patches in track(pictures.items(), "Scoring", len(pictures))}
        found = outliers | dict.fromkeys(compress(scores, task.outliers(np.array(list(scores.values())))))
        groups_left = {group_of(example) for example in pictures if example not in found}
        is_late = bool(outliers) and budget.left - CLOSING_SECONDS < budget.spent - began
        if found == outliers or len(groups_left) < 2 or is_late or not rounds_left:
            break
        outliers = found
    return bank, scores, list(outliers)
