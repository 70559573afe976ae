"""recipe.json: what was asked, what was planned, and what was decided once the head was fitted."""

from dataclasses import dataclass

from sightsmith.model.config import config_from_values, config_to_values
from sightsmith.runs.folder import RunDir
from sightsmith.support import schema
from sightsmith.support.errors import SightsmithError, require
from sightsmith.support.files import write_json
from sightsmith.training.config import TrainConfig
from sightsmith.training.loop.recipes import Recipe
from sightsmith.training.plan import Batching, Plan, Tuning

FORMAT_VERSION = 1
_AS_THEY_ARE = ("weights", "base_weights", "from_run", "passed_over", "device", "seed", "seconds")


@dataclass(frozen=True)
class RunRecord:
    config: TrainConfig
    plan: Plan
    tuning: Tuning | None = None
    finished: bool = False

    def write(self, run: RunDir) -> None:
        """`tune` and `recipe` say what is trained, as far as that is decided."""
        config, plan, tuning = self.config, self.plan, self.tuning
        recipe = tuning.recipe if tuning else plan.recipe
        execution = {name: getattr(config, name) for name in ("compile", "checkpoint_activations", "shard")}
        stored = {
            "format_version": FORMAT_VERSION,
            "model": config_to_values(plan.model),
            **{name: getattr(plan, name) for name in _AS_THEY_ARE},
            "tune": ("all" if recipe else "head") if tuning else plan.tune,
            "recipe": recipe and schema.to_plain_values(recipe),
            "batching": recipe and schema.to_plain_values(plan.batching),
            "execution": {"precision": plan.precision, **execution},
            "options": config.non_default_values() | {"videos": config.videos},
            "data": plan.fingerprints,
            "head_blend": tuning and tuning.head_blend,
            "head_losses": tuning and tuning.head_losses,
            "near_copies": tuning.near_copies if tuning else 0,
            "finished": self.finished,
        }
        write_json(run.plan, stored)

    @classmethod
    def read(cls, run: RunDir) -> "RunRecord":
        """Its tuning counts only once there is a checkpoint."""
        stored, path = run.read_plan(), run.plan
        version = stored.get("format_version") if isinstance(stored, dict) else None
        require(version == FORMAT_VERSION, f"{path} is not of format {FORMAT_VERSION}; upgrade sightsmith.")
        try:
            plan = Plan(
                model=config_from_values(stored["model"], path),
                **{name: stored[name] for name in _AS_THEY_ARE},
                tune=stored["tune"],
                recipe=stored["recipe"] and schema.parse(Recipe, stored["recipe"], path),
                batching=stored["batching"] and schema.parse(Batching, stored["batching"], path),
                precision=stored["execution"]["precision"],
                fingerprints=stored["data"],
            )
            tuning = Tuning(plan.recipe, stored["head_blend"], stored["head_losses"], stored["near_copies"])
            return cls(schema.parse(TrainConfig, stored["options"], path), plan, tuning, stored["finished"])
        except (KeyError, TypeError) as error:
            raise SightsmithError(f"{path} is damaged ({error}); restore it from a copy.") from None
