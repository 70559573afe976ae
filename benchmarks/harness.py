"""What the benchmark scripts share: their command line, running and timing work, and printing the results.

A script offers several named measurements, and is run as

    python benchmarks/SCRIPT.py DATA WORK [MEASUREMENT...]

DATA is the folder of data sets. WORK becomes the current folder, so every relative path in a script lies in it. If no
measurement is named, all of them run in order. The first line of output describes the machine, and each further line
is one result, as JSON. A "peer" is what sightsmith is compared with, such as the same work done with timm.
"""

import json
import os
import platform
import shutil
import statistics
import subprocess
import sys
import tarfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

_REPORTED_CPU_FLAGS = {"avx2", "avx512f", "avx512_vnni", "avx512_bf16", "amx_bf16"}
_REPORTED_PACKAGES = ("torch", "timm", "onnxruntime", "openvino", "pillow")


def main(measurements: Mapping[str, Callable[[Path], None]], usage: str | None) -> None:
    """Run the measurements that the command line names, inside WORK. Each is called with the folder DATA."""
    names = sys.argv[3:] or list(measurements)
    if len(sys.argv) < 3 or any(name not in measurements for name in names):
        sys.exit(f"{usage}\nMeasurements: {', '.join(measurements)}")

    data = Path(sys.argv[1]).resolve()
    work = Path(sys.argv[2]).resolve()
    work.mkdir(parents=True, exist_ok=True)
    os.chdir(work)
    os.environ["SIGHTSMITH_CACHE"] = str(work / "cache")

    _print_machine()
    for name in names:
        measurements[name](data)


def _print_machine() -> None:
    """Print the processor, and the versions of the libraries that the figures depend on. This needs Linux."""
    cpu_info = {}
    for line in Path("/proc/cpuinfo").read_text().splitlines():
        key, separator, value = line.partition("\t: ")
        if separator:
            cpu_info[key.strip()] = value

    print_json(
        cpu=f"{cpu_info.get('model name', platform.machine())}, model {cpu_info.get('model')}",
        cores=os.cpu_count(),
        flags=sorted(_REPORTED_CPU_FLAGS.intersection(cpu_info.get("flags", "").split())),
        **{package: version(package) for package in _REPORTED_PACKAGES},
    )


def print_json(**values: Any) -> None:
    """Print one result as a line of JSON."""
    print(json.dumps(values), flush=True)


@dataclass(frozen=True)
class FinishedProcess:
    """The cost and the output of a child process."""

    seconds: float
    peak_mb: int  # Linux starts this count from the parent's memory, so only a small parent gets a true figure.
    stdout: str

    def json(self) -> Any:
        """Return the output, parsed as JSON."""
        return json.loads(self.stdout)


def run_python(*arguments: object, **environment: str) -> FinishedProcess:
    """Run Python in a new process, with further environment variables. If it fails, the benchmark ends."""
    started = time.monotonic()
    command = [sys.executable, *map(str, arguments)]
    process = subprocess.Popen(command, stdout=subprocess.PIPE, env={**os.environ, **environment})
    assert process.stdout
    stdout = process.stdout.read().decode()
    _, status, usage = os.wait4(process.pid, 0)  # Unlike `process.wait`, this also gives the peak memory.
    if status:
        sys.exit(f"{command} failed")
    return FinishedProcess(time.monotonic() - started, usage.ru_maxrss // 1024, stdout)


def run_sightsmith(*arguments: object, **environment: str) -> FinishedProcess:
    """Run a sightsmith command in a new process."""
    return run_python("-m", "sightsmith", *arguments, **environment)


def time_in_turn(
    name: str,
    contenders: Mapping[str, Callable[[], object]],
    rounds: int,
    clock: Callable[[], float] = time.perf_counter,
) -> None:
    """Time some functions, and print how the others compare with the first.

    Each round calls every function once, so that changes in the machine's speed fall on all of them alike. One extra
    round comes first as a warm-up.
    """
    times: dict[str, list[float]] = {contender: [] for contender in contenders}
    for _ in range(1 + rounds):
        for contender, work in contenders.items():
            started = clock()
            work()
            times[contender].append(clock() - started)
    print_comparison(name, {contender: seconds[1:] for contender, seconds in times.items()})


def print_comparison(name: str, times: Mapping[str, Sequence[float]]) -> None:
    """Print the contenders' `seconds` over some rounds, and their `ratios`, each as [median, least, greatest].

    A ratio is the first contender's time over another's in the same round, so above 1 the other is faster.
    """
    peer, *others = times
    ratios = {}
    for contender in others:
        pairs = zip(times[peer], times[contender], strict=True)
        ratios[contender] = _median_and_range([peer_seconds / seconds for peer_seconds, seconds in pairs])
    summaries = {contender: _median_and_range(seconds) for contender, seconds in times.items()}
    print_json(name=name, seconds=summaries, ratios=ratios)


def _median_and_range(values: Sequence[float]) -> list[float]:
    """Return the median, the least and the greatest value, to four significant digits."""
    return [float(f"{value:.4g}") for value in (statistics.median(values), min(values), max(values))]


def read_metrics(run: str | Path) -> dict[str, Any]:
    """Return the content of a run's metrics.json."""
    return json.loads(Path(run, "metrics.json").read_text())


def unpack_cifar(data: Path) -> Path:
    """Unpack CIFAR-10 into WORK unless it is there already, and return its folder, which holds train/ and test/."""
    folder = Path("cifar10")
    if not folder.is_dir():
        with tarfile.open(data / "cifar10.tar.xz") as archive:
            archive.extractall(filter="data")
    return folder


def first_cifar_files(data: Path, count: int, split: str = "train") -> list[Path]:
    """Return `count` of the files in a split of CIFAR-10: the first tenth of that number from each class."""
    files = []
    for class_folder in sorted((unpack_cifar(data) / split).iterdir()):
        files += sorted(class_folder.iterdir())[: count // 10]
    return files


def copy_into_class_folders(files: Sequence[Path], folder: Path) -> None:
    """Copy files from their class folders into class folders of the same names."""
    for file in files:
        class_folder = folder / file.parent.name
        class_folder.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, class_folder)
