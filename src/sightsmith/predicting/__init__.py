"""The commands that use a model on new pictures: `predict` labels them, and `explain` draws their heat maps."""
