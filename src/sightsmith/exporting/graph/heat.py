"""The nodes that make a heat map from the trunk's feature maps.

They follow `model.heat.heat_map`, but keep the heat above the mean rather than above the median.
"""

from onnx import ValueInfoProto

from sightsmith.model.engines.graph_writer import MIN_DIVISOR, GraphWriter
from sightsmith.model.heat import COLD_SHARE, PEAK_SHARE, heat_baselines, interpolation_matrix, upsampling_matrix
from sightsmith.model.onnx_model import WEIGHT_TENSOR
from sightsmith.model.torch_model import Classifier
from sightsmith.support.quantities import Size


def has_positions(feature_maps: list[ValueInfoProto]) -> bool:
    """Tell whether any feature map has more than one position, without which there is no heat map."""
    return bool(stages_with_positions(feature_maps))


def write_heat_map(write: GraphWriter, classifier: Classifier, feature_maps: list[ValueInfoProto]) -> str:
    """Return each picture's heat at the network's input size."""
    config = classifier.config
    limit = config.calibration.novelty_limit
    if config.feature_is_novelty and limit:
        return _heat_by_limit(write, feature_maps[0], limit, config.preprocessing.size)
    return _heat_by_peak(write, classifier, feature_maps)


def _heat_by_limit(write: GraphWriter, feature_map: ValueInfoProto, limit: float, size: Size) -> str:
    """Return the heat for the patches' distances from the bank, which is scaled by the limit for novelty."""
    cells = heat_of_distances(write, write("Gather", feature_map.name, 0, axis=3), limit, [1, 2])
    rows, columns, _ = map_shape(feature_map)
    height, width = size
    wide_map = write("MatMul", cells, interpolation_matrix(columns, width).T)
    return write("MatMul", interpolation_matrix(rows, height)[None], wide_map)


def heat_of_distances(write: GraphWriter, distances: str, limit: float, axes: list[int]) -> str:
    """Return the heat of each patch for its distance from the bank. One picture's patches lie along the `axes`."""
    floors = write("Max", write("Mul", write("ReduceMax", distances, axes), PEAK_SHARE), COLD_SHARE * limit)
    ratios = write("Max", write("Div", distances, floors), 1.0)
    return write("Sub", 1.0, write("Div", 1.0, write("Mul", ratios, ratios)))


def _heat_by_peak(write: GraphWriter, classifier: Classifier, feature_maps: list[ValueInfoProto]) -> str:
    """Return the class activation map for each picture's likeliest class, scaled by its hottest spot."""
    deciding = classifier.task.deciding
    weight, _ = classifier.linear
    likeliest_classes = write("ArgMax", deciding.output_name, axis=1, keepdims=0)
    baselines = heat_baselines(classifier, weight)
    baseline_rows = write("Gather", baselines.rows, write("Gather", baselines.row_by_class, likeliest_classes))
    directions = write("Sub", write("Gather", WEIGHT_TENSOR, likeliest_classes), baseline_rows)

    size = classifier.config.preprocessing.size
    evidence = write("Sum", *_class_activation_maps(write, feature_maps, directions, size))
    return scale_by_peak(write, write("Relu", write("Sub", evidence, write("ReduceMean", evidence, [1, 2]))))


def scale_by_peak(write: GraphWriter, heat: str) -> str:
    """Scale N×h×w heat so that each picture's hottest spot is 1."""
    return write("Div", heat, write("Max", write("ReduceMax", heat, [1, 2]), MIN_DIVISOR))


def _class_activation_maps(
    write: GraphWriter, feature_maps: list[ValueInfoProto], directions: str, size: Size
) -> list[str]:
    """Return a map at the input size for each stage that the head reads, except those of only one position.

    `directions` has a row of weights for each picture, in which the stages' channels follow one another.
    """
    maps = []
    for feature_map, channels in stages_with_positions(feature_maps):
        rows, columns, _ = map_shape(feature_map)
        weights = write("Slice", directions, [channels.start], [channels.stop], [1])
        weights = write("Unsqueeze", weights, [1, 2])  # N × 1 × 1 × channels
        small_map = write("ReduceSum", write("Mul", feature_map.name, weights), [3], keepdims=0)
        maps.append(enlarge(write, small_map, (rows, columns), size))
    return maps


def stages_with_positions(feature_maps: list[ValueInfoProto]) -> list[tuple[ValueInfoProto, slice]]:
    """Return each feature map of more than one position, with the place of its channels among all the features."""
    stages = []
    start = 0
    for feature_map in feature_maps:
        rows, columns, channels = map_shape(feature_map)
        if (rows, columns) != (1, 1):
            stages.append((feature_map, slice(start, start + channels)))
        start += channels
    return stages


def enlarge(write: GraphWriter, maps: str, cell_counts: Size, size: Size) -> str:
    """Blur maps whose last two axes are their rows and columns, and enlarge them to this size."""
    rows, columns = cell_counts
    height, width = size
    # One matrix enlarges a map's width, and another its height.
    wide_maps = write("MatMul", maps, upsampling_matrix(columns, width).T)
    return write("MatMul", upsampling_matrix(rows, height)[None], wide_maps)


def map_shape(feature_map: ValueInfoProto) -> tuple[int, ...]:
    """Return the rows, columns and channels of a feature map."""
    return tuple(axis.dim_value for axis in feature_map.type.tensor_type.shape.dim[1:])
