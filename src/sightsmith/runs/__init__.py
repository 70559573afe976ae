"""Runs on disk. A run is the folder that `train` writes: a model, with its scores and the record of its training.

This package knows the folder's files, changes them safely, opens the model in them, and tells which pictures that model
has seen. It reads the files of every earlier release too.
"""
