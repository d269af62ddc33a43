"""Giving a net's layers their blobs."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from pvp.nn.formats.caffe.network import CaffeLayer, CaffeNet
from pvp.nn.ops import Array


def with_blobs(net: CaffeNet, blobs: Mapping[str, Sequence[Array]]) -> CaffeNet:
    """Match by layer name, as Caffe does. Of the blobs that share a name, the last in the file wins."""
    names = {layer.name: layer.blob_names for layer in net.layers}
    shared = {
        name: blob
        for layer, arrays in blobs.items()
        for name, blob in zip(names.get(layer, ()), arrays)
        if name
    }

    def filled(layer: CaffeLayer) -> CaffeLayer:
        arrays = dict(enumerate(blobs.get(layer.name, layer.blobs)))
        arrays.update((i, shared[name]) for i, name in enumerate(layer.blob_names) if name in shared)
        return replace(layer, blobs=tuple(arrays[i] for i in sorted(arrays)))

    return replace(net, layers=tuple(map(filled, net.layers)))
