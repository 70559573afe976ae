"""One run of `review`: it joins the label store and the features, and gives the page its pictures and counts."""

import threading
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import zip_longest
from random import Random
from typing import Any

import numpy as np

from sightsmith.curation.feature_inputs import check_search_text
from sightsmith.curation.labelling.choosing import (
    MAX_CANDIDATES,
    MAX_TRAINING_LABELS,
    ReviewHeads,
    choose_batch,
    likeliest_classes,
    random_draw_count,
)
from sightsmith.curation.labelling.feature_worker import FeatureWorker
from sightsmith.curation.labelling.file_stamps import read_stamp
from sightsmith.curation.labelling.label_store import LabelStore
from sightsmith.curation.labelling.picture_rows import LabelDecision
from sightsmith.curation.labelling.videos import with_frames_for_videos
from sightsmith.curation.word_search import find_described, open_words_extractor
from sightsmith.datasets.framing import WHOLE_PICTURES, check_framing
from sightsmith.datasets.random_draws import draw_key
from sightsmith.datasets.reader import DecodeOptions
from sightsmith.datasets.sources.pictures import ListedPictures
from sightsmith.datasets.sources.tables.table import LEFT_OUT
from sightsmith.features.frozen import choose_frozen_network
from sightsmith.features.head import feature_sets_of
from sightsmith.features.neighbours import find_most_similar
from sightsmith.features.text import class_vectors
from sightsmith.images.options import FramingOptions
from sightsmith.images.video import is_video
from sightsmith.model.options import EngineOptions
from sightsmith.networks.options import NetworkOptions
from sightsmith.runs.framing import framing_for
from sightsmith.support.errors import WriteFailure, require

_RESERVED_LABELS_PER_CLASS = 5
NO_WORDS_MESSAGE = (
    "To search by words, run review again with --classes A,B,C, and with no --model, --weights, --size or --tile."
)


class ReviewSession:
    """The state that the page's requests share. They may come from several threads at once.

    A request first calls `refresh`, and then works without the lock on the decisions that it returned.
    """

    def __init__(self, store: LabelStore, features: FeatureWorker, max_pixels: int, uses_words: bool) -> None:
        self.store = store
        self.features = features
        self.max_pixels = max_pixels
        self.uses_words = uses_words
        self.region = features.extractor.reader.preprocessing.region
        self.lock = threading.Lock()  # It must be held to refresh the store or to write to it.
        self.head_fitter = ReviewHeads(
            feature_sets_of(features.extractor.network), store.listed_classes if uses_words else None
        )
        self._last_random_id = ""  # the greatest id that has been offered as a random draw

    def refresh(self) -> dict[str, LabelDecision]:
        """Take in any changes to the table and the folders, and return the decisions by id. They will not change."""
        with self.lock:
            self.store.refresh(folders=True)
            self.features.queue_changed_pictures()
            return self.store.decisions

    def next_pictures(self, count: int) -> list[dict[str, Any]]:
        """Return the entries of the next pictures to label, each with its reason and its suggested classes."""
        decisions = self.refresh()
        undecided_ids = [
            id for id in self.store.order if not is_decided(decisions.get(id)) and id not in self.features.unreadable
        ]
        candidate_ids = [id for id in undecided_ids if id in self.features.examples]
        # With words every picture comes with a suggestion, so the batch is rather smaller, or even empty for a while.
        waits_for_features = self.uses_words and not self.features.failure
        if len(candidate_ids) < min(count, len(undecided_ids)) and not waits_for_features:
            # Too few pictures have features yet, so the whole batch is random.
            entries = [self.entry(id, reason="random", suggested=[]) for id in undecided_ids[:count]]
        else:
            entries = self._choose_entries(candidate_ids, decisions, count)
        self._record_random_draws(entries)
        return entries

    def similar_pictures(self, query_id: str, count: int) -> list[dict[str, Any]]:
        """Return the entries of the undecided pictures that are nearest to one picture. They suggest its label."""
        decisions = self.refresh()
        features = self.features
        require(query_id in features.examples, "That picture has no features yet; try again in a moment.")
        candidate_ids = [id for id in self._searchable_ids(decisions) if id != query_id]
        [query_row] = features.rows([query_id])
        neighbours = find_most_similar(
            query_row,
            lambda span: features.rows(candidate_ids[span]),
            len(candidate_ids),
            self.head_fitter.feature_sets,
            count,
        )

        label = decisions.get(query_id, LabelDecision()).label
        suggested = [label] if label else []
        entries = [self.entry(candidate_ids[index], reason="like", suggested=suggested) for index, _ in neighbours]
        self._record_random_draws(entries)
        return entries

    def described_pictures(self, text: str, count: int) -> list[dict[str, Any]]:
        """Return the entries of the undecided pictures that some words describe best, with their suggested classes."""
        require(self.uses_words, NO_WORDS_MESSAGE)
        check_search_text(text)
        decisions = self.refresh()
        candidate_ids = self._searchable_ids(decisions)
        matches = find_described(text, lambda span: self.features.rows(candidate_ids[span]), len(candidate_ids), count)
        ids = [candidate_ids[index] for index, _ in matches]
        if not ids:
            return []

        classes, logits = self.head_fitter.suggest(*self._training_data(decisions), self.features.rows(ids))
        entries = [
            self.entry(id, reason="words", suggested=[classes[index] for index in indices])
            for id, indices in zip(ids, likeliest_classes(logits), strict=True)
        ]
        self._record_random_draws(entries)
        return entries

    def counts(self) -> dict[str, Any]:
        """Return the state of the review, which the page polls for: counts, classes, digit keys and messages."""
        decisions = self.refresh()
        total = len(self.store.order)
        class_counts = Counter(decision.label for decision in decisions.values() if decision.label)
        class_counts.update({name: 0 for name, _ in self.store.listed_classes()})
        return {
            "total": total,
            "classes": sorted(class_counts.items()),
            "labelled": class_counts.total(),
            "left_out": sum(decision.source == LEFT_OUT for decision in decisions.values()),
            "unreadable": len(self.unreadable_pictures()),
            "computed": max(0, 1 - self.features.queued_count / max(1, total)),
            "failure": self.features.failure,
            "digits": [name if name in class_counts else None for name in self.store.memory.digit_classes],
            "problems": self.store.problems,
            "notice": self.store.notice,
            "external_edits": self.store.external_edit_count,
        }

    def entry(self, id: str, **details: Any) -> dict[str, Any]:
        """Return a picture as the page is told of it, with any further details."""
        file = self.store.items[id].file
        entry: dict[str, Any] = {"id": id, "path": file, "version": self.file_version(id), "decision": self.store[id]}
        if is_video(file):
            entry["video"] = True
        return entry | details

    def file_version(self, id: str) -> str:
        """Return a text that changes when a picture's file does, so that a decision is about what the page showed."""
        stamp = read_stamp(self.store.items[id].file)
        return f"{stamp.size}-{stamp.modified_ns}" if stamp else ""

    def unreadable_pictures(self) -> dict[str, str]:
        """Return by id why each picture that is still there cannot be read."""
        return {id: reason for id, reason in list(self.features.unreadable.items()) if self.store.has(id)}

    def usable_labels(self, decisions: Mapping[str, LabelDecision], with_test_split: bool = False) -> dict[str, str]:
        """Return by id the labels of the pictures that have features: first DATA's, then the user's, the latest last.

        By default the test split is left out, so that it has no influence on which pictures are chosen.
        """
        data_labels, user_labels = {}, {}
        for id, decision in decisions.items():
            if not decision.label or id not in self.features.examples:
                continue
            if self.store.items[id].split == "test" and not with_test_split:
                continue
            if decision.source == "data":
                data_labels[id] = decision.label
            else:
                user_labels[id] = decision.label
        # DATA's labels come class by class. Sorting them by id shuffles them.
        return dict(sorted(data_labels.items())) | user_labels

    def group_id(self, id: str) -> str:
        """Return the group of a picture that has features. Until groups are found, only identical files share one."""
        group_from_data = self.store.items[id].example.group
        return group_from_data or self.features.group_ids.get(id) or self.features.examples[id].digest.hex()

    def _searchable_ids(self, decisions: Mapping[str, LabelDecision]) -> list[str]:
        """Return the undecided pictures that have features."""
        return [id for id in self.store.order if id in self.features.examples and not is_decided(decisions.get(id))]

    def _training_data(self, decisions: Mapping[str, LabelDecision]) -> tuple[np.ndarray, list[str], list[str]]:
        """Return the features, the labels and the groups of the pictures that the head learns from."""
        labels = limit_training_labels(self.usable_labels(decisions))
        return self.features.rows(list(labels)), list(labels.values()), [self.group_id(id) for id in labels]

    def _choose_entries(
        self, candidate_ids: list[str], decisions: Mapping[str, LabelDecision], count: int
    ) -> list[dict[str, Any]]:
        """Choose a batch by active learning, from candidates that are in the store's random order."""
        if not candidate_ids:
            return []
        # The share is counted on from the decisions so far, so that even batches of one picture get their part of it.
        earlier_draws = random_draw_count(len(decisions), self.uses_words)
        random_count = random_draw_count(len(decisions) + count, self.uses_words) - earlier_draws
        max_candidates = max(MAX_CANDIDATES, 2 * count)
        if len(candidate_ids) > max_candidates:
            sample = Random(len(decisions)).sample(candidate_ids[random_count:], max_candidates - random_count)
            candidate_ids = candidate_ids[:random_count] + sample

        choices = choose_batch(
            self.head_fitter,
            *self._training_data(decisions),
            candidate_rows=self.features.rows(candidate_ids),
            count=count,
            random_count=random_count,
        )
        return [
            self.entry(candidate_ids[choice.position], reason=choice.reason, suggested=choice.suggested_classes)
            for choice in choices
        ]

    def _record_random_draws(self, entries: Sequence[dict[str, Any]]) -> None:
        """Record for `train` which of the offered pictures belong to the random sample, and so may be scored.

        Random draws are taken from the start of the store's order. So the sample is every picture up to the last one
        drawn, including those that were labelled for another reason before the draws reached them.
        """
        earlier_last_id = self._last_random_id
        random_ids = [entry["id"] for entry in entries if entry["reason"] == "random"]
        last_id = max([earlier_last_id, *random_ids])
        offered_ids = [entry["id"] for entry in entries]
        newly_reached_ids = [id for id in self.store.decisions if earlier_last_id < id <= last_id]

        is_random, is_chosen = {}, {}
        for id in offered_ids + newly_reached_ids:
            example = self.features.examples.get(id, self.store.items[id].example)
            # The key of a picture without features is read from its file, which may have gone.
            with suppress(OSError):
                key = draw_key(example)
                is_random[key] = id <= last_id
                if self.uses_words and id in offered_ids:
                    is_chosen[key] = id > earlier_last_id and id not in random_ids
        self._last_random_id = max(last_id, self._last_random_id)

        self.store.memory.add_random_draws(is_random)
        self.store.memory.add_chosen(is_chosen)
        # Labelling can go on without the record, and `train` says so if it is missing.
        with suppress(WriteFailure):
            self.store.memory.save()


def open_session(
    store: LabelStore,
    network: NetworkOptions,
    hardware: EngineOptions,
    decoding: DecodeOptions,
    find_groups: bool = True,
    framing: FramingOptions = WHOLE_PICTURES,
    uses_words: bool = False,
) -> ReviewSession:
    """Load the network, and return a session in which every picture is queued for its features.

    With `uses_words`, the names of the store's listed classes make suggestions too, and decide the network.
    """
    require(store.items, "There is no picture to review; give a folder of them.")
    unlabelled = [store.items[id] for id in store.order if not store[id].label]
    labelled = [store.items[id] for id in store.order if store[id].label]
    # The two kinds take turns, so that there is soon both a head and something to ask about.
    items = [item for pair in zip_longest(unlabelled, labelled) for item in pair if item]

    pictures = ListedPictures(store.file, [item.example for item in items])
    framing = framing_for(network, framing)
    if framing != WHOLE_PICTURES:
        pictures = ListedPictures(store.file, with_frames_for_videos(pictures.examples, decoding.max_pixels))
        check_framing(pictures, framing, decoding.max_pixels)
    if uses_words:
        # The names' vectors are cached first, so that the text network has gone before the others are loaded.
        descriptions = dict(store.listed_classes())
        class_vectors(tuple((name, descriptions.get(name, "")) for name in store.offered_classes()))
        extractor = open_words_extractor(pictures, hardware, decoding, framing)
    else:
        _, extractor = choose_frozen_network(pictures, network, hardware, decoding, framing)
    return ReviewSession(store, FeatureWorker(store, items, extractor, find_groups), decoding.max_pixels, uses_words)


def is_decided(decision: LabelDecision | None) -> bool:
    """Return whether a picture needs no more labelling, because it has a label or is left out."""
    return decision is not None and (bool(decision.label) or decision.source == LEFT_OUT)


def limit_training_labels(labels: dict[str, str]) -> dict[str, str]:
    """Return no more labels than a head is fitted on: the latest few of every class, and then the latest of any."""
    if len(labels) <= MAX_TRAINING_LABELS:
        return labels
    reserved_ids, other_ids = [], []
    class_counts = Counter[str]()
    for id, label in reversed(labels.items()):
        class_counts[label] += 1
        if class_counts[label] <= _RESERVED_LABELS_PER_CLASS:
            reserved_ids.append(id)
        else:
            other_ids.append(id)
    return {id: labels[id] for id in (reserved_ids + other_ids)[:MAX_TRAINING_LABELS]}
