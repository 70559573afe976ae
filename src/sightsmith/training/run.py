"""A run's folder: what it holds, and who may write to it."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from sightsmith.classifier.storage import CARD_FILE
from sightsmith.errors import SightsmithError
from sightsmith.files import make_folder, write_failure
from sightsmith.networks.public import WEIGHTS_FILE


@dataclass(frozen=True)
class Run:
    folder: Path

    @property
    def plan(self) -> Path:
        return self.folder / "recipe.json"

    @property
    def split(self) -> Path:
        return self.folder / "split.json"

    @property
    def history(self) -> Path:
        return self.folder / "history.json"

    @property
    def metrics(self) -> Path:
        return self.folder / "metrics.json"

    @property
    def checkpoint(self) -> Path:
        return self.folder / "checkpoint.pt"

    @property
    def checkpoint_shards(self) -> Path:
        return self.folder / "checkpoint-shards"

    @property
    def tensorboard(self) -> Path:
        return self.folder / "tensorboard"

    @property
    def report(self) -> Path:
        return self.folder / "report.html"

    @property
    def held_out(self) -> Path:
        return self.folder / "held-out.safetensors"

    @property
    def folds(self) -> Path:
        return self.folder / "folds"

    def fold(self, number: int) -> "Run":
        return Run(self.folds / str(number + 1))

    def contents(self) -> list[Path]:
        """In a safe order to delete: nothing is left that looks whole and is not, and the plan goes last."""
        model = [self.folder / CARD_FILE, self.folder / WEIGHTS_FILE]
        folds = [self.folds] if self.fold(0).plan.exists() else []
        others = [
            self.report,
            *folds,
            self.held_out,
            self.metrics,
            self.history,
            self.tensorboard,
            self.split,
            self.plan,
        ]
        return [path for path in [self.checkpoint, self.checkpoint_shards, *model, *others] if path.exists()]

    def is_vacant(self) -> bool:
        """A run that failed before it saved any weights leaves nothing to lose."""
        return self.contents() in ([], [self.plan], [self.split, self.plan])

    def clear(self) -> None:
        for path in self.contents():
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink()

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """The system drops the lock when its holder dies, so a killed run never blocks its own resumption."""
        make_folder(self.folder)
        lock = FileLock(self.folder / ".lock")
        try:
            lock.acquire(timeout=0)
        except Timeout:
            raise SightsmithError(f"Another run is writing to {self.folder}; wait, or give another --out.") from None
        except OSError as error:
            raise write_failure(self.folder, error) from error
        try:
            yield
        finally:
            lock.release()
