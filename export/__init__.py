"""A student as ONNX or TensorRT, checked against the student before the file appears."""
