"""Nodes that paint on a copy of an image."""

import colorsys
import zlib
from collections.abc import Sequence
from itertools import pairwise
from typing import Annotated, Any, Literal

import cv2
import numpy as np
from pydantic import Field

import pvp
from pvp.nodes.boxes import Margin, Names, column, grown, whole_pixels
from pvp.nodes.counting import Line
from pvp.nodes.images import convert_color, to_image

Bgr = tuple[int, ...]
_FONT = cv2.FONT_HERSHEY_SIMPLEX
_WHITE, _BLACK = (255, 255, 255), (0, 0, 0)
# Steps of the golden ratio keep neighbouring numbers far apart in hue.
_PALETTE = [
    tuple(round(255 * part) for part in colorsys.hsv_to_rgb(0.33 + 0.618034 * at, 0.7, 1)[::-1])
    for at in range(256)
]


@pvp.node
def redact(
    image: pvp.Image,
    detections: pvp.Detections,
    *,
    method: Literal["blur", "pixelate", "fill"] = "blur",
    margin: Margin = 0.15,
    cells: Annotated[int, Field(ge=1)] = 4,
) -> pvp.Image:
    """Hide each box, with `margin` times its size on each side.

    `blur` and `pixelate` keep only `cells`×`cells` averages of it, however large it is. `fill` is black.
    """
    if not len(detections):
        return image
    hidden = image.copy()
    for left, top, right, bottom in whole_pixels(grown(detections.xyxy, margin)).clip(0).tolist():
        patch = hidden[top:bottom, left:right]
        if method == "fill" or not patch.size:
            patch[:] = 0
            continue
        size = patch.shape[1::-1]
        grid = [max(1, min(cells, side // 4)) for side in size]  # A small box must lose detail too.
        averages = _averages(patch, *grid)
        spread = cv2.INTER_LINEAR if method == "blur" else cv2.INTER_NEAREST
        patch[:] = cv2.resize(averages, size, interpolation=spread).reshape(patch.shape)
    return hidden


def _averages(patch: pvp.Image, columns: int, rows: int) -> pvp.Image:
    """INTER_AREA is slow unless the sides divide evenly, so a tall patch is first averaged in bands."""
    if patch.dtype == np.uint8 and len(patch) > 16 * rows:
        edges = pairwise(len(patch) * at // rows for at in range(rows + 1))
        patch = np.concatenate([cv2.reduce(patch[top:bottom], 0, cv2.REDUCE_AVG) for top, bottom in edges])
    return cv2.resize(patch, (columns, rows), interpolation=cv2.INTER_AREA)


@pvp.node
def draw(
    image: pvp.Image,
    detections: pvp.Detections | None = None,
    mask: pvp.Image | None = None,
    caption: pvp.Json | None = None,
    labels: list[pvp.Json] | None = None,
    *,
    text: Names | None = None,
    line: Line | None = None,
    thickness: Annotated[int, Field(ge=1, le=100)] | None = None,
) -> pvp.Image:
    """Draw boxes and keypoints, a mask of classes, a `line` and a caption, on an 8-bit colour copy.

    `text` lists the columns to write over each box. The default is its track, label or class, and score.
    Without detections or a caption, it writes the labels from `classify`.
    """
    if image.dtype != np.uint8:
        image = to_image(image, layout="hwc")
    canvas = convert_color(image, to="bgr").copy()
    pen = thickness or max(1, round(sum(canvas.shape[:2]) / 550))
    if mask is not None:
        _tint(canvas, mask)
    if line:
        x1, y1, x2, y2 = map(round, line)
        cv2.line(canvas, (x1, y1), (x2, y2), (0, 255, 255), pen, cv2.LINE_AA)
    if detections:
        _draw_boxes(canvas, detections, text, pen)
    if caption is None and detections is None and labels:
        caption = labels
    if caption is not None:
        _write(canvas, _shown(caption), 0, 0, _WHITE, pen)
    return canvas


def _tint(canvas: pvp.Image, mask: pvp.Image) -> None:
    if mask.shape != canvas.shape[:2]:
        raise pvp.PvpError(f"The mask has the shape {mask.shape}, but the image has {canvas.shape[:2]}.")
    colors = cv2.applyColorMap(mask.astype(np.uint8), np.array(_PALETTE, np.uint8)[:, None])
    cv2.copyTo(cv2.addWeighted(canvas, 0.5, colors, 0.5, 0), (mask != 0).view(np.uint8), canvas)


def _draw_boxes(canvas: pvp.Image, found: pvp.Detections, text: Sequence[str] | None, pen: int) -> None:
    if text is None:
        named = ("class", "class_score") if "class" in found.columns else ("label", "score")
        text = [name for name in ("track_id", *named) if name in found.columns]
    keys = next((found[name] for name in ("track_id", "class", "label") if name in found.columns), None)
    colors = [_PALETTE[0]] * len(found) if keys is None else list(map(_color_of, keys.tolist()))
    boxes = whole_pixels(found.xyxy).tolist()
    for (left, top, right, bottom), color in zip(boxes, colors):
        cv2.rectangle(canvas, (left, top), (right - 1, bottom - 1), color, pen)
    if found.keypoints is not None:
        for points, color in zip(found.keypoints, colors):
            for x, y, *_ in points[np.isfinite(points).all(1)].tolist():
                cv2.circle(canvas, (round(x), round(y)), pen + 1, color, cv2.FILLED, cv2.LINE_AA)
    words = [
        [f"#{cell}" if name == "track_id" else _shown(cell) for cell in column(found, name).tolist()]
        for name in text
    ]
    for (left, top, *_), color, row in reversed(list(zip(boxes, colors, zip(*words)))):  # The best on top.
        _write(canvas, " ".join(row), left, top, color, pen)


def _color_of(key: Any) -> Bgr:
    return _PALETTE[(key if isinstance(key, int) else zlib.crc32(str(key).encode())) % len(_PALETTE)]


def _shown(value: Any) -> str:
    if isinstance(value, dict) and value.keys() == {"class", "label", "score"}:
        return f"{value['label']} {value['score']:.2f}"
    if isinstance(value, dict):
        return "  ".join(f"{name}: {_shown(part)}" for name, part in value.items())
    if isinstance(value, list):
        return ", ".join(map(_shown, value))
    return f"{value:.2f}" if isinstance(value, float) else str(value)


def _write(canvas: pvp.Image, words: str, left: int, bottom: int, color: Bgr, pen: int) -> None:
    """Black words on a coloured tag, which is moved to lie within the image."""
    scale, weight = 0.25 + 0.15 * pen, max(1, pen // 2)
    (width, height), below = cv2.getTextSize(words, _FONT, scale, weight)
    left = max(0, min(left, canvas.shape[1] - width - 4))
    bottom = max(bottom, height + below + 2)
    cv2.rectangle(canvas, (left, bottom - height - below - 2), (left + width + 3, bottom), color, cv2.FILLED)
    cv2.putText(canvas, words, (left + 2, bottom - below), _FONT, scale, _BLACK, weight, cv2.LINE_AA)
