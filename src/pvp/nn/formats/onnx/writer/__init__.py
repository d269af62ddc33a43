"""From a net of any format to an ONNX model.

A traced graph holds concrete sizes. To leave batch, height and width free, the net is traced at many sizes
(`probing`), and whatever differs between the traces is explained by the shapes of tensors (`sizes`). Where
something cannot be, fewer axes are left free.
"""

from collections.abc import Mapping
from contextlib import suppress

import onnx

from pvp.nn.errors import ModelError
from pvp.nn.formats.onnx.reader import CONVERTED_FROM
from pvp.nn.formats.onnx.writer import detection, fusing, rules
from pvp.nn.formats.onnx.writer.exporter import Exporter
from pvp.nn.formats.onnx.writer.probing import Probes, SizeBound, Tracer
from pvp.nn.net import Net
from pvp.nn.ops import Shape

__all__ = ["to_onnx"]

_RULES = {**rules.RULES, **fusing.RULES, **detection.RULES}


def to_onnx(net: Net, shapes: Mapping[str, Shape] | None = None) -> onnx.ModelProto:
    """`shapes` take the place of the inputs' declared ones. They hold for any axis that cannot be free."""
    model = _with_most_free_axes(Tracer(net, shapes or {}))
    model.metadata_props.add(key=CONVERTED_FROM, value=net.model.converted_from or net.format)
    return model


def _with_most_free_axes(tracer: Tracer) -> onnx.ModelProto:
    for free in tracer.choices_of_free_axes():
        with suppress(SizeBound):
            return _exported(tracer.probes(free))
    return _exported(tracer.probes({}))


def _exported(probes: Probes) -> onnx.ModelProto:
    out = Exporter(probes)
    for step in probes.steps:
        if type(step.op) not in _RULES:
            problem = f'layer "{step.layer}" cannot be written as ONNX, since it runs in NumPy'
            raise ModelError(f"{problem}: give it a `lower` method of built-in ops")
        if step.outputs[0] not in out.names:  # Or else it is part of an earlier node.
            out.layer = step.layer
            _RULES[type(step.op)](out, step)
        out.sizes.remember(x for x in step.outputs if out.names[x])
    return out.model()
