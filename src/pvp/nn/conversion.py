"""Writing a model in another format."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from pvp.nn.errors import ModelError
from pvp.nn.formats.files import Location, located
from pvp.nn.layer import LayerTable
from pvp.nn.loading import Layers, description_kind, output_names, read_model, with_layers
from pvp.nn.model import Model, Shapes
from pvp.nn.net import Net, Reference
from pvp.outputs import OutputFolder
from pvp.paths import as_path

# For each input or output: its sizes, or for a free axis its symbol.
Interface = dict[str, tuple[int | str, ...]]


@dataclass(frozen=True)
class Conversion:
    path: Path
    inputs: Interface
    outputs: Interface
    notes: list[str]  # Where the format's own runtime would compute something else.


@dataclass(frozen=True)
class _Source:
    path: Path
    weights: Path | None
    layers: Layers
    outputs: Sequence[str]
    shapes: Shapes


def convert(
    model: Location,
    weights: Location | None = None,
    *,
    to: Location,
    layers: Layers = (),
    outputs: Sequence[str] | None = None,
    shapes: Shapes = (),
) -> Conversion:
    """Write the model as .onnx or .feathermodel, by the suffix of `to`. The file appears whole or not at all.

    `shapes` take the place of the inputs' declared ones.
    """
    target = as_path(to)
    if (write := _WRITERS.get(target.suffix.lower())) is None:
        raise ModelError(f"{target} must end in {' or '.join(_WRITERS)}, to say which format to write")
    files = source_files(model, weights, target)
    contents, written = write(_Source(*files, layers, output_names(outputs), shapes), target)
    write_model(target, contents)
    return written


def source_files(model: Location, weights: Location | None, target: Path) -> tuple[Path, Path | None]:
    files = located(model), None if weights is None else located(weights)
    if any(file and os.path.exists(target) and file.samefile(target) for file in files):  # noqa: PTH110
        raise ModelError(f"{target} is the model being converted: write to another file")
    return files


def write_model(target: Path, contents: bytes) -> None:
    try:
        OutputFolder(None, overwrite=True).write(target, contents)
    except OSError as error:
        raise ModelError(f"cannot write {target}: {error.strerror}") from None


def _as_onnx(source: _Source, target: Path) -> tuple[bytes, Conversion]:
    from pvp.nn.formats.onnx.writer import to_onnx

    model = read_model(source.path, source.weights, layers=source.layers, outputs=source.outputs)
    proto = to_onnx(Net(model, Reference(), outputs=source.outputs), model.named_shapes(source.shapes))
    inputs, outputs = (
        {
            value.name: tuple(
                axis.dim_value if axis.HasField("dim_value") else axis.dim_param or "?"
                for axis in value.type.tensor_type.shape.dim
            )
            for value in values
        }
        for values in (proto.graph.input, proto.graph.output)
    )
    return proto.SerializeToString(), Conversion(target, inputs, outputs, [])


def _as_feathermodel(source: _Source, target: Path) -> tuple[bytes, Conversion]:
    from pvp.nn.formats import caffe, feather
    from pvp.nn.formats.feather.differences import differences
    from pvp.nn.formats.feather.writer import to_feathermodel

    kind = description_kind(source.path, source.weights)
    if kind not in ("prototxt", "feathermodel"):
        raise ModelError(f"a .feathermodel holds Caffe's layers, so {source.path} cannot become one")

    def read(layers: LayerTable) -> tuple[caffe.CaffeNet, Model]:
        is_caffe = kind == "prototxt"
        net = caffe.parse(source.path, source.weights) if is_caffe else feather.parse(source.path, layers)
        net = caffe.cut_to(net, source.path, source.outputs)
        return net, caffe.to_model(net, source.path, {**feather.LAYERS, **layers}, (), source.weights)

    net, model = with_layers(read, source.layers)
    loaded = Net(model.with_input_shapes(source.shapes), Reference())
    declared = {name: spec.example_shape() for name, spec in loaded.inputs.items()}
    if unknown := [name for name, shape in declared.items() if shape is None]:
        raise ModelError(f'a .feathermodel must state the shape of "{unknown[0]}": give --shape or shapes=')
    types = loaded.stage({name: shape or () for name, shape in declared.items()}).types
    shapes = {name: type.shape for name, type in types.items()}
    shapes |= {name: shape or () for name, shape in declared.items()}
    net = replace(net, inputs={name: spec.shape for name, spec in loaded.inputs.items()})
    inputs, outputs = (
        {name: tuple("?" if size < 0 else size for size in shapes.get(name, (-1,))) for name in names}
        for names in (loaded.inputs, loaded.outputs)
    )
    return to_feathermodel(net), Conversion(target, inputs, outputs, differences(net, model, shapes))


_WRITERS = {".onnx": _as_onnx, ".feathermodel": _as_feathermodel}
