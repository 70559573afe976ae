"""What a model does on an inspection line: how many defects slip through, and how many good parts are stopped.

Every verdict of an inspection model begins with these words and figures. A picture is "stopped" if it gets a defect's
label or goes to a person. A defect that is stopped is "caught", and one that is not "slips through".
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from sightsmith.support.errors import short_list
from sightsmith.support.intervals import wilson_interval
from sightsmith.support.spelling import split_words
from sightsmith.tasks.figures import Figure

_NAMED_CLASSES = 3

# A class with one of these names holds the good parts. The names are in lower case, without spaces or punctuation.
_GOOD_PART_NAMES = {
    *("good", "goodpart", "goodparts", "ok", "okay", "pass", "passed", "functional", "intact", "flawless"),
    *("conforming", "undamaged", "defectfree", "nodefect", "nodefects", "nondefective", "notdefective"),
}
# These names mark the class in which there is nothing to find, but its pictures need not be of parts.
_ORDINARY_NAMES = _GOOD_PART_NAMES | {"normal", "healthy", "benign", "negative", "free", "clean", "none", "empty"}


def names_good_parts(name: str) -> bool:
    """Tell whether a class's name says that it holds good parts, as "good" and "defect_free" do."""
    return "".join(split_words(name)) in _GOOD_PART_NAMES


def names_ordinary_pictures(name: str) -> bool:
    """Tell whether a class's name says that there is nothing to find in it, as "good" and "healthy" do."""
    return "".join(split_words(name)) in _ORDINARY_NAMES


@dataclass(frozen=True)
class Tally:
    """How many of the defects, or of the good parts, were scored and stopped."""

    count: int
    stopped: int
    share: float | None  # It is None if there are none. Under --expect it is weighted, and the counts are not.
    interval: Sequence[float] | None

    @classmethod
    def of(cls, count: int, stopped: int, independent: float) -> "Tally":
        """Return the tally of pictures that are worth a number of `independent` ones."""
        if not count:
            return cls(0, 0, None, None)
        return cls(count, stopped, stopped / count, wilson_interval(stopped / count, independent))


@dataclass(frozen=True, kw_only=True)
class Line:
    """The defects and the good parts of one score, and what became of them."""

    defect_classes: Sequence[str]
    good_classes: Sequence[str]
    defects: Tally
    good: Tally
    is_of_parts: bool = True  # Where nothing says that the pictures are of parts, they are called by their classes.
    names_defects: bool = True  # The one class of defects of a good-only model needs no naming.
    ignores_review: bool = False  # True if the model sends answers to a person, but the tallies count labels alone.

    @classmethod
    def from_json(cls, values: Mapping[str, Any]) -> "Line":
        """Return the line that the `line` key of a score holds."""
        caught_count = values["defects"] - values["slipped"]
        return cls(
            defect_classes=values["defect_classes"],
            good_classes=values["good_classes"],
            defects=Tally(values["defects"], caught_count, values["caught"], values["caught_interval"]),
            good=Tally(
                values["good"], values["stopped"], values["false_alarm_rate"], values["false_alarm_rate_interval"]
            ),
            is_of_parts=not any(map(names_ordinary_pictures, values["defect_classes"])),
        )

    @classmethod
    def from_entry(cls, entry: Mapping[str, Any], classes: Collection[str]) -> "Line":
        """Return the line on which the defects are those of one entry of `catch`, under a score's `review`."""
        others = [name for name in classes if name not in entry["classes"]]
        line = cls.from_json(
            {**entry, "defect_classes": entry["classes"], "good_classes": others, "defects": entry["count"]}
        )
        return replace(line, is_of_parts=any(map(names_good_parts, others)))

    @property
    def slipped(self) -> int:
        return self.defects.count - self.defects.stopped

    @property
    def defect_names(self) -> str:
        """The classes of the defects in quotes, such as "“dent” and “scratch”"."""
        return _quoted(self.defect_classes)

    @property
    def defect_noun(self) -> str:
        """What the pictures that must not be missed are called, in the plural."""
        if self.is_of_parts:
            return "defects"
        if len(self.defect_classes) > 1 and len(self.good_classes) == 1:
            return f"pictures not of {_quoted(self.good_classes)}"
        return f"pictures of {self.defect_names}"

    @property
    def good_noun(self) -> str:
        """What the pictures that should pass are called, in the plural."""
        if len(self.good_classes) == 1:
            return "good parts" if self.is_of_parts else f"pictures of {_quoted(self.good_classes)}"
        return "other parts" if self.is_of_parts else "other pictures"

    @property
    def figures(self) -> list[Figure]:
        """The share of the defects that is caught, and that of the good parts that is stopped, if any were scored."""
        tallies = {f"{self.defect_noun} caught": self.defects, f"{self.good_noun} stopped": self.good}
        return [
            Figure(name, name, tally.share, interval=tally.interval)
            for name, tally in tallies.items()
            if tally.share is not None
        ]

    @property
    def text(self) -> str:
        """The verdict in two or three sentences."""
        sentences = [self._slip_sentence(), self._stop_sentence()]
        if self.ignores_review:
            sentences.append("That is by their labels alone, before any go to a person.")
        return " ".join(sentences)

    def _slip_sentence(self) -> str:
        """Return the sentence on the defects."""
        noun = self.defect_noun
        if self.is_of_parts and self.names_defects:
            noun += f" ({self.defect_names})"
        if self.defects.share is None:
            return f"The catch is unknown, as no {noun} were scored."
        verb = "slips" if self.slipped == 1 else "slip"
        return f"{self.slipped:,} of {self.defects.count:,} {noun} {verb} through: {self.defects.share:.1%} are caught."

    def _stop_sentence(self) -> str:
        """Return the sentence on the good parts."""
        noun = self.good_noun
        if len(self.good_classes) > 1:
            noun += f" ({_quoted(self.good_classes)})"
        if self.good.share is None:
            return f"The false alarms are unknown, as no {noun} were scored."
        verb = "is" if self.good.stopped == 1 else "are"
        return f"{self.good.stopped:,} of {self.good.count:,} {noun} {verb} stopped: {self.good.share:.1%}."


def _quoted(classes: Sequence[str]) -> str:
    return short_list([f"“{name}”" for name in classes], _NAMED_CLASSES)


def line_by_labels(metrics: Mapping[str, Any], defect_classes: Sequence[str]) -> Line | None:
    """Return the line of a score whose pictures each have one class, from the classes' precision and recall.

    Those show it if one side has a single class, unless none of that class was found. Otherwise it returns None.
    """
    per_class = metrics["per_class"]
    good_classes = [name for name in per_class if name not in defect_classes]
    if len(good_classes) == 1:
        mistakes = _missed_and_claimed(per_class, good_classes[0])
        if mistakes is None:
            return None
        false_alarms, slipped = mistakes
    else:
        [defect] = defect_classes
        mistakes = _missed_and_claimed(per_class, defect)
        if mistakes is None:
            return None
        slipped, false_alarms = mistakes

    defect_count, independent_defects = _counts(metrics, defect_classes)
    good_count, independent_good = _counts(metrics, good_classes)
    return Line(
        defect_classes=defect_classes,
        good_classes=good_classes,
        defects=Tally.of(defect_count, defect_count - slipped, independent_defects),
        good=Tally.of(good_count, false_alarms, independent_good),
        is_of_parts=any(map(names_good_parts, good_classes)),
        ignores_review=bool(metrics.get("review")),
    )


def _missed_and_claimed(per_class: Mapping[str, Any], name: str) -> tuple[int, int] | None:
    """Return how many of a class's pictures got another label, and how many other pictures got its label."""
    missed = {other: round(rates["support"] * (1 - rates["recall"])) for other, rates in per_class.items()}
    if len(per_class) == 2:
        return missed[name], sum(missed.values()) - missed[name]
    rates = per_class[name]
    found = rates["support"] - missed[name]
    if not found:
        return None
    return missed[name], round(found / rates["precision"]) - found


def _counts(metrics: Mapping[str, Any], classes: Sequence[str]) -> tuple[int, float]:
    """Return the number of scored pictures in some classes, and the number of independent ones that they are worth."""
    supports = {name: metrics["per_class"][name]["support"] for name in classes}
    independent = metrics.get("independent", supports)
    return sum(supports.values()), sum(independent[name] for name in classes)
