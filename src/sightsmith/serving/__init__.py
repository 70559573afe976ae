"""`sightsmith serve`, which puts a model behind HTTP.

`serve.py` is the command. An upload passes the checks in `gate.py`, reaches a route in `app.py`, and is predicted
together with any others that are waiting (`batching.py`). `monitoring.py` counts and logs what happens.
`wording.py` gives the page its words.
"""
