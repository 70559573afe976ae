"""Reading tables of picture paths and labels.

A table is read in these steps:

1. `parsing` splits the file into rows, with the help of `text`, `json_tables` or `xlsx`.
2. `columns` finds the header and the role of each column. The result is a `table.LabelTable`, which says what path,
   label, split, group and source each row has.
3. `reading` checks the rows, and has `locating` find the file of each, with any `folder_columns` before its name.
   `group_columns` finds the groups that a column such as patient_id implies.
4. `entries` makes examples of the rows, and has `cells` read the labels in their cells. The rows of several annotators
   for one picture are `votes`.

`review` edits its table through a subclass of `LabelTable`, so it reads rows with the same code as `train`.
`picture_list` reads a table for `predict`, which needs no labels.
"""
