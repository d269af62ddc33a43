"""Nodes that make skips, and nodes that end them."""

from typing import Any

import pvp


@pvp.node
def gate(value: Any, when: bool, *, invert: bool = False) -> Any:
    """Pass `value` on while `when` is true, and skip otherwise."""
    return value if when != invert else pvp.SKIP


@pvp.node
def first_of(*values: Any | None) -> Any:
    """The first of its inputs, in the order that the edges list them, that is not a skip."""
    return next((value for value in values if value is not None), pvp.SKIP)
