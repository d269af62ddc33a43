"""Where layer classes come from, and the report for a model that needs some that there are not."""

import importlib
import keyword
import os
import re
from collections.abc import Iterable, Mapping
from importlib.metadata import entry_points
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from pvp.modules import executed
from pvp.nn.blame import users_traceback
from pvp.nn.errors import LayerError, ModelError
from pvp.nn.layer import Layer, LayerTable, layers_in
from pvp.paths import as_path

ENTRY_POINTS = "pvp.layers"
_LIBRARY_SUFFIXES = (".so", ".dylib", ".dll")

LayerSource = str | os.PathLike[str] | ModuleType | type[Layer]


class Use(NamedTuple):
    """A layer as a model has it. ncnn's parameters are keyed by number."""

    type: str
    name: str
    parameters: Mapping[Any, Any]
    input_count: int
    output_count: int


class UnsupportedLayers(ModelError):
    """`types` are the layer types that the model needs and nothing provides."""

    format = ""
    types: tuple[str, ...] = ()


def table_of(*modules: ModuleType) -> dict[tuple[str, str], type[Layer]]:
    return {key: cls for module in modules for key, cls in layers_in(vars(module)).items()}


def users_layers(sources: LayerSource | Iterable[LayerSource]) -> LayerTable:
    """The layers in Python files, modules, classes and native libraries. Two for one type is an error."""
    listed = [sources] if isinstance(sources, str | os.PathLike | ModuleType | type) else sources
    table: dict[tuple[str, str], type[Layer]] = {}
    origins: dict[tuple[str, str], object] = {}
    for source in dict.fromkeys(listed):
        for key, cls in _layers_of(source).items():
            if table.setdefault(key, cls) is not cls:
                raise ModelError(f'both {origins[key]} and {source} define the {key[0]} layer "{key[1]}"')
            origins[key] = source
    return table


def installed_layers() -> LayerTable:
    """The layers that installed packages offer, as entry points that name a module or a class."""
    sources = []
    for entry in entry_points(group=ENTRY_POINTS):
        try:
            sources.append(entry.load())
        except Exception as error:
            problem = f'the installed layers "{entry.name}" ({entry.value}) failed to load'
            raise LayerError(f"{problem}:\n{users_traceback(error)}") from error
    return users_layers(sources)


def _layers_of(source: LayerSource) -> LayerTable:
    if isinstance(source, type):
        found = layers_in({"": source})
    elif not isinstance(source, ModuleType) and Path(source).suffix in _LIBRARY_SUFFIXES:
        from pvp.nn.native_layers import native_layers

        found = layers_in({cls.__name__: cls for cls in native_layers(as_path(source))})
    else:
        found = table_of(source if isinstance(source, ModuleType) else _imported(os.fspath(source)))
    if not found:
        raise ModelError(f'{source} defines no layer: mark a pvp.nn.Layer with @pvp.nn.layer("Type")')
    return found


def _imported(name: str) -> ModuleType:
    path = as_path(name)
    is_module = path.suffix != ".py" and all(part.isidentifier() for part in name.split("."))
    if path.suffix in (".c", ".cc", ".cpp", ".cxx"):
        raise ModelError(f"layers: {path} must be compiled first: pvp build {path} -o lib{path.stem}.so")
    if not is_module and not (path.suffix == ".py" and path.is_file()):
        raise ModelError(f"layers: there is no Python file {path}")
    try:
        return importlib.import_module(name) if is_module else executed(path.resolve())
    except Exception as error:
        raise LayerError(f"layers: {name} failed to load:\n{users_traceback(error)}") from error


def require_supported(format: str, path: Path, table: LayerTable, uses: Iterable[Use]) -> None:
    missing: dict[str, list[Use]] = {}
    for use in uses:
        if (format, use.type) not in table:
            missing.setdefault(use.type, []).append(use)
    if not missing:
        return
    lines = [f"{path} needs {len(missing)} layer type{'s' * (len(missing) > 1)} that pvp does not have:"]
    for type, found in missing.items():
        others = f" and {len(found) - 1} more" if len(found) > 1 else ""
        lines.append(f'  {type}: layer "{found[0].name}"{others}')
    lines += [
        'Fill in this file, and pass it as layers=["my_layers.py"] or --layers my_layers.py:\n',
        "from typing import Annotated\n\nimport pvp.nn" if format == "ncnn" else "import pvp.nn",
        *(_skeleton(format, found) for found in missing.values()),
    ]
    error = UnsupportedLayers("\n".join(lines))
    error.format, error.types = format, tuple(missing)
    raise error


def _skeleton(format: str, uses: list[Use]) -> str:
    first = uses[0]
    count = max(use.input_count for use in uses)
    inputs = ["x"] if count == 1 else [f"x{i}" for i in range(count)]
    if count > 8 or any(use.input_count != count for use in uses):
        inputs = ["*inputs"]
    examples: dict[Any, list[Any]] = {}
    for use in uses:
        for key, value in use.parameters.items():
            examples.setdefault(key, []).append(value)
    fields = [f"    {_field(key, values, len(values) == len(uses))}" for key, values in examples.items()]
    result = "a value" if first.output_count == 1 else f"{first.output_count} values"
    marks = "" if format == "caffe" else f', format="{format}"'
    return "\n".join(
        [
            f'\n\n@pvp.nn.layer("{repr(first.type)[1:-1]}"{marks})',
            f"class {_identifier(first.type.rpartition('.')[2])}(pvp.nn.Layer):",
            *fields,
            *[""] * bool(fields),
            "    def init(self, weights):",
            "        self.weights = weights",
            "",
            f"    def lower({', '.join(['self', 'graph', *inputs])}):",
            f"        ...  # Return {result}. Or, in NumPy, write forward and output_shapes instead.",
        ]
    )


def _field(key: str | int, examples: list[Any], always_given: bool) -> str:
    kinds = {type(each).__name__ for example in examples for each in _members(example)}
    kind = "float" if kinds == {"int", "float"} else kinds.pop() if len(kinds) == 1 else "object"
    kind = kind if kind in ("int", "float", "bool", "str", "dict") else "object"
    if any(isinstance(example, list | tuple) for example in examples):
        kind = f"list[{kind}]"
    kind, default = (kind, "") if always_given else (f"{kind} | None", " = None")
    if isinstance(key, int):
        return f"p{key}: Annotated[{kind}, pvp.nn.Id({key})]{default}"
    return f"{_identifier(key)}: {kind}{default}"


def _members(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _identifier(name: str) -> str:
    word = re.sub(r"\W|^(?=\d)|^$", "_", name)
    return f"{word}_" if keyword.iskeyword(word) else word
