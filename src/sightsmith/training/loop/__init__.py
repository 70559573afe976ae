"""The training loop, which serves both fine-tuning and training from scratch.

`trainer.py` is the loop itself. It takes batches from `loader.py` and updates the weights with `step.py`, which
minimises the loss of `objective.py`. After each epoch, `selection.py` validates the weights and keeps the best,
`epoch_report.py` reports the epoch, and `checkpoint.py` saves the run. `recipes.py` has the settings of all this.
"""
