"""Data sets: finding their pictures and labels, checking them, and dividing them into splits.

DATA is the argument by which a command is given its pictures: a folder, a table, shards, or pictures in memory. Each
picture becomes an `Example` (`examples`), and each split a set of `Pictures` (`sources.pictures`).

Every command lists DATA in the same way, under the flags in `options`, and without decoding anything:

1. `opening` checks that a path exists, or wraps data in memory.
2. `sources.dispatch` chooses the reader for that kind of source, which returns a `Layout` (`layout`): the pictures of
   each split, with notes and warnings for the user. A new kind of source is added there.
3. `relabelling` gives the labels the meaning that they have for the task. `finding` runs steps 2 and 3, checks the
   result, and has the functions that commands call.

A training run goes on from there:

4. `training_layout` adds the pictures of --val, and refuses data that cannot be trained on. Where DATA is several
   sources, `several_sources` takes the place of `finding`, and `joining` makes one layout of them.
5. `training_data` decodes every picture once, and returns the `TrainingData` that the rest of the run uses. On the way,
   `training_groups` finds the pictures that belong together (with `grouping`, and with `random_draws` for those that
   may not be scored), `training_split` chooses the validation pictures (with `splitting`), and `picture_warnings` looks
   for what may mislead.

To feed a model, `reader` decodes and caches pictures, `augmented_batches` makes training batches of them, and `labels`
encodes their labels. `thumbnails` makes small pictures for HTML pages.

For large pictures, `framing` checks that a region and a tile fit them, and `shrinking` tells the user when they would
help, as would any labelled boxes that `boxes` finds.

The package has two commands: `data` (`summary`) and `pack` (`packing`).
"""
