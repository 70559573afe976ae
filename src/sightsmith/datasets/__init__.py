"""Finding, decoding, splitting and augmenting pictures."""
