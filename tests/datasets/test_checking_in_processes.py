"""Checking many tiny files in worker processes, which must give what this process would."""

from dataclasses import astuple, replace
from pathlib import Path

import pytest
from helpers import texture, write_pictures

from sightsmith.datasets.examples import Example
from sightsmith.datasets.grouping import signatures
from sightsmith.datasets.reader import DecodeOptions, Reader
from sightsmith.images.preprocessing import Preprocessing


def check(examples, preprocessing, workers):
    """Return all that the check gives for each example, and the pixels that it has cached."""
    reader = Reader(preprocessing, DecodeOptions(workers=workers, cache_mb=8))
    outcomes = []
    for example, error in signatures.check_examples(examples, reader):
        pixels = reader.read(example).tobytes() if reader.has_cached([example]) else None
        outcomes.append((astuple(example), repr(error), pixels))
    return outcomes


@pytest.mark.parametrize("settings", [{}, {"fit": "pad"}, {"region": "2,2,12,14"}])
def test_processes_give_the_same_signatures_errors_and_pixels(tmp_path, monkeypatch, settings):
    monkeypatch.setenv("SIGHTSMITH_CACHE_MB", "0")
    monkeypatch.setattr(signatures, "_MIN_FILES_FOR_PROCESSES", 10)
    monkeypatch.setattr(signatures, "_BATCH_SIZE", 7)
    # The paths are relative, and each case has other pictures under them, while the processes outlive a case.
    monkeypatch.chdir(write_pictures(tmp_path, 6, seed=len(str(settings))))
    Path("blue/blue01.png").write_bytes(b"no picture")
    texture(0).save("green/large.png")
    examples = [Example(str(path), "any", str(path)) for path in sorted(Path().glob("*/*.png"))]
    examples.insert(9, Example("gone", "any", "gone.png"))
    examples.append(replace(examples[0], source=Path(examples[0].source).read_bytes()))
    preprocessing = Preprocessing(size=(16, 16), **settings)
    expected = check(examples, preprocessing, workers=0)
    assert sum(error != "None" for _, error, _ in expected) == 2

    decoded_here = []
    try_read = Reader.try_read

    def noting(reader, example, *content):
        if not reader.has_cached([example]):
            decoded_here.append(example.name)
        return try_read(reader, example, *content)

    monkeypatch.setattr(Reader, "try_read", noting)
    assert check(examples, preprocessing, workers=2) == expected
    assert len(decoded_here) == 4  # the damaged file, the missing one, the large one, and the one in memory
