"""From a picture to an answer. This package opens an exported file without torch.

A `ModelConfig` is all that is stored of a model beside its weights. A `Predictor` is anything that answers: an
`Ensemble`, or one `Model`. A `Model` is a `Classifier` if its network is in PyTorch, and an `ExportedModel` if its
network is in an ONNX file. A `PredictionTable` holds a model's answers for labelled pictures.
`evidence.py` shows where in a picture the reason for an answer lies. `frames.py` runs a model on pictures and videos,
and `group_answers.py` makes one answer from the frames of a group.
"""
