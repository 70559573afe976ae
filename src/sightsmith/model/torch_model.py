"""`Classifier`, the model whose network is a PyTorch module, and the writing of a model's two files.

A classifier and the run that it was loaded from can drift apart in two ways. The user may change the network's weights
in memory, and then the run's calibration and scores no longer apply. Or another command may replace the run on disk,
and then its files describe another model. A checksum of the weights detects both.
"""

import json
import shutil
import zlib
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from sightsmith.datasets.reader import DecodeOptions
from sightsmith.images.decoding import MAX_PIXELS, PictureSource
from sightsmith.model.calibration import Calibration
from sightsmith.model.config import CONFIG_FILE, PLAN_FILE, ModelConfig, config_to_values
from sightsmith.model.engines.hardware import device_or_best, to_device
from sightsmith.model.engines.out_of_memory import explaining_out_of_memory
from sightsmith.model.engines.runner import Compute, Runner
from sightsmith.model.prediction_table import HELD_OUT_FILE, PredictionTable
from sightsmith.model.predictor import InferenceOrError
from sightsmith.model.single_model import Model
from sightsmith.networks.network import Network
from sightsmith.networks.weights.loading import NOVELTY_REFERENCES_KEY, read_state_dict
from sightsmith.support import staging
from sightsmith.support.console import warn
from sightsmith.support.errors import SightsmithError, require
from sightsmith.support.files import (
    INCOMING_FOLDER,
    PathLike,
    atomic_write,
    newest_version,
    read_json,
    write_json,
)
from sightsmith.support.hub import WEIGHTS_FILE
from sightsmith.support.outputs import output_path
from sightsmith.support.ownership import RUN_FILES, is_occupied, is_run, refuse_foreign_files

_MODEL_FILES = (CONFIG_FILE, WEIGHTS_FILE)
_NO_METRICS = b"{}"
_REBUILT_ATTRIBUTES = ("network", "runner", "engine", "_versions")  # These are not pickled.


class Classifier(Model):
    """A trained model, as `train` and `load` return it.

    Attributes:
        classes: The names of the classes, in the order of the network's outputs.
        network: The `nn.Module`. Changing its weights drops the calibration, which was fitted to them.
    """

    def __init__(
        self, config: ModelConfig, network: Network, compute: Compute, aliases: Mapping[str, str] | None = None
    ) -> None:
        config = config.matched_to(network)
        self.device = compute.device
        self.network = to_device(network, self.device).eval()
        self.runner = Runner(config.program(self.network), compute)

        # These two describe the weights as they were when last looked at.
        self._versions = _parameter_versions(self.network)
        self._checksum = _checksum(self.network.state_dict().values())

        # A classifier that comes from a run is given these afterwards. The files are parsed only when they are used.
        self._stored_model: _StoredModel | None = None
        self.stored_history = b"[]"  # The content of history.json.
        self.stored_held_out = b""  # The content of held_out.csv.
        # A run that was trained without `out` is in a temporary folder, which lasts as long as this reference does.
        self.temporary_folder: TemporaryDirectory[str] | None = None

        super().__init__(config, self.runner, self.runner.batch_size, aliases)

    def __getstate__(self) -> dict[str, Any]:
        """Return what is pickled, with the files of a temporary run, which may be gone by the time it is read.

        Engines and some of timm's modules do not survive pickling, so only the weights go, as they do into a run.
        """
        self.sync_with_weights()
        state = {name: value for name, value in vars(self).items() if name not in _REBUILT_ATTRIBUTES}
        state["weights"] = {name: tensor.cpu() for name, tensor in self.network.state_dict().items()}
        run_folder = self.folder if self.temporary_folder else None
        files = {}
        if run_folder:
            files = {file.name: file.read_bytes() for file in run_folder.iterdir() if file.is_file()}
        return state | {"temporary_folder": None, "compute": self.runner.compute, "run_files": files}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Restore a pickled classifier. It chooses its engine anew, and gets a temporary run of its own."""
        vars(self).update(state)
        network = self.config.build()
        network.load_state_dict(vars(self).pop("weights"))
        self.device = device_or_best(self.device)
        compute = replace(vars(self).pop("compute"), device=self.device)
        self.network = to_device(network, self.device).eval()
        self.runner = Runner(self.config.program(self.network), compute)
        self.engine = self.runner
        self._versions = _parameter_versions(self.network)
        files = vars(self).pop("run_files")
        if files:
            self.temporary_folder = TemporaryDirectory(prefix="sightsmith-")
            folder = Path(self.temporary_folder.name, "model")
            folder.mkdir()
            for name, content in files.items():
                (folder / name).write_bytes(content)
            self.folder = folder

    @property
    def folder(self) -> Path | None:
        """The run that the model was loaded from, for as long as that folder holds this model."""
        if self._stored_model and self._stored_model.is_still_there(self.network):
            return self._stored_model.folder
        return None

    @folder.setter
    def folder(self, folder: Path | None) -> None:
        self._stored_model = None if folder is None else _StoredModel(folder, self.classes, self._checksum)

    @property
    def history(self) -> list[dict[str, Any]]:
        """A row for each epoch of training. It is empty for a head on a frozen network."""
        return json.loads(self.stored_history)

    @property
    def scores(self) -> dict[str, float]:
        """The run's final scores as flat numbers for a tracker, such as `held_out_top1` and `test_top1`."""
        metrics = json.loads(self.stored_metrics)
        # The top level of the metrics is the validation score, which stands in if there is no held-out one.
        score_by_prefix = {"held_out": metrics.get("held_out", metrics), "test": metrics.get("test", {})}
        numbers = {}
        for prefix, score in score_by_prefix.items():
            for key, value in score.items():
                if type(value) in (int, float):  # `isinstance` would let booleans through.
                    numbers[f"{prefix}_{key}"] = value
        return numbers

    def held_out_table(self) -> PredictionTable:
        """Return the held-out predictions of the model's run."""
        return PredictionTable.from_csv(self.encoder, self.stored_held_out, HELD_OUT_FILE)

    @property
    def linear(self) -> tuple[np.ndarray, np.ndarray]:
        """The last layer's weight and bias."""
        layer = self.network.head.linear
        return layer.weight.numpy(force=True), layer.bias.numpy(force=True)

    def feature_maps(self, pixels: np.ndarray) -> list[np.ndarray]:
        """Return one picture's H×W×C features for each stage that the head reads."""
        _, stage_maps = self.features_and_maps(np.stack([pixels]))
        return [stage_map[0] for stage_map in stage_maps]

    @torch.inference_mode()
    def features_and_maps(self, pixels: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
        """Return the features of a batch, and from the same pass its maps."""
        if self.runner.int8_engine:
            features, *stage_maps = self.runner.int8_engine.features_and_maps(pixels)
            return features, stage_maps
        program = self.config.program(self.network, positions=True)

        def forward(part: np.ndarray) -> list[np.ndarray]:
            outputs = program.module(self.config.preprocessing.normalise(part, self.device))
            return [output.float().numpy(force=True) for output in outputs]

        parts = self.runner.program.batch_limit.run(forward, pixels, self.device)
        features, *stage_maps = map(np.concatenate, zip(*parts, strict=True))
        return features, stage_maps

    def size(self) -> dict[str, int | None]:
        """Return the network's number of `parameters`, and the size of its state dict in `bytes`."""
        return {
            "parameters": sum(parameter.numel() for parameter in self.network.parameters()),
            "bytes": sum(tensor.nbytes for tensor in self.network.state_dict().values()),
        }

    def seconds(self) -> float:
        """Measure the time for one picture in a batch: in INT8 if the model runs so, or else in eager PyTorch."""
        return self.runner.seconds_per_picture()

    def expect(self, views: int) -> None:
        """Tell the runner how much work is coming, so that it compiles the network if that repays its cost."""
        self.runner.expect(views)

    def warming_up(self) -> AbstractContextManager[None]:
        return self.runner.warming_up()

    def infer(
        self, sources: Sequence[PictureSource], crops: int, decoding: DecodeOptions, locate: bool = True
    ) -> list[InferenceOrError]:
        """Return each picture's numbers, from the weights as they are now."""
        # Comparing the versions costs far less than the checksum, which would be too slow for every call.
        if _parameter_versions(self.network) != self._versions:
            self.sync_with_weights()
        return super().infer(sources, crops, decoding, locate)

    def attention_maps(self, picture: PictureSource, *, max_pixels: int = MAX_PIXELS) -> dict[str, np.ndarray]:
        """Return the attention weights of each block of a CoAtNet or a MaxViT for one picture, by the block's name.

        Each is heads×H×W×h×w. For the query at each position of the H×W grid, it holds weights that sum to 1
        over h×w keys: the whole grid in CoAtNet, and the query's own window or grid group in MaxViT.
        """
        require(not self.is_tiled, "This model sees each picture in tiles; give one to `network.attention_maps`.")
        preprocessing = self.config.preprocessing
        pixels = preprocessing.pixels(preprocessing.read(picture, max_pixels))
        with explaining_out_of_memory(self.device, "the attention maps"):
            maps = self.network.attention_maps(preprocessing.normalise(np.stack([pixels]), self.device))
        return {name: weights[0].cpu().numpy() for name, weights in maps.items()}

    def save(self, folder: PathLike) -> None:
        """Write model.json and model.safetensors into a folder that holds no model yet.

        A model that was trained without `out` brings the rest of its run, such as the report.
        """
        destination = output_path(folder, "save")
        incoming = destination / INCOMING_FOLDER
        holds_model = is_run(destination) or is_run(incoming)
        require(not holds_model, f"{destination} holds a model already; give another folder.")

        self.sync_with_weights()
        run_files = self._run_files_to_copy(destination)
        names = [*_MODEL_FILES, *(file.name for file in run_files)]
        needed_paths = [incoming, *(destination / name for name in names)]
        refuse_foreign_files(filter(is_occupied, needed_paths), "give another folder")

        # The plan moves first, as it does whenever a whole run arrives, so that a later command can finish the move.
        names.sort(key=lambda name: name != PLAN_FILE)
        with staging.partial_folder(destination) as partial:
            for file in run_files:
                with atomic_write(partial / file.name) as stream, file.open("rb") as source:
                    shutil.copyfileobj(source, stream)
            write_model(partial, self.config, self.network.state_dict())
            staging.commit(partial, destination, move_files=lambda: staging.move_into_place(destination, names))

    def _run_files_to_copy(self, destination: Path) -> list[Path]:
        """Return the files that `save` copies beside the model: those of a temporary run that still describes it."""
        if not self.temporary_folder or self.stored_metrics == _NO_METRICS:
            return []
        run_folder = self.folder
        if run_folder is None:
            return []

        names = [name for name in RUN_FILES if name not in _MODEL_FILES]
        if is_occupied(destination / "README.md"):  # The user's README stays, and the model goes without its card.
            names.remove("README.md")
        return [run_folder / name for name in names if (run_folder / name).is_file()]

    def sync_with_weights(self) -> None:
        """If the network's weights have been changed, drop the calibration, the scores and any compiled engine."""
        self._versions = _parameter_versions(self.network)
        checksum = _checksum(self.network.state_dict().values())
        if checksum == self._checksum:
            return

        self._checksum = checksum
        self.stored_held_out = b""
        self.stored_metrics = _NO_METRICS
        self.set_config(replace(self.config, int8=False))
        self.runner = Runner(self.config.program(self.network), self.runner.compute)
        self.engine = self.runner
        if self.config.calibration != Calibration():
            warn(
                "The network's weights have changed, so its calibration and its test for unknown pictures are dropped."
            )
            self.set_config(replace(self.config, calibration=Calibration(), references=None))

    def check_matches_run(self) -> None:
        """Refuse to go on if this model and the run that it was loaded from are no longer the same."""
        if not self._stored_model:
            return
        folder = self._stored_model.folder
        require(
            self._stored_model.is_still_there(self.network),
            f"{folder} no longer holds this model, as it has been replaced or removed; load the run again, or save "
            "this model to another folder and calibrate that on new pictures.",
        )
        self.sync_with_weights()
        require(
            self._checksum == self._stored_model.checksum,
            f"This model's weights have changed since it was loaded from {folder}; save it to another folder, and "
            "calibrate that on new pictures.",
        )


def write_model(folder: Path, config: ModelConfig, state: Mapping[str, Tensor]) -> None:
    """Write a model's weights, and then its config.

    Within a run, the config changes only to gain its calibration. So the two files agree even if the process is killed
    between the two writes.
    """
    # safetensors takes neither channels-last nor shared tensors, so each is copied.
    tensors = {key: value.detach().cpu().contiguous().clone() for key, value in state.items()}
    if config.references is not None:
        tensors[NOVELTY_REFERENCES_KEY] = torch.tensor(config.references)
    with atomic_write(folder / WEIGHTS_FILE) as stream:
        stream.write(safetensors.torch.save(tensors))
    write_json(folder / CONFIG_FILE, config_to_values(config))


class _FileStamp(NamedTuple):
    """The parts of a file's status that change when it is written or replaced."""

    inode: int
    size: int
    modified_ns: int
    status_changed_ns: int


class _StoredModel:
    """A model as it was read from a folder, remembered by its classes and the checksum of its weights."""

    def __init__(self, folder: Path, classes: list[str], checksum: int) -> None:
        self.folder = folder
        self.classes = classes
        self.checksum = checksum
        self._last_stamp = self._weights_stamp()

    def is_still_there(self, network: Network) -> bool:
        """Return whether the folder still holds this model. `network` gives the order and the types of its tensors.

        The files are read again only if the weights' file has been written since. That alone does not make it another
        model, because `calibrate` writes the same weights anew.
        """
        stamp = self._weights_stamp()
        if stamp == self._last_stamp:
            return True
        try:
            classes = read_json(newest_version(self.folder / CONFIG_FILE))["classes"]
            stored_state = read_state_dict(newest_version(self.folder / WEIGHTS_FILE))
            checksum = _checksum(stored_state[name].to(tensor.dtype) for name, tensor in network.state_dict().items())
        except (SightsmithError, OSError, KeyError):
            return False
        if classes != self.classes or checksum != self.checksum:
            return False
        self._last_stamp = stamp
        return True

    def _weights_stamp(self) -> _FileStamp | None:
        """Return the stamp of the weights' file, or None if the file is gone."""
        try:
            status = newest_version(self.folder / WEIGHTS_FILE).stat()
        except OSError:
            return None
        return _FileStamp(status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def _parameter_versions(network: Network) -> list[tuple[int, int]]:
    """Return each parameter's identity and version, which is PyTorch's count of the changes made to it in place."""
    versions = []
    for parameter in network.parameters():
        version = 0 if parameter.is_inference() else parameter._version  # An inference tensor keeps no count.
        versions.append((id(parameter), version))
    return versions


def _checksum(tensors: Iterable[Tensor]) -> int:
    """Return the CRC-32 of the tensors' bytes, in order."""
    checksum = 0
    for tensor in tensors:
        as_bytes = tensor.cpu().contiguous().view(-1).view(torch.uint8)
        checksum = zlib.crc32(as_bytes.numpy().data, checksum)
    return checksum
