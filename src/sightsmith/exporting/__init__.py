"""Exporting a model as one ONNX file that runs without sightsmith.

`export.py` is the command. It builds the file with `graph/`, and with `quantisation.py` for INT8. Before anything is
written, `graph_checks.py` and `int8_checks.py` test that file on the pictures that `check_set.py` chooses.
`folder.py` adds the files for a colleague, of which `browser_page.py` makes the web page.
"""
