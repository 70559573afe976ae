"""The page's Check tab: the audit's findings among the pictures under review, without those already dealt with."""

import threading
from collections.abc import Mapping
from typing import Any, NamedTuple

from sightsmith.curation.auditing.label_issues import check_labels
from sightsmith.curation.auditing.oddities import find_oddities
from sightsmith.curation.labelling.picture_rows import LabelDecision
from sightsmith.curation.labelling.session import ReviewSession
from sightsmith.datasets.examples import Example
from sightsmith.datasets.grouping.groups import assign_groups
from sightsmith.datasets.labels import LabelEncoder
from sightsmith.datasets.sources.tables.table import LEFT_OUT
from sightsmith.features.blend import Blend
from sightsmith.features.near_copies import find_copy_sets
from sightsmith.support.formatting import probability_text

_MAX_SHOWN = 100  # pictures in one section of the page, and sets of copies

# What the page is to show beside each picture of a section, by id: a "note", and perhaps "suggested" labels.
_DetailsById = dict[str, dict[str, Any]]


class _PictureFindings(NamedTuple):
    """The findings that depend on the pictures alone, which no label changes."""

    ids_of_copies: list[list[str]]  # a list for each set of copies
    oddities: _DetailsById


class ReviewChecker:
    """Runs the audit's checks for a session. They are slow, so each result is kept until its inputs change."""

    def __init__(self, session: ReviewSession) -> None:
        self._session = session
        self._lock = threading.Lock()  # Requests that come together wait for one computation.
        self._picture_findings = _PictureFindings([], {})
        self._checked_pictures: tuple[list[str], int] | None = None  # the store's order and the features' version
        self._label_issues: _DetailsById = {}
        self._checked_labels: dict[str, str] | None = None

    def findings(self) -> dict[str, Any]:
        """Return the sections of the Check tab, as "groups". They are not "ready" until every picture has features."""
        session = self._session
        decisions = session.refresh()
        if session.features.queued_count:
            return {"ready": False, "groups": []}

        with self._lock:
            self._update_picture_findings()
            self._update_label_issues(decisions)
            picture_findings = self._picture_findings
            label_issues = self._label_issues

        unreadable = {id: {"note": reason} for id, reason in session.unreadable_pictures().items()}
        sections = [
            self._section("Labels in doubt", label_issues, decisions),
            self._section("Oddities", picture_findings.oddities, decisions),
            self._section("Unreadable files", unreadable, decisions),
            *self._copy_sections(picture_findings.ids_of_copies, decisions),
        ]
        return {"ready": True, "groups": [section for section in sections if section["pictures"]]}

    def _update_picture_findings(self) -> None:
        """Find the copies and the oddities again, if any picture has come, gone or changed."""
        features = self._session.features
        pictures = self._session.store.order, features.version
        if pictures == self._checked_pictures:
            return
        example_by_id = features.present_examples()
        ids = list(example_by_id)
        examples = list(example_by_id.values())
        reader = features.extractor.reader

        # The feature worker has usually found the copies already. It also searches for repeated shots, which is slow
        # and not needed here, so the page does not wait for it to finish.
        grouping = features.current_grouping(ids) or assign_groups(examples, reader, search=False, quiet=True)
        index_sets = find_copy_sets(grouping, features.extractor.mean_pooled_columns(features.rows(ids)))
        id_sets = [[ids[index] for index in members] for members in index_sets]

        id_by_file = {str(example): id for id, example in example_by_id.items()}
        oddities = {id_by_file[oddity["path"]]: {"note": oddity["note"]} for oddity in find_oddities(examples, reader)}
        oddities |= {id: {"note": features.video_problems[id]} for id in ids if features.video_problems.get(id)}
        self._picture_findings = _PictureFindings(id_sets, oddities)
        self._checked_pictures = pictures

    def _update_label_issues(self, decisions: Mapping[str, LabelDecision]) -> None:
        """Find the labels that are probably wrong again, if any label has changed."""
        labels = self._session.usable_labels(decisions, with_test_split=True)
        if labels != self._checked_labels:
            self._label_issues = self._find_label_issues(labels)
            self._checked_labels = labels

    def _find_label_issues(self, labels: dict[str, str]) -> _DetailsById:
        """Return a note and a suggestion for each label that may be wrong, the most probably wrong first."""
        session = self._session
        classes = sorted(set(labels.values()))
        if len(classes) < 2:
            return {}

        examples = [
            Example(name=id, label=label, source=id, group_id=session.group_id(id)) for id, label in labels.items()
        ]
        index_of = {id: index for index, id in enumerate(labels)}
        labelled_copy_sets = []
        for ids in self._picture_findings.ids_of_copies:
            if members := [index_of[id] for id in ids if id in labels]:
                labelled_copy_sets.append(members)

        prior = Blend(LabelEncoder(classes), session.head_fitter.feature_sets)
        label_check = check_labels(examples, prior, labelled_copy_sets, session.features.rows(list(labels)))
        if not label_check:
            return {}
        return {
            issue.example.name: {
                "suggested": issue.suggested_labels,
                "note": f"{probability_text(issue.error_probability)} wrong",
            }
            for issue in label_check.issues
        }

    def _section(self, heading: str, details: _DetailsById, decisions: Mapping[str, LabelDecision]) -> dict[str, Any]:
        """Return a section of the page, with those of the pictures that have been neither checked nor left out."""
        open_ids = [id for id in details if _source_of(id, decisions) not in ("checked", LEFT_OUT)]
        entries = [self._session.entry(id, **details[id]) for id in open_ids[:_MAX_SHOWN]]
        return {"title": heading, "count": len(open_ids), "pictures": entries}

    def _copy_sections(self, id_sets: list[list[str]], decisions: Mapping[str, LabelDecision]) -> list[dict[str, Any]]:
        """Return a section for each set of copies of which several are still in use, and not all have been checked."""
        sections: list[dict[str, Any]] = []
        for ids in id_sets:
            if len(sections) == _MAX_SHOWN:
                break
            used_ids = [id for id in ids if _source_of(id, decisions) != LEFT_OUT]
            # The page offers to keep only the first, so a copy that the user has decided about comes first.
            used_ids.sort(key=lambda id: _source_of(id, decisions) in ("", "data"))
            if len(used_ids) > 1 and any(_source_of(id, decisions) != "checked" for id in used_ids):
                entries = [self._session.entry(id, note=self._split_note(id)) for id in used_ids[:_MAX_SHOWN]]
                sections.append({"title": "Copies", "count": len(used_ids), "pictures": entries, "copies": True})
        return sections

    def _split_note(self, id: str) -> str:
        """Return a note that names a picture's split, unless that is the training split."""
        split = self._session.store.items[id].split
        return "" if split == "train" else f"in {split}"


def _source_of(id: str, decisions: Mapping[str, LabelDecision]) -> str:
    return decisions.get(id, LabelDecision()).source
