"""Linear heads on a frozen network's features, and the ridge regressions that the default head is made from.

The columns of the features fall into up to three feature sets: the network's earlier stages, its peaks and its last
stage. On each set alone, one ridge regression is fitted for each value of `RIDGE_ALPHAS`. `blend.py` then stacks them.

The regressions fit the task's targets, which for classes are 1 or 0 in a column for each class. Let Y be those
targets less their mean. Let X be a set's columns less their mean, scaled so that a row's squared length is about 1 on
average. As in scikit-learn's `Ridge`, the coefficients W minimise ‖XW − Y‖² + α‖W‖². There are two equal solutions,
and the one with the smaller matrix to factorise is used:

    primal form   W = (XᵀX + αI)⁻¹ XᵀY   where there are at least as many pictures as columns
    dual form     W = Xᵀ (XXᵀ + αI)⁻¹ Y   where there are fewer

In shapes, N counts the pictures, D the columns, K the classes (1 if the label is a number), and M the regressions.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from sightsmith.features.table import FeatureTable
from sightsmith.model.novelty import one_thread
from sightsmith.model.tiled import TilePooling, pool_logits
from sightsmith.networks.network import Head, Network
from sightsmith.networks.timm_models.pair import EMBEDDING
from sightsmith.tasks.operators import in_numpy
from sightsmith.tasks.task import Task

# The strengths of the L2 penalty. Each stands for a level of noise in the labels, and is weighed against the sum of the
# squared errors rather than their mean, so the same values suit any number of pictures.
RIDGE_ALPHAS = (0.15, 2.0)
_LAST_STAGE_PRIOR_WEIGHT = 12.0  # Where labels are few, the head relies mostly on the last stage.
_EMBEDDING_PRIOR_WEIGHT = 5.0  # for the embedding of a second network, where words are used
# A column's variance is shrunk towards the mean variance of its set, which counts as this many pictures. Otherwise
# standardising would magnify a nearly constant column without limit.
_VARIANCE_PRIOR_PICTURES = 10
_EPSILON = 1e-12  # This keeps a feature set that is wholly constant from being divided by zero.
_RELATIVE_JITTER = 1e-6  # This share of a Gram matrix's trace is added to its diagonal.


@dataclass(frozen=True)
class LinearHead:
    """A linear layer from features to logits, in NumPy."""

    weight: np.ndarray  # K×D
    bias: np.ndarray  # K
    pooling: TilePooling = "mean"  # This matters only for pictures that are seen in tiles.

    @classmethod
    def from_linear(cls, linear: nn.Linear, pooling: TilePooling = "mean") -> "LinearHead":
        """Return a copy of a PyTorch layer."""
        return cls(linear.weight.numpy(force=True).copy(), linear.bias.numpy(force=True).copy(), pooling)

    def scaled(self, factor: float) -> "LinearHead":
        """Return a head whose logits are this one's times `factor`."""
        return LinearHead(self.weight * factor, self.bias * factor, self.pooling)

    def logits(self, rows: np.ndarray) -> np.ndarray:
        """Return the N×K logits for N×D features."""
        return rows @ self.weight.T + self.bias

    def picture_logits(self, table: FeatureTable, task: Task) -> np.ndarray:
        """Return the N×K logits for a table's pictures, pooled from their tiles if they have any."""
        if table.tiles is None or not len(table):
            return self.logits(table.rows)
        with one_thread():
            return np.vstack(
                [
                    pool_logits(in_numpy, self.logits(tiles.rows)[None], tiles.area, self.pooling, task)
                    for tiles in table.tiles
                ]
            )

    def copy_to(self, linear: nn.Linear) -> None:
        """Load the weight and the bias into a PyTorch layer."""
        linear.load_state_dict({"weight": torch.from_numpy(self.weight), "bias": torch.from_numpy(self.bias)})


@dataclass(frozen=True)
class FeatureSet:
    """A range of the features' columns that gets ridge regressions of its own."""

    name: str  # Runs store the blend's shares under these names.
    columns: slice
    prior_weight: float = 1.0  # its weight in the blend, relative to the other sets, before any label is seen
    standardised: bool = False  # whether each column is scaled by its own variance, rather than all by one factor


def feature_sets_of(network: Network) -> tuple[FeatureSet, ...]:
    """Return the feature sets of a network's head, leaving out any that has no columns.

    Photos are told apart by the last stage, textures by the earlier stages, and small defects by the peaks.
    """
    head = network.head
    if (
        type(head) is not Head
    ):  # A subclass has further layers after the pooling, so its columns do not follow the taps.
        return (FeatureSet("last stage", slice(0, head.linear.in_features)),)

    # The taps' columns lie side by side, in the order of `Trunk.head_taps`: earlier stages, peaks, last stage.
    tap_widths = [network.trunk.widths[tap] for tap in head.taps]
    width = sum(tap_widths)
    last_stage_start = width - tap_widths[-1]
    peaks_start = last_stage_start
    if "peak" in head.poolings:
        peaks_start = sum(tap_widths[: head.poolings.index("peak")])

    has_second_network = (head.taps[0], head.poolings[0]) == (EMBEDDING, "unit")
    earlier_start = tap_widths[0] if has_second_network else 0

    feature_sets = (
        FeatureSet("second network", slice(0, earlier_start), prior_weight=_EMBEDDING_PRIOR_WEIGHT),
        FeatureSet("earlier stages", slice(earlier_start, peaks_start), standardised=True),
        FeatureSet("peaks", slice(peaks_start, last_stage_start)),
        FeatureSet("last stage", slice(last_stage_start, width), prior_weight=_LAST_STAGE_PRIOR_WEIGHT),
    )
    return tuple(feature_set for feature_set in feature_sets if feature_set.columns.start < feature_set.columns.stop)


class RidgeRegression(NamedTuple):
    """One fitted regression. It predicts how far the targets lie from their mean."""

    columns: slice
    head: LinearHead  # It takes those columns as they are, since the centring and scaling are built into it.
    # K values: the mean prediction for each class, over the training pictures that have that class.
    in_class_means: np.ndarray


@dataclass(frozen=True)
class RidgeEnsemble:
    """The M ridge regressions that were fitted on the same pictures."""

    regressions: list[RidgeRegression]  # by feature set, and within a set by alpha

    @classmethod
    def fit(cls, feature_sets: Sequence[FeatureSet], rows: np.ndarray, targets: np.ndarray) -> "RidgeEnsemble":
        """Fit a regression for each feature set and alpha, on N×D features and N×K targets."""
        regressions: list[RidgeRegression] = []
        for feature_set in feature_sets:
            regressions += _fit_regressions(feature_set, rows, targets)
        return cls(regressions)

    @property
    def in_class_means(self) -> np.ndarray:
        """The `in_class_means` of all the regressions, M×K."""
        return np.stack([regression.in_class_means for regression in self.regressions])

    def predict(self, rows: np.ndarray) -> np.ndarray:
        """Return the M×N×K predictions for N×D features."""
        # The products are taken in torch, because NumPy's idle threads would spin and slow torch's.
        inputs = torch.from_numpy(rows)
        predictions = []
        for regression in self.regressions:
            product = inputs[:, regression.columns] @ torch.from_numpy(regression.head.weight).T
            predictions.append(product.numpy() + regression.head.bias)
        return np.stack(predictions)


def _fit_regressions(feature_set: FeatureSet, rows: np.ndarray, targets: np.ndarray) -> Iterator[RidgeRegression]:
    """Yield a regression on one feature set for each alpha. They share one Gram matrix, which is the costly part."""
    y = torch.from_numpy(targets - targets.mean(0))  # N×K
    class_sizes = torch.from_numpy(np.abs(targets).sum(0).clip(1))

    x = torch.from_numpy(rows[:, feature_set.columns])  # N×D
    column_means = x.mean(0)
    x = x - column_means  # This makes a copy, so the division below leaves `rows` as they are.
    column_scales = scales_of_columns(x, feature_set.standardised)
    x /= column_scales

    picture_count, width = x.shape
    use_dual_form = picture_count < width
    xt_y = x.T @ y  # D×K
    gram = x @ x.T if use_dual_form else x.T @ x

    for alpha in RIDGE_ALPHAS:
        if use_dual_form:
            dual_coefficients = _solve_penalised(gram, alpha, y)  # N×K
            coefficients = x.T @ dual_coefficients  # D×K
        else:
            coefficients = _solve_penalised(gram, alpha, xt_y)  # D×K

        weight = coefficients.T / column_scales
        bias = -(weight @ column_means)
        # The predictions XW sum to zero over all pictures. So their sum over a class's pictures is that class's entry
        # on the diagonal of WᵀXᵀY, and they need not be computed.
        in_class_means = (coefficients * xt_y).sum(0) / class_sizes
        yield RidgeRegression(feature_set.columns, LinearHead(weight.numpy(), bias.numpy()), in_class_means.numpy())


def scales_of_columns(centred: Tensor, standardised: bool) -> Tensor:
    """Return the D divisors that bring the mean squared length of N×D centred rows to about 1."""
    picture_count, width = centred.shape
    variances = torch.einsum("ij,ij->j", centred, centred) / picture_count
    shrinkage = 1.0  # At 1, every column gets the mean variance, and so the same divisor.
    if standardised:
        shrinkage = _VARIANCE_PRIOR_PICTURES / (picture_count + _VARIANCE_PRIOR_PICTURES)
    shrunk_variances = variances.lerp(variances.mean(), shrinkage)
    return (width * shrunk_variances + _EPSILON).sqrt()


def _solve_penalised(gram: Tensor, alpha: float, right_side: Tensor) -> Tensor:
    """Return (gram + alpha·I)⁻¹ times `right_side`, by a Cholesky factorisation."""
    # Over very many pictures, the rounding errors in the Gram matrix outgrow alpha. The jitter grows with them, so that
    # the matrix stays positive definite.
    jitter = _RELATIVE_JITTER * float(gram.trace())
    factor = torch.linalg.cholesky(gram + (alpha + jitter) * torch.eye(len(gram)))
    return torch.cholesky_solve(right_side, factor)
