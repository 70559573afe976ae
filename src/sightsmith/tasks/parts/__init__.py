"""The base classes of the six parts of a task. Their defaults suit a task whose outputs are class probabilities."""
