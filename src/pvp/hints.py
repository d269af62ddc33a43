"""The annotations of users' nodes and layers, as the types that they stand for."""

from collections.abc import Sequence
from typing import Annotated, Any, TypeAliasType, Union, get_args, get_origin, get_type_hints

from numpy.typing import NDArray


def type_hints(owner: Any) -> dict[str, Any]:
    return {name: expanded(hint) for name, hint in get_type_hints(owner, include_extras=True).items()}


def expanded(hint: Any, within: tuple[TypeAliasType, ...] = ()) -> Any:
    """With names from `type` statements replaced by their values. One met `within` itself stays."""
    origin, arguments = get_origin(hint), get_args(hint)
    alias = origin or hint
    if isinstance(alias, TypeAliasType) and alias is not NDArray and alias not in within:
        value, given = alias.__value__, dict(zip(alias.__type_params__, arguments))
        if free := getattr(value, "__parameters__", ()):
            value = value[*(expanded(given.get(name, Any), within) for name in free)]
        return expanded(value, (*within, alias))
    if origin is Annotated:
        return Annotated[expanded(arguments[0], within), *arguments[1:]]
    if arguments and origin in (Union, list, tuple, dict, Sequence):
        return origin[*(expanded(argument, within) for argument in arguments)]
    return hint
