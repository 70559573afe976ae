"""Running a network for inference on an engine: eager PyTorch, ONNX Runtime or OpenVINO.

A `Program` is the network up to its features. A `Runner` runs one eagerly at first. Once a job proves long enough, an
`EngineTrial` exports the program, and finds the fastest engine that gives the same features. A `BatchLimit` divides
the batches for which a device has too little memory.

A frozen vision transformer usually runs in INT8 instead. `int8.py` has that engine, and `int8_graph.py` its graph.
"""
