"""Running work in other processes: those of `--devices N`, and a study's runs side by side.

The launcher asks its workers to stop by creating a file, for which a thread in each worker watches. That thread also
watches a pipe from the launcher, and ends the worker when the pipe closes, so that no worker outlives its launcher.
"""

import math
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
from pathlib import Path
from typing import Any

import loky

from sightsmith.networks.network import Spec
from sightsmith.support.errors import Interrupted, PeerLost, SightsmithError
from sightsmith.support.interrupts import deferred_signals, ignore_keyboard_signals
from sightsmith.support.machine import keep_freed_memory
from sightsmith.support.own_code import import_files, imported_files

# This environment variable names the file in which the processes find each other. torchrun uses an address and a port.
STORE_VARIABLE = "SIGHTSMITH_STORE"
_POLL_SECONDS = 0.05
_GRACE_SECONDS = 5  # Once a process has failed, the others get this long to end by themselves.


class Workers(AbstractContextManager["Workers"]):
    """A pool of `count` processes, among which `threads` compute threads are divided.

    loky starts them, so a user's script needs no `__main__` guard.
    """

    def __init__(self, count: int, threads: int) -> None:
        self._temporary = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        self.folder = Path(self._temporary.name)
        self._stop_file = self.folder / "stop"
        # Nothing is ever sent down this pipe. It closes when this process ends, however that happens.
        self._lifeline_reader, self._lifeline_writer = loky.backend.get_context().Pipe(duplex=False)

        self._pool = loky.ProcessPoolExecutor(
            count,
            initializer=_start_worker,
            initargs=(self._stop_file, self._lifeline_reader, imported_files(), _pickle_user_families()),
            env={
                "OMP_NUM_THREADS": str(max(1, threads // count)),
                "PYTHONIOENCODING": sys.stderr.encoding or "utf-8",  # The workers print to this process's stream.
            },
        )

    def submit(self, function: Callable[..., None], *arguments: Any) -> Future[None]:
        """Call the function in the next free worker."""
        return self._pool.submit(function, *arguments)

    def interrupt(self) -> None:
        """Make each worker receive SIGTERM, on which a run saves itself and stops."""
        self._stop_file.touch()

    def __exit__(self, *_: object) -> None:
        self._pool.shutdown(kill_workers=True)
        self._temporary.cleanup()


def launch(work: Callable[..., None], count: int, threads: int, callbacks: Sequence[Callable[[Any], Any]]) -> None:
    """Run `work(callbacks)` in `count` processes, as torchrun would, and raise the error of any that fails.

    The callbacks themselves run in this process. The workers get proxies, which call them through a pipe.
    """
    launcher_end, worker_end = loky.backend.get_context().Pipe()
    proxies = [partial(_call_in_launcher, worker_end, index) for index in range(len(callbacks))]

    with Workers(count, threads) as workers, deferred_signals() as signals:
        environments = [_rank_environment(rank, count, workers.folder / "store") for rank in range(count)]
        futures = [workers.submit(_run_as_rank, environment, work, proxies) for environment in environments]

        deadline = math.inf
        while wait(futures, _POLL_SECONDS).not_done and time.monotonic() < deadline:
            if launcher_end.poll():
                index, row = launcher_end.recv()
                launcher_end.send(callbacks[index](row))
            if signals:
                workers.interrupt()
            if _errors_so_far(futures):
                deadline = min(deadline, time.monotonic() + _GRACE_SECONDS)
        errors = _errors_so_far(futures)

    if signals:
        raise Interrupted(signals[0])
    if errors:
        # When one process fails, the others lose their peer. The user needs the cause and not that effect.
        causes = [error for error in errors if not isinstance(error, PeerLost)]
        raise explain_worker_error(causes[0] if causes else errors[0])


def explain_worker_error(error: BaseException) -> BaseException:
    """Return a worker's exception as the user should see it: with a plain message if the worker was killed."""
    if isinstance(error, loky.BrokenProcessPool):
        return SightsmithError("A training process was killed, perhaps for memory; continue the run with --resume.")
    return error


def _rank_environment(rank: int, count: int, store_file: Path) -> dict[str, str]:
    """Return the environment variables that tell a process its place in the group."""
    return {
        "WORLD_SIZE": str(count),
        "LOCAL_WORLD_SIZE": str(count),
        "RANK": str(rank),
        "LOCAL_RANK": str(rank),
        STORE_VARIABLE: str(store_file),
    }


def _errors_so_far(futures: Sequence[Future[None]]) -> list[BaseException]:
    """Return the exceptions of the futures that have ended, without waiting for the others."""
    outcomes = [future.exception() for future in futures if future.done()]
    return [error for error in outcomes if error is not None]


def _pickle_user_families() -> list[bytes]:
    """Pickle the user's own subclasses of `Spec`, so that the workers know those families of networks.

    Each is pickled by itself, so that one which cannot be sent does not stop a run that uses another.
    """
    pickled_families = []
    for family in Spec.descendants():
        if not family.is_built_in():
            with suppress(Exception):
                pickled_families.append(bytes(loky.backend.reduction.dumps(family)))
    return pickled_families


# The functions below run in the workers.


def _start_worker(stop_file: Path, lifeline: Any, files: list[Path], pickled_families: list[bytes]) -> None:
    """Set up a new worker process, before it gets any work."""
    import_files(files)
    for pickled_family in pickled_families:
        with suppress(Exception):  # If the run turns out to need this family, it says then what to import.
            _load_family(pickled_family)

    ignore_keyboard_signals()  # Until training begins, Ctrl-C is for the launcher to handle.
    keep_freed_memory()
    threading.Thread(target=_watch_launcher, args=(stop_file, lifeline), daemon=True).start()


def _load_family(pickled_family: bytes) -> None:
    """Define one of the user's subclasses of `Spec` in this process."""
    family = pickle.loads(pickled_family)
    setattr(sys.modules["__main__"], family.__name__, family)  # That is where pickle looks for a script's class.

    # Pickling has copied the sentinel MISSING, but dataclasses recognise it by identity.
    for field in fields(family):
        for attribute in ("default", "default_factory"):
            if isinstance(getattr(field, attribute), type(MISSING)):
                setattr(field, attribute, MISSING)


def _watch_launcher(stop_file: Path, lifeline: Any) -> None:
    """Pass on the launcher's request to stop as one SIGTERM, and end this process when the launcher has ended."""
    has_signalled = False
    with suppress(OSError):  # Windows reports the closed pipe by raising this.
        while not lifeline.poll(_POLL_SECONDS):
            if not has_signalled and stop_file.exists():
                has_signalled = True
                # The worker signals itself because, on Windows, another process could only kill it.
                signal.raise_signal(signal.SIGTERM)
    os._exit(1)


def _run_as_rank(environment: dict[str, str], work: Callable[..., None], callbacks: list[Any]) -> None:
    os.environ.update(environment)
    work(callbacks)


def _call_in_launcher(connection: Any, index: int, row: Any) -> Any:
    """Have the launcher call its callback number `index` with an epoch's row of figures, and return the result."""
    connection.send((index, row))
    return connection.recv()
