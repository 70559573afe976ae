"""A run's folder: what it holds, who may write to it, and how a finished run takes its place."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sightsmith.classifier.card_format import CARD_FILE, HISTORY_FILE
from sightsmith.classifier.prediction_table import HELD_OUT_FILE
from sightsmith.errors import SightsmithError
from sightsmith.files import INCOMING, REPLACEMENT, locked, make_folder
from sightsmith.hub import WEIGHTS_FILE

CARD_MARK = "<!-- sightsmith rewrites this model card when the model changes. Delete this line to keep your edits. -->"


class RunDir:
    def __init__(self, folder: Path, name: str | None = None) -> None:
        self.folder, self.name = folder, name or folder.resolve().name
        self.model = [folder / CARD_FILE, folder / WEIGHTS_FILE]
        self.plan = folder / "recipe.json"
        self.split = folder / "split.json"
        self.history = folder / HISTORY_FILE
        self.metrics = folder / "metrics.json"
        self.held_out = folder / HELD_OUT_FILE
        self.seen = folder / "seen.npz"
        self.report = folder / "report.html"
        self.readme = folder / "README.md"
        self.checkpoint = folder / "checkpoint.pt"
        self.checkpoint_shards = folder / "checkpoint-shards"
        self.tensorboard = folder / "tensorboard"
        self.folds = folder / "folds"
        self.lesson = folder / "lesson.pt"  # a teacher's answers, until the run is finished
        self.old_head = folder / "held-out.safetensors"  # release 0.1 left it in unfinished runs

    def fold(self, number: int) -> "RunDir":
        return RunDir(self.folds / str(number + 1))

    @property
    def replacement(self) -> "RunDir":
        """Where `--overwrite` trains, so that this run stays whole until the new one is finished."""
        return RunDir(self.folder / REPLACEMENT, self.name)

    @property
    def in_progress(self) -> "RunDir":
        """The run that `--resume` continues."""
        return self.replacement if self.replacement.plan.exists() else self

    def has_foreign_readme(self) -> bool:
        """Whether README.md is the user's own, and so is never replaced or removed."""
        return self.readme.exists() and not (self.readme.is_file() and CARD_MARK.encode() in self.readme.read_bytes())

    def contents(self) -> list[Path]:
        """The run's files and folders, with the plan last."""
        folds = [self.folds] if self.fold(0).plan.exists() else []
        results = [self.report, *folds, self.old_head, self.held_out, self.metrics, self.history, self.tensorboard]
        results += [] if self.has_foreign_readme() else [self.readme]
        ordered = [
            self.checkpoint,
            self.checkpoint_shards,
            *self.model,
            *results,
            self.lesson,
            self.seen,
            self.split,
            self.plan,
        ]
        return [path for path in ordered if path.exists()]

    def is_vacant(self) -> bool:
        """A run that failed before it saved any weights leaves nothing to lose."""
        beginnings, found = [self.lesson, self.seen, self.split, self.plan], self.contents()
        return found == beginnings[len(beginnings) - len(found) :]

    @contextmanager
    def writing(self, overwrite: bool, resume: bool) -> Iterator["RunDir"]:
        """Claim the folder and give the place to train in. A replacement takes this run's place if all goes well."""
        with self.claimed():
            if overwrite:
                remove(self.replacement.folder)
            target = self.in_progress if resume else self.replacement if overwrite and not self.is_vacant() else self
            make_folder(target.folder)
            try:
                yield target
            except SightsmithError:
                if target is not self and not target.checkpoint.exists():  # there is nothing to resume
                    remove(target.folder)
                raise
            if target is not self:
                target.folder.replace(self.folder / INCOMING)  # from this rename on, `load` gives the new model
                self._move_incoming()

    def _move_incoming(self) -> None:
        """If this is interrupted, the next claim on the folder completes it."""
        incoming = RunDir(self.folder / INCOMING)
        if incoming.plan.exists():  # it is moved first, so everything here is still of the old run
            for path in set(self.contents()) - set(self.model):
                remove(path)
        for path in reversed(incoming.contents()):
            if path != incoming.readme or not self.has_foreign_readme():
                path.replace(self.folder / path.name)
        remove(incoming.folder)

    @contextmanager
    def claimed(self) -> Iterator[None]:
        taken = f"Another run is writing to {self.folder}; wait, or give another --out."
        with locked(self.folder / ".lock", self.folder, taken):
            self._move_incoming()
            yield


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
