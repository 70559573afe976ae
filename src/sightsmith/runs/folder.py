"""A run's folder: the paths of its files, which of them sightsmith wrote, and how they are changed safely.

A run changes wholly or not at all, even if the disk fills up or the process is killed. Three hidden folders inside it
make that so:

- The partial folder, `.sightsmith-partial`, is where new versions of some files are written, as by `calibrate` or at
  the end of training. Nothing reads it, and one that is left over is thrown away. The exception is a run's last files,
  if another program has held one: they are kept, and the next command that locks the run puts them in place.
- The replacement folder, `.replacement`, is where `train --overwrite` trains a whole new run while the old one stays
  usable. It outlasts a stop, so that `--resume` can continue it.
- The incoming folder, `.incoming`, is what either of those is renamed to once it is complete. From that rename on,
  `load` gives the new model. The files are then moved over the old ones, and if that is cut short, the next command
  that locks the run moves the rest.

`support/staging.py` does the renaming and the moving, and this module decides which files go and in what order.
"Our" files are those that sightsmith wrote and nobody has edited, as `support/ownership.py` judges. No others are ever
replaced or removed.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from sightsmith.model.config import CONFIG_FILE, HISTORY_FILE, PLAN_FILE
from sightsmith.model.prediction_table import HELD_OUT_FILE
from sightsmith.runs import migrations
from sightsmith.support import staging
from sightsmith.support.errors import FileInUse, SightsmithError, WriteFailure, require
from sightsmith.support.files import (
    INCOMING_FOLDER,
    REPLACEMENT_FOLDER,
    PathLike,
    hold_lock,
    make_folder,
    newest_version,
    read_json,
)
from sightsmith.support.held_files import remove_file, wait_until_free
from sightsmith.support.hub import WEIGHTS_FILE
from sightsmith.support.ownership import (
    PROBABILITIES_FILE,
    RUN_FILES,
    is_occupied,
    is_ours,
    is_run,
    refuse_foreign_files,
)


class RunDir:
    """A run's folder, with an attribute for the path of each of its files. None of them need exist yet."""

    def __init__(self, folder: Path, name: str | None = None) -> None:
        self.folder = folder
        self.name = name or folder.resolve().name  # The hidden folders go by the name of the run that they are in.

        # The model, and how it was trained.
        self.config = folder / CONFIG_FILE
        self.weights = folder / WEIGHTS_FILE
        self.model_files = [self.config, self.weights]
        self.plan = folder / PLAN_FILE
        self.split = folder / "split.json"
        self.history = folder / HISTORY_FILE
        self.tensorboard = folder / "tensorboard"
        self.seen = folder / "seen.npz"  # This records the pictures that made the model.
        self.seen_in_calibration = folder / "seen_in_calibration.npz"  # This records those of `calibrate --data`.

        # How well it does.
        self.metrics = folder / "metrics.json"
        self.held_out = folder / HELD_OUT_FILE
        self.test_table = folder / "test_predictions.csv"
        self.probabilities = folder / PROBABILITIES_FILE  # This holds copies of both tables, and the model's outputs.
        self.report = folder / "report.html"
        self.readme = folder / "README.md"
        self.folds = folder / "folds"

        # What only `--resume` needs.
        self.checkpoint = folder / "checkpoint.pt"
        self.checkpoint_shards = folder / "checkpoint-shards"
        self.distillation_targets = folder / "lesson.pt"  # This is removed once the run is finished.

    # Reading

    def read_plan(self) -> dict[str, Any]:
        """Return the values of recipe.json in their present form, or an empty dict if there is no such file."""
        file = newest_version(self.plan)
        return migrations.migrate_plan(read_json(file)) if file.is_file() else {}

    def read_metrics(self) -> dict[str, Any]:
        """Return the values of metrics.json in their present form, or an empty dict if there is no such file."""
        file = newest_version(self.metrics)
        metrics = read_json(file) if file.is_file() else {}
        if not metrics:
            return metrics
        return migrations.migrate_metrics(metrics, has_epochs=bool(self.read_history()))

    def read_history(self) -> list[dict[str, Any]]:
        """Return the rows of history.json in their present form, or an empty list if there is no such file."""
        file = newest_version(self.history)
        return migrations.migrate_history(read_json(file)) if file.is_file() else []

    def read_split(self) -> dict[str, Any]:
        """Return the values of split.json, or an empty dict if there is no such file."""
        file = newest_version(self.split)
        return read_json(file) if file.is_file() else {}

    # The runs inside this one

    def fold(self, number: int) -> "RunDir":
        """Return the run of one fold of cross-validation. `number` counts from 0, and the folders count from 1."""
        return RunDir(self.folds / str(number + 1))

    @property
    def replacement(self) -> "RunDir":
        """The run that `--overwrite` trains, so that this one stays whole until the new one is finished."""
        return RunDir(self.folder / REPLACEMENT_FOLDER, self.name)

    @property
    def in_progress(self) -> "RunDir":
        """The run that `--resume` continues: the replacement if one has been begun, and otherwise this run."""
        return self.replacement if is_run(self.replacement.folder) else self

    # What the folder holds

    def our_files(self) -> list[Path]:
        """Return the files that sightsmith wrote here, with the plan last. A folder that holds no run has none."""
        return self._recognised_files() if is_run(self.folder) else []

    def files_in_the_way(self, folds: int = 0) -> list[Path]:
        """Return the user's files that stand where a run with this many folds would write.

        A README.md is never in the way, because the run then simply goes without its model card.
        """
        paths = {self.folder / name for name in RUN_FILES if "/" not in name}
        paths -= {self.readme, *self.our_files()}
        foreign_files = sorted(filter(is_occupied, paths))
        for number in range(folds):
            foreign_files += self.fold(number).files_in_the_way()
        return foreign_files

    def has_foreign_readme(self) -> bool:
        """Return whether there is a README.md that the user has written or edited."""
        return is_occupied(self.readme) and not is_ours(self.readme, RUN_FILES[self.readme.name])

    def is_vacant(self) -> bool:
        """Return whether there is no run here to lose. A run that failed before it saved any weights is no loss."""
        files_before_training = {self.distillation_targets, self.seen, self.split, self.plan}
        return set(self.our_files()) <= files_before_training

    def how_to_continue(self, overwriting: bool) -> str:
        """Return the advice for a user whose training has been stopped, with or without `--overwrite`."""
        old_run_is_safe = f"What {self.folder} held before is unchanged."
        if overwriting:
            how_to_resume = "Give --resume in place of --overwrite to continue."
        else:
            how_to_resume = "Add --resume to the same command to continue."

        if (self.folder / INCOMING_FOLDER).is_dir():
            return how_to_resume
        if staging.kept_folder(self.folder):
            return f"The finished model and its report are kept. {how_to_resume}"
        if self.in_progress is not self:
            return f"{old_run_is_safe} {how_to_resume}"
        if overwriting and (self.replacement.folder.exists() or self.report.exists()):
            # The replacement has saved nothing yet, so there is nothing to resume.
            return f"{old_run_is_safe} Give the same command again."
        if self.config.exists():
            return f"The best model so far is in {self.folder}. {how_to_resume}"
        return how_to_resume

    def _recognised_files(self) -> list[Path]:
        """Return our files, whether or not they make up a run: the folds' first, then in the order of `RUN_FILES`."""
        files = []
        for fold_folder in self.folds.glob("*"):
            if fold_folder.name.isdecimal():
                files += RunDir(fold_folder).our_files()
        for name in RUN_FILES:
            files += self._files_of_kind(name)
        return files

    def _files_of_kind(self, name: str) -> list[Path]:
        """Return our files for one entry of `RUN_FILES`, whose name may be a glob pattern."""
        return [file for file in self.folder.glob(name) if is_ours(file, RUN_FILES[name])]

    # Changing the folder

    def discard(self, pattern: str, spare_folder: str | None = None) -> None:
        """Remove our files whose paths fit a glob pattern. Those in the subfolder that is named, if any, are spared."""
        files = []
        for name in RUN_FILES:
            if fnmatch(name, pattern):
                files += [file for file in self._files_of_kind(name) if file.parent.name != spare_folder]
        staging.remove_files(files, self.folder)

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Keep other commands from writing to the folder during the block. An interrupted update is finished first."""
        if_taken = f"Another run is writing to {self.folder}; wait, or give another --out."
        with hold_lock(self.folder / ".lock", self.folder, if_taken):
            self._finish_update()
            self.replacement._finish_update()
            yield

    def _finish_update(self) -> None:
        """Put in place the files that an earlier command has left waiting, unless the user's now stand there."""
        incoming = self.folder / INCOMING_FOLDER
        if incoming.is_dir() and is_run(self.folder):
            # The spreadsheet that held a table may have saved it since.
            edited_files = [path for path in self.files_in_the_way() if (incoming / path.name).exists()]
            refuse_foreign_files(edited_files, "give it another name")
        self.move_incoming_files()
        if kept := staging.kept_folder(self.folder):
            self._commit_changes(RunDir(kept, self.name))

    @contextmanager
    def open_for_training(self, overwrite: bool, resume: bool, folds: int = 0) -> Iterator["RunDir"]:
        """Lock the folder and yield the run to train in, which is this one or its replacement.

        A replacement takes this run's place when the block ends without an error.
        """
        refuse_foreign_files(self.files_in_the_way(folds), "give another --out")
        with self.lock():
            is_new_replacement = overwrite and not self.is_vacant()
            self._check_hidden_folders(is_new_replacement, resume)
            staging.check_path_length(self.folder)
            if is_new_replacement:
                target = self.replacement
            elif resume:
                target = self.in_progress
            else:
                target = self

            if overwrite:  # An earlier --overwrite may have been stopped, and this one begins afresh.
                staging.remove_files(self.replacement.our_files(), self.folder)
            make_folder(target.folder)
            try:
                yield target
            except SightsmithError as error:
                can_resume = isinstance(error, WriteFailure) or target.checkpoint.exists()
                if is_new_replacement and not can_resume:
                    staging.remove_files(target.our_files(), self.folder)
                    staging.remove_if_empty(target.folder)
                raise

            if target is not self:
                wait_until_free(self.our_files())
                self._commit(target, self.files_in_the_way(folds))

    def _check_hidden_folders(self, is_new_replacement: bool, resume: bool) -> None:
        """Refuse to train if the hidden folders hold files of the user's, or if `--resume` has nothing to continue."""
        replacement = self.replacement
        foreign_files = []
        if is_new_replacement:
            files = {path for path in replacement.folder.rglob("*") if path.is_file()}
            files -= set(replacement.our_files())
            # What a killed write has left behind is not the user's.
            foreign_files = sorted(file for file in files if not file.name.endswith("partial"))
        self._refuse_foreign_files(foreign_files, "give another --out")

        require(
            not (resume and staging.is_empty_folder(replacement.folder)),
            f"An --overwrite of {self.folder} stopped before it saved anything, so there is nothing to resume; "
            f"give --overwrite again, or remove {replacement.folder} to go on with the earlier run.",
        )

    @contextmanager
    def stage_changes(self) -> Iterator["RunDir"]:
        """Yield a place for new versions of files. They take effect together when the block ends, or not at all."""
        with staging.partial_folder(self.folder) as partial:
            staged = RunDir(partial, self.name)
            yield staged
            ends_training = staged.report.exists() and staged.plan.exists() and not self.read_plan().get("finished")
            try:
                self._commit_changes(staged)
            except FileInUse:
                if ends_training and partial.exists():
                    staging.keep(partial)
                raise

    def _commit_changes(self, staged: "RunDir") -> None:
        """Put the files of a complete partial folder in place, once no other program holds the old ones."""
        wait_until_free(self.folder / file.name for file in staged.folder.iterdir())
        foreign_files = [path for path in self.files_in_the_way() if (staged.folder / path.name).exists()]
        self._commit(staged, foreign_files)

    def _commit(self, finished: "RunDir", foreign_files: list[Path]) -> None:
        """Put the files of a finished partial or replacement folder in place, unless the user's are in the way."""
        self._refuse_foreign_files(foreign_files, "give it another name")
        staging.commit(finished.folder, self.folder, move_files=self.move_incoming_files)

    def _refuse_foreign_files(self, foreign_files: list[Path], otherwise: str) -> None:
        """Refuse these files, and any incoming folder: ours is gone by now, so one that is left is the user's."""
        incoming = self.folder / INCOMING_FOLDER
        if is_occupied(incoming):
            foreign_files = [*foreign_files, incoming]
        refuse_foreign_files(foreign_files, otherwise)

    def move_incoming_files(self) -> None:
        """Move any incoming files into place. This may be interrupted at any point, and finishes when called again."""
        incoming = RunDir(self.folder / INCOMING_FOLDER)
        if not incoming.folder.is_dir():
            return
        if not is_run(self.folder) and not is_run(incoming.folder):  # The folder is not of our making.
            return

        new_files = incoming._recognised_files()
        if incoming.plan in new_files and incoming.split in new_files:
            # A whole new run is arriving, so the old one is cleared away, except for the model, which is overwritten.
            old_files = [file for file in self.our_files() if file not in self.model_files]
            staging.remove_files(old_files, self.folder)
            # The plan moves first, so that a second call does not come here again and clear away the new files.
            new_files.remove(incoming.plan)
            new_files.insert(0, incoming.plan)
        elif incoming.weights in new_files:
            # The pages that describe the old model must not stand beside the new one, even for a moment.
            pages = [page for page in (self.report, self.readme) if newest_version(page) in new_files]
            staging.remove_files([page for page in pages if page in self.our_files()], self.folder)

        if incoming.readme in new_files and self.has_foreign_readme():
            new_files.remove(incoming.readme)
            remove_file(incoming.readme)
        staging.move_into_place(self.folder, [file.relative_to(incoming.folder) for file in new_files])


def find_run_folder(path: PathLike) -> Path | None:
    """Return the folder of the run that a path names, or None. The path may be that of either of its model files."""
    path = Path(path).expanduser()
    folder = path.parent if path.name in (CONFIG_FILE, WEIGHTS_FILE) else path
    return folder if newest_version(folder / CONFIG_FILE).is_file() else None
