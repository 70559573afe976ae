"""The features that a frozen network gives for pictures, and what can be done with them without training the network.

A picture's features are the input of the network's last linear layer: one row of numbers.

Choosing the network and running it:

    backbone.py, backbone_candidates.py   choose the network that a run starts from
    frozen.py                             builds that network for commands that do not train it
    extractor.py                          runs it, and caches each picture's features
    table.py                              holds the features of labelled pictures in one array
    collection.py                         gives the features of unlabelled pictures, for `embed` and `similar`

Fitting the default model, which is one linear layer on those features. Read these in order:

    head.py               divides the columns into feature sets, and fits ridge regressions on each
    stacking.py           is the interface of a head that is mixed from several simple models
    blend.py              stacks those regressions into one linear head
    cross_validation.py   gives the out-of-fold predictions that the blend is tuned on
    held_out.py           predicts the held-out pictures, and chooses the references for novelty

Fitting that layer on pictures that are seen in tiles:

    tile_detectors.py   learns from a whole picture's label which of its tiles show the class
    tile_blends.py      has a head for each way of pooling the tiles, and chooses among them

Starting from the classes' names, with an image-text model:

    text.py             turns words into vectors
    words_backbone.py   has the networks whose embeddings lie in the same space
    words_head.py       makes a head from the names alone, or blends them with labels

Comparing pictures by their features:

    neighbours.py    finds the pictures that are most like a given one
    near_copies.py   finds cropped, recoloured and burst copies
    coreset.py       selects a bank of patches for anomaly detection
"""
