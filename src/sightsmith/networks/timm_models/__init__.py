"""timm's models behind our trunk-and-head interface.

`spec.py` describes and builds one. `heads.py` cuts off its classifier, and the rest becomes a trunk: a plain vision
transformer in `token_trunk.py`, and any other model in `trunk.py`.
"""
