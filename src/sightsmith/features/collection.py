"""The features of a collection of pictures that needs no labels, for `embed` and `similar`.

The extractor's cache goes by a picture's content, so it still has to read every file. `similar` searches the same
collection again and again, and so keeps an index besides: one cache entry with the features of the whole collection,
each row under a "stamp" of its file's name, size and times. A file whose stamp is in the index is not opened.
"""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sightsmith.datasets.examples import Example
from sightsmith.datasets.framing import check_framing
from sightsmith.datasets.grouping.signatures import check_examples
from sightsmith.datasets.reader import DecodeOptions, Reader, commonest_skip_reason
from sightsmith.datasets.sources.pictures import ListedPictures
from sightsmith.features.extractor import Extractor
from sightsmith.features.frozen import choose_frozen_network
from sightsmith.features.table import to_half_precision
from sightsmith.images.options import FramingOptions
from sightsmith.model.options import EngineOptions
from sightsmith.networks.options import NetworkOptions
from sightsmith.runs.folder import find_run_folder
from sightsmith.runs.framing import framing_for
from sightsmith.runs.stored_model import read_model
from sightsmith.support import cache
from sightsmith.support.console import track
from sightsmith.support.errors import require

_STAMP_BYTES = 16


class CollectionFeatures(NamedTuple):
    """The features of those pictures of a collection that can be read."""

    positions: list[int]  # where those pictures are among the examples, in rising order
    rows: np.ndarray  # a row of features for each of them


def choose_extractor(
    examples: list[Example],
    options: NetworkOptions,
    hardware: EngineOptions,
    decoding: DecodeOptions,
    framing: FramingOptions,
) -> Extractor:
    """Return an extractor for the run or the network that `--model` names.

    The default network does not depend on the number of pictures, so features of different collections are comparable.
    """
    model = options.model if isinstance(options.model, str) else ""
    require(not model.lower().endswith(".onnx"), f"--model takes a network or a run; give the run that made {model}.")

    pictures = ListedPictures("", examples)
    framing = framing_for(options, framing)
    check_framing(pictures, framing, decoding.max_pixels)

    folder = find_run_folder(model) if model else None
    if folder:
        require(options == NetworkOptions(model=model), f"{model} is a run; leave out --weights and --size.")
        config, network = read_model(folder)
        if not config.feature_is_novelty:
            config = replace(config, preprocessing=framing.applied_to(config.preprocessing))
            return Extractor(config, network, hardware.compute(), Reader(config.preprocessing, decoding), on_disk=True)
        # This run's only feature is its anomaly score, so its weights are put under an ordinary head instead.
        options = NetworkOptions(weights=str(folder))

    return choose_frozen_network(pictures, options, hardware, decoding, framing, fixed_default=True).extractor


def compute_features(examples: Sequence[Example], extractor: Extractor) -> CollectionFeatures:
    """Return the examples' features. Pictures that cannot be read are reported to the extractor's reader."""
    positions = []
    readable_examples = []
    checks = track(check_examples(examples, extractor.reader), "Reading", len(examples))
    for position, (example, error) in enumerate(checks):
        if error:
            extractor.reader.skip(example, error)
        else:
            positions.append(position)
            readable_examples.append(replace(example, thumbnail=b""))  # The thumbnails would only take up memory.

    count = len(readable_examples)
    rows = np.empty((count, extractor.network.head.linear.in_features), np.float32)
    extractor.expect(count)
    for number, (_, row) in enumerate(track(extractor.extract(readable_examples), "Computing features", count)):
        rows[number] = row
    return CollectionFeatures(positions, rows)


def indexed_features(examples: Sequence[Example], extractor: Extractor, name: str) -> CollectionFeatures:
    """Return the examples' features as float16, through the index of the collection `name`, and update that index."""
    key = _index_key(extractor, name)
    width = extractor.network.head.linear.in_features
    entry_type = np.dtype([("stamp", f"V{_STAMP_BYTES}"), ("row", np.float16, (width,))])
    old_index = np.frombuffer(cache.fetch([key]).get(key, b""), entry_type)
    entry_numbers = {stamp: number for number, stamp in enumerate(old_index["stamp"].tolist())}

    stamps = [_file_stamp(example) for example in examples]
    unchanged_positions = [position for position, stamp in enumerate(stamps) if stamp in entry_numbers]
    changed_positions = [position for position, stamp in enumerate(stamps) if stamp not in entry_numbers]

    new_features = compute_features([examples[position] for position in changed_positions], extractor)
    new_positions = [changed_positions[number] for number in new_features.positions]
    new_entries = np.zeros(len(new_positions), entry_type)
    new_entries["stamp"] = [stamps[position] for position in new_positions]
    new_entries["row"] = to_half_precision(new_features.rows)

    unchanged_numbers = [entry_numbers[stamps[position]] for position in unchanged_positions]
    index = np.concatenate([old_index[unchanged_numbers], new_entries])
    # Only a file's entry can ever be found again, so nothing else makes the index worth writing.
    has_new_files = any(isinstance(examples[position].source, str) for position in new_positions)
    if has_new_files:
        cache.store({key: index.tobytes()})

    positions = unchanged_positions + new_positions
    reason = commonest_skip_reason(extractor.reader.skipped)
    require(positions, f"No picture in {name} can be read{reason}; give others.")
    return CollectionFeatures(sorted(positions), index["row"][np.argsort(positions)])


def _index_key(extractor: Extractor, name: str) -> bytes:
    """Return the cache key of a collection's index. It holds `max_pixels`, which decides what files can be read."""
    description = ascii((name, extractor.reader.decoding.max_pixels))
    return b"index" + extractor.key_prefix + hashlib.sha256(description.encode()).digest()


def _file_stamp(example: Example) -> bytes:
    """Return a digest that changes whenever the picture's file does. A picture that is no file gets a random one."""
    # This runs for every picture of every search, and `os` is faster than `Path`.
    if not (isinstance(example.source, str) and os.path.isfile(example.source)):  # noqa: PTH113
        return os.urandom(_STAMP_BYTES)
    status = os.stat(example.source)  # noqa: PTH116
    facts = example.name, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return hashlib.blake2b(ascii(facts).encode(), digest_size=_STAMP_BYTES).digest()
