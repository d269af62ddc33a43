"""The manual's list of supported layers: `python -m pvp.nn.formats.catalog > docs/supported-layers.md`."""

from collections.abc import Callable

from pvp.nn.formats import caffe, feather, ncnn, onnx
from pvp.nn.formats.caffe.prototxt import DATA_LAYERS
from pvp.nn.layer import Layer, LayerTable
from pvp.nn.parameters import declared_parameters, numbered_parameters

_INTRODUCTION = """# Supported layers

This page is generated from the layer registry by `python -m pvp.nn.formats.catalog`.

A parameter that is not listed is refused by name, unless it cannot change the result (a filler, a learning
rate, an engine). To add a layer, or to replace one for a net, see [Your own layers](layers.md).
"""


def page() -> str:
    inputs = f"Input, {', '.join(DATA_LAYERS)} become inputs. SoftmaxWithLoss becomes Softmax."
    return "\n".join(
        [
            _INTRODUCTION,
            _section("Caffe", f"{inputs} Other losses and Accuracy are left out.", caffe.LAYERS, _names),
            _section("FeatherCNN", "A .feathermodel has Caffe's layers, and this.", feather.LAYERS, _names),
            _section("ONNX", onnx.REFUSED_TYPES, onnx.LAYERS, _names),
            _section("ncnn", "Input layers become inputs. Parameters are listed by id.", ncnn.LAYERS, _ids),
        ]
    )


def _section(title: str, note: str, table: LayerTable, parameters: Callable[[type], list[str]]) -> str:
    types: dict[type[Layer], list[str]] = {}
    for (_, name), cls in sorted(table.items(), key=lambda item: item[0][1].lower()):
        types.setdefault(cls, []).append(name)
    rows = [
        f"| {', '.join(names)} | {', '.join(parameters(cls))} | {cls.refuses} |"
        for cls, names in types.items()
    ]
    return "\n".join(
        [f"## {title}\n\n{note}\n", "| layer | parameters | refused |", "|---|---|---|", *rows, ""]
    )


def _names(cls: type) -> list[str]:
    supplied_by_reader = ("opset", "captures")
    return [f"`{name}`" for name in declared_parameters(cls) if name not in supplied_by_reader]


def _ids(cls: type) -> list[str]:
    return [f"{number} `{name}`" for number, name in sorted(numbered_parameters(cls).items())]


if __name__ == "__main__":
    print(page(), end="")
