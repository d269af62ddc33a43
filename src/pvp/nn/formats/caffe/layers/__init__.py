"""Caffe's layers, and those of its common forks."""

from pvp.nn.formats.caffe.layers import (
    activations,
    arithmetic,
    detection,
    normalization,
    recurrent,
    regions,
    resizing,
    shapes,
    windows,
)
from pvp.nn.registry import table_of

LAYERS = table_of(
    activations, arithmetic, detection, normalization, recurrent, regions, resizing, shapes, windows
)
