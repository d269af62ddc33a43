"""The universal shape in Python: `def f(data: DataBucket, params: Params) -> DataBucket`."""

from collections.abc import Callable, Mapping
from typing import Any, NoReturn

import numpy as np

from pvp.conversion import ANNOTATIONS, convert
from pvp.detections import Detections
from pvp.errors import PvpError, suggestion
from pvp.plugins.context import Context
from pvp.plugins.contract import Declared, Instance, NodeType
from pvp.values import SKIP, Rect, Size


def _getter(kind: str, exact: type) -> Callable[[Params, str], Any]:
    def get(self: Params, name: str) -> Any:
        value = self[name]
        if type(value) is exact:
            return value
        try:
            return convert(value, ANNOTATIONS[kind])
        except PvpError as error:
            raise PvpError(f'"{name}" was read as {kind}, but {error}') from None

    return get


class Params(dict[str, Any]):
    """A dict with the typed getters of the C++ class of the same name."""

    __slots__ = ()

    def __missing__(self, name: str) -> NoReturn:
        raise PvpError(f'There is no "{name}" in {type(self).__name__}. {suggestion(name, self)}')

    def has(self, name: str) -> bool:
        return name in self

    get_int = _getter("int", int)
    get_float = _getter("float", float)
    get_bool = _getter("bool", bool)
    get_string = _getter("string", str)
    get_size = get_opencv_size = _getter("size", Size)
    get_rect = get_opencv_rect = _getter("rect", Rect)
    get_image = view_opencv_mat = _getter("image", np.ndarray)
    get_tensor = _getter("tensor", np.ndarray)
    get_detections = _getter("detections", Detections)

    def get_json(self, name: str) -> Any:
        return self[name]

    def get_opencv_mat(self, name: str) -> Any:
        """A copy of the image, which the caller may change."""
        return self.get_image(name).copy()

    get_list = get_json


class DataBucket(Params):
    """A node's inputs by name, to which it adds its outputs. Their types are checked on the way out."""

    __slots__ = ()

    def set_json(self, name: str, value: Any) -> None:
        self[name] = value  # Quicker than calling dict.__setitem__, which packs its arguments.

    set_int = set_float = set_bool = set_string = set_list = set_json
    set_size = set_opencv_size = set_rect = set_opencv_rect = set_json
    set_image = set_opencv_mat = set_tensor = set_detections = set_json


def describe_universal(name: str, function: Callable[..., Any], declared: Declared) -> NodeType:
    inputs = [port.name for port in declared.inputs or ()]
    optional = [port.name for port in declared.inputs or () if port.optional]
    outputs = [port.name for port in declared.outputs or ()]

    def outputs_of(returned: Any, data: DataBucket) -> Any:
        if returned is SKIP:
            return SKIP
        if returned is None:
            returned = data
        elif not isinstance(returned, dict):
            raise PvpError(f"It returned a {type(returned).__name__}. Return the DataBucket.")
        for port in outputs:
            if port not in returned:
                raise PvpError(f'It left its output "{port}" unset. Set it, to pvp.SKIP if need be.')
        return returned[outputs[0]] if len(outputs) == 1 else tuple([returned[port] for port in outputs])

    def open_node(values: Mapping[str, Any], _: Context) -> Instance:
        params = Params(values)

        def process(*arguments: Any) -> Any:
            data = DataBucket(zip(inputs, arguments))
            for port in optional:
                if data[port] is None:
                    del data[port]
            return outputs_of(function(data, params), data)

        if len(inputs) != 1 or len(outputs) != 1 or optional:
            return Instance(process)
        (source,), (result,) = inputs, outputs

        def process_one(value: Any) -> Any:
            """The commonest shape, with no loops."""
            data = DataBucket()
            data[source] = value
            returned = function(data, params)
            if returned is data:
                try:
                    return data[result]
                except PvpError:
                    pass
            return outputs_of(returned, data)

        return Instance(process_one)

    return declared.universal(name, open_node)
