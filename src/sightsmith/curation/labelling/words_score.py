"""How good the classes' names are without any label, measured on the review's random pictures."""

from typing import Any, NamedTuple

import numpy as np

from sightsmith.curation.labelling.progress import MAX_SCORED_PICTURES, MIN_SCORED_PICTURES, fair_sample
from sightsmith.curation.labelling.session import ReviewSession
from sightsmith.datasets.random_draws import draw_key
from sightsmith.support.intervals import effective_count, wilson_interval

# Skill is the share of the way from guessing to always being right. The words are nearly useless below the first, and
# that is said without a hedge once the whole interval is below the second.
_USELESS_SKILL = 0.4
_USEFUL_SKILL = 0.6


class WordsScore(NamedTuple):
    """The accuracy of zero-shot classification on a fair sample."""

    top1: float
    interval: tuple[float, float]
    scored: int  # the number of pictures
    accepted: int  # how many of their labels are accepted suggestions
    from_data: int  # how many of them came with their labels
    chance: float  # the accuracy of guessing

    def skill(self, accuracy: float) -> float:
        return (accuracy - self.chance) / (1 - self.chance)


def report_on_words(session: ReviewSession) -> dict[str, Any] | None:
    """Return the words' `score`, which is None while labels are few, and a `text` that tells it. None without words."""
    if not session.uses_words:
        return None
    score = _score_words(session)
    if score is None:
        text = f"The words alone are measured once the first {MIN_SCORED_PICTURES} random pictures have labels."
        return {"score": None, "is_poor": False, "text": text}
    return {"score": score._asdict(), "is_poor": score.skill(score.top1) < _USELESS_SKILL, "text": _describe(score)}


def _score_words(session: ReviewSession) -> WordsScore | None:
    """Score the names on the fair sample. They have learnt nothing, so no picture needs to be held out."""
    decisions = session.refresh()
    labels = session.usable_labels(decisions)
    ids = [id for id in fair_sample(session, decisions) if id in labels and not _was_chosen(session, id)]
    ids = ids[:MAX_SCORED_PICTURES]
    classes = session.head_fitter.classes_for(labels.values())
    if len(ids) < MIN_SCORED_PICTURES or len(classes) < 2:
        return None

    likeliest = session.head_fitter.zero_shot_logits(session.features.rows(ids), classes).argmax(1)
    top1 = float(np.mean([classes[index] == labels[id] for id, index in zip(ids, likeliest, strict=True)]))
    return WordsScore(
        top1=top1,
        interval=wilson_interval(top1, effective_count(map(session.group_id, ids))),
        scored=len(ids),
        accepted=sum(decisions[id].source == "confirmed" for id in ids),
        from_data=sum(bool(session.store.items[id].example.label) for id in ids),
        chance=1 / len(classes),
    )


def _was_chosen(session: ReviewSession, id: str) -> bool:
    """Return whether a picture was offered for being hard or by a search, rather than as a random one.

    The random draws may have passed such a picture since, but its suggestion may have been accepted with many others.
    """
    memory = session.store.memory
    key = draw_key(session.features.examples[id])
    return memory.chosen.get(key, False) or not memory.random_draws.get(key, True)


def _describe(score: WordsScore) -> str:
    """Return the sentences that the page and the terminal show."""
    low, high = score.interval
    pictures = "pictures that are random or came with labels" if score.from_data else "random pictures"
    sentences = [
        f"The words alone are right on {score.top1:.0%} ({low:.0%} to {high:.0%}) of {score.scored:,} {pictures}."
    ]
    if score.skill(score.top1) < _USELESS_SKILL:
        verdict = "They are" if score.skill(high) < _USEFUL_SKILL else "So far they look"
        sentences.append(
            f"{verdict} nearly useless here, where guessing gives {score.chance:.0%}: rely on labels, and check every "
            "suggestion."
        )
    elif score.accepted:
        sentences.append(
            f"That holds only if you looked at each, since {score.accepted:,} of the labels are accepted suggestions."
        )
    return " ".join(sentences)
