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
    marked = _marked_by_draws(examples, tables)
    hard_count, fair_count = _count_hard_and_fair(marked)
    if hard_count == 0:
        return MarkedExamples(marked, [])
    if fair_count < _MIN_FAIR_PICTURES:
        return MarkedExamples([replace(example, hard=False) for example in examples], hard_picture_caveats(marked))
    say(f"Review chose {hard_count:,} pictures for being hard, so they train the model and only the others are scored.")
    return MarkedExamples(marked, [])


def fair_sample(examples: list[Example], tables: Iterable[Path]) -> list[Example]:
    """Return the examples to score a finished model on. If too few are fair, the rest stay, and are marked `hard`.

    Only a recorded draw counts here. A label that a person has corrected in a test set must stay in its score.
    """
    marked = _marked_by_draws([replace(example, hard=False) for example in examples], tables)
    hard_count, fair_count = _count_hard_and_fair(marked)
    if hard_count == 0 or fair_count < _MIN_FAIR_PICTURES:
        return marked
    say(f"Review chose {hard_count:,} pictures for being hard, so only the other {fair_count:,} are a fair sample.")
    return [example for example in marked if not example.hard]


def hard_picture_caveats(examples: list[Example]) -> list[str]:
    """Return the caveat for a score on these examples, if any of them is marked `hard`."""
    hard_count, _ = _count_hard_and_fair(examples)
    if hard_count == 0:
        return []
    return [
        f"Review chose {hard_count:,} of these pictures for being hard, and too few are known to have been drawn "
        "at random, so the score is lower than it will be in use; label more batches, or score a random sample."
    ]


def _marked_by_draws(examples: list[Example], tables: Iterable[Path]) -> list[Example]:
    """Mark each example by its recorded draw. One without a record keeps the mark that it has."""
    was_random_by_key: dict[str, bool] = {}
    for table in tables:
        was_random_by_key |= read_memory_file(table)["drawn"]
    if not was_random_by_key:
        return examples

    # `review` chooses a video whole, so its frames share the key of its file.
    videos = {example.source.file for example in examples if isinstance(example.source, VideoFrame)}
    video_keys = {video: draw_key(Example("", "", str(video))) for video in videos}

    marked = []
    for example in examples:
        key = ""
        with suppress(OSError):  # Whoever decodes the picture reports a file that cannot be read.
            key = video_keys[example.source.file] if isinstance(example.source, VideoFrame) else draw_key(example)
        marked.append(replace(example, hard=not was_random_by_key.get(key, not example.hard)))
    return marked


def _count_hard_and_fair(examples: list[Example]) -> tuple[int, int]:
    """Count the pictures that are marked `hard`, and the others. A video's frames count as one picture."""
    is_hard_by_item = {
        example.source.file if isinstance(example.source, VideoFrame) else index: example.hard
        for index, example in enumerate(examples)
    }
    hard_count = sum(is_hard_by_item.values())
    return hard_count, len(is_hard_by_item) - hard_count
