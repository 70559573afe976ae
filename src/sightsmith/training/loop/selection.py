"""Model selection: scoring the network on the validation pictures after an epoch, and keeping its best weights.

Weights are the best so far if their selection metric beats that of every earlier epoch, and that of any head which was
fitted on the frozen network. Where only spare time has led to fine-tuning, they must also beat that head's losses in
a paired test, because the best of many epochs can score higher by chance.
"""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch

from sightsmith.datasets.examples import group_of
from sightsmith.datasets.sources.pictures import Pictures
from sightsmith.model.config import ModelConfig
from sightsmith.model.engines.out_of_memory import BatchLimit
from sightsmith.model.torch_model import write_model
from sightsmith.runs.folder import RunDir
from sightsmith.support.intervals import is_clear_gain
from sightsmith.tasks.metrics.base import Metrics
from sightsmith.training.candidate import Candidate, Validation
from sightsmith.training.loop.loader import Loader
from sightsmith.training.loop.state import State
from sightsmith.training.loop.step import TrainStep


class NetworkScore(NamedTuple):
    """The result of one pass over the validation pictures."""

    metrics: Metrics
    beats_head: bool  # whether the network passes the paired test against the head; True if there is no such test


@dataclass
class ModelSelector:
    """Scores the network that is being trained, and keeps its best weights in memory and in the run's folder.

    Every process of a run must make the same calls.
    """

    step: TrainStep
    loader: Loader
    pictures: Pictures  # the validation pictures
    model_config: ModelConfig
    run: RunDir
    state: State  # Its `best` is the score to beat, which may be the head's or come from a checkpoint.
    head_losses: list[float | None] | None  # the head's loss on each picture; None if there is no paired test
    best: Candidate | None = field(default=None, init=False)  # None until an epoch in this process is the best
    _batch_limit: BatchLimit = field(default_factory=BatchLimit, init=False)

    @torch.no_grad()
    def score_network(self) -> NetworkScore:
        """Score every validation picture once, in fp32 as `evaluate` does. The processes divide the pictures."""
        self.step.network.eval()
        group = self.step.group
        encoder = self.loader.encoder

        metrics = encoder.metrics()
        batch_count = 0
        all_logits = []
        all_labels = []
        for pictures, labels in self.loader.evaluation_batches(self.pictures.in_order(group.share)):
            logits = self._logits(pictures).cpu().numpy()
            with np.errstate(invalid="ignore"):  # The trainer reports a diverged network by its loss.
                metrics.add(encoder.task.deciding.outputs(logits), labels.numpy())
            if self.head_losses:
                all_logits.append(logits)
                all_labels.append(labels.numpy())
            batch_count += 1
        if self.step.parallel.sharded:
            self._keep_pace_with_other_processes(batch_count)
        self.step.parallel.reshard()

        beats_head = True
        if self.head_losses:  # Only a run of one process has these, so this process has scored every picture.
            beats_head = self._beats_head(np.concatenate(all_logits), np.concatenate(all_labels))
        return NetworkScore(sum(group.gather(metrics), start=encoder.metrics()), beats_head)

    def keep_if_best(self, validation: Validation, metrics: Metrics) -> None:
        """Make the network's present weights the run's model, if their score is the best so far."""
        if not validation.beats(self.state.best):
            return
        self.best = Candidate(self.save_weights(), validation)
        self.state.best = validation
        self.step.group.on_main(lambda: validation.write(metrics, self.loader.encoder.task, self.run))

    def save_weights(self) -> dict[str, torch.Tensor]:
        """Write the present weights as the run's model, in case the run is stopped. Return a copy on the CPU."""
        state_dict = self.step.network.final_state_dict(self.step.parallel.full_state_dict())
        weights = {name: tensor.to("cpu", copy=True) for name, tensor in state_dict.items()}
        self.step.group.on_main(lambda: write_model(self.run.folder, self.model_config, weights))
        return weights

    def _logits(self, pictures: torch.Tensor) -> torch.Tensor:
        """Run the network on a batch, in parts if memory runs out. A sharded one must keep pace, and so cannot."""
        if self.step.parallel.sharded:
            return self.step.network(pictures)
        return torch.cat(self._batch_limit.run(self.step.network, pictures, self.step.group.device))

    def _keep_pace_with_other_processes(self, batch_count: int) -> None:
        """Run a sharded network on blank pictures, until this process has made as many passes as the busiest one.

        Each forward pass gathers the weights from every process, so all of them must make the same number.
        """
        group = self.step.group
        most_pictures = math.ceil(len(self.pictures) / group.size)
        most_batches = math.ceil(most_pictures / self.loader.evaluation_batch_size)
        for _ in range(most_batches - batch_count):
            self.step.network(torch.zeros(1, 3, *self.model_config.spec.size, device=group.device))

    def _beats_head(self, logits: np.ndarray, labels: np.ndarray) -> bool:
        """Tell whether these logits have clearly lower losses than the head's, picture by picture."""
        losses = self.loader.encoder.task.training.calibrated_losses(logits, labels)
        gains = np.array(self.head_losses, float) - losses  # Where the head has no loss, the gain is NaN.
        groups = np.array([group_of(example) for example in self.pictures.in_order()])
        is_known = np.isfinite(gains)
        return is_clear_gain(gains[is_known], groups[is_known])
