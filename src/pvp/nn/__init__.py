"""The inference engine: `load` a model, look into it, convert it, and extend it with your own `Layer`."""

from pvp.nn.builder import Builder
from pvp.nn.conversion import convert
from pvp.nn.errors import InputError, LayerError, ModelError
from pvp.nn.graph import Value
from pvp.nn.inspection.summary import summarize
from pvp.nn.inspection.timing import benchmark
from pvp.nn.inspection.verification import verify
from pvp.nn.layer import Id, Layer, layer
from pvp.nn.loading import load, load_untrained
from pvp.nn.net import Net
from pvp.nn.quantization.api import quantize

__all__ = [
    "Builder",
    "Id",
    "InputError",
    "Layer",
    "LayerError",
    "ModelError",
    "Net",
    "Value",
    "benchmark",
    "convert",
    "layer",
    "load",
    "load_untrained",
    "quantize",
    "summarize",
    "verify",
]
