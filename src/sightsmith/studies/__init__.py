"""Studies, which repeat the papers' experiments on the user's pictures.

A study is a TOML file of rows and claims. A row is a network and a recipe, like one row of a table in a paper, and a
claim says how two rows compare. Every row is trained by the ordinary `train`, with the same split, seeds and number of
steps (unless its `length_factor` multiplies them), and each claim then gets a verdict.

`definition` reads the file, `arms` turns its rows into networks and recipes, and `jobs` lists their training runs.
`experiment` has those runs timed (`estimate`), trained (`scheduling`) and measured (`results`). `report` writes
the page, with the figures as `wording` puts them.
"""
