"""The papers' experiments: rows of changes to a network and a recipe, over the ordinary training path."""
