"""Reads ports and parameters off a Python signature."""

import inspect
from collections.abc import Callable, Sequence
from inspect import Parameter
from types import NoneType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from numpy.typing import NDArray

from pvp.conversion import ANNOTATIONS
from pvp.datatypes import ANY, ARRAY, JSON, DataType, list_of
from pvp.errors import PvpError
from pvp.hints import type_hints
from pvp.plugins.context import Context
from pvp.plugins.contract import ITEM, REQUIRED, RESULT, Param, Port
from pvp.results import Result
from pvp.values import Item, Skip

_TYPES = {annotation: DataType(name) for name, annotation in ANNOTATIONS.items()}
_TYPES |= {Item: ITEM, Result: RESULT, dict: JSON, list: list_of(ANY)}


def arguments_of(function: Callable[..., Any], *, method: bool = False) -> list[Parameter]:
    """The arguments, with their annotations evaluated and Any for those that have none."""
    hints = hints_of(function)
    arguments = list(inspect.signature(function).parameters.values())[method:]
    return [argument.replace(annotation=hints.get(argument.name, Any)) for argument in arguments]


def constructor_arguments(cls: type) -> list[Parameter]:
    """The arguments of `__init__`. Its `**keywords` stand for those of the base class."""
    found: dict[str, Parameter] = {}
    for base in cls.__mro__[:-1]:
        if "__init__" in vars(base):
            arguments = arguments_of(vars(base)["__init__"], method=True)
            for argument in arguments:
                if argument.kind not in (Parameter.VAR_KEYWORD, Parameter.VAR_POSITIONAL):
                    found.setdefault(argument.name, argument)
            if not any(argument.kind is Parameter.VAR_KEYWORD for argument in arguments):
                break
    return list(found.values())


def hints_of(function: Any) -> dict[str, Any]:
    try:
        return type_hints(function)
    except (NameError, AttributeError, TypeError) as error:
        raise PvpError(f'The annotations of "{function.__name__}" cannot be read: {error}.') from None


def params_of(arguments: Sequence[Parameter]) -> tuple[Param, ...]:
    return tuple(
        Param(argument.name, argument.annotation, _default(argument, REQUIRED))
        for argument in arguments
        if argument.annotation is not Context
    )


def input_of(argument: Parameter) -> Port:
    kind, nullable = port_type(argument.annotation)
    optional = nullable or argument.default is not Parameter.empty
    many = argument.kind is Parameter.VAR_POSITIONAL or kind == RESULT
    return Port(argument.name, kind, optional, _default(argument, None), many)


def outputs_of(returns: Any, name: str | None) -> tuple[Port, ...]:
    """A port for each field of a NamedTuple, or else one named after its type."""
    if returns is NoneType:
        return ()
    if record := record_of(returns):
        hints = hints_of(record)
        return tuple(Port(field, *port_type(hints.get(field, Any))) for field in record._fields)
    kind, nullable = port_type(_one_or_more(returns) or returns)
    return (Port(name or lone_name(kind), kind, nullable),)


def record_of(returns: Any) -> Any:
    """The NamedTuple whose fields are the outputs, if there is one."""
    bare, _ = _without_absent(returns)
    return bare if bare not in _TYPES and hasattr(bare, "_fields") else None


def lone_name(kind: DataType) -> str:
    return "value" if kind == ANY else kind.name


def leaves_outputs_open(returns: Any) -> bool:
    """Whether the config decides how many outputs there are: no annotation, a tuple, `T | tuple[T, ...]`."""
    return returns in (Any, tuple) or get_origin(returns) is tuple or _one_or_more(returns) is not None


def _one_or_more(returns: Any) -> Any:
    members = get_args(returns) if get_origin(returns) is Union else ()
    return members[0] if len(members) == 2 and get_args(members[1]) == (members[0], ...) else None


def port_type(annotation: Any) -> tuple[DataType, bool]:
    """The type of a port, and whether its annotation allows None."""
    bare, nullable = _without_absent(annotation)
    origin, arguments = get_origin(bare), get_args(bare)
    if bare in _TYPES:
        return _TYPES[bare], nullable
    if origin is Annotated:
        return port_type(arguments[0])[0], nullable
    if origin in (list, Sequence) and arguments:
        return list_of(port_type(arguments[0])[0]), nullable
    if origin is dict and arguments and not JSON.accepts(port_type(arguments[1])[0]):
        return ANY, nullable
    if NDArray in (origin, bare):
        return ARRAY, nullable
    return _TYPES.get(origin, ANY), nullable


def _without_absent(annotation: Any) -> tuple[Any, bool]:
    if get_origin(annotation) is not Union:
        return annotation, False
    members = get_args(annotation)
    present = [member for member in members if member not in (NoneType, Skip, Literal[Skip.SKIP])]
    return present[0] if len(present) == 1 else Any, NoneType in members


def _default(argument: Parameter, otherwise: Any) -> Any:
    return otherwise if argument.default is Parameter.empty else argument.default
