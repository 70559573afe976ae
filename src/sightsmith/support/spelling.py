"""Comparing names that people have spelt in slightly different ways."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection


def plain_spelling(name: str) -> str:
    """Return a name without its letter case, its spacing or a full stop at its end."""
    folded = unicodedata.normalize("NFKC", name).casefold()
    return re.sub(r"[\s\x00-\x1f]|\.$", "", folded)


def split_words(name: str) -> list[str]:
    """Return the words of a name in lower case, without digits or punctuation: "GoodParts_v2" gives good, parts, v."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return re.findall(r"[^\W\d_]+", spaced.casefold())


def match_spellings(names: Collection[str], known: Collection[str]) -> dict[str, str]:
    """Return for each name the known name that has the same plain spelling, or else the name itself.

    Data that has both `a` and `A` tells them apart, so there `A` does not mean the known name `a`.
    """
    known_by_spelling = defaultdict(list)
    for name in known:
        known_by_spelling[plain_spelling(name)].append(name)

    matches = {}
    for name in names:
        candidates = known_by_spelling[plain_spelling(name)]
        is_clear = len(candidates) == 1 and candidates[0] not in names
        matches[name] = candidates[0] if is_clear else name
    return matches
