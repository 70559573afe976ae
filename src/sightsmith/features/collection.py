"""The features of a whole collection of pictures, with no labels and no run, for `embed` and `similar`."""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from sightsmith.datasets.examples import Example
from sightsmith.datasets.grouping.signatures import check_examples
from sightsmith.datasets.reader import DecodeOptions, Reader, commonest_skip_reason
from sightsmith.datasets.sources.pictures import ListedPictures
from sightsmith.features.extractor import Extractor
from sightsmith.features.frozen import frozen_network
from sightsmith.features.table import halved
from sightsmith.model.options import EngineOptions
from sightsmith.networks.options import NetworkOptions
from sightsmith.runs.folder import run_folder
from sightsmith.runs.storage import read_model
from sightsmith.support import cache
from sightsmith.support.console import track
from sightsmith.support.errors import require

_STAMP_BYTES = 16


def extractor_for(
    examples: list[Example], asked: NetworkOptions, hardware: EngineOptions, decoding: DecodeOptions
) -> Extractor:
    """A run's own features, or a frozen network's. The default is the same for any number of pictures."""
    named = asked.model if isinstance(asked.model, str) else ""
    require(not named.lower().endswith(".onnx"), f"--model takes a network or a run; give the run that made {named}.")
    if folder := named and run_folder(named):
        require(asked == NetworkOptions(model=named), f"{named} is a run; leave out --weights and --size.")
        config, network = read_model(folder)
        if not config.feature_is_novelty:
            return Extractor(config, network, hardware.compute(), Reader(config.preprocessing, decoding), on_disk=True)
        asked = NetworkOptions(weights=str(folder))
    return frozen_network(ListedPictures("", examples), asked, hardware, decoding, any_number=True)[1]


def features_of(examples: Sequence[Example], extractor: Extractor) -> tuple[list[int], np.ndarray]:
    """The positions of those that can be read, and their rows. The others are reported to the extractor's reader."""
    reader, places, readable = extractor.reader, [], []
    for place, (example, error) in enumerate(track(check_examples(examples, reader), "Reading", len(examples))):
        if error:
            reader.skip(example, error)
        else:
            places.append(place)
            readable.append(replace(example, thumbnail=b""))
    rows = np.empty((len(places), extractor.network.head.linear.in_features), np.float32)
    extractor.expect(len(places))
    for number, (_, row) in enumerate(track(extractor.rows(readable), "Features", len(places))):
        rows[number] = row
    return places, rows


def indexed_features(examples: Sequence[Example], extractor: Extractor, name: str) -> tuple[list[int], np.ndarray]:
    """The same in half precision, through an index of the collection `name`, so that no unchanged file is opened."""
    width, limit = extractor.network.head.linear.in_features, extractor.reader.decoding.max_pixels
    key = b"index" + extractor.prefix + hashlib.sha256(ascii((name, limit)).encode()).digest()
    kind = np.dtype([("stamp", f"V{_STAMP_BYTES}"), ("row", np.float16, (width,))])
    stored = np.frombuffer(cache.fetch([key]).get(key, b""), kind)
    known, stamps = {stamp: n for n, stamp in enumerate(stored["stamp"].tolist())}, list(map(_stamp, examples))
    old = [place for place, stamp in enumerate(stamps) if stamp in known]
    new = [place for place, stamp in enumerate(stamps) if stamp not in known]
    read, rows = features_of([examples[place] for place in new], extractor)
    places, fresh = old + [new[number] for number in read], np.zeros(len(read), kind)
    fresh["stamp"], fresh["row"] = [stamps[place] for place in places[len(old) :]], halved(rows)
    index = np.concatenate([stored[[known[stamps[place]] for place in old]], fresh])
    if any(isinstance(examples[place].source, str) for place in places[len(old) :]):
        cache.store({key: index.tobytes()})
    require(places, f"No picture in {name} can be read{commonest_skip_reason(extractor.reader.skipped)}; give others.")
    order = np.argsort(places)
    return sorted(places), index["row"][order]


def _stamp(example: Example) -> bytes:
    """What changes whenever a file does. A picture that is no file gets one that never recurs."""
    if not (isinstance(example.source, str) and os.path.isfile(example.source)):  # noqa: PTH113 (Path is slower)
        return os.urandom(_STAMP_BYTES)
    status = os.stat(example.source)  # noqa: PTH116
    facts = example.name, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return hashlib.blake2b(ascii(facts).encode(), digest_size=_STAMP_BYTES).digest()
