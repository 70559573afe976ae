"""What the page asks for: the next pictures, how far the labels have come, and what to check."""

import threading
from collections import Counter
from contextlib import suppress
from itertools import chain, islice, zip_longest
from random import Random
from typing import Any

import numpy as np

from sightsmith.curation.auditing.labels import Suspect, suspects
from sightsmith.curation.auditing.oddities import oddities
from sightsmith.curation.labelling.choosing import MOST_CANDIDATES, MOST_TAUGHT, RANDOM_SHARE, Heads, choose
from sightsmith.curation.labelling.features import Features
from sightsmith.curation.labelling.label_store import LabelStore
from sightsmith.curation.labelling.rows import Decision
from sightsmith.datasets.examples import Example
from sightsmith.datasets.grouping.groups import settle
from sightsmith.datasets.labels import Labels
from sightsmith.datasets.random_draws import draw_key
from sightsmith.datasets.reader import DecodeOptions
from sightsmith.datasets.sources.listed import ListedPictures
from sightsmith.features.blend import Blend
from sightsmith.features.frozen import frozen_network
from sightsmith.features.head import views_of
from sightsmith.features.near_copies import copy_sets
from sightsmith.features.neighbours import nearest
from sightsmith.model.options import EngineOptions
from sightsmith.networks.options import NetworkOptions
from sightsmith.support.console import chance
from sightsmith.support.errors import WriteFailure, require
from sightsmith.support.intervals import effective_count, wilson_interval

FINDINGS = 100  # of each kind, at a time
_FEWEST_SCORED = 10
_SETTLED = 0.02  # of the answers; labels that change fewer no longer help much


class Session:
    def __init__(self, book: LabelStore, features: Features, max_pixels: int) -> None:
        self.book, self.features, self.max_pixels = book, features, max_pixels
        self.lock = threading.Lock()  # for the book
        self._heads = Heads(views_of(features.extractor.network))
        self._about: tuple[object, list[list[str]], list[dict[str, Any]]] = None, [], []
        self._checking, self._fair_up_to = threading.Lock(), ""
        self._doubted: tuple[dict[str, str], list[dict[str, Any]]] | None = None

    def next_pictures(self, count: int) -> list[dict[str, Any]]:
        decisions, ready = self._decisions(), self.features.examples
        waiting = [
            id for id in self.book.order if not _is_settled(decisions.get(id)) and id not in self.features.unreadable
        ]
        candidates = [id for id in waiting if id in ready]
        if len(candidates) < min(count, len(waiting)):  # the features have only begun
            return self._offered([self.entry(id, reason="random", suggested=[]) for id in waiting[:count]])
        # Counted on from the labels so far, so that small batches draw their share too.
        drawn = round(RANDOM_SHARE * (len(decisions) + count)) - round(RANDOM_SHARE * len(decisions))
        if len(candidates) > max(MOST_CANDIDATES, 2 * count):
            candidates[drawn:] = Random(len(decisions)).sample(
                candidates[drawn:], max(MOST_CANDIDATES, 2 * count) - drawn
            )
        taught = _at_most(self._labelled(decisions), MOST_TAUGHT)
        known, names = self.features.rows(list(taught)), list(taught.values())
        units, asked = list(map(self._unit, taught)), self.features.rows(candidates)
        choices = choose(self._heads, known, names, units, asked, count, drawn) if candidates else []
        return self._offered(
            [self.entry(candidates[c.position], reason=c.reason, suggested=c.suggested) for c in choices]
        )

    def like(self, id: str, count: int) -> list[dict[str, Any]]:
        """The undecided pictures that are nearest to one."""
        decisions, features = self._decisions(), self.features
        require(id in features.examples, "That picture has no features yet; try again in a moment.")
        open_ = [o for o in self.book.order if o != id and o in features.examples and not _is_settled(decisions.get(o))]
        found = nearest(
            features.rows([id])[0], lambda part: features.rows(open_[part]), len(open_), self._heads.views, count
        )
        suggested = list(filter(None, [decisions.get(id, Decision()).label]))
        return self._offered([self.entry(open_[place], reason="like", suggested=suggested) for place, _ in found])

    def _offered(self, entries: list[dict[str, Any]]) -> list[dict[str, Any]]:
        """Record for `train` which are a fair sample: all up to the last random one, whoever labelled them."""
        last, drawn = max((entry["id"] for entry in entries if entry["reason"] == "random"), default=""), {}
        for id in [
            *(entry["id"] for entry in entries),
            *(id for id in self.book.decisions if self._fair_up_to < id <= last),
        ]:
            with suppress(OSError):
                example = self.features.examples.get(id, self.book.items[id].example)
                drawn[draw_key(example)] = id <= max(last, self._fair_up_to)
        self._fair_up_to = max(last, self._fair_up_to)
        self.book.memory.add(drawn=drawn)
        with suppress(WriteFailure):  # `train` says so if the record is missing
            self.book.memory.save()
        return entries

    def entry(self, id: str, **more: Any) -> dict[str, Any]:
        return {"id": id, "path": self.book.items[id].path, "decision": self.book[id], **more}

    def counts(self) -> dict[str, Any]:
        decisions, features = self._decisions(), self.features
        classes = Counter(decision.label for decision in decisions.values() if decision.label)
        return {
            "total": len(self.book.order),
            "classes": sorted(classes.items()),
            "labelled": classes.total(),
            "left_out": sum(decision.source == "left out" for decision in decisions.values()),
            "unreadable": len(self._unreadable()),
            "computed": max(0, 1 - features.waiting / max(1, len(self.book.order))),
            "failure": features.failure,
            "digits": [name if name in classes else None for name in self.book.digits],
            "problems": self.book.problems,
            "notice": self.book.notice,
        }

    def progress(self) -> dict[str, Any]:
        """The accuracy on a fair sample, and how much the latest labels changed."""
        decisions = self._decisions()
        labelled = self._labelled(decisions)
        classes = sorted(set(labelled.values()))
        if len(classes) < 2:
            return {"accuracy": None, "change": None}

        def answers(taught: dict[str, str], asked: list[str]) -> np.ndarray:
            taught = _at_most(taught, MOST_TAUGHT)
            units = list(map(self._unit, taught))
            head = self._heads.fit(self.features.rows(list(taught)), list(taught.values()), units, classes)
            return np.array(classes, object)[head.logits(self.features.rows(asked)).argmax(1)]

        accuracy, change = None, None
        scored = [id for id in self._fair_sample(decisions) if id in labelled][: min(1000, len(labelled) // 4)]
        units = {self._unit(id) for id in scored}
        rest = {id: label for id, label in labelled.items() if self._unit(id) not in units}
        if len(scored) >= _FEWEST_SCORED and rest:
            top1 = float(np.mean(answers(rest, scored) == np.array([labelled[id] for id in scored], object)))
            interval = wilson_interval(top1, effective_count(map(self._unit, scored)))
            accuracy = {"top1": top1, "interval": interval, "count": len(scored)}
        unlabelled = list(
            islice((id for id in self.book.order if id in self.features.examples and id not in labelled), 1000)
        )
        if unlabelled and len(labelled) >= 2 * _FEWEST_SCORED:
            earlier = dict(islice(labelled.items(), 3 * len(labelled) // 4))
            share = float(np.mean(answers(earlier, unlabelled) != answers(labelled, unlabelled)))
            change = {"share": share, "labels": len(labelled) - len(earlier), "helps": share >= _SETTLED}
        return {"accuracy": accuracy, "change": change}

    def findings(self) -> dict[str, Any]:
        """The audit's, less what has been checked. They need every picture's features."""
        decisions = self._decisions()
        if self.features.waiting:
            return {"ready": False, "groups": []}
        with self._checking:
            sets, odd = self._about_pictures()
            doubted = self._doubted_labels(decisions, sets)

        def source(id: str) -> str:
            return decisions.get(id, Decision()).source

        def group(title: str, notes: list[dict[str, Any]]) -> dict[str, Any]:
            open_ = [note for note in notes if source(note["id"]) not in ("checked", "left out")]
            return {"title": title, "count": len(open_), "pictures": [self.entry(**note) for note in open_[:FINDINGS]]}

        kept = ([id for id in ids if source(id) != "left out"] for ids in sets)
        copies = [ids for ids in kept if len(ids) > 1 and any(source(id) != "checked" for id in ids)]
        unreadable = [{"id": id, "note": why} for id, why in self._unreadable().items()]
        groups = [group("Labels in doubt", doubted), group("Oddities", odd), group("Unreadable files", unreadable)]
        for ids in copies[:FINDINGS]:
            pictures = [self.entry(id, note=self._split_note(id)) for id in ids[:FINDINGS]]
            groups.append({"title": "Copies", "count": len(ids), "pictures": pictures, "copies": True})
        return {"ready": True, "groups": [group for group in groups if group["pictures"]]}

    def _about_pictures(self) -> tuple[list[list[str]], list[dict[str, Any]]]:
        """The sets of copies and the oddities, which no label changes."""
        if self._about[0] != (state := (self.book.order, self.features.version)):
            checked = {id: example for id, example in list(self.features.examples.items()) if self.book.has(id)}
            ids, examples = list(checked), list(checked.values())
            settled = settle(examples, self.features.extractor.reader, search=False, quiet=True)
            sets = copy_sets(settled, self.features.extractor.means(self.features.rows(ids)))
            by_path = {str(example): id for id, example in checked.items()}
            odd = {
                by_path[entry["path"]]: entry["note"] for entry in oddities(examples, self.features.extractor.reader)
            }
            families = [[ids[index] for index in family] for family in sets]
            self._about = state, families, [{"id": id, "note": note} for id, note in odd.items()]
        return self._about[1:]

    def _doubted_labels(self, decisions: dict[str, Decision], sets: list[list[str]]) -> list[dict[str, Any]]:
        labelled = self._labelled(decisions, test=True)
        if self._doubted is None or labelled != self._doubted[0]:
            classes, places = sorted(set(labelled.values())), {id: n for n, id in enumerate(labelled)}
            found: list[Suspect] = []
            if len(classes) > 1:
                examples = [Example(id, label, id, group_id=self._unit(id)) for id, label in labelled.items()]
                copied = [own for ids in sets if (own := [places[id] for id in ids if id in places])]
                prior = Blend(Labels(classes), self._heads.views)
                found, _ = suspects(examples, prior, copied, self.features.rows(list(labelled)))
            notes = [
                {"id": s.example.name, "suggested": s.suggested, "note": f"{chance(s.doubt)} wrong"} for s in found
            ]
            self._doubted = labelled, notes
        return self._doubted[1]

    def _decisions(self) -> dict[str, Decision]:
        with self.lock:
            self.book.refresh(folders=True)
            self.features.follow_book()
            return self.book.decisions  # it is replaced, never changed

    def _unreadable(self) -> dict[str, str]:
        return {id: why for id, why in list(self.features.unreadable.items()) if self.book.has(id)}

    def _labelled(self, decisions: dict[str, Decision], test: bool = False) -> dict[str, str]:
        """Those with features, in the order of their labelling. Test pictures teach no head that chooses."""
        ready, items = self.features.examples, self.book.items
        pairs = [
            (id, d) for id, d in decisions.items() if d.label and id in ready and (test or items[id].split != "test")
        ]
        # The data's own labels come class by class, so they are shuffled.
        return {id: d.label for id, d in sorted(pairs, key=lambda pair: pair[0] if pair[1].source == "data" else "g")}

    def _fair_sample(self, decisions: dict[str, Decision]) -> list[str]:
        """The start of the random order, as far as it is decided; and the data's own labels, which were not chosen."""
        sample, gaps = [], 0
        for id in self.book.order:
            if not (_is_settled(decisions.get(id)) or id in self.features.unreadable):
                gaps += 1
            elif gaps <= 2 or self.book.items[id].example.label:  # a picture or two may have been passed over
                sample.append(id)
        return sample

    def _unit(self, id: str) -> str:
        return (
            self.book.items[id].example.group or self.features.units.get(id) or self.features.examples[id].digest.hex()
        )

    def _split_note(self, id: str) -> str:
        return "" if (split := self.book.items[id].split) == "train" else f"in {split}"


def _is_settled(decision: Decision | None) -> bool:
    return decision is not None and bool(decision.label or decision.source == "left out")


def _at_most(labelled: dict[str, str], most: int) -> dict[str, str]:
    """A few of every class, and then the latest."""
    if len(labelled) <= most:
        return labelled
    seen, ranks = Counter[str](), {}
    for id, label in reversed(labelled.items()):
        seen[label] += 1
        ranks[id] = seen[label] > 5
    return {id: labelled[id] for id in sorted(ranks, key=ranks.__getitem__)[:most]}


def open_session(
    book: LabelStore,
    network: NetworkOptions,
    hardware: EngineOptions,
    decoding: DecodeOptions,
    find_groups: bool = True,
) -> Session:
    require(book.items, "There is no picture to review; give a folder of them.")
    # Labelled and other pictures take turns, so that there are soon both a head and something to ask about.
    kinds = [[book.items[id] for id in book.order if bool(book[id].label) == labelled] for labelled in (False, True)]
    items = [item for item in chain.from_iterable(zip_longest(*kinds)) if item]
    _, extractor = frozen_network(
        ListedPictures(book.file, [item.example for item in items]), network, hardware, decoding
    )
    return Session(book, Features(book, items, extractor, find_groups), decoding.max_pixels)
