"""Operations on images."""

from itertools import accumulate, pairwise
from typing import Annotated, Literal

import cv2
import numpy as np
from pydantic import Field

import pvp
from pvp.nodes.fitting import Fit, PositiveSize, place

Interpolation = Literal["nearest", "linear", "cubic", "area", "lanczos"]
Space = Literal["bgr", "rgb", "bgra", "gray", "hsv", "hls", "lab", "ycrcb", "yuv"]
Point = tuple[float, float]

_BAND = 64  # Rows whose gradients stay in the cache.
_INTERPOLATIONS = {
    "nearest": cv2.INTER_NEAREST_EXACT,
    "linear": cv2.INTER_LINEAR,
    "cubic": cv2.INTER_CUBIC,
    "area": cv2.INTER_AREA,
    "lanczos": cv2.INTER_LANCZOS4,
}


@pvp.node
def blur(image: pvp.Image, *, ksize: PositiveSize = pvp.Size(3, 3)) -> pvp.Image:  # noqa: B008
    """Average each pixel with its neighbours in a box of `ksize`."""
    return cv2.blur(image, ksize)


@pvp.node
def canny(
    image: pvp.Image,
    *,
    threshold1: float = 100,
    threshold2: float = 200,
    aperture: Literal[3, 5, 7] = 3,
    l2_gradient: bool = False,
) -> pvp.Image:
    """Find edges, as a grey image of 0 and 255.

    A gradient above the larger threshold starts an edge, and one above the smaller continues it.
    """
    if image.dtype != "uint8":
        raise pvp.PvpError(f"canny needs an 8-bit image, but got {image.dtype}.")
    if channels_of(image) > 1 and aperture == 3 and not l2_gradient and cv2.getNumThreads() == 1:
        dx, dy = np.empty((2, *image.shape[:2]), np.int16)
        for top in range(0, len(image), _BAND):
            above, rows = min(top, 1), slice(top, top + _BAND)
            band = _steepest_gradient(image[top - above : rows.stop + 1])
            dx[rows], dy[rows] = (part[above : above + _BAND] for part in band)
        return np.asarray(cv2.Canny(dx, dy, threshold1, threshold2))
    return cv2.Canny(image, threshold1, threshold2, apertureSize=aperture, L2gradient=l2_gradient)


def _steepest_gradient(image: pvp.Image) -> tuple[pvp.Tensor, pvp.Tensor]:
    """Each pixel's dx and dy in its steepest channel. Canny makes the same choice, without vectors."""
    gradients = (cv2.spatialGradient(plane, borderType=cv2.BORDER_REPLICATE) for plane in cv2.split(image))
    dx, dy = next(gradients)
    steepest = np.abs(dx) + np.abs(dy)
    for across, down in gradients:
        slope = np.abs(across) + np.abs(down)
        steeper = (slope > steepest).view(np.uint8)
        cv2.copyTo(across, steeper, dx)
        cv2.copyTo(down, steeper, dy)
        np.maximum(steepest, slope, out=steepest)
    return dx, dy


@pvp.node
def resize(
    image: pvp.Image,
    *,
    size: PositiveSize | None = None,
    scale: Annotated[float, Field(gt=0)] | None = None,
    fit: Fit = "stretch",
    interpolation: Interpolation = "linear",
) -> pvp.Image:
    """Bring an image to `size`, or multiply its sides by `scale`. Padding is black."""
    if (size is None) == (scale is None):
        raise pvp.PvpError('resize needs one of "size" and "scale".')
    if scale:
        size = pvp.Size(*(max(1, round(side * scale)) for side in image.shape[1::-1]))
    return place(image, size, fit).apply(image, 0, _INTERPOLATIONS[interpolation])


@pvp.node
def convert_color(image: pvp.Image, *, to: Space, start: Space | None = None) -> pvp.Image:
    """Convert an image `to` another colour space. It starts as gray, bgr or bgra unless `start` is given."""
    space = start or {1: "gray", 4: "bgra"}.get(channels_of(image), "bgr")
    if space == to:
        return image
    for old, new in ((space, "bgr"), ("bgr", to)):
        if old != new:
            image = cv2.cvtColor(image, getattr(cv2, f"COLOR_{old}2{new}".upper().replace("YCRCB", "YCrCb")))
    return image


def channels_of(image: pvp.Image) -> int:
    return int(image.shape[2]) if image.ndim == 3 else 1


def _gray(image: pvp.Image) -> pvp.Image:
    return convert_color(image, to="gray").reshape(image.shape[:2])


@pvp.node
def threshold(
    image: pvp.Image, *, level: float | Literal["otsu"] = "otsu", invert: bool = False
) -> pvp.Image:
    """Make a mask that is 255 where the image is brighter than `level`, and 0 elsewhere."""
    gray = _gray(image)
    if level == "otsu":
        if gray.dtype not in (np.uint8, np.uint16):
            raise pvp.PvpError(f'Otsu\'s method needs 8 or 16 bits, but got {gray.dtype}. Set "level".')
        level, _ = cv2.threshold(gray, 0, 1, cv2.THRESH_OTSU)
    if gray.dtype == np.uint8:
        return cv2.threshold(gray, level, 255, cv2.THRESH_BINARY_INV if invert else cv2.THRESH_BINARY)[1]
    return (gray <= level if invert else gray > level) * np.uint8(255)


@pvp.node
def morphology(
    image: pvp.Image,
    *,
    operation: Literal["erode", "dilate", "open", "close", "gradient", "tophat", "blackhat"],
    ksize: PositiveSize = pvp.Size(3, 3),  # noqa: B008
    shape: Literal["rect", "ellipse", "cross"] = "rect",
    iterations: Annotated[int, Field(ge=1)] = 1,
) -> pvp.Image:
    """Erode, dilate, or combine the two, with an element of `shape` and `ksize`."""
    element = cv2.getStructuringElement(getattr(cv2, f"MORPH_{shape.upper()}"), ksize)
    return cv2.morphologyEx(image, getattr(cv2, f"MORPH_{operation.upper()}"), element, iterations=iterations)


@pvp.node
def contours(image: pvp.Image, *, min_area: float = 0) -> pvp.Detections:
    """Find the regions of a mask that are not 0, largest first, with the columns `area` and `contour`.

    The area is that of the outer contour, which runs through the centres of the edge's pixels.
    """
    gray = _gray(image)
    marked = gray if gray.dtype == np.uint8 else (gray != 0).view(np.uint8)
    outlines, _ = cv2.findContours(marked, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    areas = np.array([cv2.contourArea(outline) for outline in outlines])
    order = np.argsort(-areas, kind="stable")[: np.count_nonzero(areas >= min_area)]
    kept = [outlines[at] for at in order.tolist()]
    points = np.concatenate([np.empty((0, 1, 2), np.int32), *kept])[:, 0]
    cuts, listed = list(accumulate(map(len, kept), initial=0)), points.tolist()
    low, high = (bound.reduceat(points, cuts[:-1]) for bound in (np.minimum, np.maximum))
    return pvp.Detections(
        np.hstack([low, high + 1]),
        area=areas[order],
        contour=np.fromiter((listed[start:stop] for start, stop in pairwise(cuts)), object),
    )


@pvp.node
def warp(
    image: pvp.Image,
    transform: pvp.Tensor | None = None,
    *,
    matrix: list[tuple[float, float, float]] | None = None,
    corners: tuple[Point, Point, Point, Point] | None = None,
    size: PositiveSize | None = None,
    interpolation: Literal["nearest", "linear", "cubic", "lanczos"] = "linear",
) -> pvp.Image:
    """Apply a 2×3 or 3×3 `matrix`, or straighten the shape that has these four `corners`.

    Corners go clockwise from the top left. The input `transform` is a matrix that changes with each item.
    """
    given = [each for each in (transform, matrix, corners) if each is not None]
    if len(given) != 1:
        raise pvp.PvpError('warp needs one of "matrix", "corners" and an edge to "transform".')
    width, height = size or image.shape[1::-1]
    numbers: pvp.Tensor = np.array(given[0], np.float64)
    if corners:
        frame = [(0, 0), (width - 1, 0), (width - 1, height - 1), (0, height - 1)]
        numbers = cv2.getPerspectiveTransform(numbers.astype(np.float32), np.array(frame, np.float32))
    if numbers.shape not in ((2, 3), (3, 3)):
        raise pvp.PvpError(f"warp needs a 2×3 or 3×3 matrix, but got the shape {numbers.shape}.")
    flags = cv2.INTER_NEAREST if interpolation == "nearest" else _INTERPOLATIONS[interpolation]
    apply = cv2.warpAffine if len(numbers) == 2 else cv2.warpPerspective
    return apply(image, numbers, (width, height), flags=flags)


@pvp.node
def to_image(
    tensor: pvp.Tensor,
    *,
    range: tuple[float, float] | None = None,
    color: Literal["rgb", "bgr"] = "bgr",
    layout: Literal["chw", "hwc"] | None = None,
) -> pvp.Image:
    """Make an 8-bit image of a tensor, taking `range` to 0 and 255. The default is its own range.

    `color` is the order of the tensor's channels. They are its last axis if that has 1, 3 or 4 of them.
    """
    array = tensor[0] if tensor.ndim == 4 and len(tensor) == 1 else tensor
    if array.ndim == 3 and (layout == "chw" if layout else array.shape[2] not in (1, 3, 4)):
        array = array.transpose(1, 2, 0)
    if array.ndim not in (2, 3) or channels_of(array) not in (1, 3, 4) or not array.size:
        raise pvp.PvpError(f"The shape {tensor.shape} is not one image of 1, 3 or 4 channels.")
    low, high = map(float, range or _finite_range(array))
    values = np.subtract(array, low, dtype=np.promote_types(array.dtype, np.float32))  # In its own layout.
    values *= 255 / ((high - low) or 1)
    np.fmax(values, 0, out=values).clip(0, 255, out=values).round(out=values)  # fmax makes NaN black.
    image: pvp.Image = values.astype(np.uint8)
    if channels_of(image) == 1:
        return np.ascontiguousarray(image.reshape(image.shape[:2]))
    if color == "bgr" and image.flags.c_contiguous:
        return image
    order = [2, 1, 0, 3] if color == "rgb" else [0, 1, 2, 3]
    return cv2.merge([image[..., at] for at in order[: channels_of(image)]])


def _finite_range(array: pvp.Tensor) -> tuple[float, float]:
    if np.isfinite(ends := (array.min(), array.max())).all():
        return ends
    finite = array[np.isfinite(array)]
    return (finite.min(), finite.max()) if finite.size else (0, 1)
