"""Finding the pictures that `--per-group` gives one answer: those of a given group, a video or a burst.

These are found by the same rules as for training, without the labels. Training also joins whatever merely looks alike,
since a split loses little by that. An answer would lose an animal for each visit to one camera, so that is left out.
"""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from sightsmith.datasets.examples import Example
from sightsmith.datasets.grouping.bursts import find_successive_frames
from sightsmith.datasets.grouping.components import Pair, connected_components, pairs_with_equal_keys
from sightsmith.datasets.grouping.groups import can_search_for_shots
from sightsmith.datasets.grouping.path_keys import named_subjects
from sightsmith.datasets.grouping.signatures import check_from_previews, make_preview_reader
from sightsmith.datasets.reader import DecodeOptions
from sightsmith.datasets.sources.input_pictures import InputPicture
from sightsmith.images.decoding import Deferred
from sightsmith.support.console import say
from sightsmith.support.parallel import batched

_CHUNK_PAIRS = 2000  # To bound the memory, the pictures of this many pairs are compared at a time.


class Event(NamedTuple):
    """The pictures and videos that get one answer."""

    name: str  # The group that the user gave, or else the path of the first member.
    members: list[InputPicture]


def find_events(
    pictures: Sequence[InputPicture], decoding: DecodeOptions, region: str | None, search: bool = True
) -> list[Event]:
    """Return the events in the order of their first pictures. A file that is listed twice in a group counts once.

    With `search`, pictures without a given group are joined by a subject that their paths name, or else as bursts.
    """
    names = [picture.group for picture in pictures]
    if search and not any(names):
        names = _subjects_in_paths(pictures)

    ungrouped = {index: picture for index, picture in enumerate(pictures) if not names[index]}
    pairs = pairs_with_equal_keys(name.casefold() for name in names)
    pairs += pairs_with_equal_keys(
        "" if name else picture.path or "" for name, picture in zip(names, pictures, strict=True)
    )
    if search:
        pairs += _burst_pairs(ungrouped, decoding, region)

    events = []
    for indices in sorted(map(sorted, connected_components(len(pictures), pairs))):
        first = indices[0]
        members = {pictures[index].path or index: pictures[index] for index in indices}
        events.append(Event(names[first] or pictures[first].path or f"picture {first}", list(members.values())))
    return events


def _subjects_in_paths(pictures: Sequence[InputPicture]) -> list[str]:
    """Return each picture's path up to a subject that it names, such as "cam1/seq_07", or "" if it names none."""
    subjects = named_subjects([Path(picture.path or "").as_posix() for picture in pictures])
    if any(subjects):
        example = Path(next(filter(None, subjects))).name
        say(f"Taking the groups that the paths name, such as {example}; --no-find-groups turns that off.")
    return subjects


def _burst_pairs(pictures: dict[int, InputPicture], decoding: DecodeOptions, region: str | None) -> list[Pair]:
    """Return the pairs of successive frames of a burst, by the keys of `pictures`."""
    indices = []
    examples = []
    for index, picture in pictures.items():
        source = os.fspath(picture.source) if isinstance(picture.source, os.PathLike) else picture.source
        if isinstance(source, str | bytes | Deferred):  # Decoded pictures have no camera's clock.
            indices.append(index)
            examples.append(Example(picture.path or str(index), "", source))

    gaps = find_successive_frames(examples, decoding.max_pixels)
    pairs = list(gaps)
    if pairs and can_search_for_shots():
        pairs = []
        for chunk in batched(gaps.items(), _CHUNK_PAIRS):
            pairs += _pairs_of_one_scene(examples, dict(chunk), decoding, region)
    elif pairs:
        say("Without OpenCV, bursts are found by the camera's clock alone, and their pictures are not compared.")
    return [(indices[first], indices[second]) for first, second in pairs]


def _pairs_of_one_scene(
    examples: Sequence[Example], gaps: dict[Pair, float], decoding: DecodeOptions, region: str | None
) -> list[Pair]:
    """Return those pairs of successive frames that show one scene. `gaps` has the seconds between each two."""
    # These are imported late because they need OpenCV, which the light runtime lacks.
    from sightsmith.datasets.grouping.local_features import compute_detail_maps, compute_local_features
    from sightsmith.datasets.grouping.repeated_shots import show_same_scene

    indices = sorted({index for pair in gaps for index in pair})
    results = check_from_previews([examples[index] for index in indices], decoding, region)
    checked = {index: example for index, (example, error) in zip(indices, results, strict=True) if not error}
    readable = list(checked.values())
    detail_maps = compute_detail_maps(readable, make_preview_reader(decoding, readable, region))
    features = dict(zip(checked, compute_local_features(detail_maps, decoding.threads), strict=True))
    return [
        (first, second)
        for (first, second), seconds in gaps.items()
        if first in features and second in features and show_same_scene(features[first], features[second], seconds)
    ]
