"""Temporary: these names live in `base`. Delete this file once its importers have been pointed there."""

from sightsmith.datasets.sources.base import ListedPictures, with_rarest_label

__all__ = ["ListedPictures", "with_rarest_label"]
