"""ONNX tree ensembles, as ONNX Runtime evaluates them."""
