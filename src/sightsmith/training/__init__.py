"""`train` and `demo`.

`train.py` takes the user's arguments, and `pipeline.py` lists the steps of a run: `preparation.py` or `resuming.py`
starts a job, the `fitters` fit its model, and `final_model.py` calibrates, scores and saves that model.
"""
