"""`sightsmith embed`."""

import io
from typing import Annotated, Any

import numpy as np

from sightsmith.curation.search import Collection, FeatureOptions, Reading, pictures_in
from sightsmith.datasets.reader import DecodeOptions, commonest_cause
from sightsmith.model.options import Hardware
from sightsmith.networks.options import NetworkOptions
from sightsmith.support.console import printable
from sightsmith.support.errors import require
from sightsmith.support.files import PathLike
from sightsmith.support.options import ARGUMENT, Option, public
from sightsmith.support.outputs import output_file
from sightsmith.support.ownership import write_with_receipt

_DATA = Option("Pictures in any form that train takes. They need no labels.")


@public
def embed(
    data: Annotated[Collection, _DATA],
    out: Annotated[PathLike | None, Option("A .npz file for the arrays `paths` and `features`.")] = None,
    *,
    network: FeatureOptions,
    reading: Reading,
    decoding: DecodeOptions,
    hardware: Hardware,
) -> dict[str, Any]:
    """Write the features of pictures, with no run and no labels.

    It returns `paths`, `features` with a row for each of them, and the files that were `skipped`.
    """
    from sightsmith.features.collection import extractor_for, features_of

    file = None if out is None else output_file(out, "--out", ".npz", data, reading.pictures)
    examples = pictures_in(data, reading)
    extractor = extractor_for(examples, network.part(NetworkOptions), hardware, decoding)
    places, features = features_of(examples, extractor)
    require(places, f"No picture can be read{commonest_cause(extractor.reader.skipped)}; give others.")
    paths = np.array([str(examples[place]) for place in places])
    if file:
        np.savez(stream := io.BytesIO(), paths=paths, features=features)
        write_with_receipt(file, stream.getvalue())
    return {"paths": paths, "features": features, "skipped": extractor.reader.skipped}


def command_line(
    data: Annotated[str, _DATA, ARGUMENT], out: Annotated[str, Option("The file to write.", "FILE.npz")], **flags: Any
) -> int:
    result = embed(data, out, **flags)
    print("{} has {:,} pictures, with {:,} features each.".format(printable(out), *result["features"].shape))
    return len(result["skipped"])
