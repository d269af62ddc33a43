"""Holds what a config says of one node against what the node says of itself."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from pvp.datatypes import ANY, JSON
from pvp.errors import PvpError, suggestion
from pvp.pipeline.config import Config, Given
from pvp.pipeline.problems import Problems, at_node
from pvp.pipeline.schema import FunctionSpec, PortSpec
from pvp.plugins.contract import ITEM, REQUIRED, Declared, Mode, NodeType, Param, Port

RESERVED = ("source", "library")


def declared_by(spec: FunctionSpec) -> Declared:
    def ports(written: Sequence[PortSpec] | None) -> tuple[Port, ...] | None:
        return (
            None if written is None else tuple(Port(port.name, port.type, port.optional) for port in written)
        )

    types = {name: JSON for params in spec.per_stream.values() for name in params}
    types |= {param.name: param.type or JSON for param in spec.params}
    params = tuple(Param(name, kind) for name, kind in types.items())
    return Declared(ports(spec.data), ports(spec.output), params, spec.parallel)


def reconciled(own: NodeType, declared: Declared) -> NodeType:
    """The node's own description, with the port names and the concurrency that the config asks for."""
    mode = own.mode
    if declared.parallel and mode is Mode.STATEFUL:
        raise PvpError(f'"{own.name}" keeps state, so it cannot be "parallel". Remove that key.')
    if declared.parallel is not None and mode is not Mode.STATEFUL:
        mode = Mode.PARALLEL if declared.parallel else Mode.ORDERED
    inputs = _ports(own.name, "input", own.inputs, declared.inputs)
    outputs = _ports(own.name, "output", own.outputs, declared.outputs)
    return replace(own, inputs=inputs, outputs=outputs, mode=mode)


def _ports(
    func: str, side: str, own: tuple[Port, ...], declared: tuple[Port, ...] | None
) -> tuple[Port, ...]:
    """Declared ports stand for the node's own of the same name, and the rest for the rest, in order."""
    if declared is None or any(port.many for port in own):
        return own
    wired = [port for port in own if port.type != ITEM]
    said = {port.name: port for port in declared if any(port.name == other.name for other in wired)}
    renames = [port for port in declared if port.name not in said]
    unnamed = [port.name for port in wired if port.name not in said]
    if len(renames) > len(unnamed):
        names = ", ".join(f'"{port.name}"' for port in wired) or "none"
        raise PvpError(f'It declares {len(declared)} {side}s, but those of "{func}" are: {names}.')
    said |= dict(zip(unnamed, renames))

    def merged(port: Port) -> Port:
        other = said.get(port.name, port)
        if not (port.type.accepts(other.type) or other.type.accepts(port.type)):
            raise PvpError(
                f'It declares the {side} "{other.name}" as {other.type}, but "{func}" has {port.type} there.'
            )
        kind = other.type if port.type == ANY else port.type
        return replace(port, name=other.name, type=kind, optional=port.optional or other.optional)

    return tuple(map(merged, own))


def written_params(spec: FunctionSpec, config: Config, problems: Problems) -> dict[str, Given | None]:
    """The config's values with --set's on top. None marks one whose fault has been reported."""
    overrides = {key: given for key, given in config.overrides.get(spec.name, {}).items() if key != "library"}
    written: dict[str, Given | None] = {}
    for param in spec.params:
        written[param.name] = None
        with problems.at(f'{at_node(spec.name)}, parameter "{param.name}"'):
            given = overrides.pop(param.name, None) or config.given(param.value)
            if param.type and given.text is None:
                given.to(param.type)  # The node's own type has the last word, but this one must hold too.
            if not param.type and isinstance(param.value, str) and isinstance(given.value, int | float):
                given = Given(given.text, given.folder) if given.text else given
            written[param.name] = given
    return written | overrides


def checked_params(
    spec: FunctionSpec, kind: NodeType, config: Config, problems: Problems, files: set[Path]
) -> tuple[dict[str, Any], dict[str, dict[str, Any]]]:
    """The values of the node's parameters, and those that differ by stream."""
    where = at_node(spec.name)
    params = {param.name: param for param in kind.params}
    mentioned: set[str] = set()

    def converted(written: Mapping[str, Given | None]) -> dict[str, Any]:
        values = {}
        for name, given in written.items():
            mentioned.update(get_close_matches(name, params, n=1))
            if name not in params:
                problems.add(where, f'"{kind.name}" has no parameter "{name}". {_advice(name, kind)}')
            elif given is not None:
                with problems.at(f'{where}, parameter "{name}"'):
                    values[name] = given.to(params[name].type, files)
        return values

    defaults = {name: param.default for name, param in params.items() if param.default is not REQUIRED}
    values = defaults | converted(written_params(spec, config, problems))
    per_stream = {}
    for stream, written in spec.per_stream.items():
        with problems.at(where):
            per_stream[stream] = converted({name: config.given(value) for name, value in written.items()})
    for name in params:
        if name in RESERVED:
            problems.add(
                where, f'No parameter may be called "{name}", which --set keeps for itself. Rename it.'
            )
        elif name not in defaults and name not in mentioned:
            problems.add(where, f'"{kind.name}" needs the parameter "{name}". Add it to "params".')
    return values, per_stream


def _advice(name: str, kind: NodeType) -> str:
    if any(port.name == name for port in kind.inputs):
        return "That is an input: feed it with an edge, or make it keyword-only by putting it after a *."
    return suggestion(name, [param.name for param in kind.params])
