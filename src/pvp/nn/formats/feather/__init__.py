"""FeatherCNN's .feathermodel: a Caffe net and its blobs in one FlatBuffer, so it runs on Caffe's layers."""

from collections.abc import Sequence
from pathlib import Path

from pvp.nn.formats import caffe
from pvp.nn.formats.feather.layers import LAYERS
from pvp.nn.formats.feather.reader import parse
from pvp.nn.layer import LayerTable
from pvp.nn.model import Model

__all__ = ["LAYERS", "parse", "read"]


def read(path: Path, weights: None, layers: LayerTable, outputs: Sequence[str]) -> Model:
    return caffe.to_model(parse(path, layers), path, {**LAYERS, **layers}, outputs, path)
