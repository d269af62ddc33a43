"""Python functions and classes as nodes."""

import importlib
import inspect
import sys
from annotationlib import Format
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from inspect import Parameter
from pathlib import Path
from types import ModuleType
from typing import Any, overload

from pvp.errors import PvpError, suggestion
from pvp.hints import expanded
from pvp.modules import executed
from pvp.plugins import signatures
from pvp.plugins.buckets import DataBucket, Params, describe_universal
from pvp.plugins.context import Context
from pvp.plugins.contract import Declared, Instance, Mode, NodeType
from pvp.plugins.faults import explain

_MARK = "__pvp_node__"


@dataclass(frozen=True)
class _Options:
    mode: Mode
    output: str | None = None
    sink: bool = False
    shares_state: bool = False
    stateless: bool = False


@overload
def node[Target: Callable[..., Any]](target: Target, /) -> Target: ...
@overload
def node[Target: Callable[..., Any]](
    *,
    parallel: bool | None = None,
    shared: bool = False,
    stateless: bool = False,
    output: str | None = None,
    sink: bool = False,
) -> Callable[[Target], Target]: ...
def node(
    target: Any = None,
    /,
    *,
    parallel: bool | None = None,
    shared: bool = False,
    stateless: bool = False,
    output: str | None = None,
    sink: bool = False,
) -> Any:
    """Marks a function or class as a node, and leaves it callable as before.

    A function's arguments are ports and its keyword-only ones parameters. It runs on many items at
    once, unless `parallel=False`. A class takes its parameters in `__init__` and its ports in
    `process`. It has an instance for each stream, unless it is `parallel` or `shared` (one instance
    that sees every stream, a call at a time). `output` names a lone output. A `sink` writes files.
    A shared class that is `stateless` remembers nothing of its items, so a resumed run may skip some.
    """

    def mark(target: Any) -> Any:
        if inspect.isclass(target):
            mode = Mode.PARALLEL if parallel else Mode.ORDERED if shared else Mode.STATEFUL
        else:
            in_order = not parallel and (parallel is False or shared or _is_universal(target))
            mode = Mode.ORDERED if in_order else Mode.PARALLEL
        setattr(
            target,
            _MARK,
            _Options(mode, output, sink, inspect.isclass(target) and shared and not stateless, stateless),
        )
        return target

    return mark if target is None else mark(target)


class PythonLibrary:
    """The functions and classes of one module."""

    def __init__(self, module: ModuleType) -> None:
        self._module = module

    @classmethod
    def from_name(cls, name: str) -> PythonLibrary:
        try:
            return cls(importlib.import_module(name))
        except (Exception, SystemExit) as error:
            raise PvpError(f'The module "{name}" cannot be imported. {explain(error)}') from None

    @classmethod
    def from_file(cls, path: Path) -> PythonLibrary:
        """Runs the file afresh, so that loading a config again picks up edits."""
        if str(path.parent) not in sys.path:
            sys.path.append(str(path.parent))  # It may import its neighbours, as a script could.
        try:
            return cls(executed(path))
        except (Exception, SystemExit) as error:
            raise PvpError(f'"{path}" cannot be loaded. {explain(error)}') from None

    def __contains__(self, name: str) -> bool:
        member = vars(self._module).get(name)
        if not (inspect.isfunction(member) or (inspect.isclass(member) and hasattr(member, "process"))):
            return False
        return hasattr(member, _MARK) or member.__module__ == self._module.__name__

    def names(self) -> Iterable[str]:
        return [name for name in vars(self._module) if name in self and not name.startswith("_")]

    def describe(self, name: str, declared: Declared) -> NodeType:
        """Any callable will do here, though a bare `func` finds only the module's own."""
        target = getattr(self._module, name, None)
        if not callable(target):
            names = list(self.names()) or dir(self._module)
            raise PvpError(f'Its library has no function "{name}". {suggestion(name, names)}')
        if self._module.__name__.partition(".")[0] == "cv2":
            from pvp.plugins.opencv import describe_opencv

            again = partial(describe_opencv, name, target, declared)
            return replace(again(), describe_again=again)
        return describe(name, target, declared)


def describe(name: str, target: Callable[..., Any], declared: Declared) -> NodeType:
    again = partial(describe, name, target, declared)
    return replace(_describe(name, target, declared), describe_again=again)


def _describe(name: str, target: Callable[..., Any], declared: Declared) -> NodeType:
    if inspect.isclass(target):
        return _describe_class(name, target, declared)
    if not (inspect.isfunction(inspect.unwrap(target)) or inspect.ismethod(target)):
        return _describe_foreign(name, target, declared)
    options = getattr(target, _MARK, _Options(Mode.ORDERED))  # An unmarked function may hide state.
    if _is_universal(target):
        parallel = options.mode is Mode.PARALLEL if declared.parallel is None else declared.parallel
        return replace(
            describe_universal(name, target, replace(declared, parallel=parallel)), sink=options.sink
        )
    arguments = signatures.arguments_of(target)
    keywords = [argument for argument in arguments if argument.kind is Parameter.KEYWORD_ONLY]

    def open_node(params: Mapping[str, Any], context: Context) -> Instance:
        given = _with_context(params, keywords, context)
        return Instance(partial(target, **given) if given else target)

    return _node_type(name, target, target, arguments, keywords, options, declared, open_node)


def _describe_class(name: str, cls: Any, declared: Declared) -> NodeType:
    if not inspect.isfunction(getattr(cls, "process", None)):
        raise PvpError(f'The class "{name}" needs a method "process" that takes its inputs.')
    arguments = signatures.arguments_of(cls.process, method=True)
    keywords = signatures.constructor_arguments(cls)
    if any(argument.kind is Parameter.KEYWORD_ONLY for argument in arguments):
        raise PvpError(f'"{name}.process" has keyword-only arguments. Move parameters to "__init__".')

    def open_node(params: Mapping[str, Any], context: Context) -> Instance:
        instance = cls(**_with_context(params, keywords, context))

        def process_batch(calls: Sequence[tuple[Any, ...]]) -> Any:
            return instance.process_batch(*map(list, zip(*calls)))

        batches = process_batch if hasattr(instance, "process_batch") else None
        close, on_error = getattr(instance, "close", None), getattr(instance, "on_error", None)
        return Instance(instance.process, close, batches, on_error)

    options = getattr(cls, _MARK, _Options(Mode.STATEFUL))
    return _node_type(name, cls, cls.process, arguments, keywords, options, declared, open_node)


def _describe_foreign(name: str, function: Callable[..., Any], declared: Declared) -> NodeType:
    """A function with no signature to read, such as NumPy's: ports go by position, parameters by name."""
    parallel = inspect.isbuiltin(function) if declared.parallel is None else declared.parallel
    described = replace(declared, parallel=parallel)
    return described.universal(name, lambda params, _: Instance(partial(function, **params)))


def _node_type(
    name: str,
    target: Any,
    process: Any,
    arguments: Sequence[Parameter],
    keywords: Sequence[Parameter],
    options: _Options,
    declared: Declared,
    open_node: Callable[[Mapping[str, Any], Context], Instance],
) -> NodeType:
    ports = [argument for argument in arguments if argument.kind < Parameter.KEYWORD_ONLY]
    if any(port.annotation is Context for port in ports):
        raise PvpError(f'"{name}" must take its pvp.Context with its parameters, as a keyword argument.')
    returns = signatures.hints_of(process).get("return", Any)
    outputs = signatures.outputs_of(returns, options.output)
    if declared.outputs is not None and signatures.leaves_outputs_open(returns):
        outputs = declared.outputs
    if len(outputs) == 1 and (record := signatures.record_of(returns)):
        open_node = partial(_open_unpacking, open_node, record)
    inputs = tuple(map(signatures.input_of, ports))
    params = signatures.params_of(keywords)
    doc = inspect.getdoc(target) or ""
    return NodeType(
        name,
        inputs,
        outputs,
        params,
        options.mode,
        open_node,
        doc,
        options.sink,
        shares_state=options.shares_state,
        stateless=options.stateless,
    )


def _open_unpacking(open_node: Callable[..., Instance], record: type[tuple[Any]], *given: Any) -> Instance:
    """A lone output is handed on bare, even if it is returned as the one field of a NamedTuple."""
    own = open_node(*given)
    batch = own.process_batch

    def bare(value: Any) -> Any:
        return value[0] if isinstance(value, record) else value

    return replace(
        own,
        process=lambda *inputs: bare(own.process(*inputs)),
        process_batch=(lambda calls: list(map(bare, batch(calls)))) if batch else None,
    )


def _with_context(
    params: Mapping[str, Any], keywords: Sequence[Parameter], context: Context
) -> dict[str, Any]:
    return {**params, **{keyword.name: context for keyword in keywords if keyword.annotation is Context}}


def _is_universal(function: Callable[..., Any]) -> bool:
    """A decorator runs before the annotations can all be evaluated, so some may still be text."""
    arguments = list(inspect.signature(function, annotation_format=Format.FORWARDREF).parameters.values())
    if len(arguments) != 2 or any(argument.kind >= Parameter.VAR_POSITIONAL for argument in arguments):
        return False
    data, params = arguments
    if data.annotation is Parameter.empty:
        return params.name == "params" or params.annotation is Params
    with suppress(NameError):
        data = data.replace(annotation=expanded(data.annotation))
    return data.annotation is DataBucket or str(data.annotation).endswith("DataBucket")
