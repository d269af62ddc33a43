"""What every kind of node looks like to a pipeline.

A node's life is open, any number of `process` calls, then `close`. An instance whose opening failed is
not closed; every other one is closed exactly once, after its last call has returned. Calls may come
from any thread, but only a PARALLEL instance is ever entered by two at once.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import TYPE_CHECKING, Any, Final, Protocol

from pvp.datatypes import DataType
from pvp.errors import PvpError

if TYPE_CHECKING:
    from pvp.plugins.context import Context
    from pvp.values import Item

REQUIRED: Final[Any] = ...
ITEM: Final = DataType("item")
"""An input of this type has no edge: it is given the `pvp.Item`."""
RESULT: Final = DataType("result")
"""An input of this type takes any number of edges, and is given one `pvp.Result`, failed or not."""


class Mode(Enum):
    PARALLEL = "parallel"  # One instance, many calls at once.
    ORDERED = "ordered"  # One instance, one call at a time, in each stream's order.
    STATEFUL = "stateful"  # An instance for each stream, one call at a time, in order.


@dataclass(frozen=True)
class Port:
    name: str
    type: DataType
    optional: bool = False
    """An optional input may lack an edge. It gets `default` then, and in place of a skip.
    None from an optional output is a skip."""
    default: Any = None
    many: bool = False
    """Whether this input takes any number of edges, as one argument each."""


@dataclass(frozen=True)
class Param:
    name: str
    type: Any
    """A DataType or a Python annotation. The checker converts the config's value to it."""
    default: Any = REQUIRED


@dataclass(frozen=True)
class Instance:
    """An opened node."""

    process: Callable[..., Any]
    """Takes one positional value for each input port. Returns the value of a lone output, or a tuple
    for several; any of them, or the whole, may be SKIP. An exception fails the item. Arrays come in
    read-only. Writable ones that go out are copied, unless the node is PARALLEL."""
    close: Callable[[], Any] | None = None
    """Whatever it returns, other than None, is reported as a summary."""
    process_batch: Callable[[Sequence[tuple[Any, ...]]], Sequence[Any]] | None = None
    """Does the work of several `process` calls at once, given the arguments of each."""
    on_error: Callable[[Item], None] | None = None
    """Of a sink: called in place of `process` for an item whose input has failed."""


@dataclass(frozen=True)
class NodeType:
    """All that can be known of a node without opening it."""

    name: str
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    params: tuple[Param, ...]
    mode: Mode
    open: Callable[[Mapping[str, Any], Context], Instance]
    """Given a converted value for every parameter."""
    doc: str = ""
    sink: bool = False
    """Whether it writes files, and so must not run in a preview."""
    describe_again: Callable[[], NodeType] | None = None
    """Can be pickled, and makes this type in another process."""
    shares_state: bool = False
    """Whether one instance remembers items of every stream, so that a resumed run can skip none."""
    stateless: bool = False
    """Whether it has promised to remember nothing, so that each worker of a cluster may have an instance."""


@dataclass(frozen=True)
class Declared:
    """What the config says of a node. A function in the universal shape has no other description."""

    inputs: tuple[Port, ...] | None = None
    outputs: tuple[Port, ...] | None = None
    params: tuple[Param, ...] = ()
    """Those written without a type have the type JSON, so a getter must convert them."""
    parallel: bool | None = None

    def universal(self, name: str, open: Callable[[Mapping[str, Any], Context], Instance]) -> NodeType:
        """The type of a function that takes a DataBucket and Params."""
        if self.inputs is None and self.outputs is None:
            raise PvpError(
                f'"{name}" does not describe its own ports, so the config must. '
                'Add, say, "data": {"origin": "image"}, "output": {"edges": "image"}.'
            )
        mode = Mode.PARALLEL if self.parallel else Mode.ORDERED
        return NodeType(name, self.inputs or (), self.outputs or (), self.params, mode, open)


class Library(Protocol):
    """A loaded file or module of nodes. Loading and `describe` report faults as PvpError."""

    def __contains__(self, name: str) -> bool:
        """Whether the library itself defines this function."""

    def names(self) -> Iterable[str]:
        """The functions that it is known to have, for suggestions."""

    def describe(self, name: str, declared: Declared) -> NodeType:
        """A function that it has. A node that describes itself may ignore `declared`."""
