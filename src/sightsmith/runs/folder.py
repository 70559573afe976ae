"""A run's folder: which of its files are ours, who may write to it, and how it changes wholly or not at all."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from sightsmith.model.config import CONFIG_FILE, HISTORY_FILE, PLAN_FILE
from sightsmith.model.prediction_table import HELD_OUT_FILE
from sightsmith.runs import migrations
from sightsmith.support.errors import SightsmithError, WriteFailure, require
from sightsmith.support.files import (
    INCOMING_FOLDER,
    PARTIAL_SUFFIX,
    REPLACEMENT_FOLDER,
    PathLike,
    hold_lock,
    make_folder,
    newest_version,
    read_json,
    write_failure,
)
from sightsmith.support.hub import WEIGHTS_FILE
from sightsmith.support.interrupts import uninterrupted
from sightsmith.support.ownership import (
    PROBABILITIES_FILE,
    RUN_FILES,
    is_occupied,
    is_ours,
    is_run,
    refuse_foreign_files,
)


class RunDir:
    def __init__(self, folder: Path, name: str | None = None) -> None:
        self.folder, self.name = folder, name or folder.resolve().name
        self.model = [folder / CONFIG_FILE, folder / WEIGHTS_FILE]
        self.plan = folder / PLAN_FILE
        self.split = folder / "split.json"
        self.history = folder / HISTORY_FILE
        self.metrics = folder / "metrics.json"
        self.held_out = folder / HELD_OUT_FILE
        self.test_table = folder / "test_predictions.csv"
        self.probabilities = folder / PROBABILITIES_FILE  # of each class for the rows of those two, and the rows again
        self.seen = folder / "seen.npz"
        self.seen_in_calibration = folder / "seen_in_calibration.npz"  # the pictures of `calibrate --data`
        self.report = folder / "report.html"
        self.readme = folder / "README.md"
        self.checkpoint = folder / "checkpoint.pt"
        self.checkpoint_shards = folder / "checkpoint-shards"
        self.tensorboard = folder / "tensorboard"
        self.folds = folder / "folds"
        self.lesson = folder / "lesson.pt"  # a teacher's answers, until the run is finished

    def read_plan(self) -> dict[str, Any]:
        """This and the next three give a file in its present form, or nothing if there is no such file."""
        return migrations.plan(read_json(self.plan)) if self.plan.is_file() else {}

    def read_metrics(self) -> dict[str, Any]:
        stored = read_json(self.metrics) if self.metrics.is_file() else {}
        return migrations.metrics(stored, tuned=bool(stored and self.read_history()))

    def read_history(self) -> list[dict[str, Any]]:
        return migrations.history(read_json(self.history)) if self.history.is_file() else []

    def read_split(self) -> dict[str, Any]:
        return read_json(self.split) if self.split.is_file() else {}

    def fold(self, number: int) -> "RunDir":
        return RunDir(self.folds / str(number + 1))

    @property
    def replacement(self) -> "RunDir":
        """Where `--overwrite` trains, so that this run stays whole until the new one is finished."""
        return RunDir(self.folder / REPLACEMENT_FOLDER, self.name)

    @property
    def in_progress(self) -> "RunDir":
        """The run that `--resume` continues."""
        return self.replacement if is_run(self.replacement.folder) else self

    def contents(self) -> list[Path]:
        """The files that sightsmith wrote here, with the plan last."""
        return self._files() if is_run(self.folder) else []

    def in_the_way(self, folds: int = 0) -> list[Path]:
        """What is the user's, at a name that a run writes to. A README.md is simply left as it is."""
        named = {self.folder / name for name in RUN_FILES if "/" not in name} - {self.readme, *self.contents()}
        return sorted(filter(is_occupied, named)) + [path for n in range(folds) for path in self.fold(n).in_the_way()]

    def has_foreign_readme(self) -> bool:
        return is_occupied(self.readme) and not is_ours(self.readme, RUN_FILES[self.readme.name])

    def is_vacant(self) -> bool:
        """A run that failed before it saved any weights leaves nothing to lose."""
        return set(self.contents()) <= {self.lesson, self.seen, self.split, self.plan}

    def how_to_continue(self, overwriting: bool) -> str:
        """What to tell the user once training has been stopped."""
        target = self.in_progress
        kept = f"What {self.folder} held before is unchanged. " if target is not self or overwriting else ""
        if overwriting and target is self and (self.replacement.folder.exists() or self.report.exists()):
            return f"{kept}Give the same command again."
        usable = f"The best model so far is in {self.folder}. " if self.model[0].exists() else ""
        how = "Give --resume in place of --overwrite" if overwriting else "Add --resume to the same command"
        return f"{kept if target is not self else usable}{how} to continue."

    def discard(self, pattern: str, but: str | None = None) -> None:
        """Remove our files whose paths fit the pattern, `but` for those in the folder of that name."""
        files = (file for name in RUN_FILES if fnmatch(name, pattern) for file in self._ours(name))
        self._remove([file for file in files if file.parent.name != but])

    @contextmanager
    def claimed(self) -> Iterator[None]:
        taken = f"Another run is writing to {self.folder}; wait, or give another --out."
        with hold_lock(self.folder / ".lock", self.folder, taken):
            self.settle()
            yield

    @contextmanager
    def writing(self, overwrite: bool, resume: bool, folds: int = 0) -> Iterator["RunDir"]:
        """Claim the folder and give the place to train in. A replacement takes this run's place if all goes well."""
        refuse_foreign_files(self.in_the_way(folds), "give another --out")
        with self.claimed():
            replacing, earlier = overwrite and not self.is_vacant(), self.replacement.contents()
            target = self.replacement if replacing else self.in_progress if resume else self
            inside = {path for path in target.folder.rglob("*") if path.is_file()} if replacing else set()
            foreign = [path for path in inside - {*earlier} if not path.name.endswith("partial")]
            refuse_foreign_files(
                [*foreign, *filter(is_occupied, [self.folder / INCOMING_FOLDER])], "give another --out"
            )
            require(
                not (resume and _is_empty(self.replacement.folder)),
                f"An --overwrite of {self.folder} stopped before it saved anything, so there is nothing to resume; "
                f"give --overwrite again, or remove {self.replacement.folder} to go on with the earlier run.",
            )
            if overwrite:
                self._remove(earlier)
            make_folder(target.folder)
            try:
                yield target
            except SightsmithError as error:
                if replacing and not (isinstance(error, WriteFailure) or target.checkpoint.exists()):
                    self._remove(target.contents())  # it was refused, and there is nothing to resume
                    _remove_if_empty(target.folder)
                raise
            if target is not self:
                self._commit(target, self.in_the_way(folds))

    @contextmanager
    def changing(self) -> Iterator["RunDir"]:
        """A place to write new versions of some files. They take effect together when the block ends, or not at all."""
        staged = RunDir(self.folder / PARTIAL_SUFFIX, self.name)
        try:
            shutil.rmtree(staged.folder, ignore_errors=True)
            make_folder(staged.folder)
            yield staged
            self._commit(staged, [path for path in self.in_the_way() if (staged.folder / path.name).exists()])
        finally:
            shutil.rmtree(staged.folder, ignore_errors=True)

    def settle(self) -> None:
        """Move the incoming files into place. If this is interrupted, the next claim on the folder completes it."""
        incoming = RunDir(self.folder / INCOMING_FOLDER)
        if not (incoming.folder.is_dir() and (is_run(self.folder) or is_run(incoming.folder))):
            return
        files = incoming._files()
        if {incoming.plan, incoming.split} <= set(files):  # another run, whose plan is moved first to end this state
            self._remove([file for file in self.contents() if file not in self.model])
            files.insert(0, files.pop())
        elif incoming.model[1] in files:  # what describes the old model must not stand beside the new
            self._remove([f for f in (self.report, self.readme) if newest_version(f) in files and f in self.contents()])
        for file in files:
            place = self.folder / file.relative_to(incoming.folder)
            if place == self.readme and self.has_foreign_readme():
                file.unlink()
            else:
                make_folder(place.parent)
                file.replace(place)
        self._remove(files)
        _remove_if_empty(incoming.folder)

    def _commit(self, finished: "RunDir", foreign: list[Path]) -> None:
        refuse_foreign_files([*foreign, *filter(is_occupied, [self.folder / INCOMING_FOLDER])], "give it another name")
        with uninterrupted():
            try:
                finished.folder.replace(
                    self.folder / INCOMING_FOLDER
                )  # from this rename on, `load` gives the new model
                self.settle()
            except OSError as error:
                raise write_failure(self.folder, error) from error

    def _files(self) -> list[Path]:
        folds = [f for fold in self.folds.glob("*") if fold.name.isdecimal() for f in RunDir(fold).contents()]
        return folds + [file for name in RUN_FILES for file in self._ours(name)]

    def _ours(self, name: str) -> list[Path]:
        return [file for file in self.folder.glob(name) if is_ours(file, RUN_FILES[name])]

    def _remove(self, files: list[Path]) -> None:
        for file in files:
            file.unlink(missing_ok=True)
            for folder in file.relative_to(self.folder).parents[:-1]:
                _remove_if_empty(self.folder / folder)


def _is_empty(folder: Path) -> bool:
    """What a killed write left behind does not count."""
    return folder.is_dir() and all(path.match(".*partial") for path in folder.iterdir())


def _remove_if_empty(folder: Path) -> None:
    if _is_empty(folder):
        shutil.rmtree(folder, ignore_errors=True)


def run_folder(path: PathLike) -> Path | None:
    """The run that a path names: its folder, or either of its model files."""
    path = Path(path).expanduser()
    folder = path.parent if path.name in (CONFIG_FILE, WEIGHTS_FILE) else path
    return folder if newest_version(folder / CONFIG_FILE).is_file() else None
