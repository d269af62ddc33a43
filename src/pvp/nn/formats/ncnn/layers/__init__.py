"""ncnn's layers. Parameters are declared in the order of their ids."""

from pvp.nn.formats.ncnn.layers import arithmetic, convolution, detection, normalization, sampling, shapes
from pvp.nn.registry import table_of

LAYERS = table_of(arithmetic, convolution, detection, normalization, sampling, shapes)
