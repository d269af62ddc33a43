"""Brings an image to a size, and remembers where its pixels went."""

from typing import Annotated, Literal, NamedTuple

import cv2
from pydantic import AfterValidator

import pvp

Fit = Literal["stretch", "letterbox", "pad", "center_crop", "none"]
LETTERBOX_GREY = 114  # What the YOLO family is trained with.


def _positive(size: pvp.Size) -> pvp.Size:
    if min(size) < 1:
        raise ValueError("both sides should be at least 1")
    return size


PositiveSize = Annotated[pvp.Size, AfterValidator(_positive)]


class Placement(NamedTuple):
    """An image of the size `source`, brought to `scaled`, with its corner at `offset` on a `canvas`."""

    source: tuple[int, int]
    scaled: tuple[int, int]
    canvas: tuple[int, int]
    offset: tuple[int, int] = (0, 0)

    def apply(self, image: pvp.Image, padding: int, interpolation: int = cv2.INTER_LINEAR) -> pvp.Image:
        if self.scaled != self.source:
            image = cv2.resize(image, self.scaled, interpolation=interpolation)
        if self.scaled == self.canvas:
            return image
        (left, top), (width, height) = self.offset, self.canvas
        return window_of(image, (-left, -top, width - left, height - top), padding)

    def to_source(self, points: pvp.Tensor) -> pvp.Tensor:
        """Points of the canvas, with x and y on the last axis, in the source's pixels."""
        moved: pvp.Tensor = (points - self.offset) * self.source / self.scaled
        return moved


def place(image: pvp.Image, size: pvp.Size | None, fit: Fit) -> Placement:
    """Stretched; scaled to fit, in the centre (letterbox) or top left (pad); or scaled to cover."""
    height, width = image.shape[:2]
    source = width, height
    if size is None or fit == "none":
        return Placement(source, source, source)
    if fit == "stretch":
        return Placement(source, size, size)
    scale = (max if fit == "center_crop" else min)(size.width / width, size.height / height)
    scaled = max(1, round(width * scale)), max(1, round(height * scale))
    centred = int((size.width - scaled[0]) / 2), int((size.height - scaled[1]) / 2)
    return Placement(source, scaled, size, (0, 0) if fit == "pad" else centred)


def window_of(image: pvp.Image, box: tuple[int, int, int, int], padding: int = 0) -> pvp.Image:
    """The pixels of an xyxy box: a view if it lies within the image, and otherwise a padded copy."""
    left, top, right, bottom = box
    inside = image[max(top, 0) : max(bottom, 0), max(left, 0) : max(right, 0)]
    height, width = bottom - top, right - left
    if inside.shape[:2] == (height, width):
        return inside
    if not inside.size:
        return window_of(image[:1, :1] * 0 + padding, (0, 0, width, height), padding)
    above, before = max(-top, 0), max(-left, 0)
    borders = above, height - above - inside.shape[0], before, width - before - inside.shape[1]
    return cv2.copyMakeBorder(inside, *borders, cv2.BORDER_CONSTANT, value=(padding,) * 4)
