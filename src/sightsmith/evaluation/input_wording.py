"""The sentences in which the report and the model card say what part of a picture the network sees, and how."""

from sightsmith.model.config import ModelConfig

_FITS = {"crop": "cropped", "squash": "squashed", "pad": "padded"}
_POOLINGS = {
    "strongest": "The tiles are pooled by the strongest, so evidence in one of them is enough.",
    "mean": "The tiles are pooled by their mean, so each counts alike.",
    "sum": "The tiles are pooled by their sum, with an allowance for their overlap.",
}


def resizing_clause(config: ModelConfig) -> str:
    """Return a sentence without its full stop, such as "Pictures are cropped to 224×224 pixels"."""
    preprocessing = config.preprocessing
    height, width = preprocessing.size
    if preprocessing.tile:
        return f"Each tile is resized to {height}×{width} pixels"
    subject = "The region is" if preprocessing.region else "Pictures are"
    return f"{subject} {_FITS[preprocessing.fit]} to {height}×{width} pixels"


def framing_sentences(config: ModelConfig) -> list[str]:
    """Return the sentences on a model's region, its tiles and their pooling. A model may have none of those."""
    region = config.preprocessing.region
    tile = config.preprocessing.tile
    sentences = []
    if region:
        sentences.append(f"Only the region {region} (left, top, right, bottom) of each upright picture is seen.")
    if tile:
        subject = "It" if region else "Each picture"
        sentences.append(f"{subject} is cut into overlapping tiles of {tile} pixels.")
        sentences.append("The strangest tile decides." if config.feature_is_novelty else _POOLINGS[config.pooling])
    return sentences
