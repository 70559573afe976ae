"""Which pictures made a run and the runs that it started from, so that they are never called held out."""

import hashlib
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from sightsmith.datasets.copies import alike_pairs, equal_pairs, families, is_crowd, thumbnails_of
from sightsmith.datasets.reader import Example
from sightsmith.datasets.signatures import short_digest
from sightsmith.datasets.sources.base import Pictures
from sightsmith.runs.folder import RunDir
from sightsmith.support.errors import SightsmithError
from sightsmith.support.files import replacing

# What a picture did for a model, in rising order.
NEW, CHOSE, TAUGHT_HEAD, TAUGHT_NETWORK = range(4)
MOST_THUMBNAILS = 100_000  # of more pictures, only the digests are kept
_ARRAYS = ("digests", "groups", "val", "roles", "thumbnails")


@dataclass(frozen=True)
class Meetings:
    """For each of some pictures."""

    roles: np.ndarray
    val: np.ndarray  # whether it was only ever on the validation side
    exact: np.ndarray  # whether the same file was met, rather than a copy or another of its group


@dataclass(frozen=True)
class Seen:
    digests: np.ndarray
    groups: np.ndarray  # digests of their names; empty where there is no group
    val: np.ndarray
    roles: np.ndarray
    thumbnails: np.ndarray  # of the first pictures

    @classmethod
    def of(cls, train: Sequence[Example], val: Sequence[Example]) -> "Seen":
        """The roles are left open, since they depend on how the run ends."""
        examples = [*train, *val]
        return cls(
            np.array([short_digest(example) for example in examples], "S16"),
            np.array([_group_digest(example) for example in examples], "S16"),
            np.arange(len(examples)) >= len(train),
            np.full(len(examples), NEW, np.uint8),
            thumbnails_of(examples[:MOST_THUMBNAILS]),
        )

    @classmethod
    def read(cls, folder: Path, followers: tuple[Path, ...] = ()) -> "Seen | None":
        """None if there is no record, as of shards or of a model whose two files were copied alone."""
        run = RunDir(folder)
        if not ((plan := run.read_plan()) and (digests := run.read_split().get("digests"))):
            return None
        scores = run.read_metrics()
        if run.seen.exists():
            seen = cls.stored(run)
        else:  # the split has the digests at least
            seen = cls.of(
                *([Example("", "", "", digest=bytes.fromhex(d)) for d in digests[p]] for p in ("train", "val"))
            )
            parent = Path(plan["weights"]).resolve() if plan["from_run"] else None
            earlier = cls.read(parent, (*followers, parent)) if parent and parent not in followers else None
            seen += earlier and earlier.inherited()
        head = scores.get("weights", "head" if plan["model"]["taps"] else "live") == "head"
        refitted, taught = (
            scores.get("refitted", head and "val" not in plan["data"]),
            TAUGHT_HEAD if head else TAUGHT_NETWORK,
        )
        own = np.where(seen.val & (not refitted), CHOSE, taught)
        return replace(seen, roles=np.where(seen.roles == NEW, own, seen.roles).astype(np.uint8))

    @classmethod
    def stored(cls, run: RunDir) -> "Seen":
        """As it was written when the run began: only the pictures of earlier runs have roles."""
        try:
            with np.load(run.seen) as arrays:
                return cls(*(arrays[name] for name in _ARRAYS))
        except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile):
            raise SightsmithError(f"{run.seen} is damaged; restore it from a copy, or delete it.") from None

    def write(self, run: RunDir) -> None:
        with replacing(run.seen) as stream:
            np.savez(stream, **{name: getattr(self, name) for name in _ARRAYS})

    def inherited(self) -> "Seen":
        """For a run that starts from this one's weights. A transfer head is not carried over."""
        return replace(self, roles=np.where(self.roles == TAUGHT_HEAD, CHOSE, self.roles).astype(np.uint8))

    def __add__(self, other: "Seen | None") -> "Seen":
        if other is None:
            return self
        joined = Seen(*(np.concatenate([getattr(self, name), getattr(other, name)]) for name in _ARRAYS))
        aligned = len(self.thumbnails) == len(self.digests)
        return replace(joined, thumbnails=joined.thumbnails[:MOST_THUMBNAILS] if aligned else self.thumbnails)

    def meetings(self, examples: Sequence[Example]) -> Meetings:
        """A picture has been met if it, a copy of it, its group or its unit has. Unreadable pictures have not."""
        count, firsts = len(self.digests), dict[bytes, int]()
        digests = [short_digest(example).encode() if example.digest else b"" for example in examples]
        groups = [_group_digest(example).encode() for example in examples]
        pairs = [
            (firsts.setdefault(key, index), index)
            for keys in ([*self.digests.tolist(), *digests], [*self.groups.tolist(), *groups])
            for index, key in enumerate(keys)
            if key
        ]
        known = set(self.digests.tolist())
        exact = np.array([digest in known for digest in digests], bool)
        asked = [index for index, example in enumerate(examples) if example.thumbnail and not exact[index]]
        copied = []
        if asked and len(self.thumbnails):
            thumbnails = np.concatenate([self.thumbnails, thumbnails_of([examples[index] for index in asked])])
            for family in families(len(thumbnails), alike_pairs(thumbnails)):
                old = [index for index in family if index < len(self.thumbnails)]
                if old and not is_crowd(len({*self.digests[old].tolist()}), len(self.thumbnails)):
                    copied += [(asked[index - len(self.thumbnails)], old) for index in family[len(old) :]]
        roles, val = np.full(len(examples), NEW), np.ones(len(examples), bool)
        joined = families(count + len(examples), pairs)
        for family in (family for family in joined if family[0] < count <= family[-1]):
            old = [index for index in family if index < count]
            new = np.array(family[len(old) :]) - count
            roles[new], val[new] = self.roles[old].max(), self.val[old].all()
        for index, old in copied:
            roles[index] = max(roles[index], self.roles[old[:100]].max())
            val[index] &= self.val[old[:100]].all()
        for family in families(len(examples), equal_pairs(example.unit for example in examples)):
            if (met := [index for index in family if roles[index] > NEW]) and len(met) < len(family):
                others = [index for index in family if roles[index] == NEW]
                roles[others], val[others] = roles[met].max(), val[met].all()
        return Meetings(roles, val & (roles > NEW), exact)

    def sides(self, examples: Sequence[Example]) -> list[str]:
        """As `Sides` are given to the split."""
        met = self.meetings(examples)
        return [
            "" if role == NEW else "train" if not val else "learnt val" if role == TAUGHT_NETWORK else "val"
            for role, val in zip(met.roles, met.val, strict=True)
        ]

    def learnt_among(self, pictures: Pictures | None) -> int:
        """How many of these pictures have trained the network itself."""
        listed = pictures.listed().examples if pictures and pictures.random_access else []
        return int((self.meetings(listed).roles == TAUGHT_NETWORK).sum())


def _group_digest(example: Example) -> str:
    group = example.group or example.subject
    return group and hashlib.sha256(b"group " + group.encode(errors="replace")).hexdigest()[:16]
