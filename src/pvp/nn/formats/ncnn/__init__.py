"""ncnn's .param and .bin."""

from collections.abc import Sequence
from pathlib import Path

from pvp.errors import suggestion
from pvp.nn.blame import blamed
from pvp.nn.errors import ModelError
from pvp.nn.formats.ncnn.layers import LAYERS
from pvp.nn.formats.ncnn.param import Line, read_param
from pvp.nn.formats.ncnn.weights import UntrainedWeights, WeightFile
from pvp.nn.layer import Layer, LayerTable
from pvp.nn.model import InputSpec, LayerCall, Model, Shapes
from pvp.nn.parameters import numbered_parameters
from pvp.nn.registry import Use, require_supported

__all__ = ["LAYERS", "WeightFile", "read", "read_untrained"]

_WIDTH, _HEIGHT, _CHANNELS, _DEPTH = 0, 1, 2, 11


def read(path: Path, weights: Path | None, layers: LayerTable, outputs: Sequence[str]) -> Model:
    return _model(path, WeightFile(weights), layers)


def read_untrained(
    path: Path, layers: LayerTable, outputs: Sequence[str], shapes: Shapes, seed: int
) -> Model:
    return _model(path, UntrainedWeights(seed), layers).with_input_shapes(shapes)


def _model(path: Path, file: WeightFile, layers: LayerTable) -> Model:
    lines, table = read_param(path), {**LAYERS, **layers}
    _check_wiring(path, lines)
    inputs = {name: _input_spec(line) for line in lines if line.type == "Input" for name in line.outputs}
    lines = [line for line in lines if line.type != "Input"]
    uses = (Use(x.type, x.name, x.parameters, len(x.inputs), len(x.outputs)) for x in lines)
    require_supported("ncnn", path, table, uses)
    calls = [LayerCall(_layer(table["ncnn", x.type], x, file), x.inputs, x.outputs) for x in lines]
    file.check_consumed()
    consumed = {name for line in lines for name in line.inputs}
    ends = tuple(name for line in lines for name in line.outputs if name not in consumed)
    if not ends:
        raise ModelError(f"{path} computes nothing")
    return Model("ncnn", inputs, calls, ends)


def _check_wiring(path: Path, lines: list[Line]) -> None:
    known: dict[str, None] = {}
    for line in lines:
        where = f'{path}: layer "{line.name}"'
        for name in line.inputs:
            if name not in known:
                raise ModelError(
                    f'{where} reads "{name}", which nothing before it gives. {suggestion(name, known)}'
                )
        for name in line.outputs:
            if name in known:
                raise ModelError(f'{where} writes "{name}", which already exists')
            known[name] = None


def _input_spec(line: Line) -> InputSpec:
    """The sizes are only hints, and without channels they do not even tell the rank."""
    given = line.parameters
    axes = (_CHANNELS, _DEPTH, _HEIGHT, _WIDTH) if given.get(_DEPTH) else (_CHANNELS, _HEIGHT, _WIDTH)
    sizes = tuple(size if isinstance(size := given.get(axis), int) and size > 0 else None for axis in axes)
    spec = InputSpec(sizes if sizes[0] else None)
    spec.check(f'input "{line.name}"')
    return spec


def _layer(cls: type[Layer], line: Line, file: WeightFile) -> Layer:
    names = numbered_parameters(cls)  # type: ignore[arg-type]
    parameters = {names.get(number, f"id {number}"): value for number, value in line.parameters.items()}
    layer = cls.configured(line.name, line.type, parameters, len(line.outputs))
    layer.check_input_count(len(line.inputs))
    try:
        weights = list(layer.read_weights(file))
    except Exception as error:
        raise blamed(layer, error) from error
    return layer.with_weights(weights)
