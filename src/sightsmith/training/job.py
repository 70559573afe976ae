"""The two objects that the steps of a run hand on: what was asked for, and the job that is planned from it."""

from dataclasses import dataclass, field, fields, replace
from typing import Any

from sightsmith.datasets.framing import tiles_per_picture
from sightsmith.datasets.reader import Reader
from sightsmith.datasets.training_data import TrainingData
from sightsmith.features.extractor import Extractor
from sightsmith.features.int8_choice import choose_pass
from sightsmith.model.config import ModelConfig
from sightsmith.model.engines.runner import Compute
from sightsmith.networks.network import Network
from sightsmith.runs.folder import RunDir
from sightsmith.tasks.task import Task
from sightsmith.training.budget import Budget
from sightsmith.training.config import TrainConfig, TrainInputs
from sightsmith.training.distillation.targets import DistillationTargets
from sightsmith.training.distributed.process_group import ProcessGroup
from sightsmith.training.loop.state import State
from sightsmith.training.plan import Plan
from sightsmith.training.run_record import RunRecord


@dataclass
class TrainRequest:
    """What the user has asked for, and where and for how long it is to run."""

    inputs: TrainInputs
    config: TrainConfig
    run: RunDir
    group: ProcessGroup
    budget: Budget


@dataclass
class TrainJob(TrainRequest):
    """A request with its plan, its pictures and its network. It is the same for a new run and for a resumed one."""

    record: RunRecord
    data: TrainingData
    reader: Reader
    network: Network
    extractor: Extractor | None = None  # Only the main process has one, and only if a head is still to be fitted.
    distillation_targets: DistillationTargets | None = None
    state: State = field(default_factory=State)

    @classmethod
    def of(cls, request: TrainRequest, record: RunRecord, **parts: Any) -> "TrainJob":
        """Return the job for a request. Its targets, such as `--catch`, are the record's, which may be inherited."""
        arguments = {field.name: getattr(request, field.name) for field in fields(TrainRequest)}
        arguments["config"] = request.config.with_targets(record.config.targets)
        return cls(**arguments, record=record, **parts)

    @property
    def plan(self) -> Plan:
        return self.record.plan

    @property
    def task(self) -> Task:
        return self.plan.model.task

    @property
    def tuning_data(self) -> TrainingData:
        """The pictures that fine-tuning takes: all but the near-copies of validation pictures that a head has found."""
        return self.data.without_training_pictures(self.record.tuning.held_back if self.record.tuning else ())

    @property
    def balanced(self) -> bool:
        """Whether every class counts alike in training, however few its pictures are."""
        return self.plan.recipe.balance if self.plan.recipe else self.config.balance

    @property
    def fold_count(self) -> int:
        """The number of folds that this job cross-validates over. A fold's own job has none."""
        is_fold = self.config.fold is not None
        return 0 if is_fold or not self.data.val else self.config.folds or 0

    def choose_extractor(self) -> None:
        """Give the job its extractor, in INT8 if that suits it, and note that choice in the plan."""
        model = self.plan.model
        self.extractor = choose_pass(model, self.network, self._compute, self.data.train, self.new_extractor)
        self.record = replace(self.record, plan=replace(self.plan, model=self.extractor.config))

    def new_extractor(self, model: ModelConfig, network: Network) -> Extractor:
        """Return an extractor of the frozen features that this job's head is fitted on."""
        on_disk = not self.plan.must_be_reproducible
        extractor = Extractor(model, network, self._compute, self.reader, on_disk, self.config.batch_size)
        extractor.tiles_per_picture = tiles_per_picture(self.data.train, self.reader)
        return extractor

    @property
    def _compute(self) -> Compute:
        return self.plan.compute(self.config, self.group.device)

    def update_record(self, **changes: Any) -> None:
        """Change the run's record in every process, and write it."""
        self.record = replace(self.record, **changes)
        self.group.on_main(lambda: self.record.write(self.run))
