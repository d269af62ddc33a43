"""Checks what a node returns against its ports, and makes it safe to hand to other nodes."""

import reprlib
from collections.abc import Callable, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np

from pvp.conversion import convert
from pvp.datatypes import DataType
from pvp.detections import Detections
from pvp.errors import PvpError
from pvp.plugins.contract import Port
from pvp.values import SKIP

SCALARS: dict[str, type] = {"int": int, "float": float, "bool": bool, "string": str}
_ADMITS: dict[str, Any] = {
    "int": Integral,
    "float": Real,
    "bool": bool | np.bool_,
    "string": str,
    "size": tuple | list,
    "rect": tuple | list,
    "image": np.ndarray,
    "tensor": np.ndarray | np.generic,
    "array": np.ndarray,
    "detections": Detections,
    "list": list | tuple,
}
_CONTAINERS = frozenset({dict, list, tuple, np.ndarray})


def detached(value: Any) -> Any:
    """An equal value that its first holder can no longer change. Read-only arrays are not copied."""
    kind = type(value)
    if kind not in _CONTAINERS:
        return value
    if kind is dict:
        if _CONTAINERS.isdisjoint(map(type, value.values())):
            return value.copy()
        return {key: detached(part) for key, part in value.items()}
    if kind is np.ndarray:
        return _frozen(value.copy()) if value.flags.writeable else value
    return kind(map(detached, value))


def sealer(ports: Sequence[Port], *, copy: bool) -> Callable[[Any], Any]:
    """The check of one node's return value. With `copy`, the node may go on changing what it returned."""
    if not ports:
        return lambda returned: None
    if len(ports) == 1:
        return lambda returned: seal(returned, ports[0], ports[0].type, copy)

    def seal_all(returned: Any) -> list[Any]:
        if returned is SKIP:
            return [SKIP] * len(ports)
        if not isinstance(returned, tuple | list) or len(returned) != len(ports):
            raise PvpError(f"It has {len(ports)} outputs, but returned {_shown(returned)}.")
        return [seal(value, port, port.type, copy) for value, port in zip(returned, ports)]

    return seal_all


def seal(value: Any, port: Port, kind: DataType, copy: bool) -> Any:
    if value is SKIP or (value is None and port.optional):
        return SKIP
    name = kind.name
    if not isinstance(value, _ADMITS.get(name, object)) or (name == "image" and value.ndim not in (2, 3)):
        hint = " Return pvp.SKIP for no value." if value is None else ""
        raise PvpError(f'Its output "{port.name}" should be {port.type}, but is {_shown(value)}.{hint}')
    if name in SCALARS:
        return SCALARS[name](value)
    if name in ("size", "rect"):
        return convert(value, kind)
    if kind.element:
        return [seal(element, port, kind.element, copy) for element in value]
    if name == "tensor":
        value = np.asarray(value)
    if copy:
        return detached(value)
    return _frozen(value) if isinstance(value, np.ndarray) else value


def _frozen(array: Any) -> Any:
    array.setflags(write=False)
    return array


def _shown(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return f"an array of shape {value.shape}"
    return "None" if value is None else f"the {type(value).__name__} {reprlib.repr(value)}"
