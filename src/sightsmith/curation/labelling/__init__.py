"""The work behind `sightsmith review`: choosing pictures to label, and keeping the decisions in the user's table.

The page (`templates/label.html`) talks to the routes in `app.py`, which answer from a `ReviewSession`.

Choosing what to show:

- `session.py` joins the label store and the features, and gives the next pictures and the counts.
- `feature_worker.py` computes the pictures' features in a background thread.
- `videos.py` lets a video stand as one picture, with a contact sheet and the features of some frames.
- `choosing.py` picks a batch from the features: this is the active learning.
- `progress.py` measures how well the labels so far train a head.
- `words_score.py` measures how good the names of `--classes` are alone, and `next_step.py` hands them on to `train`.
- `checking.py` runs the audit's checks for the page's Check tab.

Keeping the decisions. The table is a CSV file that the user may edit during the review, while pictures come and go:

- `label_store.py` holds the current decisions, and reads the table again whenever it or the folders have changed.
- `listing.py` lists the pictures in the folders, and `file_stamps.py` tells when a file or a folder has changed.
- `editor.py` applies decisions to one reading of the table, and saves it with its side files. Below it,
  `picture_rows.py` knows what each picture's rows mean, and `editable_table.py` changes single cells of the CSV text.
- Each reading is brought up to date in four steps. `moves.py` follows renamed files by their `fingerprints.py`.
  `write_back.py` restores the decisions that an out-of-date spreadsheet dropped, which it knows from `journal.py`.
  `replacements.py` withdraws those of files that now hold other pictures. `data_labels.py` copies in the labels that
  came with the data. `notices.py` tells the user of such changes.
- `renaming.py` renames a class, and keeps its old name from coming back.
- `memory.py` is a hidden file for the facts that have no cell in the table, such as the classes of `digit_keys.py`.

DATA is the command's first argument. A picture has three names here. Its *file* is where it is on disk. Its *path* is
how the table writes that, usually relative to the table. Its *id* is a hash of the path, and is what the page uses.
"""
