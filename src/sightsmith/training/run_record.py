"""Writing and reading recipe.json, the record from which a run is resumed."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sightsmith.model.config import config_from_values, config_to_values
from sightsmith.runs.folder import RunDir
from sightsmith.support import schema
from sightsmith.support.errors import SightsmithError, require
from sightsmith.support.files import write_json
from sightsmith.training.config import TrainConfig
from sightsmith.training.loop.recipes import Recipe
from sightsmith.training.plan import Batching, Plan, Tuning

FORMAT_VERSION = 1
# These fields of a `Plan` are plain values, and are stored under their own names.
_PLAIN_PLAN_FIELDS = ("weights", "base_weights", "from_run", "passed_over", "device", "seed", "seconds")


@dataclass(frozen=True)
class RunRecord:
    """The user's options, the plan that was made from them, and what was decided once the head was fitted."""

    config: TrainConfig
    plan: Plan
    tuning: Tuning | None = None  # None until it is decided
    finished: bool = False

    def write(self, run: RunDir) -> None:
        """Write the run's recipe.json."""
        write_json(run.plan, self.to_json())

    def to_json(self) -> dict[str, Any]:
        """Return the content of recipe.json. Its "tune" and "recipe" are the plan's, until the tuning replaces them."""
        config = self.config
        plan = self.plan
        if self.tuning:
            tuning = self.tuning
            tune = "all" if tuning.recipe else "head"
        else:
            tuning = Tuning(plan.recipe)
            tune = plan.tune

        return {
            "format_version": FORMAT_VERSION,
            "model": config_to_values(plan.model),
            **{name: getattr(plan, name) for name in _PLAIN_PLAN_FIELDS},
            "from_tuned_network": plan.from_tuned_network,
            "tune": tune,
            "recipe": schema.to_plain_values(tuning.recipe) if tuning.recipe else None,
            "batching": schema.to_plain_values(plan.batching) if tuning.recipe else None,
            "execution": {
                "precision": plan.precision,
                "compile": config.compile,
                "checkpoint_activations": config.checkpoint_activations,
                "shard": config.shard,
            },
            # "videos" is stored even at its default, because a file without it is of a release that skipped videos.
            "options": config.non_default_values() | {"videos": config.videos},
            "data": plan.fingerprints,
            "head_blend": tuning.head_blend,
            "head_losses": tuning.head_losses,
            "near_copies": tuning.near_copies,
            "held_back": list(tuning.held_back),
            "finished": self.finished,
        }

    @classmethod
    def read(cls, run: RunDir) -> "RunRecord":
        """Read a run's recipe.json.

        The file does not say whether the tuning has been decided, so the record always has one. It can be relied on
        only if the run has a checkpoint. A run without one is planned anew when it is resumed.
        """
        values = run.read_plan()
        file = run.plan
        version = values.get("format_version") if isinstance(values, dict) else None
        require(version == FORMAT_VERSION, f"{file} is not of format {FORMAT_VERSION}; upgrade sightsmith.")
        try:
            plan = _plan_from_values(values, file)
            held_back = tuple(values["held_back"])
            tuning = Tuning(plan.recipe, values["head_blend"], values["head_losses"], values["near_copies"], held_back)
            config = schema.parse(TrainConfig, values["options"], file)
            return cls(config, plan, tuning, values["finished"])
        except (KeyError, TypeError) as error:
            raise SightsmithError(f"{file} is damaged ({error}); restore it from a copy.") from None


def _plan_from_values(values: dict[str, Any], file: Path) -> Plan:
    """Return the plan among the values of a recipe.json. An error names `file` as where they came from."""
    return Plan(
        model=config_from_values(values["model"], file),
        **{name: values[name] for name in _PLAIN_PLAN_FIELDS},
        from_tuned_network=values.get("from_tuned_network", values["from_run"]),
        tune=values["tune"],
        recipe=schema.parse(Recipe, values["recipe"], file) if values["recipe"] else None,
        batching=schema.parse(Batching, values["batching"], file) if values["batching"] else None,
        precision=values["execution"]["precision"],
        fingerprints=values["data"],
    )
