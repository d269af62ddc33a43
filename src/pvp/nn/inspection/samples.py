"""Inputs for a net that is only being looked at."""

from collections.abc import Mapping
from itertools import product

import numpy as np
from numpy.typing import ArrayLike

from pvp.errors import suggestion
from pvp.nn.errors import InputError
from pvp.nn.model import InputSpec, LayerCall, Shapes
from pvp.nn.net import Net
from pvp.nn.ops import Array, Shape
from pvp.nn.trace import fold_constant_layers, needed_layers

Inputs = Mapping[str, ArrayLike] | ArrayLike

_USUAL_SIDES, _USUAL_CHANNELS = (224, 256, 320, 640), (3, 1)


def input_shapes(net: Net, shapes: Shapes = ()) -> dict[str, Shape]:
    """The given shapes, else the declared ones, with usual sizes that the net takes for any free axes."""
    given = net.model.named_shapes(shapes)
    free = [name for name, spec in net.inputs.items() if name not in given and spec.example_shape() is None]
    for side, channels in product(_USUAL_SIDES, _USUAL_CHANNELS):
        guess = {
            name: given[name] if name in given else _filled(spec, net.format, side, channels)
            for name, spec in net.inputs.items()
        }
        try:
            if free:
                net.stage(guess)
        except InputError:
            continue
        return guess
    raise InputError(f'the model does not say how large "{free[0]}" is: give --shape or shapes=')


def _filled(spec: InputSpec, format: str, side: int, channels: int) -> Shape:
    usual: Shape = (channels, side, side) if format == "ncnn" else (1, channels, side, side)
    if spec.shape is None:
        return usual
    if len(spec.shape) != len(usual) or spec.shape[-1] in (1, 3):
        usual = (1, *[side] * len(spec.shape))
    return tuple(fallback if size is None else size for size, fallback in zip(spec.shape, usual))


def noise(net: Net, shapes: Mapping[str, Shape], *, lowest: float = 0.0) -> dict[str, Array]:
    """Seeded. Floats reach up to 1, bytes are pixels, and other integers are 0 or 1: safe as indices."""
    random, arrays = np.random.default_rng(0), {}
    for name, shape in shapes.items():
        dtype = net.inputs[name].dtype
        if dtype.kind == "f":
            arrays[name] = np.asarray(random.random(shape, np.float32) * (1 - lowest) + lowest, dtype)
        else:
            arrays[name] = random.integers(0, 256 if dtype == np.uint8 else 2, shape, dtype)
    return arrays


def given_inputs(net: Net, inputs: Inputs | None) -> dict[str, Array]:
    if inputs is not None and not isinstance(inputs, Mapping):
        inputs = dict.fromkeys(net.model.named_shapes(np.shape(inputs)), inputs)
    given = {name: np.asarray(array) for name, array in (inputs or {}).items()}
    for name in given.keys() - net.model.inputs.keys():
        raise InputError(f'the net has no input "{name}". {suggestion(name, net.inputs)}')
    return given


def sample_inputs(net: Net, shapes: Shapes = (), inputs: Inputs | None = None) -> dict[str, Array]:
    """The given arrays, and noise for the other inputs."""
    given = given_inputs(net, inputs)
    sizes = input_shapes(net, net.model.named_shapes(shapes) | {name: x.shape for name, x in given.items()})
    net.stage(sizes)  # A shape that cannot work is refused before memory is taken for it.
    feeds = noise(net, sizes)
    for name in given.keys() & feeds.keys():
        try:
            feeds[name] = given[name].astype(feeds[name].dtype, order="C", casting="same_kind")
        except TypeError:
            raise InputError(
                f'input "{name}" must hold {feeds[name].dtype}, not {given[name].dtype}'
            ) from None
    return feeds


def running_layers(net: Net) -> tuple[list[LayerCall], dict[str, Array]]:
    """The layers that run for each input, and the weights that they read."""
    return fold_constant_layers(needed_layers(net.model.layers, net.outputs), net.model.constants)
