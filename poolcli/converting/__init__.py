"""One framework's pool in another's words, and the pools of an ONNX model. `onnx` is imported only where needed."""
