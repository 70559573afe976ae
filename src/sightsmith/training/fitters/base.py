"""The interface of the fitters."""

from abc import ABC, abstractmethod
from functools import partial
from typing import NamedTuple

from sightsmith.datasets.sources.pictures import Pictures
from sightsmith.datasets.training_data import TrainingData
from sightsmith.features.backbone import Backbone
from sightsmith.features.backbone_candidates import BackboneLimit
from sightsmith.features.extractor import Extractor
from sightsmith.features.table import MAX_FEATURE_BYTES
from sightsmith.model.config import ModelConfig
from sightsmith.model.engines.runner import COMPILE_SECONDS
from sightsmith.networks.network import Network
from sightsmith.training.candidate import Candidate
from sightsmith.training.config import TrainConfig
from sightsmith.training.job import TrainJob, TrainRequest

_FEATURE_COPIES = 3  # Fitting a head holds about this many copies of the features at once.
_COMPILING_COPIES = 2  # Compiling the network for a long pass takes this many more copies of its weights.


class FitCost(NamedTuple):
    """What a fitter is expected to take: its time, and the memory that the process does not hold yet."""

    seconds: float = 0.0
    bytes: int = 0
    spared_bytes: int = 0  # the memory that the estimate has taken on the device, and that a sharded run would not


class Fitter(ABC):
    """One way of fitting a model. A fitter keeps no state of its own, since the job holds it all."""

    @abstractmethod
    def fit(self, job: TrainJob, best: Candidate | None) -> Candidate | None:
        """Fit a model, and return it if it beats the `best` of the earlier fitters. Otherwise return that one.

        Every process of the run calls this, but only the main process's result counts. A fitter writes each best model
        to the run's folder, so that a run that is stopped still has one.
        """

    @abstractmethod
    def estimate(self, job: TrainJob, forward_seconds: float) -> FitCost:
        """Return what `fit` would take, for `--dry-run`. The network takes `forward_seconds` for one picture."""


class HeadFitter(Fitter):
    """A fitter of a head on a frozen, pretrained network. It runs first, and in the main process alone."""

    @abstractmethod
    def choose_backbone(self, request: TrainRequest, train: Pictures, limit: BackboneLimit) -> tuple[Backbone, str]:
        """Return the network to start from, and what of it is to be tuned: "head", "all" or "auto".

        `limit` rules out the default backbones that would take too long.
        """

    @abstractmethod
    def attach_head(self, network: Network, config: ModelConfig, data: TrainingData) -> ModelConfig:
        """Give a pretrained network a new head that is still to be fitted, and return the config that describes it."""

    @abstractmethod
    def fit_head(self, job: TrainJob, extractor: Extractor) -> Candidate:
        """Fit the head of the extractor's network."""

    def may_use_int8(self, config: TrainConfig) -> bool:
        """Tell whether the network may run in INT8, so that the backbone can be chosen by its time in that."""
        return False

    def fitting_seconds(self, job: TrainJob) -> float:
        """Return about how long the head takes to fit once the features are known."""
        return 0.0

    def fit(self, job: TrainJob, best: Candidate | None) -> Candidate | None:
        return job.group.on_main(partial(self._fit_if_needed, job, best))

    def _fit_if_needed(self, job: TrainJob, best: Candidate | None) -> Candidate | None:
        """Fit the head, unless the run trains from scratch, keeps its parent's head or resumes from a checkpoint."""
        return self.fit_head(job, job.extractor) if job.extractor else best

    def estimate(self, job: TrainJob, forward_seconds: float) -> FitCost:
        """Return the cost of a pass over the pictures whose features are not in the cache, and of the fit itself."""
        if job.extractor is None:
            return FitCost()
        pictures = len(job.data.train) + len(job.data.val)
        rows = pictures * job.extractor.tiles_per_picture
        pass_seconds = forward_seconds * rows * job.extractor.uncached_share(job.data.train)
        memory = _FEATURE_COPIES * min(MAX_FEATURE_BYTES, 4 * rows * job.network.head.linear.in_features)
        if pass_seconds > COMPILE_SECONDS:
            memory += _COMPILING_COPIES * weight_bytes(job.network)
        return FitCost(pass_seconds + self.fitting_seconds(job), memory)


def weight_bytes(network: Network) -> int:
    return sum(tensor.nbytes for tensor in network.state_dict().values())
