"""Finding the pictures that are not independent of each other: copies, bursts, and several shots of one subject.

Such pictures form a group, which must stay on one side of every split, or the score would be optimistic. Each kind of
evidence gives pairs of pictures, and the groups are the connected components of those pairs (`components`).

There are two entry points. `groups` gives each picture of a data set its group. `overlap` finds which new pictures
belong with the pictures that a run has seen. They draw on three lines of evidence. `events` takes from
those only what shows one event, for `predict --per-group`.

The paths, for pictures of one subject that need not look alike:

- `path_keys` lists the parts of the paths that could name a subject, such as the folder below the class.
- `path_groups` decides whether one of those gives the groups.
- `source_paths` asks that of each source, where the data has several.

The whole picture, for copies:

- `signatures` gives each picture a digest and a 12×12 thumbnail.
- `look_alikes` finds the pictures whose thumbnails match.
- `copies` compares the pixels of those, to tell true copies from pictures that only look alike.
- `crowds` recognises look-alikes that are too many to show one object, such as parts before a fixed camera.

Local features, for other shots of the same object. All but `bursts` need OpenCV, which the light runtime lacks:

- `local_features` computes each picture's detail map and SIFT key points.
- `alignment` aligns two pictures by their key points, and measures how well they then agree.
- `shot_matching` chooses the pairs that are worth aligning, and grades each result.
- `bursts` finds the frames that a camera took in quick succession, by their EXIF data.
- `repeated_shots` decides which of the graded pairs and successive frames to join.
"""
