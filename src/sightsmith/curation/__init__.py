"""The commands that work on the data rather than on a model.

`audit` finds what is wrong with the data, `review` labels it, `embed` writes its features, and `similar` searches it.
Each has a module of that name. The work behind `audit` is in `auditing/`, and that behind `review` in `labelling/`.
`word_search.py` finds pictures by words, for `review` and `similar`.
"""
