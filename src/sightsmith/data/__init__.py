"""Finding examples, decoding, splitting and augmenting them."""
