"""How unlike the training pictures a picture is: the cosine distance to the fifth-nearest reference picture."""

import numpy as np
import torch
import torch.nn.functional as F

NEIGHBOUR = 5


def directions(features: np.ndarray, width: int) -> np.ndarray:
    """The features of the last tap, which are the last `width` numbers of each row, scaled to length 1."""
    return F.normalize(torch.tensor(features[:, -width:])).numpy()


def novelty(features: np.ndarray, references: np.ndarray, ignored: np.ndarray | None = None) -> np.ndarray:
    """`ignored` marks, for each picture, the references that do not count for it."""
    likeness = torch.from_numpy(directions(features, references.shape[1])) @ torch.from_numpy(references).T
    if ignored is not None:
        likeness[torch.from_numpy(ignored)] = -1
    return 1 - likeness.topk(min(NEIGHBOUR, len(references))).values[:, -1].numpy()
