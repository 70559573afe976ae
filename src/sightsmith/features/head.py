"""Linear heads on a frozen network's features: the views that the features fall into, and ridge regression on each."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from sightsmith.networks.network import Head, Network

# Of the L2 penalty, for rows of length 1 on average. They stand for the labels' noise, so they suit any number of them.
STRENGTHS = (0.15, 2.0)
_STEADYING = 10  # pictures' worth of the view's mean variance, so that no feature is magnified without limit


@dataclass(frozen=True)
class LinearHead:
    weight: np.ndarray
    bias: np.ndarray

    @classmethod
    def of(cls, linear: nn.Linear) -> "LinearHead":
        return cls(linear.weight.numpy(force=True).copy(), linear.bias.numpy(force=True).copy())

    def scaled(self, factor: float) -> "LinearHead":
        return LinearHead(self.weight * factor, self.bias * factor)

    def logits(self, rows: np.ndarray) -> np.ndarray:
        return rows @ self.weight.T + self.bias

    def copy_to(self, linear: nn.Linear) -> None:
        linear.load_state_dict({"weight": torch.from_numpy(self.weight), "bias": torch.from_numpy(self.bias)})


@dataclass(frozen=True)
class View:
    """Some columns of the features, on which heads are fitted by themselves."""

    name: str
    columns: slice
    prior: float = 1.0  # its weight against the others before any label is seen
    standardised: bool = False


def views_of(network: Network) -> tuple[View, ...]:
    """Photos are told apart by the last stage, textures by the earlier ones, and small defects by the peaks."""
    head = network.head
    if type(head) is not Head:
        return (View("last stage", slice(0, head.linear.in_features)),)
    starts = np.cumsum([0, *(network.trunk.widths[tap] for tap in head.taps)]).tolist()
    peaks = next((start for start, how in zip(starts, head.poolings, strict=False) if how == "peak"), starts[-2])
    views = (
        View("earlier stages", slice(0, peaks), standardised=True),
        View("peaks", slice(peaks, starts[-2])),
        View("last stage", slice(*starts[-2:]), prior=12.0),
    )
    return tuple(view for view in views if view.columns.start < view.columns.stop)


@dataclass(frozen=True)
class Ridges:
    """A ridge regression for each view and strength. Each predicts how far the targets lie from their mean."""

    members: list[tuple[slice, LinearHead]]
    # For each member and class, its mean output on that class's own pictures. Half of that is the bias by which
    # discriminant analysis differs from it.
    own: np.ndarray

    @classmethod
    def fit(cls, views: Sequence[View], rows: np.ndarray, targets: np.ndarray) -> "Ridges":
        wanted, members, own = torch.from_numpy(targets - targets.mean(0)), [], []
        counts = torch.from_numpy(np.abs(targets).sum(0).clip(1))
        for view in views:
            inputs = torch.from_numpy(rows[:, view.columns])
            inputs = inputs - (mean := inputs.mean(0))
            count, width = inputs.shape
            variance = torch.einsum("ij,ij->j", inputs, inputs) / count
            steadied = variance.lerp(variance.mean(), _STEADYING / (count + _STEADYING) if view.standardised else 1.0)
            inputs /= (scale := (width * steadied + 1e-12).sqrt())
            sums, dual = inputs.T @ wanted, count < width
            gram = inputs @ inputs.T if dual else inputs.T @ inputs
            for strength in STRENGTHS:
                factor = _cholesky(gram, strength)
                solved = inputs.T @ torch.cholesky_solve(wanted, factor) if dual else torch.cholesky_solve(sums, factor)
                weight = solved.T / scale
                members.append((view.columns, LinearHead(weight.numpy(), -(weight @ mean).numpy())))
                own.append((solved * sums).sum(0) / counts)
        return cls(members, torch.stack(own).numpy())

    def outputs(self, rows: np.ndarray) -> np.ndarray:
        """Members × pictures × classes."""
        inputs = torch.from_numpy(rows)  # NumPy's idle threads would spin against torch's
        products = ((inputs[:, part] @ torch.from_numpy(head.weight).T, head.bias) for part, head in self.members)
        return np.stack([product.numpy() + bias for product, bias in products])


def _cholesky(gram: torch.Tensor, strength: float) -> torch.Tensor:
    """Over very many pictures, the rounding in the sums outgrows the penalty."""
    rounding = 1e-6 * float(gram.trace())
    return torch.linalg.cholesky(gram + (strength + rounding) * torch.eye(len(gram)))
