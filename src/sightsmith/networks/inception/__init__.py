"""GoogLeNet, and Inception-v2 and v3 (Szegedy et al., arXiv:1512.00567).

`plans` holds the papers' tables, `spec` the switches over them, and `modules` the layers that both become.
"""
