"""Finding the pictures that some words describe, for `similar --text` and the review page.

Both use the two networks of `train --words`, so all three share their cached features. The first columns of those are
a picture's embedding, which lies near the vector of the words that describe it.
"""

from collections.abc import Callable

import numpy as np

from sightsmith.datasets.reader import DecodeOptions
from sightsmith.datasets.sources.pictures import Pictures
from sightsmith.features.extractor import Extractor
from sightsmith.features.frozen import open_frozen_network
from sightsmith.features.text import text_vectors
from sightsmith.features.words_backbone import pair_backbone
from sightsmith.images.options import FramingOptions
from sightsmith.model.novelty import unit_rows
from sightsmith.model.options import EngineOptions

_CHUNK_ROWS = 4096  # This many pictures' features are in memory at a time.


def open_words_extractor(
    pictures: Pictures, hardware: EngineOptions, decoding: DecodeOptions, framing: FramingOptions
) -> Extractor:
    """Return an extractor whose features can be compared with words."""
    backbone = pair_backbone(pictures, decoding.max_pixels, framing)
    return open_frozen_network(backbone, pictures, hardware, decoding).extractor


def find_described(text: str, rows_at: Callable[[slice], np.ndarray], count: int, top: int) -> list[tuple[int, float]]:
    """Return the index and the similarity of the `top` pictures that a text describes best, the best first.

    `rows_at` returns the features of a slice of the `count` pictures. Similarity is the cosine with the text's vector.
    """
    if not count:
        return []
    [query] = text_vectors([text])
    chunks = []
    for start in range(0, count, _CHUNK_ROWS):
        embeddings = rows_at(slice(start, start + _CHUNK_ROWS))[:, : len(query)]
        chunks.append(unit_rows(embeddings.astype(np.float32)) @ query)
    similarities = np.concatenate(chunks).clip(-1, 1)

    best_first = np.argsort(-similarities, kind="stable")
    return [(int(index), float(similarities[index])) for index in best_first[:top]]
