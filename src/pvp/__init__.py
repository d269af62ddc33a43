"""Computer-vision pipelines described by a config file.

Names are imported on first use, so that `import pvp` costs nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pvp import nn
    from pvp.detections import Detections
    from pvp.errors import PvpError
    from pvp.pipeline.loading import Pipeline, load
    from pvp.pipeline.problems import ConfigError
    from pvp.pipeline.run import Run, RunError
    from pvp.plugins.buckets import DataBucket, Params
    from pvp.plugins.context import Context
    from pvp.plugins.python import node
    from pvp.quantizing import quantize
    from pvp.results import ItemError, Result
    from pvp.values import SKIP, Image, InputFile, Item, Json, Rect, Size, Skip, Tensor

__all__ = [
    "SKIP", "ConfigError", "Context", "DataBucket", "Detections", "Image", "InputFile", "Item", "ItemError",
    "Json", "Params", "Pipeline", "PvpError", "Rect", "Result", "Run", "RunError", "Size", "Skip", "Tensor",
    "load", "nn", "node", "quantize",
]  # fmt: skip

_HOMES = {
    "detections": ("Detections",),
    "errors": ("PvpError",),
    "pipeline.loading": ("Pipeline", "load"),
    "pipeline.problems": ("ConfigError",),
    "pipeline.run": ("Run", "RunError"),
    "plugins.buckets": ("DataBucket", "Params"),
    "plugins.context": ("Context",),
    "plugins.python": ("node",),
    "quantizing": ("quantize",),
    "results": ("ItemError", "Result"),
    "values": ("SKIP", "Image", "InputFile", "Item", "Json", "Rect", "Size", "Skip", "Tensor"),
}


def __getattr__(name: str) -> Any:
    if name == "nn":
        return import_module("pvp.nn")
    if name == "__version__":
        return import_module("importlib.metadata").version("pvp-vision")
    for module, names in _HOMES.items():
        if name in names:
            globals()[name] = getattr(import_module(f"pvp.{module}"), name)
            return globals()[name]
    raise AttributeError(f"module 'pvp' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
