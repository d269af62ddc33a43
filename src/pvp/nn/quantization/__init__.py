"""From a float32 model and sample inputs to a QDQ ONNX file.

The model is written as ONNX first, which folds its batch norms. `calibration` watches the values that its
layers read, `balancing` evens out their channels, `qdq` rewrites it for their ranges, and `accuracy`
measures what that cost.
"""
