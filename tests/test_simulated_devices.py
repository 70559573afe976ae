"""The paths for CUDA and MPS, on a simulated device that refuses what a real one would."""

import json

import pytest
import simulated_runs
from helpers import FAMILIES, finish, start

from sightsmith.tasks import TASKS

TASK_NAMES = [task.name for task in TASKS]
DEFAULT_PATHS = [*TASK_NAMES, "planted_faults", "resuming"]
OTHER_PATHS = [
    *(f"{path} {task}" for path in ("export", "tiled") for task in TASK_NAMES),
    *(f"tuned {task}" for task in TASK_NAMES if task != "normal-only"),
    *(f"recipe {name}" for name in simulated_runs.RECIPES),
    *(f"family {name}" for name in FAMILIES),
    *("estimator", "distilling", "budgets", "curating", "words", "half_precision"),
]


def assert_cases_pass(device, cases, folder, timm_model):
    # The cache is the process's own, because features from another test would spare the device its work.
    arguments = simulated_runs.__file__, device, folder, timm_model["weights"], *cases
    printed, _ = finish(start(*arguments, SIGHTSMITH_CACHE=str(folder / "cache")))
    failures = dict(map(json.loads, printed.splitlines()))
    assert list(failures) == cases
    assert not any(failures.values()), "\n".join(f"{case}: {text}" for case, text in failures.items() if text)


def test_each_tasks_default_path_on_cuda(tmp_path, timm_model):
    assert_cases_pass("cuda", DEFAULT_PATHS, tmp_path, timm_model)


@pytest.mark.slow
@pytest.mark.parametrize("device", ["cuda", "mps"])
def test_every_path(tmp_path, timm_model, device):
    assert_cases_pass(device, DEFAULT_PATHS + OTHER_PATHS, tmp_path, timm_model)
