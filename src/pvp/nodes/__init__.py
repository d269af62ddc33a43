"""The built-in nodes. They use only the API that users' nodes have."""

from collections.abc import Iterable
from importlib import import_module

from pvp.plugins.contract import Declared, NodeType
from pvp.plugins.python import describe

# Each name's module and attribute. A module is imported when a config first uses it.
_HOMES = {
    "blur": ("images", "blur"),
    "canny": ("images", "canny"),
    "resize": ("images", "resize"),
    "convert_color": ("images", "convert_color"),
    "threshold": ("images", "threshold"),
    "morphology": ("images", "morphology"),
    "contours": ("images", "contours"),
    "warp": ("images", "warp"),
    "to_image": ("images", "to_image"),
    "tile": ("tiles", "tile"),
    "stitch": ("tiles", "stitch"),
    "stitch_boxes": ("tiles", "stitch_boxes"),
    "gate": ("flow", "gate"),
    "first_of": ("flow", "first_of"),
    "infer": ("models", "Infer"),
    "classify": ("classify", "Classify"),
    "detect": ("detect", "Detect"),
    "segment": ("segment", "Segment"),
    "follow": ("follow", "Follow"),
    "filter": ("boxes", "keep"),
    "nms": ("boxes", "nms"),
    "crop": ("boxes", "crop"),
    "attach": ("boxes", "attach"),
    "concat": ("boxes", "concat"),
    "track": ("tracking", "Track"),
    "hold_boxes": ("tracking", "hold_boxes"),
    "count_line": ("counting", "CountLine"),
    "redact": ("drawing", "redact"),
    "draw": ("drawing", "draw"),
    "write_images": ("sinks", "WriteImages"),
    "write_video": ("video", "WriteVideo"),
    "write_jsonl": ("sinks", "WriteJsonl"),
}


class BuiltIn:
    def __contains__(self, name: str) -> bool:
        return name in _HOMES

    def names(self) -> Iterable[str]:
        return _HOMES.keys()

    def describe(self, name: str, declared: Declared) -> NodeType:
        module, attribute = _HOMES[name]
        return describe(name, getattr(import_module(f"pvp.nodes.{module}"), attribute), declared)


BUILT_IN = BuiltIn()
