"""`--devices N`: the processes that torchrun would start, on this machine."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, BinaryIO

import torch

from sightsmith.errors import Interrupted, SightsmithError, require
from sightsmith.training.interrupts import deferred_signals
from sightsmith.training.team import STORE_VARIABLE
from sightsmith.workflows.options import Options

_GRACE_SECONDS = 5  # for the others to end by themselves once one has


def launch(data: Path, out: Path, options: Options, device: torch.device, started: float) -> None:
    count = options.devices
    gpus = torch.cuda.device_count()
    require(device.type != "cuda" or count <= gpus, f"--devices {count} needs {count} GPUs; there are {gpus}.")
    with tempfile.TemporaryDirectory() as folder, deferred_signals() as signals:
        job = {"data": str(data), "out": str(out), "started": started, **options.given()}
        shared = {
            "OMP_NUM_THREADS": str(max(1, torch.get_num_threads() // count)),
            **os.environ,
            "WORLD_SIZE": str(count),
            STORE_VARIABLE: (Path(folder) / "store").as_uri(),
        }
        workers = [
            start_worker(job, Path(folder) / f"{rank}.txt", {**shared, "RANK": str(rank), "LOCAL_RANK": str(rank)})
            for rank in range(count)
        ]
        try:
            codes = _wait(workers, signals)
        finally:
            for worker in workers:
                worker.kill()
                worker.communicate()
        if signals:
            raise Interrupted(signals[0])
        for message in sorted(Path(folder).glob("*.txt")):
            raise SightsmithError(json.loads(message.read_text()))
    for rank, code in sorted(enumerate(codes), key=lambda pair: pair[1] or 0):
        if code:
            raise SightsmithError(f"Process {rank} ended with status {code}; continue the run with --resume.")


def start_worker(
    job: dict[str, Any], message: Path, environment: dict[str, str], log: BinaryIO | None = None
) -> subprocess.Popen[bytes]:
    """`train(**job)` in a process of its own, which leaves any error's message, as JSON, in the file `message`."""
    return subprocess.Popen(
        [sys.executable, "-m", "sightsmith.workflows.worker", json.dumps(job), message],
        env=environment,
        stdin=subprocess.PIPE,  # a worker ends when this closes, so none outlives its launcher
        stderr=log,
        start_new_session=True,  # Ctrl-C reaches them once, through us
    )


def _wait(workers: list[subprocess.Popen[bytes]], signals: list[int]) -> list[int | None]:
    deadline, forwarded = float("inf"), False
    while True:
        codes = [worker.poll() for worker in workers]
        if None not in codes or time.monotonic() > deadline:
            return codes
        if any(codes):
            deadline = min(deadline, time.monotonic() + _GRACE_SECONDS)
        if signals and not forwarded:
            forwarded = True
            for worker in workers:
                worker.terminate()
        time.sleep(0.1)
