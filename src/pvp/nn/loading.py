"""From a model's files to a `Net`."""

import importlib
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path

from pvp.nn.errors import InputError, ModelError
from pvp.nn.formats.files import Kind, Location, kind_of, located
from pvp.nn.layer import LayerTable
from pvp.nn.model import Model, Shapes
from pvp.nn.net import Net
from pvp.nn.registry import LayerSource, UnsupportedLayers, installed_layers, users_layers

Layers = LayerSource | Iterable[LayerSource]

# What a network's description is called, by the kind of file that has its weights.
_DESCRIPTIONS = {"caffemodel": "prototxt", "bin": "param"}
_FORMATS = {"prototxt": "caffe", "param": "ncnn", "onnx": "onnx", "feathermodel": "feather"}
_WITH_OWN_WEIGHTS = ("onnx", "feathermodel")


def load(
    model: Location,
    weights: Location | None = None,
    *,
    threads: int | None = None,
    precision: str = "fp32",
    layers: Layers = (),
    outputs: Sequence[str] | None = None,
) -> Net:
    """Load an .onnx or .feathermodel file, a .prototxt with its .caffemodel, or an ncnn .param with its .bin.

    Each is a path or `hf://owner/repo/file`. `layers` are Python files, modules, classes or C
    libraries with layers for this net alone. `outputs` names the blobs to return, if not the model's own.
    """
    return _net(read_model(model, weights, layers=layers, outputs=outputs), threads, precision, outputs)


def load_untrained(
    model: Location,
    *,
    shapes: Shapes = (),
    seed: int = 0,
    threads: int | None = None,
    precision: str = "fp32",
    layers: Layers = (),
    outputs: Sequence[str] | None = None,
) -> Net:
    """Load a .prototxt or .param with seeded random weights: its shapes and speed are real, its results not.

    `shapes` are those of the inputs, for a file that does not declare them.
    """
    path = located(model)
    kind = description_kind(path, None)
    if kind in _WITH_OWN_WEIGHTS:
        raise ModelError(f"{path} holds its own weights, so it cannot be loaded untrained")
    reader = importlib.import_module(f"pvp.nn.formats.{_FORMATS[kind]}")
    read = partial(reader.read_untrained, path, shapes=shapes, seed=seed, outputs=output_names(outputs))
    return _net(with_layers(read, layers), threads, precision, outputs)


def read_model(
    model: Location,
    weights: Location | None = None,
    *,
    layers: Layers = (),
    outputs: Sequence[str] | None = None,
) -> Model:
    path, weights_path = located(model), None if weights is None else located(weights)
    kind = description_kind(path, weights_path)
    reader = importlib.import_module(f"pvp.nn.formats.{_FORMATS[kind]}")
    read: Callable[..., Model] = partial(reader.read, path)
    if kind != "onnx":
        read = partial(read, weights=weights_path, outputs=output_names(outputs))
    return with_layers(read, layers)


def output_names(outputs: Sequence[str] | None) -> Sequence[str]:
    return [outputs] if isinstance(outputs, str) else outputs or ()


def description_kind(path: Path, weights: Path | None) -> Kind:
    kind, weights_kind = kind_of(path), weights and kind_of(weights)
    if weights_kind in _FORMATS and kind not in _FORMATS:
        raise ModelError(f"the arguments are swapped: give {weights} first and then its weights, {path}")
    if kind in _DESCRIPTIONS:
        raise ModelError(f"{path} holds only weights: give the .{_DESCRIPTIONS[kind]} first, and then it")
    if kind is None:
        raise ModelError(
            f"{path} is not a model that pvp reads: .onnx, .prototxt, .feathermodel or ncnn .param"
        )
    if kind in _WITH_OWN_WEIGHTS and weights:
        raise ModelError(f"{path} holds its own weights, so {weights} cannot be used with it")
    if weights and weights.suffix.lower() in (".onnx", ".prototxt", ".param", ".feathermodel"):
        raise ModelError(f"{weights} describes a network, so it cannot be the weights of {path}")
    if kind == "param" and weights_kind == "caffemodel":
        raise ModelError(f"{path} is an ncnn model and needs its .bin, not Caffe's {weights}")
    return kind


def with_layers[Read](read: Callable[..., Read], sources: Layers) -> Read:
    """Installed packages are asked only for types that nothing else has, so none can change a net."""
    layers: LayerTable = users_layers(sources)
    try:
        return read(layers=layers)
    except UnsupportedLayers as error:
        wanted = [(error.format, type) for type in error.types]
        offered = {key: cls for key, cls in installed_layers().items() if key in wanted}
        if not offered:
            raise
    return read(layers={**offered, **layers})


def _net(model: Model, threads: int | None, precision: str, outputs: Sequence[str] | None) -> Net:
    from pvp.nn.backends import backend_for  # It brings in LLVM.

    if precision == "int8" and not model.is_quantized:
        raise ModelError(
            'precision "int8" needs a quantised ONNX model, and this is not one. Make one from your own'
            " pictures: pvp model quantize MODEL [WEIGHTS] --images FOLDER -o out.onnx"
        )
    net = Net(model, backend_for(precision), threads=threads, outputs=outputs)
    declared = {name: x.shape for name, x in net.inputs.items() if x.shape and None not in x.shape}
    if model.format == "caffe" and len(declared) == len(net.inputs):
        try:  # Caffe sizes its blobs from the declared input, so only this shows that they fit.
            net.stage({name: net.inputs[name].example_shape() or () for name in declared})
        except InputError as error:
            raise ModelError(f"the model does not fit its own declared input: {error}") from None
    return net
