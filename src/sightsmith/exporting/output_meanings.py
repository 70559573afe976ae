"""What each output of an exported file means, for the table in the card of its folder."""

from sightsmith.model.locating import locatable_classes
from sightsmith.model.single_model import Model

# A task's `output_meanings` adds its own outputs to these, and replaces those that mean something else for it.
_MEANINGS = {
    "novelty": "How unlike the training pictures the picture is. Higher is more unusual.",
    "unknown": "True if `novelty` is over its limit. The answer then says little.",
    "needs_review": "True if a person should look at the picture.",
    "reason": "Why the picture needs review, as a number in the next table.",
    "features": "The numbers that the answer is computed from. Pictures that look alike have similar ones.",
    "heat": "From 0 to 1, where the evidence for the likeliest class lies. Each picture's hottest spot is 1.",
    "box": "The left, top, right and bottom of the strongest evidence, however weak, in the picture's own pixels.",
}


def describe_outputs(graph: bytes, model: Model, fixed_size: bool) -> list[tuple[str, str, str]]:
    """Return each output of an exported graph in order: its name, its type and shape, and its meaning in Markdown."""
    import onnx  # `--help` must not import onnx.

    meanings = _MEANINGS | dict(model.task.telling.words.output_meanings)
    meanings["heat"] += " " + _heat_extent(model, fixed_size)
    rows = []
    for output in onnx.load_model_from_string(graph).graph.output:
        tensor = output.type.tensor_type
        element_type = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        shape = "×".join(axis.dim_param or str(axis.dim_value) for axis in tensor.shape.dim)
        rows.append((output.name, f"{element_type}, {shape}", meanings[output.name]))
    return rows


def _heat_extent(model: Model, fixed_size: bool) -> str:
    """Return the sentences that say which part of a picture the output "heat" covers."""
    if fixed_size:
        return "It covers the file's input."
    if not model.config.preprocessing.is_framed:
        return "It covers what the network sees, after the picture has been resized and cropped or padded."
    extent = "It covers the whole picture, and is 0 where the network has not looked."
    if model.is_tiled and not model.config.feature_is_novelty and not locatable_classes(model).all():
        return f"{extent} For a good part, it and `box` are for the likeliest defect."
    return extent
