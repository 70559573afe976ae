"""How a plan is stored in recipe.json, and a state in checkpoint.pt."""

from pathlib import Path
from typing import Any

from sightsmith.classifier.card_format import card_from_values, card_to_values
from sightsmith.data.augmentation import Augmentation
from sightsmith.errors import SightsmithError, require
from sightsmith.files import read_json, write_json
from sightsmith.formats import Format
from sightsmith.training.config import Config
from sightsmith.training.plan import Batching, Cut, Plan
from sightsmith.training.recipes import Recipe
from sightsmith.training.state import Score, State

FORMAT_VERSION = 1

RECIPE = Format(
    Recipe,
    """epochs steps repeats patience batch_size total_batch min_steps_per_epoch optimizer lr muon_lr_scale
    layer_decay momentum
    square_decay epsilon weight_decay clip schedule min_lr decay_rate decay_epochs warmup_steps warmup_epochs
    max_warmup_share loss label_smoothing smoothing_prior balance auxiliary_weight mixup stochastic_depth
    freeze_batch_norm whiten average_decay centre_crop augmentation""",
    augmentation=Format(Augmentation, "crop shift min_area flip colour randaugment_layers randaugment_magnitude"),
)
_CONFIG = Format(
    Config,
    """label_from group_from ignore pictures
    path_column label_column split_column group_column label_separator multi_label val model weights recipe tune
    teacher unlabelled
    size epochs time batch_size total_batch lr patience flip fit balance folds fold refuse max_error
    seed split_seed share test
    precision shard max_pixels custom_loss resume overwrite strict device engine devices workers cache_mb compile
    checkpoint_activations checkpoint_every tensorboard""",
)
_BATCHING = Format(Batching, "batch_size passes processes steps_per_epoch repeats")
_CUT = Format(Cut, "cut=stage views share everything=then_all layer_decay")
_SCORE = Format(Score, "merit=value top1 loss epoch weights")


def write_plan(path: Path, plan: Plan) -> None:
    config, defaults = plan.config, _CONFIG.write(Config())
    stored = {
        "format_version": FORMAT_VERSION,
        "model": card_to_values(plan.model),
        "weights": plan.weights,
        "base_weights": plan.base_weights,
        "passed_over": plan.passed_over,
        "tune": plan.tune,
        "recipe": plan.recipe and RECIPE.write(plan.recipe),
        "batching": plan.batching and _BATCHING.write(plan.batching),
        "execution": {
            "precision": plan.precision,
            "compile": config.compile,
            "checkpoint_activations": config.checkpoint_activations,
            "shard": config.shard,
        },
        "device": plan.device,
        "seed": config.seed,
        "seconds": config.budget,
        "options": {key: value for key, value in _CONFIG.write(config).items() if value != defaults[key]},
        "data": plan.fingerprints,
        "head_strength": plan.head_strength,
        "refit": plan.refit,
        "staging": plan.cut and _CUT.write(plan.cut),
        "from_run": plan.from_run,
        "finished": plan.finished,
    }
    write_json(path, stored)


def read_plan(path: Path) -> Plan:
    stored = read_json(path)
    version = stored.get("format_version") if isinstance(stored, dict) else None
    require(version == FORMAT_VERSION, f"{path} is not of format {FORMAT_VERSION}; upgrade sightsmith.")
    try:
        return Plan(
            config=_CONFIG.read(stored["options"], path),
            model=card_from_values(stored["model"], path),
            weights=stored["weights"],
            base_weights=stored.get("base_weights"),
            from_run=stored.get("from_run", False),
            passed_over=stored["passed_over"],
            tune=stored["tune"],
            recipe=stored["recipe"] and RECIPE.read(stored["recipe"], path),
            batching=stored["batching"] and _BATCHING.read(stored["batching"], path),
            device=stored["device"],
            precision=stored["execution"]["precision"],
            fingerprints=stored["data"],
            head_strength=stored.get("head_strength"),
            refit=stored.get("refit", False),
            cut=_CUT.read(stored["staging"], path) if stored.get("staging") else None,
            finished=stored["finished"],
        )
    except (KeyError, TypeError) as error:
        raise SightsmithError(f"{path} is damaged ({error}); restore it from a copy.") from None


def state_to_values(state: State) -> dict[str, Any]:
    return {
        "stage": state.phase,
        "step": state.step,
        "done": state.done,
        "stopped": state.stopped,
        "seconds": state.seconds,
        "earlier_epochs": state.earlier_epochs,
        "loss_sum": state.loss_sum,
        "good_steps": state.good_steps,
        "skipped_steps": state.skipped_steps,
        "best": state.best and _SCORE.write(state.best),
        "history": state.history,
    }


def state_from_values(stored: dict[str, Any], source: Path) -> State:
    best = stored["best"]
    return State(
        phase=stored.get("stage", "all"),
        step=stored["step"],
        done=stored["done"],
        stopped=stored.get("stopped", False),
        seconds=stored["seconds"],
        earlier_epochs=stored.get("earlier_epochs", 0),
        loss_sum=stored["loss_sum"],
        good_steps=stored["good_steps"],
        skipped_steps=stored["skipped_steps"],
        best=best and _SCORE.read({"merit": best["top1"]} | best, source),
        history=stored["history"],
    )
