"""From a picture to an answer. It opens an exported file without torch.

A `Card` is all that is stored of a model beside its weights. A `Predictor` is anything that answers: an `Ensemble`, or
one `Model`, whose network is a `Classifier`'s in PyTorch or an `Exported` one's in an ONNX file.
"""
