"""Finding the pictures that are not independent: copies, bursts and repeated shots."""
