"""Finding what is wrong with labelled pictures."""
