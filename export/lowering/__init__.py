"""Each part of a network as ONNX nodes."""
