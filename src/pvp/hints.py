"""The annotations of users' nodes and layers, as the types that they stand for."""

from collections.abc import Sequence
from typing import Annotated, Any, TypeAliasType, Union, get_args, get_origin, get_type_hints


def type_hints(owner: Any) -> dict[str, Any]:
    """Of a function or class, with the names from `type` statements replaced by their values."""
    return {name: _expanded(hint) for name, hint in get_type_hints(owner, include_extras=True).items()}


def _expanded(hint: Any, within: tuple[TypeAliasType, ...] = ()) -> Any:
    """An alias that is met `within` itself stays, since it would never end."""
    if isinstance(hint, TypeAliasType) and hint not in within:
        return _expanded(hint.__value__, (*within, hint))
    origin, arguments = get_origin(hint), get_args(hint)
    if origin is Annotated:
        return Annotated[_expanded(arguments[0], within), *arguments[1:]]
    if arguments and origin in (Union, list, tuple, dict, Sequence):
        return origin[*(_expanded(argument, within) for argument in arguments)]
    return hint
