"""The test of whether a folder's pictures have drifted from the training pictures.

A model is calibrated to call a set share of ordinary pictures unknown. If a folder has more unknown pictures than
chance allows, then something has changed. The test is beta-binomial rather than binomial, because the model's limit for
novelty comes from a finite sample, so the true share beyond that limit is uncertain too. A group of dependent pictures,
such as many shots of one odd object, counts as one.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from sightsmith.datasets.examples import Example
from sightsmith.datasets.grouping.bursts import find_successive_frames
from sightsmith.datasets.grouping.components import connected_components, pairs_with_equal_keys
from sightsmith.datasets.grouping.groups import assign_groups
from sightsmith.datasets.grouping.signatures import check_from_previews, make_preview_reader
from sightsmith.datasets.reader import DecodeOptions
from sightsmith.evaluation.scorer import compared_region
from sightsmith.model.ensemble import members_of
from sightsmith.model.predictor import Predictor
from sightsmith.model.single_model import Model
from sightsmith.predicting.summary import PredictionSummary
from sightsmith.runs.folder import RunDir
from sightsmith.support.console import warn
from sightsmith.support.files import PathLike
from sightsmith.support.formatting import command_text
from sightsmith.support.intervals import effective_count

_SIGNIFICANCE = 0.001  # It is low, since the test is made on every folder.
_DEFAULT_CALIBRATION_COUNT = 100  # This is assumed of a model that gives no sign of how many pictures calibrated it.


def warn_of_drift(summary: PredictionSummary, model: Predictor, folder: PathLike, decoding: DecodeOptions) -> None:
    """Warn if too many of a folder's pictures are unknown, and give the `review` command that would label them."""
    # A video's frames are not independent, and the expected share is of single pictures, not of groups.
    if summary.has_frames or summary.has_groups:
        return
    members = members_of(model)
    expected_share = float(np.mean([member.config.calibration.refuse for member in members]))
    if summary.unknown_count <= expected_share * summary.picture_count:
        return

    # Searching for groups is slow, so it is done only if the test finds drift with the pictures taken as independent.
    calibration_count = min(_calibration_count(member) for member in members)
    if not has_drifted(summary.unknown_count, summary.picture_count, expected_share, calibration_count, group_size=1):
        return
    group_size = _mean_group_size(summary.unknown_paths, decoding, compared_region(members))
    if not has_drifted(summary.unknown_count, summary.picture_count, expected_share, calibration_count, group_size):
        return

    unknown_share = summary.unknown_count / summary.picture_count
    flags = ["--unlabelled", folder, "--out", "new-labels.csv", *_framing_flags(members[0])]
    command = command_text("review", _training_data_name(model), *flags)
    warn(
        f"{unknown_share:.0%} of these pictures are unknown, where the model expects {expected_share:.0%}, so "
        f"something has changed or there is a new class. Look at them, and label some: {command}"
    )


def has_drifted(
    unknown_count: int, picture_count: int, expected_share: float, calibration_count: float, group_size: float
) -> bool:
    """Tell whether more pictures are unknown than chance allows, if they come in groups of `group_size`.

    The limit for novelty was set on `calibration_count` independent pictures, so that `expected_share` lies beyond it.
    """
    # The share of new pictures beyond the k-th greatest of n has the distribution Beta(k, n + 1 - k).
    alpha = max(1, expected_share * (calibration_count + 1))
    beta = max(1, calibration_count + 1 - alpha)
    unknown_groups = math.floor(unknown_count / group_size)
    all_groups = max(1, math.ceil(picture_count / group_size))
    return beta_binomial_tail(unknown_groups, all_groups, alpha, beta) < _SIGNIFICANCE


def beta_binomial_tail(successes: int, trials: int, alpha: float, beta: float) -> float:
    """Return the probability of at least this many successes, under a beta-binomial distribution."""
    # With B as the beta function, P(k) = C(n, k) B(k + alpha, n - k + beta) / B(alpha, beta), where the binomial
    # coefficient C(n, k) is 1 / ((n + 1) B(k + 1, n - k + 1)). The factor n + 1 is taken out of the sum.
    total = 0.0
    for k in range(successes, trials + 1):
        log_term = _log_beta(k + alpha, trials - k + beta) - _log_beta(k + 1, trials - k + 1) - _log_beta(alpha, beta)
        total += math.exp(log_term)
    return total / (trials + 1)


def _log_beta(x: float, y: float) -> float:
    """Return the logarithm of the beta function."""
    return math.lgamma(x) + math.lgamma(y) - math.lgamma(x + y)


def _calibration_count(model: Model) -> float:
    """Return the number of independent pictures that set a model's limit for novelty, or else an estimate of it."""
    calibration = model.config.calibration
    if calibration.independent:
        return calibration.independent
    if table := model.held_out_table():
        return effective_count(table.groups)

    percentiles = calibration.novelty_percentiles
    if not percentiles:
        return _DEFAULT_CALIBRATION_COUNT
    # With only n pictures, about the last 100 / (n + 1) percentiles are all the greatest novelty. Solve that for n.
    return 100 / percentiles.count(percentiles[-1]) - 1


def _mean_group_size(paths: Sequence[str], decoding: DecodeOptions, region: str | None) -> float:
    """Return the size of the group that a picture is in, as a mean over these files.

    Copies, bursts and repeated shots of one object make groups.
    """
    unchecked = [Example(name=path, label=path, source=path) for path in paths]
    examples = [example for example, error in check_from_previews(unchecked, decoding, region) if not error]
    if not examples:
        return 1.0

    # Frames are paired only if their labels agree, so the labels are cleared. Closeness in time is evidence enough of a
    # burst here, as joining too much only makes the test more cautious.
    unlabelled = [replace(example, label="") for example in examples]
    burst_pairs = find_successive_frames(unlabelled, decoding.max_pixels)
    grouped = assign_groups(examples, make_preview_reader(decoding, examples, region), quiet=True)
    group_pairs = pairs_with_equal_keys(example.group_id for example in grouped.examples)

    groups = connected_components(len(examples), [*burst_pairs, *group_pairs])
    return sum(len(group) ** 2 for group in groups) / len(examples)


def _framing_flags(model: Model) -> list[object]:
    """Return the flags with which another command sees pictures as this model does."""
    preprocessing = model.config.preprocessing
    region_flag: list[object] = ["--region", preprocessing.region] if preprocessing.region else []
    return [*region_flag, "--tile", preprocessing.tile] if preprocessing.tile else region_flag


def _training_data_name(model: Predictor) -> str:
    """Return the path of a model's training data for a suggested command, or a placeholder if it is not known."""
    split = RunDir(model.folder).read_split() if model.folder else {}
    return split.get("source") or "TRAINING_DATA"
