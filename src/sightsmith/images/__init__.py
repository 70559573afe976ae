"""One picture: decoding it, taking frames from a video, preparing it for a network, and augmenting it."""
