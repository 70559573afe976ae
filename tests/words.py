"""A tiny stand-in for SigLIP 2, in the files of the real one, which knows the words for some colours.

Its picture network is random. It needs no text network: the vector of a text that holds a colour
is made from pictures of that colour, and that of any other text is random.
"""

import json
import zlib

import numpy as np
import timm
import torch
from helpers import COLOURS
from safetensors.torch import save_file

from sightsmith.features import text, words_backbone
from sightsmith.model.novelty import unit_rows
from sightsmith.networks.options import NetworkOptions

SIDE = 32
WIDTH = 64
VOCABULARY = ["<pad>", "<eos>", "<unk>", "a", "photo", "of", "fox", "at", "night"]
CONFIG = {
    "model_cfg": {
        "embed_dim": WIDTH,
        "vision_cfg": {"image_size": SIDE, "timm_model_name": "test_vit", "timm_pool": "token", "timm_proj": "none"},
        "text_cfg": {
            "context_length": 6,
            "vocab_size": len(VOCABULARY),
            "tokenizer_kwargs": {"clean": "canonicalize"},
            "width": 16,
            "heads": 2,
            "layers": 1,
            "no_causal_mask": True,
            "pool_type": "last",
        },
    },
    "preprocess_cfg": {"mean": [0.5] * 3, "std": [0.5] * 3},
}
TOKENIZER = {
    "version": "1.0",
    "added_tokens": [],
    "pre_tokenizer": {"type": "Whitespace"},
    "post_processor": {
        "type": "TemplateProcessing",
        "single": [{"Sequence": {"id": "A", "type_id": 0}}, {"SpecialToken": {"id": "<eos>", "type_id": 0}}],
        "pair": [{"Sequence": {"id": "A", "type_id": 0}}, {"Sequence": {"id": "B", "type_id": 1}}],
        "special_tokens": {"<eos>": {"id": "<eos>", "ids": [1], "tokens": ["<eos>"]}},
    },
    "model": {"type": "WordLevel", "vocab": {word: n for n, word in enumerate(VOCABULARY)}, "unk_token": "<unk>"},
}


class FakeWords:
    """Writes the stand-in's files. `encoded` lists the texts that were not found in the cache."""

    def __init__(self, folder, partner):
        torch.manual_seed(0)
        network = timm.create_model("test_vit", img_size=SIDE, num_classes=0).eval()
        self.state = {f"visual.trunk.{key}": value for key, value in network.state_dict().items()}
        self.state["logit_scale"] = torch.tensor(20.0).log()
        self.files = text.ModelFiles(folder / "open_clip_model.safetensors", CONFIG, folder / "tokenizer.json")
        save_file(self.state, self.files.weights)
        self.files.tokenizer.write_text(json.dumps(TOKENIZER))
        self.partner = NetworkOptions(model=partner["model"], weights=str(partner["weights"]))
        self.encoded = []

        pictures = torch.tensor(list(COLOURS.values()))[:, :, None, None].expand(-1, -1, SIDE, SIDE) / 127.5 - 1
        embeddings = unit_rows(network(pictures).numpy(force=True))
        self.vectors = dict(zip(COLOURS, unit_rows(embeddings - embeddings.mean(0)), strict=True))

    def install(self, patch):
        patch.setattr(text, "fetch_model", lambda: self.files)
        patch.setattr(text, "_encode", self.encode)
        patch.setattr(words_backbone, "PARTNER", self.partner)

    def encode(self, texts, _):
        self.encoded += texts
        return unit_rows(np.stack(list(map(self.vector, texts))).astype(np.float32))

    def vector(self, words):
        for colour, vector in self.vectors.items():
            if colour in words.replace(",", " ").split():
                return vector
        return np.random.default_rng(zlib.crc32(words.encode())).normal(size=WIDTH)
