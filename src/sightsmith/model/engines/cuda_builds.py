"""Telling whether the installed build of PyTorch has code for an NVIDIA GPU, and which build would have.

`torch.cuda.is_available` asks only the driver. A GPU that the build has no code for fails at its first operation.
"""

import re
import warnings

import torch

# The architectures of PyTorch's published builds, by the name of their index, with the preferred build first.
_PUBLISHED_BUILDS = {
    "cu130": "sm_75 sm_80 sm_86 sm_90 sm_100 sm_120",
    "cu126": "sm_50 sm_60 sm_70 sm_75 sm_80 sm_86 sm_90",
}
_INSTALL = "pip install --force-reinstall torch torchvision --index-url https://download.pytorch.org/whl/"
INSTALL_USUAL_BUILD = _INSTALL + next(iter(_PUBLISHED_BUILDS))


def usable_gpus() -> list[int]:
    """Return the indices of the CUDA devices that this build of PyTorch can drive."""
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    return [index for index in range(count) if _is_usable(index)]


def describe_mismatch(index: int) -> str:
    """Say that this build cannot drive a GPU, and how to install one that can. The text has no full stop."""
    major, minor = capability = _capability(index)
    name = torch.cuda.get_device_name(index)
    problem = f"PyTorch {torch.__version__} has no code for the {name} (compute capability {major}.{minor})"
    for build, architectures in _PUBLISHED_BUILDS.items():
        if _has_code(architectures.split(), capability):
            return f"{problem}; install a build that has with `{_INSTALL}{build}`"
    return f"{problem}; look for a build that has at https://pytorch.org/get-started/locally"


def _is_usable(index: int) -> bool:
    architectures = torch.cuda.get_arch_list()
    if torch.version.hip or not architectures:  # AMD's GPUs are numbered otherwise, and a build may name none.
        return True
    return _has_code(architectures, _capability(index))


def _capability(index: int) -> tuple[int, int]:
    with warnings.catch_warnings(action="ignore"):  # The first call starts CUDA, which warns of a mismatch at length.
        return torch.cuda.get_device_capability(index)


def _has_code(architectures: list[str], capability: tuple[int, int]) -> bool:
    """Tell whether code for any of these architectures, such as "sm_86", runs on a GPU of this compute capability.

    Machine code ("sm") runs on later GPUs of its own major version. The driver compiles "compute" for any later GPU.
    """
    for kind, major, minor in re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(architectures)):
        is_late_enough = capability >= (int(major), int(minor))
        if is_late_enough and (kind == "compute" or capability[0] == int(major)):
            return True
    return False
