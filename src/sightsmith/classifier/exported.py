"""A model from the ONNX file that `export` wrote. Its trunk is cut out and run like any other."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from sightsmith.classifier.classifier import Model
from sightsmith.classifier.storage import card_from_values
from sightsmith.engines.hardware import pictures_per_pass
from sightsmith.engines.program import INPUT, OUTPUT
from sightsmith.engines.runtimes import open_engine
from sightsmith.errors import SightsmithError, require

CARD_KEY = "sightsmith"  # in the file's metadata
WEIGHT, BIAS, REFERENCES = "linear_weight", "linear_bias", "novelty_references"


class Exported(Model):
    def __init__(self, file: Path, engine: str = "auto") -> None:
        import onnx

        require(engine != "eager", f"{file} runs on onnxruntime or openvino; for --engine eager, give the run.")
        model = _read(file)
        metadata = {entry.key: entry.value for entry in model.metadata_props}
        require(CARD_KEY in metadata, f"{file} was not made by `sightsmith export`; give a file that was, or a run.")
        try:
            card = card_from_values(json.loads(metadata[CARD_KEY]), file)
            stored = {tensor.name: tensor for tensor in model.graph.initializer}
            self._linear = [torch.tensor(onnx.numpy_helper.to_array(stored[name])) for name in (WEIGHT, BIAS)]
            if REFERENCES in stored:
                card = replace(card, references=onnx.numpy_helper.to_array(stored[REFERENCES]).astype("float32"))
            trunk = onnx.utils.Extractor(model).extract_model([INPUT], [OUTPUT]).SerializeToString()
            # ONNX Runtime unless told otherwise: it is what export measured, and engines round INT8 differently.
            opened = open_engine("onnxruntime" if engine == "auto" else engine, trunk)
        except SightsmithError:
            raise
        except Exception as error:
            raise SightsmithError(f"{file} has been changed or damaged since its export; export it again.") from error
        super().__init__(card, opened, pictures_per_pass(card.preprocessing.size, torch.device("cpu")), None)

    @property
    def linear(self) -> tuple[Tensor, Tensor]:
        return self._linear[0], self._linear[1]

    def expect(self, views: int) -> None:
        """It is compiled already."""


def _read(file: Path) -> Any:
    import onnx
    from google.protobuf.message import DecodeError

    try:
        return onnx.load_model_from_string(file.read_bytes())
    except OSError as error:
        raise SightsmithError(f"Cannot read {file} ({error.strerror}); check the path.") from None
    except DecodeError:
        raise SightsmithError(f"{file} is damaged, or is not ONNX; export it again.") from None
