"""Building the ONNX graph of an exported file.

PyTorch exports only the network's trunk. The nodes before it (`preprocessing.py`) and after it (`outputs.py`) are
written one by one with the `GraphWriter` of `writer.py`, and `assembly.py` joins the three parts.

These modules import the `onnx` package, so the rest of sightsmith imports them only when a file is exported.
"""
