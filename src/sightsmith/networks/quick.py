from typing import TypeGuard

from torch import nn


def pools_then_projects(branch: nn.Module) -> TypeGuard[nn.Sequential]:
    """An average that counts its padding and a 1×1 are both linear, so they may change places."""
    return isinstance(branch, nn.Sequential) and len(branch) == 2 and isinstance(branch[0], nn.AvgPool2d)


def quicken(network: nn.Module) -> None:
    pass
