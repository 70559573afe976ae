"""Building the ONNX graph of an exported file.

PyTorch exports only the network's trunk. The nodes before it (`preprocessing.py`) and after it (`outputs.py`,
`heat.py`) are written one by one with a `GraphWriter`, and `assembly.py` joins the three parts.

For large pictures, `tiling.py` finds the region and the tiles, and `tile_loop.py` runs the trunk on each tile and pools
the results. `locating.py` then gives the box and the heat, which `canvas.py` lays out over the whole picture.

These modules import the `onnx` package, so the rest of sightsmith imports them only when a file is exported.
"""
