"""The counts that `predict` gives after it has labelled a folder."""

from collections import Counter
from dataclasses import dataclass, field

from sightsmith.model.prediction import Prediction
from sightsmith.support.errors import short_list

_MAX_UNKNOWN_PATHS = 1000
_MAX_LISTED_LABELS = 10


@dataclass
class PredictionSummary:
    """Running counts of predictions. A frame of a video counts as a picture, and an unreadable picture as none."""

    picture_count: int = 0
    unknown_count: int = 0
    review_count: int = 0
    has_frames: bool = False
    has_groups: bool = False  # If so, each count is of groups.
    label_counts: Counter[str] = field(default_factory=Counter)  # Unknown pictures are left out of these.
    unknown_paths: list[str] = field(default_factory=list)  # The first unknown files, which the test of drift reads.

    def add(self, prediction: Prediction) -> None:
        """Count one prediction."""
        if prediction.error is not None:
            return
        self.picture_count += 1
        if prediction.time is not None:
            self.has_frames = True
        if prediction.group is not None:
            self.has_groups = True
        if prediction.needs_review:
            self.review_count += 1

        if prediction.unknown:
            self.unknown_count += 1
            if prediction.path and len(self.unknown_paths) < _MAX_UNKNOWN_PATHS:
                self.unknown_paths.append(prediction.path)
        elif prediction.label is not None:
            labels = [prediction.label] if prediction.labels is None else prediction.labels
            self.label_counts.update(labels)

    def sentence(self, mention_unknown: bool, mention_review: bool) -> str:
        """Return the counts in a sentence, such as "120 pictures: daisy 70, rose 45; 5 unknown; 12 for review"."""
        parts = []
        if self.label_counts:
            label_texts = (f"{label} {count:,}" for label, count in self.label_counts.most_common())
            parts.append(short_list(label_texts, _MAX_LISTED_LABELS))
        if mention_unknown:
            parts.append(f"{self.unknown_count:,} unknown")
        if mention_review:
            parts.append(f"{self.review_count:,} for review")
        noun = "pictures and frames" if self.has_frames else "pictures"
        if self.has_groups:
            noun = "groups"
        return f"{self.picture_count:,} {noun}: {'; '.join(parts)}."
