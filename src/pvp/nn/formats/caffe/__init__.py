"""Caffe's .prototxt and .caffemodel. `parse` gives what the files say; `lowering` gives that a meaning."""

from collections.abc import Sequence
from pathlib import Path

from pvp.nn.formats.caffe.caffemodel import read_blobs
from pvp.nn.formats.caffe.layers import LAYERS
from pvp.nn.formats.caffe.lowering import cut_to, to_model, to_untrained_model
from pvp.nn.formats.caffe.network import CaffeLayer, CaffeNet
from pvp.nn.formats.caffe.prototxt import read_prototxt
from pvp.nn.formats.caffe.weights import with_blobs
from pvp.nn.layer import LayerTable
from pvp.nn.model import Model, Shapes

__all__ = ["LAYERS", "CaffeLayer", "CaffeNet", "cut_to", "parse", "read", "read_untrained", "to_model"]


def parse(path: Path, weights: Path | None) -> CaffeNet:
    net = read_prototxt(path)
    return net if weights is None else with_blobs(net, read_blobs(weights))


def read(path: Path, weights: Path | None, layers: LayerTable, outputs: Sequence[str]) -> Model:
    return to_model(parse(path, weights), path, layers, outputs, weights)


def read_untrained(
    path: Path, layers: LayerTable, outputs: Sequence[str], shapes: Shapes, seed: int
) -> Model:
    return to_untrained_model(read_prototxt(path), path, layers, outputs, shapes, seed)
