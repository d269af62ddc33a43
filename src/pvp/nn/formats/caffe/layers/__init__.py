"""Caffe's layers, and those of its common forks."""

from pvp.nn.formats.caffe.layers import activations, arithmetic, normalization, shapes, windows
from pvp.nn.registry import table_of

BUILT_IN = table_of(activations, arithmetic, normalization, shapes, windows)
