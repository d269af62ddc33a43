"""The functions and classes of a shared library, as nodes."""

import threading
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pvp.datatypes import JSON, DataType
from pvp.errors import PvpError
from pvp.plugins.contract import Declared, Instance, Mode, NodeType
from pvp.plugins.native import abi
from pvp.plugins.native.shared_object import SharedObject
from pvp.plugins.native.signature import parse_params, parse_ports
from pvp.plugins.native.steps import Session

if TYPE_CHECKING:
    from pvp.plugins.context import Context

_PREFIX = "pvp_node_"
_MODES = (Mode.ORDERED, Mode.PARALLEL, Mode.STATEFUL)
_function_locks: dict[int, threading.Lock] = {}


class NativeLibrary:
    def __init__(self, path: Path) -> None:
        self._file = SharedObject(path)
        self._call_universal = self._file.function("pvp_call_universal")

    def __reduce__(self) -> tuple[Any, ...]:
        return NativeLibrary, (self._file.path,)

    def __contains__(self, name: str) -> bool:
        return bool(self._file.variable(_PREFIX + name) or self._universal(name))

    def names(self) -> Iterable[str]:
        return sorted(
            name for name in {word.removeprefix(_PREFIX) for word in self._file.words()} if name in self
        )

    def describe(self, name: str, declared: Declared) -> NodeType:
        again = partial(self.describe, name, declared)
        if address := self._file.variable(_PREFIX + name):
            steps, function = abi.Node.from_address(address), None
        else:
            steps, function = abi.Node(process=self._call_universal), self._universal(name)
        try:
            if not steps.process or steps.mode not in range(len(_MODES)):
                raise PvpError("It needs a `process` step, and one of the three modes.")
            declared = _with_own_description(steps, declared)
        except PvpError as error:
            raise PvpError(f'The description of "{name}" in {self._file.path} is wrong. {error}') from None

        def open_node(params: Mapping[str, Any], context: Context) -> Instance:
            return self._open(node, steps, function, params)

        node = declared.universal(name, open_node)
        mode = node.mode if _MODES[steps.mode] is Mode.ORDERED else _MODES[steps.mode]
        if mode is Mode.PARALLEL and declared.parallel is False:
            mode = Mode.ORDERED
        doc = (steps.doc or b"").decode(errors="replace")
        node = replace(node, mode=mode, doc=doc, describe_again=again)
        return node

    def _universal(self, name: str) -> int | None:
        ours = name.startswith(("pvp_", "_"))  # The header's entry points, and mangled C++ names.
        return self._file.function(name) if self._call_universal and not ours else None

    def _open(
        self, node: NodeType, steps: abi.Node, function: int | None, params: Mapping[str, Any]
    ) -> Instance:
        types = {param.name: param.type for param in node.params if isinstance(param.type, DataType)}
        typed = {name: (types.get(name, JSON), value) for name, value in params.items()}
        session = Session(self._file, typed, state=function)
        if steps.open:
            session.open(steps.open)
        inputs, outputs = ({port.name: port.type for port in ports} for ports in (node.inputs, node.outputs))
        process = session.bind(steps.process, inputs, outputs)
        if node.mode is Mode.ORDERED and not steps.open:
            process = _one_at_a_time(process, function or steps.process)
        return Instance(process, partial(session.close, steps.close) if steps.close else None)


def _with_own_description(steps: abi.Node, declared: Declared) -> Declared:
    inputs, outputs, params = (
        (text or b"").decode(errors="replace") for text in (steps.inputs, steps.outputs, steps.params)
    )
    if steps.inputs is not None or steps.outputs is not None:
        return Declared(parse_ports(inputs), parse_ports(outputs), parse_params(params), declared.parallel)
    return declared if steps.params is None else replace(declared, params=parse_params(params))


def _one_at_a_time(process: Callable[..., Any], address: int) -> Callable[..., Any]:
    """What a function hides in static variables is shared by all the nodes that use it."""
    lock = _function_locks.setdefault(address, threading.Lock())

    def locked(*values: Any) -> Any:
        with lock:
            return process(*values)

    return locked
