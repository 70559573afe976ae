"""The index.html of an exported folder, which runs the model in a browser by onnxruntime-web.

Its script is put together from `templates/browser` and from the task's own file in `tasks/templates/answers`. Like
example.py, it has only the steps that this model needs.
"""

import base64
import hashlib
from typing import Any

from sightsmith.images.decoding import MAX_PIXELS
from sightsmith.images.tiles import MAX_TILES, longest_step
from sightsmith.model.locating import locatable_classes
from sightsmith.model.single_model import Model
from sightsmith.model.zero_shot import unmeasured_verdict
from sightsmith.support.pages import render

LIBRARY = "onnxruntime-web@1.31.1"
LIBRARY_URL = f"https://cdn.jsdelivr.net/npm/{LIBRARY}/dist/"
# The integrity hash of each file that the page needs. The bundle holds the library and the loader of its WebAssembly.
LIBRARY_FILES = {
    "ort.wasm.bundle.min.mjs": "sha384-6BIdAwCg9wGA2hDYLN3zCVAyr+OTK4s2qFUOqXyyOMHOmbTE+W9CyVIpApOKhHN8",
    "ort-wasm-simd-threaded.wasm": "sha384-bQJgW/bZhNOlc9KU45Zu0dyd0EFfNpkOZjfHyH/90dkZQSBBGkFTsAJaabSyYA4Z",
}


def render_page(model: Model, graph: bytes, fixed_size: bool) -> str:
    """Return the page for an exported graph. If the graph does not resize, the page only says that it cannot run it."""
    return render(
        "browser/index.html",
        telling=model.task.telling,
        preprocessing=model.config.preprocessing,
        fixed_size=fixed_size,
        unmeasured=unmeasured_verdict(model.current_metrics(), public=True),
        library_url=LIBRARY_URL,
        hashes=LIBRARY_FILES | {"model.onnx": integrity_hash(graph)},
        model_megabytes=max(1, round(len(graph) / 1e6)),
        max_pixels=MAX_PIXELS,
        model_values=_answer_values(model) | _picture_values(model),
    )


def integrity_hash(content: bytes) -> str:
    """Return the hash by which a browser checks a file that it fetches."""
    return "sha384-" + base64.b64encode(hashlib.sha384(content).digest()).decode()


def _answer_values(model: Model) -> dict[str, Any]:
    """Return what the script needs to put the outputs into words. The library cannot read a file's metadata."""
    telling = model.task.telling
    thresholds = [] if model.thresholds is None else model.thresholds.tolist()
    return {
        "classes": model.classes,
        **telling.script_values(thresholds, model.calibration.novelty_limit),
        "reasons": model.reasons,
        "unknownNote": telling.answer_words.unknown_note,
        "heatCaption": telling.words.heat_caption,
    }


def _picture_values(model: Model) -> dict[str, Any]:
    """Return what the script needs to know of the part of a picture that the network sees."""
    preprocessing = model.config.preprocessing
    values: dict[str, Any] = {"size": preprocessing.size, "outerSize": preprocessing.outer_size}
    values["fit"] = preprocessing.fit
    if preprocessing.region:
        values["region"] = preprocessing.region
    if preprocessing.tile:
        values["tiles"] = {"side": preprocessing.tile, "step": longest_step(preprocessing.tile), "most": MAX_TILES}
        values["hasPlace"] = locatable_classes(model).tolist()
    return values
