"""`evaluate`, `compare` and `calibrate`, with the report and the model card."""
