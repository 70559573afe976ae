"""The networks: our own Inception, CoAtNet and MaxViT, and timm's models, all as a trunk with a head.

Start at `network.py`, which defines that interface. `catalogue.py` names the networks, `creation.py` builds one, and
`weights/` finds and loads pretrained weights. `conventions/` fits a network into other people's programs.
"""
