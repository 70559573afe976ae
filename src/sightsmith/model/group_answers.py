"""One answer for the frames of a group, as `--per-group` gives it. The rule itself is the task's `pool_frames`.

Most frames of an event may show nothing, so the rule must know which classes mean that. They are called the background.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Annotated, NamedTuple

import numpy as np

from sightsmith.datasets.grouping.events import Event
from sightsmith.datasets.sources.input_pictures import InputPicture
from sightsmith.model.frames import Frame, FrameStream
from sightsmith.model.inference import Inference
from sightsmith.support.console import say, warn
from sightsmith.support.errors import require, short_list
from sightsmith.support.formatting import shell_word
from sightsmith.support.options import Option
from sightsmith.support.spelling import split_words
from sightsmith.tasks.line import names_ordinary_pictures
from sightsmith.tasks.parts.pools import Pool, read_pool_name
from sightsmith.tasks.task import Task

PerGroup = Annotated[bool, Option("Give one answer for each video, burst or given group.")]
Background = Annotated[
    str | None,
    Option("With --per-group: the class that means that nothing is there, or none. Default: it is found.", "CLASS"),
]

# A class is background if its name is one of these, apart from digits, punctuation and the filler words.
_EMPTY_NAMES = {
    *("empty", "blank", "background", "bg", "nothing", "vacant", "unoccupied", "absent", "neg", "ghost", "misfire"),
    *("falsetrigger", "falsealarm", "falsepositive", "falsedetection", "leer", "leeg", "vide", "vuoto", "vazio"),
    *("vacío", "vacio", "vacía", "vacia"),
}
_FILLER_WORDS = {"frame", "frames", "image", "images", "photo", "photos", "picture", "pictures", "scene", "shot"}
# So is one that denies another class or one of these things, as "no_fire" and "no animal" do.
_DENIALS = {"no", "non", "not", "without"}
_SOUGHT_THINGS = {"animal", "bird", "wildlife", "object", "detection", "activity", "event", "finding", "one", "subject"}
_DOMINANCE = 2  # Failing that, it is a class with at least this many times the pictures of any other.
_SURE = 0.9  # A frame that is outvoted at this probability suggests that the winner is background.


class GroupAnswer(NamedTuple):
    """What a model makes of one event."""

    event: Event
    best: Frame | None  # The best frame, with the whole group's outputs. It is None if no frame can be read.
    frame_count: int  # The number of frames that were read.
    readable: list[InputPicture]  # The pictures and videos that gave those.
    unreadable: list[Frame]


def named_background(names: str, task: Task, classes: Sequence[str]) -> list[int]:
    """Return the numbers of the classes that `--background` names, with commas between them."""
    task.check_options(["background"])
    if names == "none" and names not in classes:
        return []
    listed, is_negated = read_pool_name(names, classes)
    require(
        not is_negated and set(listed) < set(classes),
        f"--background cannot be '{names}'; name some, but not all, of the model's classes: {short_list(classes, 20)}.",
    )
    return [classes.index(name) for name in dict.fromkeys(listed)]


def find_background(task: Task, classes: Sequence[str], defects: Pool | None, sizes: Mapping[str, int]) -> list[int]:
    """Return the numbers of the classes that mean that nothing is there, and say which they are.

    They are known by their names, or else as what `--catch` leaves out, or else as far the commonest in the `sizes`.
    """
    if not task.supports("background"):  # The task leaves no choice.
        return _left_by_targets(defects, len(classes))
    numbers = [number for number, name in enumerate(classes) if _names_background(name, classes)]
    if len(numbers) == len(classes):
        numbers = []
    if not numbers and task.deciding.has_exclusive_classes:
        numbers = _left_by_targets(defects, len(classes)) or _far_commonest(classes, sizes)
    if numbers:
        names = short_list(f"'{classes[number]}'" for number in numbers)
        say(f"Taking {names} to mean that nothing is there, so one frame can outweigh it; --background changes that.")
    return numbers


def _names_background(name: str, classes: Sequence[str]) -> bool:
    words = [word for word in split_words(name) if word not in _FILLER_WORDS]
    if names_ordinary_pictures(name) or "".join(words) in _EMPTY_NAMES:
        return True
    if not words or words[0] not in _DENIALS:
        return False
    denied = "".join(words[1:]).removesuffix("s")
    others = {"".join(split_words(other)).removesuffix("s") for other in classes}
    return denied in _SOUGHT_THINGS | others or len(classes) == 2


def _left_by_targets(defects: Pool | None, class_count: int) -> list[int]:
    """Return the good classes. Where a target names one species of many, the others are no background."""
    if defects is None:
        return []
    others = [number for number in range(class_count) if number not in defects.numbers]
    return others if defects.is_open or len(others) == 1 else []


def _far_commonest(classes: Sequence[str], sizes: Mapping[str, int]) -> list[int]:
    if len(sizes) < 2:
        return []
    (name, size), (_, next_size) = Counter(sizes).most_common(2)
    return [classes.index(name)] if size >= _DOMINANCE * next_size > 0 else []


@dataclass(frozen=True)
class GroupRule:
    """All that decides a group's answer from the results for its frames."""

    task: Task
    classes: Sequence[str]
    background: Sequence[int]
    novelty_limit: float | None

    def pool(self, inferences: Sequence[Inference]) -> tuple[Inference, int]:
        """Return the best frame's inference with the whole group's outputs, and that frame's position."""
        outputs = np.stack([inference.outputs for inference in inferences])
        novelties = np.array([inference.novelty or 0.0 for inference in inferences])
        voters = self._voters(novelties)
        pooled, best_voter = self.task.deciding.pool_frames(outputs[voters], novelties[voters], self.background)
        best = int(voters[best_voter])
        return replace(inferences[best], outputs=pooled), best

    def _voters(self, novelties: np.ndarray) -> np.ndarray:
        """Return the positions of the frames that count.

        A model with no class for empty frames must still label them, so there the unknown ones give way to any others.
        """
        must_label_empty_frames = self.task.deciding.has_exclusive_classes and not self.background
        if must_label_empty_frames and self.novelty_limit is not None and novelties.min() <= self.novelty_limit:
            return np.flatnonzero(novelties <= self.novelty_limit)
        return np.arange(len(novelties))

    def outvotes_sure_frame(self, winner: int, inferences: Sequence[Inference]) -> bool:
        """Tell whether a class has won although some frame is surely of another."""
        return self.task.deciding.has_exclusive_classes and any(
            inference.outputs.max() >= _SURE and inference.outputs.argmax() != winner for inference in inferences
        )


def answer_events(events: Sequence[Event], stream: FrameStream, rule: GroupRule) -> Iterator[GroupAnswer]:
    """Yield the answer for each event. After the last, warn if some class behaves like a background that is unknown."""
    event_numbers = {picture: number for number, event in enumerate(events) for picture in event.members}
    outvoting = Counter[str]()
    for number, frames in groupby(stream(event_numbers), lambda frame: event_numbers[frame.picture]):
        readable, inferences, unreadable = _sort_out(frames)
        if not readable:
            yield GroupAnswer(events[number], None, 0, [], unreadable)
            continue

        pooled, best = rule.pool(inferences)
        winner = int(pooled.outputs.argmax())
        if not rule.background and rule.outvotes_sure_frame(winner, inferences):
            outvoting[rule.classes[winner]] += 1
        pictures = list(dict.fromkeys(frame.picture for frame in readable))
        yield GroupAnswer(events[number], readable[best]._replace(result=pooled), len(readable), pictures, unreadable)

    if outvoting:
        [(name, count)] = outvoting.most_common(1)

        warn(
            f"In {count:,} of the groups, '{name}' outvotes a frame that is surely of another class. "
            f"If '{name}' means that nothing is there, add --background {shell_word(name)}."
        )


def _sort_out(frames: Iterable[Frame]) -> tuple[list[Frame], list[Inference], list[Frame]]:
    """Return the readable frames without their images, their inferences, and the first error of each file."""
    readable = []
    inferences = []
    unreadable: dict[InputPicture, Frame] = {}
    for frame in frames:
        if isinstance(frame.result, Inference):
            readable.append(frame._replace(image=None))
            inferences.append(frame.result)
        else:
            unreadable.setdefault(frame.picture, Frame(frame.picture, frame.result))
    return readable, inferences, list(unreadable.values())
