"""Turning words into vectors with SigLIP 2, in whose space a picture lies near the words that describe it.

The text network and the tokenizer are those of OpenCLIP and of the model's own repository. They are loaded only for
words whose vectors are not in the cache, and are let go as soon as those are made.
"""

import hashlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from safetensors import safe_open

from sightsmith.datasets.class_list import ClassList, name_as_words
from sightsmith.model.novelty import unit_rows
from sightsmith.networks.weights.repository import fetch_verified
from sightsmith.support import cache, hub
from sightsmith.support.console import say, track
from sightsmith.support.errors import SightsmithError, WeightsUnavailable, require_extra
from sightsmith.support.files import read_json
from sightsmith.support.libraries import explaining_imports
from sightsmith.support.machine import release_freed_memory
from sightsmith.support.parallel import batched

REPOSITORY = "timm/ViT-B-16-SigLIP2"
SECONDS_PER_PICTURE = 0.33  # on two cores
_WEIGHTS_FILE = "open_clip_model.safetensors"
_TEXT_PREFIX = "text."  # of the text network's tensors in that file
_PROMPTS = ("this is a photo of {}", "a photo of a {}", "{}")  # A class's vector is the mean of these.
_PADDING_TOKEN = 0
_BATCH_SIZE = 16


class ModelFiles(NamedTuple):
    """The files of an OpenCLIP model."""

    weights: Path
    config: dict[str, Any]  # the content of open_clip_config.json
    tokenizer: Path


def fetch_model() -> ModelFiles:
    """Return the model's files. If they have to be downloaded, the user is first told what that costs."""
    require_extra("words", "Starting from words", "open_clip", "tokenizers")
    if not hub.is_cached(REPOSITORY, _WEIGHTS_FILE):
        say(
            f"Words need SigLIP 2 ({REPOSITORY}, Apache-2.0). It is a download of 1.4 GB, made once, and takes about "
            f"{SECONDS_PER_PICTURE} s a picture on two cores."
        )
    try:
        config, tokenizer, weights = (
            fetch_verified(REPOSITORY, name) for name in ("open_clip_config.json", "tokenizer.json", _WEIGHTS_FILE)
        )
    except WeightsUnavailable as error:
        raise SightsmithError(
            f"SigLIP 2 ({REPOSITORY}) is not available ({error.reason}), and words need it; try again later, or label "
            "some pictures and do without words."
        ) from error
    return ModelFiles(weights, read_json(config), tokenizer)


def class_vectors(classes: ClassList) -> np.ndarray:
    """Return a vector of length 1 for each class, from its name and any description."""
    texts = []
    for name, description in classes:
        phrase = f"{name_as_words(name)}, {description}" if description else name_as_words(name)
        texts += [prompt.format(phrase) for prompt in _PROMPTS]
    vectors = text_vectors(texts).reshape(len(classes), len(_PROMPTS), -1)
    return unit_rows(vectors.mean(1))


def zero_shot_weight(classes: ClassList) -> np.ndarray:
    """Return the K×D matrix that turns an embedding of length 1 into the model's own logits for these classes."""
    with safe_open(fetch_model().weights, "pt") as weights:
        scale = float(weights.get_tensor("logit_scale").exp())
    return scale * class_vectors(classes)


def text_vectors(texts: Sequence[str]) -> np.ndarray:
    """Return a vector of length 1 for each text. A text is cut off after some fifty words."""
    files = fetch_model()
    prefix = f"text 1 {files.weights.resolve()} ".encode()  # The path holds the digest or the revision of the weights.
    keys = {text: b"text" + hashlib.sha256(prefix + ascii(text).encode()).digest() for text in texts}
    vectors = cache.fetch(keys.values())

    new_texts = [text for text, key in keys.items() if key not in vectors]
    if new_texts:
        new_vectors = {
            keys[text]: row.tobytes() for text, row in zip(new_texts, _encode(new_texts, files), strict=True)
        }
        release_freed_memory()  # The text network and the tokenizer leave about 370 MB.
        cache.store(new_vectors)
        vectors |= new_vectors
    return np.stack([np.frombuffer(vectors[keys[text]], np.float32) for text in texts])


@torch.inference_mode()
def _encode(texts: Sequence[str], files: ModelFiles) -> np.ndarray:
    """Run the text network."""
    with explaining_imports():
        tokenize = _load_tokenizer(files)
        network = _load_text_network(files)
    batches = batched(track(texts, "Encoding the words", len(texts)), _BATCH_SIZE)
    return unit_rows(np.vstack([network(torch.tensor(list(map(tokenize, batch)))).numpy() for batch in batches]))


def _load_text_network(files: ModelFiles) -> torch.nn.Module:
    """Return the text half of the model. Nothing of the other half is allocated or read."""
    from open_clip import CustomTextCLIP

    settings = files.config["model_cfg"]
    with torch.device("meta"):
        network = CustomTextCLIP(settings["embed_dim"], settings["vision_cfg"], settings["text_cfg"]).text
    with safe_open(files.weights, "pt") as weights:
        names = [name for name in weights.keys() if name.startswith(_TEXT_PREFIX)]  # noqa: SIM118 (it is no dict)
        state = {name.removeprefix(_TEXT_PREFIX): weights.get_tensor(name) for name in names}
    network.load_state_dict(state, assign=True)
    return network.eval()


def _load_tokenizer(files: ModelFiles) -> Callable[[str], list[int]]:
    """Return a function that gives a text's tokens, padded or cut to the one length that the network was trained on."""
    from open_clip.tokenizer import get_clean_fn
    from tokenizers import Tokenizer

    settings = files.config["model_cfg"]["text_cfg"]
    length = settings["context_length"]
    clean = get_clean_fn(settings["tokenizer_kwargs"]["clean"])
    tokenizer: Any = Tokenizer.from_file(str(files.tokenizer))
    if hasattr(tokenizer, "compile"):  # From version 1.0 on, only a compiled tokenizer encodes.
        tokenizer = tokenizer.compile()

    def tokenize(text: str) -> list[int]:
        *words, end_token = tokenizer.encode(clean(text)).ids
        tokens = [*words[: length - 1], end_token]
        return tokens + [_PADDING_TOKEN] * (length - len(tokens))

    return tokenize
