"""Install sightsmith into the environment of the Python that runs this file, and check that it can train on photos.

torchvision's compiled operators load only in the build of torch that they were made for. Its requirement names a
version and no build, so pip sees nothing wrong with a CPU torch beside a CUDA torchvision. Only an import can tell.
"""

import argparse
import os
import shutil
import subprocess
import sys
from importlib import metadata
from pathlib import Path
from tempfile import TemporaryDirectory

ROOT = Path(__file__).resolve().parents[1]
PROJECT = ["--editable", ".[all]"]  # the arguments with which pip installs sightsmith
PAIR = ["torch", "torchvision"]  # the two packages that must be of the same build
PIP = [sys.executable, "-m", "pip", "--disable-pip-version-check"]
CPU_INDEX = "https://download.pytorch.org/whl/cpu"
INDEX_SECONDS = 15  # how long an index may take to list a package

# Code that fails unless the packages work together. `nms` is one of torchvision's compiled operators.
PAIR_CHECK = "import torch, torchvision; torchvision.ops.nms(torch.zeros(1, 4), torch.zeros(1), 0.5)"
FULL_CHECK = f"{PAIR_CHECK}; import timm"


class SetUpError(Exception):
    """The environment could not be made to work. The message says why."""


def set_up(torch_index: str) -> None:
    """Install the project, with torch and torchvision from `torch_index` if that is given and has both."""
    if torch_index and failure_of(PAIR_CHECK):
        install_pair_from(torch_index)
    install_project()
    if not failure_of(FULL_CHECK):
        return

    if failure_of(PAIR_CHECK):
        print("torch and torchvision do not work together, so both are installed anew.", flush=True)
        run_pip("uninstall", "--yes", *PAIR)
        install_project()
    if failure_of(PAIR_CHECK):
        print("pip's sources mix two builds, so both are installed in their plain builds.", flush=True)
        install_project(*plain_builds())

    failure = failure_of(FULL_CHECK)
    if failure:
        raise SetUpError(f"torch, torchvision and timm do not load together ({failure}).")


def default_torch_index() -> str:
    """Return the index of the CPU build on Linux without an NVIDIA GPU, where PyPI's brings gigabytes of CUDA."""
    return CPU_INDEX if sys.platform == "linux" and not shutil.which("nvidia-smi") else ""


def install_pair_from(index: str) -> None:
    """Install torch and torchvision from this index alone, or install neither."""
    with TemporaryDirectory() as empty_folder:
        # --index-url leaves pip's other sources in force, and they could supply half of the pair. These variables
        # replace those sources, and keep the user's proxy and certificates.
        only_this_index = {"PIP_INDEX_URL": index, "PIP_EXTRA_INDEX_URL": index, "PIP_FIND_LINKS": empty_folder}
        environment = os.environ | only_this_index
        if lists_torchvision(environment):
            # Their dependencies are left to the project's install, as an older pip rejects those in PyTorch's index.
            command = [*PIP, "install", "--no-compile", "--force-reinstall", "--no-deps", *PAIR]
            if subprocess.run(command, env=environment).returncode == 0:
                return
    print("The index for torch cannot supply both torch and torchvision, so pip's usual one is used.", flush=True)


def lists_torchvision(environment: dict[str, str]) -> bool:
    """Return whether pip finds torchvision in good time. Left alone, it waits minutes for an index that is silent."""
    command = [*PIP, "index", "versions", "--retries", "1", "torchvision"]
    try:
        listing = subprocess.run(command, env=environment, capture_output=True, timeout=INDEX_SECONDS)
    except subprocess.TimeoutExpired:
        return False
    return listing.returncode == 0


def install_project(*requirements: str) -> None:
    """Install the project and these further requirements from pip's usual sources."""
    # Compiling every installed file takes minutes. Python compiles those that are used when it imports them.
    run_pip("install", "--no-compile", *PROJECT, *requirements)


def plain_builds() -> list[str]:
    """Return requirements for the installed versions of the pair, without a build label such as +cpu."""
    requirements = []
    for name in PAIR:
        release = metadata.version(name).partition("+")[0]
        requirements.append(f"{name}==={release}")  # == would accept any label
    return requirements


def run_pip(*arguments: str) -> None:
    """Run pip in the project's folder, and stop the set-up if it fails."""
    if subprocess.run([*PIP, *arguments], cwd=ROOT).returncode != 0:
        raise SetUpError(f"`pip {' '.join(arguments)}` failed, for the reason that it gives above.")


def failure_of(check: str) -> str | None:
    """Run some code in a new process, and return the last line of its error, or None if it succeeds."""
    result = subprocess.run([sys.executable, "-c", check], capture_output=True, text=True, errors="replace")
    if result.returncode == 0:
        return None
    lines = result.stderr.strip().splitlines()
    return lines[-1] if lines else f"Python ended with status {result.returncode}"


def main() -> None:
    """Read the command line and set up the environment."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--torch-index",
        default=default_torch_index(),
        metavar="URL",
        help="an index to try first for torch and torchvision, or nothing for pip's usual one (default: %(default)r)",
    )
    arguments = parser.parse_args()
    try:
        set_up(arguments.torch_index)
    except SetUpError as error:
        sys.exit(f"Set-up failed: {error}")
    print("Set-up is done: torch, torchvision and timm work together.")


if __name__ == "__main__":
    main()
