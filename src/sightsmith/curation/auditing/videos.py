"""Turning findings about frames into findings about their videos.

The checks see a video's frames, as `train` does. But a video has one label and is kept or dropped whole, and its frames
are bound to resemble each other. So each finding is given once for a video, and names a frame that shows it.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from sightsmith.datasets.examples import Example
from sightsmith.datasets.sources.videos import VideoFrame


def item_of(example: Example) -> str:
    """Return the path of what the user knows as one item: a frame's video, or else the picture itself."""
    return str(example.source.file) if isinstance(example.source, VideoFrame) else str(example)


def count_frames(examples: Iterable[Example]) -> Counter[str]:
    """Return the number of frames of each video, by its path."""
    return Counter(item_of(example) for example in examples if isinstance(example.source, VideoFrame))


def copy_sets_between_items(
    examples: Sequence[Example], copy_sets: list[list[int]], true_copy_sets: list[list[int]]
) -> list[list[int]]:
    """Return the sets of copies with one frame for each video, and only the first set of the same files.

    A set that lies within one video is dropped. A frame that is a true copy of another file stands for its video.
    """

    def key(index: int) -> str | int:
        # Pictures in shards or in memory may share a name, so only frames are told by their path.
        return item_of(examples[index]) if isinstance(examples[index].source, VideoFrame) else index

    true_copies = {index for members in true_copy_sets if len(set(map(key, members))) > 1 for index in members}
    sets_by_items: dict[frozenset[str | int], list[int]] = {}
    for members in copy_sets:
        index_by_item: dict[str | int, int] = {}
        for index in sorted(members, key=lambda index: index not in true_copies):
            index_by_item.setdefault(key(index), index)
        if len(index_by_item) > 1:
            sets_by_items.setdefault(frozenset(index_by_item), sorted(index_by_item.values()))
    return list(sets_by_items.values())


def median_frames(examples: Iterable[Example], suspects: Iterable[Example]) -> set[Example]:
    """Return the suspects that stand for their item: each still picture, and the median frame of each video.

    `suspects` are those whose label is in doubt, the most doubtful first. A video has no median among them unless
    they are most of its frames, since a few frames that show something else do not make its label wrong.
    """
    frame_counts = count_frames(examples)
    ranks = Counter[str]()
    chosen = set()
    for example in suspects:
        item = item_of(example)
        if item not in frame_counts or ranks[item] == frame_counts[item] // 2:
            chosen.add(example)
        ranks[item] += 1
    return chosen


def merge_frame_oddities(examples: Sequence[Example], oddities: list[dict[str, str]]) -> list[dict[str, str]]:
    """Return the oddities with only the first of each kind for a video, whose note counts the others."""
    item_by_path = {str(example): item_of(example) for example in examples if isinstance(example.source, VideoFrame)}
    alike: dict[object, list[dict[str, str]]] = defaultdict(list)
    for position, oddity in enumerate(oddities):
        alike[item_by_path.get(oddity["path"], position), oddity["kind"]].append(oddity)

    merged = []
    for first, *others in alike.values():
        count_note = f" (in {len(others) + 1} frames of this video)" if others else ""
        merged.append(first | {"note": first["note"] + count_note})
    return merged
