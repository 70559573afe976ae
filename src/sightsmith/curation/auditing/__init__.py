"""The checks behind `sightsmith audit`.

`findings.py` runs them all. It uses `feature_matrix.py` for the pictures' features, `label_issues.py` and
`noise_model.py` for labels that are probably wrong, and `oddities.py` for unusual pictures. `videos.py` gives each
finding once for a video. From the findings, `page.py` writes the report and `cleaning.py` the cleaned table.
"""
