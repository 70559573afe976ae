"""A model whose network is at hand, in PyTorch."""

import json
import shutil
import zlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from sightsmith.datasets.reader import DecodeOptions
from sightsmith.images.decoding import MAX_PIXELS, PictureSource
from sightsmith.model.calibration import Calibration
from sightsmith.model.config import CONFIG_FILE, PLAN_FILE, ModelConfig, config_to_values
from sightsmith.model.engines.hardware import to_device
from sightsmith.model.engines.runner import Compute, Runner
from sightsmith.model.prediction_table import HELD_OUT_FILE, PredictionTable
from sightsmith.model.predictor import InferenceOrError, Model
from sightsmith.networks.network import Network
from sightsmith.networks.weights.loading import NOVELTY_REFERENCES_KEY, read_state_dict
from sightsmith.support.console import warn
from sightsmith.support.errors import SightsmithError, require
from sightsmith.support.files import (
    INCOMING_FOLDER,
    PARTIAL_SUFFIX,
    PathLike,
    atomic_write,
    make_folder,
    newest_version,
    read_json,
    write_failure,
    write_json,
)
from sightsmith.support.hub import WEIGHTS_FILE
from sightsmith.support.interrupts import uninterrupted
from sightsmith.support.outputs import output_path
from sightsmith.support.ownership import RUN_FILES, is_occupied, is_run, refuse_foreign_files

_MODEL_FILES = CONFIG_FILE, WEIGHTS_FILE


class Classifier(Model):
    """A trained model, as `train` and `load` return it.

    Attributes:
        classes: The names of the classes, in the order of the network's outputs.
        network: The `nn.Module`. Changing its weights drops the calibration, which was fitted to them.
    """

    def __init__(
        self, config: ModelConfig, network: Network, compute: Compute, aliases: Mapping[str, str] | None = None
    ) -> None:
        self.device = compute.device
        self.network = to_device(network, self.device).eval()
        self.runner = Runner(config.program(self.network), compute)
        self._versions, self._checksum = _versions(self.network), _checksum(self.network.state_dict().values())
        self._stored: _StoredModel | None = None
        self.stored_history, self.stored_rows = b"[]", b""  # a run's files, parsed when they are asked for
        self.temporary: TemporaryDirectory[str] | None = None  # holds a run that was given no folder
        super().__init__(config, self.runner, self.runner.batch_size, aliases)

    @property
    def folder(self) -> Path | None:
        """The run that it was loaded from, for as long as that folder holds this model."""
        return self._stored.folder if self._stored and self._stored.is_there(self.network) else None

    @folder.setter
    def folder(self, folder: Path | None) -> None:
        self._stored = None if folder is None else _StoredModel(folder, self.classes, self._checksum)

    def check_as_stored(self) -> None:
        """Refuse to go on if this model and the run that it was loaded from are no longer the same."""
        if not self._stored:
            return
        folder = self._stored.folder
        require(
            self.folder,
            f"{folder} no longer holds this model, as it has been replaced or removed; load the run again, or save "
            "this model to another folder and calibrate that on new pictures.",
        )
        self.follow_weights()
        require(
            self._checksum == self._stored.checksum,
            f"This model's weights have changed since it was loaded from {folder}; save it to another folder, and "
            "calibrate that on new pictures.",
        )

    @property
    def history(self) -> list[dict[str, Any]]:
        """A row for each epoch of training. It is empty for a head on a frozen network."""
        return json.loads(self.stored_history)

    @property
    def scores(self) -> dict[str, float]:
        """The run's final scores as flat numbers for a tracker, such as `held_out_top1` and `test_top1`."""
        metrics = json.loads(self.stored_metrics)
        parts = {"held_out": metrics.get("held_out", metrics), "test": metrics.get("test", {})}
        pairs = ((f"{name}_{key}", value) for name, part in parts.items() for key, value in part.items())
        return {key: value for key, value in pairs if type(value) in (int, float)}

    def held_out_table(self) -> PredictionTable:
        return PredictionTable.from_csv(self.encoder, self.stored_rows, HELD_OUT_FILE)

    @property
    def linear(self) -> tuple[np.ndarray, np.ndarray]:
        layer = self.network.head.linear
        return layer.weight.numpy(force=True), layer.bias.numpy(force=True)

    @torch.inference_mode()
    def feature_maps(self, pixels: np.ndarray) -> list[np.ndarray]:
        program = self.config.program(self.network, positions=True)
        _, *parts = program.module(self.config.preprocessing.normalise(np.stack([pixels]), self.device))
        return [part[0].float().numpy(force=True) for part in parts]

    def size(self) -> dict[str, int | None]:
        weights, tensors = self.network.parameters(), self.network.state_dict().values()
        return {"parameters": sum(map(torch.numel, weights)), "bytes": sum(tensor.nbytes for tensor in tensors)}

    def seconds(self) -> float:
        return self.runner.program.seconds_per_picture(self.device)

    def expect(self, views: int) -> None:
        self.runner.expect(views)

    def infer(self, sources: Sequence[PictureSource], crops: int, decoding: DecodeOptions) -> list[InferenceOrError]:
        if _versions(self.network) != self._versions:  # far cheaper than the checksum
            self.follow_weights()
        return super().infer(sources, crops, decoding)

    def attention_maps(self, picture: PictureSource, *, max_pixels: int = MAX_PIXELS) -> dict[str, np.ndarray]:
        """The attention weights of each block of a CoAtNet or a MaxViT for one picture, by the block's name.

        Each is heads×H×W×h×w. For the query at each position of the H×W grid, it holds weights that sum to 1
        over h×w keys: the whole grid in CoAtNet, and the query's own window or grid group in MaxViT.
        """
        preprocessing = self.config.preprocessing
        pixels = np.stack([preprocessing.pixels(preprocessing.read(picture, max_pixels))])
        maps = self.network.attention_maps(preprocessing.normalise(pixels, self.device))
        return {name: weights[0].cpu().numpy() for name, weights in maps.items()}

    def save(self, folder: PathLike) -> None:
        """Write model.json and model.safetensors into a folder that holds no model yet.

        A model that was trained without `out` brings the rest of its run, such as the report.
        """
        folder = output_path(folder, "save")
        incoming, partial = folder / INCOMING_FOLDER, folder / PARTIAL_SUFFIX
        require(not (is_run(folder) or is_run(incoming)), f"{folder} holds a model already; give another folder.")
        self.follow_weights()
        whole = self.folder if self.temporary and self.stored_metrics != b"{}" else None
        others = [name for name in RUN_FILES if whole and (whole / name).is_file() and name not in _MODEL_FILES]
        others = [name for name in others if name != "README.md" or not is_occupied(folder / name)]
        names = [*_MODEL_FILES, *others]
        refuse_foreign_files(filter(is_occupied, [incoming, *(folder / name for name in names)]), "give another folder")
        try:
            shutil.rmtree(partial, ignore_errors=True)  # what a killed attempt has left
            make_folder(partial)
            for name in others:
                with Path(whole or "", name).open("rb") as source, atomic_write(partial / name) as stream:
                    shutil.copyfileobj(source, stream)
            write_model(partial, self.config, self.network.state_dict())
            with uninterrupted():
                partial.replace(incoming)  # from this rename on, the folder opens
                # The plan goes first, as whenever a run takes its place, so that a later command can finish the move.
                for name in sorted(names, key=lambda name: name != PLAN_FILE):
                    (incoming / name).replace(folder / name)
                incoming.rmdir()
        except OSError as error:
            raise write_failure(folder, error) from error
        finally:
            shutil.rmtree(partial, ignore_errors=True)

    def follow_weights(self) -> None:
        """If the network's weights have been changed, drop the calibration and any engine compiled from them."""
        self._versions, checksum = _versions(self.network), _checksum(self.network.state_dict().values())
        if checksum == self._checksum:
            return
        self._checksum, self.stored_rows, self.stored_metrics = checksum, b"", b"{}"
        self.engine = self.runner = Runner(self.config.program(self.network), self.runner.compute)
        if self.config.calibration != Calibration():
            warn(
                "The network's weights have changed, so its calibration and its test for unknown pictures are dropped."
            )
            self.set_config(replace(self.config, calibration=Calibration(), references=None))


class _StoredModel:
    """Knows whether a folder still holds the model that was read from it."""

    def __init__(self, folder: Path, classes: list[str], checksum: int) -> None:
        self.folder, self.classes, self.checksum = folder, classes, checksum
        self._last_seen = self._stamp()

    def is_there(self, network: Network) -> bool:
        """Read the files again only if they have been written since. `calibrate` writes the same weights anew."""
        stamp = self._stamp()
        if stamp == self._last_seen:
            return True
        try:
            classes = read_json(newest_version(self.folder / CONFIG_FILE))["classes"]
            stored = read_state_dict(newest_version(self.folder / WEIGHTS_FILE))
            checksum = _checksum(stored[name].to(own.dtype) for name, own in network.state_dict().items())
        except (SightsmithError, OSError, KeyError):
            return False
        if (classes, checksum) != (self.classes, self.checksum):
            return False
        self._last_seen = stamp
        return True

    def _stamp(self) -> tuple[int, ...] | None:
        try:
            status = newest_version(self.folder / WEIGHTS_FILE).stat()
        except OSError:
            return None
        return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _versions(network: Network) -> list[tuple[int, int]]:
    """PyTorch counts the changes made in place to each tensor."""
    return [(id(weight), 0 if weight.is_inference() else weight._version) for weight in network.parameters()]


def _checksum(tensors: Iterable[Tensor]) -> int:
    checksum = 0
    for tensor in tensors:
        checksum = zlib.crc32(tensor.cpu().contiguous().view(-1).view(torch.uint8).numpy().data, checksum)
    return checksum


def write_model(folder: Path, config: ModelConfig, state: Mapping[str, Tensor]) -> None:
    """The weights go first. A run's card changes only to gain its calibration, so the two files always agree."""
    # Copies, because safetensors takes neither channels-last nor shared tensors.
    tensors = {key: value.detach().cpu().contiguous().clone() for key, value in state.items()}
    if config.references is not None:
        tensors[NOVELTY_REFERENCES_KEY] = torch.tensor(config.references)
    with atomic_write(folder / WEIGHTS_FILE) as stream:
        stream.write(safetensors.torch.save(tensors))
    write_json(folder / CONFIG_FILE, config_to_values(config))
