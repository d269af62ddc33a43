"""OpenCV's functions as nodes. Their docstrings begin with their signatures."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from operator import or_
from typing import Any

import cv2
import numpy as np

from pvp.errors import PvpError, suggestion
from pvp.plugins.context import Context
from pvp.plugins.contract import Declared, Instance, NodeType

_SIGNATURE = re.compile(r"^\w+\((.*)\) -> (.*)$", re.MULTILINE)
_TEXTS = ("text", "filename", "ext")  # Arguments that never name a constant.
_POINTS = ("pts", "points", "contours")


def describe_opencv(name: str, function: Callable[..., Any], declared: Declared) -> NodeType:
    ports = [port.name for port in declared.inputs or ()]
    arguments, returned = _signature(name, function, [param.name for param in declared.params])
    given = {*ports, *(param.name for param in declared.params)}
    free = (argument for argument in arguments if argument not in given)
    keys = [port if port in arguments else next(free, port) for port in ports]
    painted = [key for key in keys if key in returned]  # It draws on these, which other nodes may be reading.

    def open_node(params: Mapping[str, Any], _: Context) -> Instance:
        fixed = {key: _converted(key, value) for key, value in params.items()}

        def process(*values: Any) -> Any:
            inputs = dict(zip(keys, values))
            inputs.update((key, inputs[key].copy()) for key in painted)
            return function(**inputs, **fixed)

        return Instance(process)

    return replace(declared, parallel=declared.parallel is not False).universal(name, open_node)


def _signature(name: str, function: Callable[..., Any], params: Sequence[str]) -> list[list[str]]:
    """The names of the arguments and of the results, in the first overload that has all of `params`."""
    overloads = [
        [re.findall(r"\w+", part) for part in parts] for parts in _SIGNATURE.findall(function.__doc__ or "")
    ]
    if not overloads:
        return [list(params), []]
    best = max(overloads, key=lambda overload: sum(param in overload[0] for param in params))
    for param in params:
        if param not in best[0]:
            raise PvpError(f'"{name}" has no parameter "{param}". {suggestion(param, best[0])}')
    return best


def _converted(key: str, value: Any) -> Any:
    """Constants by name, such as "THRESH_BINARY | THRESH_OTSU", rows as a matrix, and a list as a Scalar."""
    if isinstance(value, str) and key not in _TEXTS:
        return reduce(or_, (_constant(part.strip().removeprefix("cv2.")) for part in value.split("|")))
    if not (isinstance(value, list) and value):
        return value
    if not isinstance(value[0], list):
        return tuple(value)
    matrix = np.array(value, np.int32 if key in _POINTS else np.float64)
    return matrix.astype(np.uint8) if key == "kernel" and np.isin(matrix, (0, 1)).all() else matrix


def _constant(name: str) -> int:
    constants = {key: value for key, value in vars(cv2).items() if isinstance(value, int)}
    if name not in constants:
        raise PvpError(f'OpenCV has no constant "{name}". {suggestion(name, constants)}')
    return constants[name]
