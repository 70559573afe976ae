"""Running a network for inference: eagerly, or compiled for ONNX Runtime or OpenVINO."""
