"""What other people's programs expect of a backbone, kept apart from the papers' files.

`channels.py` changes the number of input channels, `inputs.py` tells a network's size, mean and deviation,
`feature_maps.py` gives a map for each stride, and `timm_style.py` has the methods of timm's models. None imports timm.
"""
