"""The config as a JSON Schema, for editors. It is made from the models that check a config."""

from typing import Any

from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema, models_json_schema

from pvp.conversion import annotation_of
from pvp.datatypes import TYPE_NAMES, DataType
from pvp.nodes import BUILT_IN
from pvp.pipeline.schema import EdgeSpec, FunctionSpec, JoinSpec, SourceSpec, TopSpec
from pvp.plugins.contract import Declared, NodeType

Schema = dict[str, Any]
_TEXT: Schema = {"type": "string"}
_NULL: Schema = {"type": "null"}
_MEANINGS = {
    "name": "What edges, results and --set call it.",
    "func": "A function's name, or its library and name. A library may be another config.",
    "params": "Parameters by name. At the top level, a subgraph's defaults, used as $name.",
    "data": "What a source reads, or a function's input ports.",
    "output": "A function's output ports.",
    "source": "What to read, or where an edge starts.",
    "receiver": "Where the edge ends: node, or node.port.",
    "edges": 'Each is "a -> b -> c", or an object with "source" and "receiver".',
    "per_stream": "Parameters for single streams.",
    "for_each": "The inputs whose lists it maps over.",
    "parallel": "Whether it may work on several items at once.",
    "batch": "The most items, or list elements, for one call.",
    "isolate": "Run it in processes of its own, so that a crash fails one item.",
    "timeout": "Seconds after which a call, or a silent source, is given up.",
    "previous": "Give the stream's latest earlier value.",
    "initial": "What a previous edge gives until there is an earlier value.",
    "window": "Give a list of the neighbouring items' values, as in [-3, 3].",
    "max_in_flight": "The most items of a stream to hold at once.",
    "inputs": "A subgraph's input ports.",
    "outputs": 'The results, as {"name": "node.port"}.',
}


class _Lenient(GenerateJsonSchema):
    """What JSON cannot hold, such as a function or SKIP, is left unconstrained."""

    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012

    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> Schema:
        return {}

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def config_schema() -> Schema:
    models = (TopSpec, SourceSpec, FunctionSpec, JoinSpec, EdgeSpec)
    _, made = models_json_schema([(model, "validation") for model in models], schema_generator=_Lenient)
    specs = {name: spec for name, spec in made["$defs"].items() if name.endswith("Spec")}  # No aliases.
    keys = {name: spec["properties"] for name, spec in specs.items()}

    # The short forms, which schema.py widens before its models see them.
    kind = {"anyOf": [{"enum": [*TYPE_NAMES, "video"]}, {"type": "string", "pattern": r"^list\[.+\]$"}]}
    by_name = {"type": "object", "additionalProperties": _any_of(kind, {"type": "object"})}
    ports = _any_of(_one_or_more(_ref("PortSpec")), by_name, _NULL)
    edge = _any_of({"type": "string", "pattern": "->"}, _ref("EdgeSpec"))
    node = _any_of(_ref("FunctionSpec"), _ref("SourceSpec"), _ref("JoinSpec"))
    keys["TopSpec"] |= {"nodes": _list(node), "edges": _any_of(_one_or_more(edge), _NULL), "inputs": ports}
    keys["EdgeSpec"] |= {"source": _one_or_more(_TEXT), "receiver": _one_or_more(_TEXT), "initial": {}}
    keys["SourceSpec"]["data"] = _one_or_more(_ref("DataSpec"))
    keys["DataSpec"] |= {"type": kind, "source": {}}
    keys["PortSpec"]["type"] = keys["ParamSpec"]["type"] = kind
    keys["FuncSpec"]["name"] = _TEXT
    built_in = {name: BUILT_IN.describe(name, Declared()) for name in BUILT_IN.names()}
    names = [{"const": name, "description": each.doc} for name, each in built_in.items()]
    keys["FunctionSpec"] |= {
        "func": _any_of(*names, _TEXT, _ref("FuncSpec")),
        "data": ports,
        "output": ports,
        "params": _any_of({"type": "object"}, _list(_ref("ParamSpec")), _NULL),
        "for_each": _one_or_more(_TEXT),
    }
    specs["FunctionSpec"]["allOf"] = [_hints(name, each) for name, each in built_in.items()]
    specs["JoinSpec"]["anyOf"] = [{"required": ["type"]}, {"required": ["number_of_source"]}]
    for spec in specs.values():
        spec.pop("description", None)  # Those of the models are for pvp's own developers.
        spec |= {"title": spec["title"].removesuffix("Spec"), "additionalProperties": False}
        for key in spec["properties"].keys() & _MEANINGS.keys():
            spec["properties"][key] = {**spec["properties"][key], "description": _MEANINGS[key]}
    top = specs.pop("TopSpec") | {"title": "pvp config", "required": ["nodes"]}
    return {"$schema": _Lenient.schema_dialect, **top, "$defs": specs}


def _hints(name: str, kind: NodeType) -> Schema:
    """A built-in's parameters, to complete but not to enforce: a library may have a function of its name."""
    params: dict[str, Schema] = {}
    for param in kind.params:
        annotation = annotation_of(param.type) if isinstance(param.type, DataType) else param.type
        typed = TypeAdapter(annotation).json_schema(schema_generator=_Lenient)
        choices = [word for member in typed.get("anyOf", [typed]) for word in member.get("enum", [])]
        params[param.name] = {"examples": choices} if choices else {}
        if isinstance(param.default, int | float | str | tuple):
            params[param.name]["default"] = param.default
    return {
        "if": {"properties": {"func": {"const": name}}, "required": ["func"]},
        "then": {"properties": {"params": {"properties": params}}},
    }


def _ref(name: str) -> Schema:
    return {"$ref": f"#/$defs/{name}"}


def _any_of(*members: Schema) -> Schema:
    return {"anyOf": list(members)}


def _list(member: Schema) -> Schema:
    return {"type": "array", "items": member}


def _one_or_more(member: Schema) -> Schema:
    return _any_of(member, _list(member))
