"""ONNX's operators, as rules that lower them to the engine's ops."""

from pvp.nn.formats.onnx.layers import (
    activations,
    control,
    creation,
    elementwise,
    indexing,
    integers,
    linear,
    normalization,
    quantization,
    recurrent,
    reductions,
    sampling,
    sequences,
    shapes,
    windows,
)
from pvp.nn.registry import table_of

LAYERS = table_of(
    activations,
    control,
    creation,
    elementwise,
    indexing,
    integers,
    linear,
    normalization,
    quantization,
    recurrent,
    reductions,
    sampling,
    sequences,
    shapes,
    windows,
)
