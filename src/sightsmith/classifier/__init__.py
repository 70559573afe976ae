"""A network with its classes and preprocessing: save, load, predict."""
