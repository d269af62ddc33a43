"""The race's int8 files, made by ONNX Runtime's own quantiser so that nobody can say they favour pvp.

They are QDQ with uint8 activations and int8 weights per channel: the form that VNNI takes as it is, and that
ONNX Runtime fuses from end to end. Each Relu is absorbed in the range of the quantisation that follows it.
"""

import logging
import os
from pathlib import Path

import numpy as np
from networks import CACHE

os.environ["ORT_DISABLE_TELEMETRY"] = "1"


def quantize_with_onnxruntime(model: Path, output: Path, samples, **options) -> None:
    """`samples` are inputs by name, and `options` those of `quantize_static`."""
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):
        remaining = iter(samples)

        def get_next(self):
            return next(self.remaining, None)

    settings = {
        "quant_format": quantization.QuantFormat.QDQ,
        "per_channel": True,
        "activation_type": quantization.QuantType.QUInt8,
        "weight_type": quantization.QuantType.QInt8,
    }
    logging.disable(logging.WARNING)  # It gives advice at every call.
    try:
        quantization.quantize_static(model, output, Reader(), **settings | options)
    finally:
        logging.disable(logging.NOTSET)


def int8_path(model: Path, inputs: dict[str, np.ndarray], folder: Path = CACHE) -> Path:
    """The model itself if it is quantised already, or else a cached copy, calibrated on `inputs`."""
    import onnx

    name = model.stem if model.parent == folder else f"{model.resolve().parent.name}-{model.stem}"
    path = folder / f"{name}.int8.onnx"
    if path.exists() and path.stat().st_mtime >= model.stat().st_mtime:
        return path
    if any("Quantize" in node.op_type for node in onnx.load(model, load_external_data=False).graph.node):
        return model
    folder.mkdir(parents=True, exist_ok=True)
    unfinished = path.with_suffix(".part")
    quantize_with_onnxruntime(model, unfinished, [inputs])
    return unfinished.replace(path)
