"""Running work in other processes: those of `--devices N`, and a study's runs side by side."""

import os
import pickle
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from contextlib import AbstractContextManager, suppress
from dataclasses import MISSING, fields
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import loky

from sightsmith.networks.network import Spec
from sightsmith.support.errors import Interrupted, PeerLost, SightsmithError
from sightsmith.support.interrupts import deferred_signals
from sightsmith.support.machine import keep_freed_memory

STORE_VARIABLE = "SIGHTSMITH_STORE"  # where the processes find each other, in place of torchrun's address and port
_POLL_SECONDS = 0.05
_GRACE_SECONDS = 5  # for the other processes to end by themselves once one has failed


class Workers(AbstractContextManager["Workers"]):
    """Processes that share this one's threads. loky starts them, so a script needs no `__main__` guard."""

    def __init__(self, count: int, threads: int) -> None:
        self._temporary = tempfile.TemporaryDirectory()
        self.folder = Path(self._temporary.name)
        environment = {"OMP_NUM_THREADS": str(max(1, threads // count))}
        # Nothing is ever sent down this pipe: it closes when this process ends, however that happens.
        self._lifeline = loky.backend.get_context().Pipe(duplex=False)
        arguments = self.folder / "stop", self._lifeline[0], _own_families()
        self._pool = loky.ProcessPoolExecutor(count, initializer=_start, initargs=arguments, env=environment)
        self.submit: Callable[..., Future[None]] = self._pool.submit

    def interrupt(self) -> None:
        """Send each worker SIGTERM, on which a run saves itself and stops."""
        (self.folder / "stop").touch()

    def __exit__(self, *_: object) -> None:
        self._pool.shutdown(kill_workers=True)
        self._temporary.cleanup()


def launch(work: Callable[..., None], count: int, threads: int, callbacks: Sequence[Callable[[Any], Any]]) -> None:
    """Run `work(callbacks)` in `count` processes, as torchrun would. The callbacks themselves run in this process."""
    ours, theirs = loky.backend.get_context().Pipe()
    relayed = [partial(_relay, theirs, number) for number in range(len(callbacks))]
    with Workers(count, threads) as workers, deferred_signals() as signals:
        shared = {
            "WORLD_SIZE": str(count),
            "LOCAL_WORLD_SIZE": str(count),
            STORE_VARIABLE: str(workers.folder / "store"),
        }
        ranks = [{**shared, "RANK": str(rank), "LOCAL_RANK": str(rank)} for rank in range(count)]
        futures, deadline = [workers.submit(_as_rank, own, work, relayed) for own in ranks], float("inf")
        while wait(futures, _POLL_SECONDS).not_done and time.monotonic() < deadline:
            if ours.poll():
                number, row = ours.recv()
                ours.send(callbacks[number](row))
            if signals:
                workers.interrupt()
            if any(future.done() and future.exception() for future in futures):
                deadline = min(deadline, time.monotonic() + _GRACE_SECONDS)
        errors = [error for future in futures if future.done() and (error := future.exception())]
    if signals:
        raise Interrupted(signals[0])
    for error in sorted(errors, key=lambda error: isinstance(error, PeerLost)):  # the cause before its effects
        raise explained(error)


def explained(error: BaseException) -> BaseException:
    """A worker's exception as the caller should see it."""
    if isinstance(error, loky.BrokenProcessPool):
        return SightsmithError("A training process was killed, perhaps for memory; continue the run with --resume.")
    return error


def _own_families() -> list[bytes]:
    """The user's subclasses of `Spec`, each by itself, so that one which cannot be sent stops no run of another."""
    pickled = []
    for kind in (kind for kind in Spec.descendants() if not kind.is_built_in()):
        with suppress(Exception):
            pickled.append(bytes(loky.backend.reduction.dumps(kind)))
    return pickled


def _start(stop: Path, lifeline: Any, families: list[bytes]) -> None:
    for pickled in families:
        with suppress(Exception):  # if the run needs it, it says what to import
            kind = pickle.loads(pickled)
            setattr(sys.modules["__main__"], kind.__name__, kind)  # where pickle looks for a script's class
            for field, name in product(fields(kind), ("default", "default_factory")):
                if isinstance(getattr(field, name), type(MISSING)):  # it was copied, and is known by identity
                    setattr(field, name, MISSING)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # until training begins, Ctrl-C is the launcher's to handle
    keep_freed_memory()
    threading.Thread(target=_watch, args=(stop, lifeline), daemon=True).start()


def _watch(stop: Path, lifeline: Any) -> None:
    """Pass on the launcher's request to stop, and never outlive the launcher."""
    stopped = False
    with suppress(OSError):  # how Windows reports the closed pipe
        while not lifeline.poll(_POLL_SECONDS):
            if not stopped and (stopped := stop.exists()):
                signal.raise_signal(signal.SIGTERM)  # from within, since on Windows another process can only kill
    os._exit(1)


def _as_rank(environment: dict[str, str], work: Callable[..., None], callbacks: list[Any]) -> None:
    os.environ.update(environment)
    work(callbacks)


def _relay(connection: Any, number: int, row: Any) -> Any:
    connection.send((number, row))
    return connection.recv()
