"""The types of ports and parameters: their names in a config, and which of them fit together."""

from dataclasses import dataclass

from pvp.errors import PvpError, suggestion


@dataclass(frozen=True)
class DataType:
    name: str
    element: DataType | None = None  # Only for "list".

    def __str__(self) -> str:
        return f"list[{self.element}]" if self.element else self.name

    def accepts(self, given: DataType) -> bool:
        """Whether a port of this type can be fed by one of the given type."""
        if ANY in (self, given):
            return True
        if self.element and given.element:
            return self.element.accepts(given.element)
        if self == JSON and given.element:
            return self.accepts(given.element)
        if self.element and given == JSON:
            return self.element.accepts(given)
        return self == given or given in _WIDENS_FROM.get(self, ())


INT = DataType("int")
FLOAT = DataType("float")
BOOL = DataType("bool")
STRING = DataType("string")
SIZE = DataType("size")  # pvp.Size
RECT = DataType("rect")  # pvp.Rect
IMAGE = DataType("image")
TENSOR = DataType("tensor")
ARRAY = DataType("array")  # A bare np.ndarray annotation: an image or a tensor.
DETECTIONS = DataType("detections")  # pvp.Detections
JSON = DataType("json")
ANY = DataType("any")  # Any Python object.

_WIDENS_FROM = {
    FLOAT: (INT,),
    IMAGE: (ARRAY,),
    TENSOR: (IMAGE, ARRAY),
    ARRAY: (IMAGE, TENSOR),
    JSON: (INT, FLOAT, BOOL, STRING, SIZE, RECT),
}
_NAMED = {
    kind.name: kind for kind in (INT, FLOAT, BOOL, STRING, SIZE, RECT, IMAGE, TENSOR, DETECTIONS, JSON, ANY)
} | {"opencv_Mat": IMAGE, "open_Mat": IMAGE, "opencv_Size": SIZE, "opencv_Rect": RECT}
_NAMED["list"] = DataType("list", ANY)
TYPE_NAMES = tuple(_NAMED)


def list_of(element: DataType) -> DataType:
    return DataType("list", element)


def parse_type(name: str) -> DataType:
    """The type that a config calls `name`, such as "int" or "list[image]"."""
    if name.startswith("list[") and name.endswith("]"):
        return list_of(parse_type(name[5:-1].strip()))
    if name not in _NAMED:
        raise PvpError(f'There is no type "{name}". {suggestion(name, [*_NAMED, "list[image]"])}')
    return _NAMED[name]
