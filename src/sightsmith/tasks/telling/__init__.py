"""The words, figures and charts of each task. Each file holds one subclass of `parts.telling.Telling`."""
