"""Values as the page shows them: a caption, and a picture or some text."""

import math
import reprlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np

from pvp.datatypes import IMAGE, TENSOR, DataType
from pvp.detections import Detections
from pvp.nodes.drawing import draw
from pvp.nodes.images import convert_color, to_image
from pvp.values import Image, Tensor

MOST_TILES = 64
LARGEST_SIDE = 16384  # Browsers decode nothing much larger.
_MOST_LABELS, _MOST_LINES, _LARGEST_CELL = 12, 40, 256
_NOT_FINITE = (255, 0, 255, 255)
_BRIEF = reprlib.Repr(maxstring=200, maxother=200, maxlist=12, maxtuple=12, maxdict=12)


@dataclass(frozen=True)
class Picture:
    width: int
    height: int
    paint: Callable[[int, int], Image]
    """Gives 8-bit pixels of that width and height."""
    probe: Callable[[int, int], str]
    """The numbers behind the pixel at x and y."""

    def png(self, longest: int) -> bytes:
        scale = min(1, min(longest, LARGEST_SIDE) / max(self.width, self.height))
        pixels = self.paint(max(1, round(self.width * scale)), max(1, round(self.height * scale)))
        return cv2.imencode(".png", pixels)[1].tobytes()


@dataclass(frozen=True)
class Shown:
    caption: str
    picture: Picture | None = None
    text: str = ""
    range: str = ""
    """Of the numbers that a picture's colours stand for."""


def show(value: Any, kind: DataType, backdrop: Image | None = None) -> Shown:
    """`backdrop` is the image that detections were found in."""
    if isinstance(value, Detections):
        picture = _boxes(value, backdrop) if backdrop is not None else None
        return Shown(_count(len(value), "detection"), picture, _table(value[:_MOST_LINES].rows(), len(value)))
    if is_image(value, kind):
        size = f"{value.shape[1]}×{value.shape[0]}{' grey' * (value.ndim == 2)}"
        if value.dtype == np.uint8:
            return Shown(size, _image(value))
        return Shown(f"{size} {value.dtype}", _image(value), range=_range(value))
    if _is_numbers(value):
        if value.size <= 8:
            return Shown(_shape(value), text=np.array2string(value, precision=4))
        return Shown(_shape(value), _tiles(value), range=_range(value))
    if isinstance(value, list) and value:
        if all(is_image(each, kind.element or kind) for each in value):
            return Shown(_count(len(value), "image"), _sheet(value[:MOST_TILES]))
        if all(_is_numbers(each) and each.shape == value[0].shape for each in value):
            stacked = np.stack(value if value[0].size < 4096 else value[:MOST_TILES])
            return Shown(f"{len(value)} of {_shape(value[0])}", _tiles(stacked), range=_range(stacked))
        if all(isinstance(each, dict) and each.keys() == value[0].keys() for each in value):
            return Shown(f"list of {len(value)}", text=_table(value[:_MOST_LINES], len(value)))
    if isinstance(value, list):
        return Shown(f"list of {len(value)}", text=_lines(value[:_MOST_LINES], len(value)))
    if isinstance(value, dict):
        rows = [{key: value[key]} for key in list(value)[:_MOST_LINES]]
        return Shown(str(kind), text=_lines(rows, len(value)))
    return Shown(str(kind), text=_brief(value))


def is_image(value: Any, kind: DataType) -> bool:
    if kind == TENSOR or not _is_numbers(value):
        return False
    fits = value.ndim == 2 or (value.ndim == 3 and value.shape[2] in (1, 3, 4))
    return bool(fits and (kind == IMAGE or value.dtype == np.uint8))


def _is_numbers(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind in "biuf" and value.size > 0


def _image(image: Image) -> Picture:
    def probe(x: int, y: int) -> str:
        cells = np.ravel(image[y, x]).tolist()
        names = "BGRA" if len(cells) > 1 else [""]
        return f"x {x}  y {y}   " + "  ".join(f"{name} {_brief(cell)}" for name, cell in zip(names, cells))

    return Picture(image.shape[1], image.shape[0], lambda *size: _scaled(_bytes(image), *size), probe)


def _bytes(image: Image) -> Image:
    return image if image.dtype == np.uint8 else to_image(image, layout="hwc")


def _scaled(image: Image, width: int, height: int) -> Image:
    shrinks = width < image.shape[1] or height < image.shape[0]
    return cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA if shrinks else cv2.INTER_NEAREST)


def _boxes(found: Detections, backdrop: Image) -> Picture:
    plain = _image(backdrop)
    found = found[np.flatnonzero(np.isfinite(found.xyxy).all(1))]

    def paint(width: int, height: int) -> Image:
        scale = width / plain.width  # They are drawn after scaling, so that lines stay sharp.
        points = None if found.keypoints is None else found.keypoints * scale
        scaled, few = found.replace(xyxy=found.xyxy * scale, keypoints=points), len(found) <= _MOST_LABELS
        pen = max(1, round(min(width + height, 4000) / (500 if few else 700)))
        return draw(plain.paint(width, height), scaled, text=None if few else [], thickness=pen)

    return Picture(plain.width, plain.height, paint, plain.probe)


def _grid(count: int, width: int, height: int) -> tuple[int, int]:
    """Columns and rows that make a sheet a little wider than high."""
    columns = min(count, max(1, round(math.sqrt(1.5 * count * height / width))))
    return columns, -(-count // columns)


def _mosaic(
    count: int, width: int, height: int, cell: Callable[[int], Image], probe: Callable[..., str]
) -> Picture:
    """`cell(number)` is a BGR image of at most this size, and `probe(number, x, y)` tells of its pixels."""
    columns, rows = _grid(count, width, height)
    gap = 1 + max(width, height) // 48
    size = columns * (width + gap) - gap, rows * (height + gap) - gap

    def paint(*wanted: int) -> Image:
        sheet = np.zeros((size[1], size[0], 4), np.uint8)
        for number in range(count):
            pixels = convert_color(cell(number), to="bgra")
            top, left = number // columns * (height + gap), number % columns * (width + gap)
            sheet[top : top + len(pixels), left : left + pixels.shape[1]] = pixels
        return _scaled(sheet, *wanted)

    def locate(x: int, y: int) -> str:
        (column, x), (row, y) = divmod(x, width + gap), divmod(y, height + gap)
        number = row * columns + column
        return probe(number, x, y) if x < width and y < height and number < count else ""

    return Picture(*size, paint, locate)


def _sheet(images: Sequence[Image]) -> Picture:
    pictures = list(map(_image, images))
    scales = [min(1, _LARGEST_CELL / max(each.width, each.height)) for each in pictures]
    sizes = [(math.ceil(each.width * k), math.ceil(each.height * k)) for each, k in zip(pictures, scales)]

    def probe(number: int, x: int, y: int) -> str:
        picture, x, y = pictures[number], int(x / scales[number]), int(y / scales[number])
        return f"[{number}]  {picture.probe(x, y)}" if x < picture.width and y < picture.height else ""

    width, height = map(max, zip(*sizes))
    return _mosaic(len(images), width, height, lambda at: pictures[at].paint(*sizes[at]), probe)


def _tiles(tensor: Tensor) -> Picture:
    """Its last two axes are a tile, all on one scale of colours. A vector is folded into rows."""
    squeezed = np.atleast_1d(tensor.squeeze())
    if squeezed.ndim == 1:
        width = _grid(tensor.size, 1, 1)[0]
        height = -(-tensor.size // width)
    else:
        height, width = squeezed.shape[-2:]
        if squeezed.ndim == 2 and height > 8 * width:  # A long table is cut into columns.
            height = math.ceil(math.sqrt(height * (width + 1) / 1.5))
    channels_last = squeezed.ndim == 3 and width <= 4 < min(squeezed.shape[:2])
    count = -(-tensor.size // (width * height))
    if channels_last:
        height, width, count = squeezed.shape
    flat = tensor.reshape(-1)
    low, high = _limits(tensor)

    def place(number: int, pixel: Any) -> Any:
        return pixel * count + number if channels_last else number * width * height + pixel

    def cell(number: int) -> Image:
        places = place(number, np.arange(width * height)).reshape(height, width)
        values = flat.take(places, mode="clip").astype(np.float64)
        colours = cv2.applyColorMap(to_image(values, range=(low, high)), cv2.COLORMAP_VIRIDIS)
        pixels = cv2.cvtColor(colours, cv2.COLOR_BGR2BGRA)
        pixels[~np.isfinite(values)] = _NOT_FINITE
        pixels[places >= flat.size] = 0
        return pixels

    def probe(number: int, x: int, y: int) -> str:
        if (at := place(number, y * width + x)) >= flat.size:
            return ""
        return f"{list(map(int, np.unravel_index(at, tensor.shape)))}  {_brief(flat[at].item())}"

    return _mosaic(min(count, MOST_TILES), width, height, cell, probe)


def _limits(array: Tensor) -> tuple[float, float]:
    finite = array[np.isfinite(array)] if array.dtype.kind == "f" else array
    return (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)


def _range(array: Tensor) -> str:
    low, high = (f"{limit:.3g}" if abs(limit) < 100 else f"{limit:.6g}" for limit in _limits(array))
    return f"{low} to {high}" + ", and NaN or infinity" * (not np.isfinite(array).all())


def _shape(array: Tensor) -> str:
    return "×".join(map(str, array.shape)) or "scalar"


def _table(rows: Sequence[dict[Any, Any]], total: int) -> str:
    columns = [[str(key), *(_brief(row[key]) for row in rows)] for key in (rows[0] if rows else ())]
    padded = [[cell.ljust(width) for cell in cells] for cells in columns for width in [max(map(len, cells))]]
    return _lines(["  ".join(cells).rstrip() for cells in zip(*padded)], total + bool(rows))


def _count(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def _lines(rows: Sequence[Any], total: int) -> str:
    return "\n".join([*map(_brief, rows), *[f"… and {total - len(rows)} more"] * (total > len(rows))])


def _brief(value: Any, depth: int = 3) -> str:
    if isinstance(value, float):
        return f"{value:.4g}" if abs(value) < 1000 else f"{value:.0f}"
    if isinstance(value, str):
        return value[:2000]
    if isinstance(value, dict) and depth:
        return "  ".join(f"{key}: {_brief(value[key], depth - 1)}" for key in list(value)[:12])
    if isinstance(value, list | tuple) and depth:
        return f"[{', '.join(_brief(part, depth - 1) for part in value[:8])}{', …' * (len(value) > 8)}]"
    return _BRIEF.repr(value)
