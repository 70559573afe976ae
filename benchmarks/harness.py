"""Timing rivals in turn, so that a machine's changing speed falls on them alike."""

import json
import os
import platform
import statistics
import subprocess
import sys
import tarfile
import time
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path


@dataclass(frozen=True)
class Finished:
    seconds: float
    peak_mb: int
    printed: str


def python(*words, **environment):
    """A whole process, with its time and peak memory (Linux)."""
    began = time.monotonic()
    command = [sys.executable, *map(str, words)]
    process = subprocess.Popen(command, stdout=subprocess.PIPE, env={**os.environ, **environment})
    printed = process.stdout.read().decode()
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{command} failed")
    return Finished(time.monotonic() - began, usage.ru_maxrss // 1024, printed)


def sightsmith(*words, **environment):
    return python("-m", "sightsmith", *words, **environment)


def race(name, rivals, rounds, warm_up=True, clock=time.perf_counter):
    """The first rival is the peer. Each ratio is its time over another's in one round. Returns the median times."""
    times = {rival: [] for rival in rivals}
    for _ in range(rounds + warm_up):
        for rival, work in rivals.items():
            began = clock()
            work()
            times[rival].append(clock() - began)
    compare(name, {rival: seconds[warm_up:] for rival, seconds in times.items()})
    return {rival: statistics.median(seconds[warm_up:]) for rival, seconds in times.items()}


def compare(name, times):
    peer, *others = times
    ratios = {rival: spread([p / t for p, t in zip(times[peer], times[rival], strict=True)]) for rival in others}
    emit(name=name, seconds={rival: spread(seconds) for rival, seconds in times.items()}, ratios=ratios)


def spread(values):
    """The median, the least and the greatest."""
    return [float(f"{value:.4g}") for value in (statistics.median(values), min(values), max(values))]


def emit(**values):
    print(json.dumps(values), flush=True)


def cifar(data: Path) -> Path:
    if not Path("cifar10").is_dir():
        with tarfile.open(data / "cifar10.tar.xz") as archive:
            archive.extractall(filter="data")
    return Path("cifar10")


def main(groups, usage):
    """`SCRIPT DATA WORK [GROUP...]`: record the machine, then run each group inside WORK."""
    groups = {group.__name__: group for group in groups}
    if len(sys.argv) < 3 or set(sys.argv[3:]) - set(groups):
        sys.exit(f"{usage}\nGroups: {', '.join(groups)}")
    data, work = Path(sys.argv[1]).resolve(), Path(sys.argv[2]).resolve()
    work.mkdir(parents=True, exist_ok=True)
    os.chdir(work)
    os.environ["SIGHTSMITH_CACHE"] = str(work / "cache")
    info = dict(line.split("\t: ", 1) for line in Path("/proc/cpuinfo").read_text().splitlines() if "\t: " in line)
    info = {key.strip(): value for key, value in info.items()}
    emit(
        cpu=f"{info.get('model name', platform.machine())}, model {info.get('model')}",
        cores=os.cpu_count(),
        flags=sorted(
            {"avx2", "avx512f", "avx512_vnni", "avx512_bf16", "amx_bf16"} & set(info.get("flags", "").split())
        ),
        **{package: version(package) for package in ("torch", "timm", "onnxruntime", "openvino", "pillow")},
    )
    for name in sys.argv[3:] or groups:
        groups[name](data)
