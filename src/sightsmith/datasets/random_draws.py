"""Which of the pictures that were labelled in `review` are a fair sample to score on.

`review` picks most pictures for being hard to classify, and a score on those would be too low. It also draws some at
random, and records which in a hidden file beside its table. Only those are held out.
"""

import json
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from sightsmith.datasets.examples import Example
from sightsmith.datasets.grouping.signatures import content_digest
from sightsmith.datasets.sources.videos import VideoFrame
from sightsmith.support.console import say

_MIN_FAIR_PICTURES = 10  # With fewer fair pictures than this, the hard ones must be scored too.


class MarkedExamples(NamedTuple):
    """Examples of which only those that must not be scored are `hard`, and any caveat on the score."""

    examples: list[Example]
    caveats: list[str]


def memory_file(table: Path) -> Path:
    """Return the path of the hidden file in which `review` keeps the facts that have no cell in its table."""
    return table.with_name(f".{table.name}.memory")


def read_memory_file(table: Path) -> defaultdict[str, dict[str, Any]]:
    """Read the facts that `review` keeps beside a table, by kind.

    Each line of the file is a JSON object that adds to the lines before it. The kind "drawn" maps a picture's
    `draw_key` to whether it was drawn at random.
    """
    facts = defaultdict[str, dict[str, Any]](dict)
    file = memory_file(table)
    if not file.is_file():
        return facts
    for line in file.read_bytes().splitlines():
        # A line may have been cut short when the process was killed.
        with suppress(ValueError, AttributeError, TypeError):
            for kind, new_facts in json.loads(line).items():
                facts[kind].update(new_facts)
    return facts


def draw_key(example: Example) -> str:
    """Return the key under which a picture's draw is recorded. It depends on the content, and not on the path."""
    return content_digest(example)[:12].hex()


def mark_hard_examples(examples: list[Example], tables: Iterable[Path]) -> MarkedExamples:
    """Mark the examples that must not be scored as `hard`, by the draws that are recorded beside these tables.

    If that would leave too few to score on, none is marked, and the result has a caveat instead.
    """
    was_random_by_key: dict[str, bool] = {}
    for table in tables:
        was_random_by_key |= read_memory_file(table)["drawn"]
    if not was_random_by_key and not any(example.hard for example in examples):
        return MarkedExamples(examples, [])

    # `review` chooses a video whole, so its frames share the key of its file, and count as one picture.
    videos = {example.source.file for example in examples if isinstance(example.source, VideoFrame)}
    video_keys = {video: draw_key(Example("", "", str(video))) for video in videos}

    marked_examples = []
    is_hard_by_item: dict[Path | int, bool] = {}
    for index, example in enumerate(examples):
        video = example.source.file if isinstance(example.source, VideoFrame) else None
        key = video_keys[video] if video else draw_key(example)
        # A picture whose draw is not recorded keeps the mark that its table gave it.
        is_hard = not was_random_by_key.get(key, not example.hard)
        marked_examples.append(replace(example, hard=is_hard))
        is_hard_by_item[video or index] = is_hard
    hard_count = sum(is_hard_by_item.values())
    if hard_count == 0:
        return MarkedExamples(marked_examples, [])

    if len(is_hard_by_item) - hard_count < _MIN_FAIR_PICTURES:
        caveat = (
            f"Review chose {hard_count:,} of these pictures for being hard, and too few are known to have been drawn "
            "at random, so the score is lower than it will be in use; label more batches, or score a random sample."
        )
        return MarkedExamples([replace(example, hard=False) for example in examples], [caveat])
    say(f"Review chose {hard_count:,} pictures for being hard, so they train the model and only the others are scored.")
    return MarkedExamples(marked_examples, [])
