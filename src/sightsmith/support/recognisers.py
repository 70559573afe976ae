"""Functions that recognise a kind of file by its content, for `ownership` to tell sightsmith's files from the user's.

A recogniser never runs or unpickles anything in the file. It may raise an error on a file of quite another format,
which `ownership.is_ours` takes for "no".
"""

import json
import re
import zipfile
from collections.abc import Callable
from pathlib import Path

Recogniser = Callable[[Path], bool]

_START_BYTES = 4 * 2**20  # how much of a file is searched for patterns


def json_with_keys(*keys: str) -> Recogniser:
    """Return a recogniser of JSON files that hold an object with all these keys, or a list of such objects."""

    def recognise(file: Path) -> bool:
        content = json.loads(file.read_bytes())
        rows = content if isinstance(content, list) else [content]
        return all(set(keys) <= row.keys() for row in rows)

    return recognise


def npz_with_arrays(*names: str) -> Recogniser:
    """Return a recogniser of NumPy archives that hold arrays of all these names."""

    def recognise(file: Path) -> bool:
        with zipfile.ZipFile(file) as archive:
            members = archive.namelist()
        return all(f"{name}.npy" in members for name in names)

    return recognise


def file_with_patterns(*patterns: bytes) -> Recogniser:
    """Return a recogniser of files that match all these regular expressions near their start.

    The start is where PyTorch's and safetensors' files have their keys, so their tensors need not be read.
    """

    def recognise(file: Path) -> bool:
        with file.open("rb") as stream:
            start = stream.read(_START_BYTES)
        return all(re.search(pattern, start) for pattern in patterns)

    return recognise
