"""Which labelled pictures are a fair sample. Review picks most for being hard, and records those drawn at random."""

import json
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from sightsmith.datasets.examples import Example
from sightsmith.datasets.grouping.signatures import content_digest
from sightsmith.support.console import say

_FEWEST_FAIR = 10


def memory_file(table: Path) -> Path:
    return table.with_name(f".{table.name}.memory")


def remembered(table: Path) -> defaultdict[str, dict[str, Any]]:
    """What review knows beside a table, by kind. Under "drawn", by digest: whether a picture was drawn at random."""
    file, facts = memory_file(table), defaultdict[str, dict[str, Any]](dict)
    for line in file.read_bytes().splitlines() if file.is_file() else ():
        with suppress(ValueError, AttributeError, TypeError):  # a line that a kill cut short
            for kind, own in json.loads(line).items():
                facts[kind].update(own)
    return facts


def draw_key(example: Example) -> str:
    return content_digest(example)[:12].hex()


def with_draws(examples: list[Example], tables: Iterable[Path]) -> tuple[list[Example], list[str]]:
    """The examples, of which only those that must not be scored stay `hard`; and a doubt if some must be after all."""
    drawn = {key: fair for table in tables for key, fair in remembered(table)["drawn"].items()}
    if not drawn and not any(example.hard for example in examples):
        return examples, []
    marked = [replace(example, hard=not drawn.get(draw_key(example), not example.hard)) for example in examples]
    hard = sum(example.hard for example in marked)
    if hard and len(marked) - hard < _FEWEST_FAIR:
        doubt = (
            f"Review chose {hard:,} of these pictures for being hard, and too few are known to have been drawn at "
            "random, so the score is lower than it will be in use; label more batches, or score a random sample."
        )
        return [replace(example, hard=False) for example in examples], [doubt]
    if hard:
        say(f"Review chose {hard:,} pictures for being hard, so they train the model and only the others are scored.")
    return marked, []
