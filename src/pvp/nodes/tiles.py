"""Cuts a large image into tiles, and puts the results together again."""

from fractions import Fraction
from typing import Annotated, Any, NamedTuple

import numpy as np
from pydantic import Field

import pvp
from pvp.nodes.fitting import PositiveSize, window_of


class Tiles(NamedTuple):
    tiles: list[pvp.Image]
    grid: pvp.Json


@pvp.node
def tile(
    image: pvp.Image,
    *,
    size: PositiveSize = pvp.Size(1024, 1024),  # noqa: B008
    overlap: Annotated[int, Field(ge=0)] = 16,
) -> Tiles:
    """Cut an image into views of `size`, row by row, each with `overlap` more pixels towards its neighbours.

    `grid` says where they lie. A filter that reaches no further than `overlap` leaves no seams.
    """
    height, width = image.shape[:2]
    cores = [
        (left, top, min(left + size.width, width), min(top + size.height, height))
        for top in range(0, height, size.height)
        for left in range(0, width, size.width)
    ]
    reach = np.add(cores, [-overlap, -overlap, overlap, overlap]).clip(0, [width, height] * 2).tolist()
    grid = {"size": [width, height], "tiles": reach, "cores": cores}
    return Tiles([window_of(image, box) for box in reach], grid)


@pvp.node
def stitch(pieces: list[pvp.Image], grid: pvp.Json) -> pvp.Image:
    """Join what became of each tile, without the overlaps. They may all have been scaled by one factor."""
    _check_count(pieces, grid)
    if any(not isinstance(piece, np.ndarray) for piece in pieces):
        raise pvp.PvpError("A tile was skipped, which would leave a hole.")
    scale = Fraction(pieces[0].shape[1], grid["tiles"][0][2])

    def scaled(numbers: list[int]) -> list[int]:
        return [round(number * scale) for number in numbers]

    whole = np.empty((*scaled(grid["size"])[::-1], *pieces[0].shape[2:]), pieces[0].dtype)
    for at in reversed(range(len(pieces))):
        piece = pieces.pop()  # The list is this call's own, so each piece is freed as the whole fills.
        (x0, y0, x1, y1), (left, top, right, bottom) = scaled(grid["tiles"][at]), scaled(grid["cores"][at])
        shape = (y1 - y0, x1 - x0, *whole.shape[2:])
        if (piece.shape, piece.dtype) != (shape, whole.dtype):
            raise pvp.PvpError(
                f"Tile {at} came back as {piece.dtype} {piece.shape}, not {whole.dtype} {shape}. "
                "Every tile must keep its size, or be scaled by the same factor."
            )
        whole[top:bottom, left:right] = piece[top - y0 : bottom - y0, left - x0 : right - x0]
    return whole


@pvp.node
def stitch_boxes(pieces: list[pvp.Detections], grid: pvp.Json) -> pvp.Detections:
    """Join the detections of each tile, in the whole image's pixels. Follow it with `nms`."""
    _check_count(pieces, grid)
    return pvp.Detections.concat(
        [
            found.replace(
                xyxy=found.xyxy + box[:2] * 2,
                keypoints=None if found.keypoints is None else found.keypoints + box[:2],
            )
            for found, box in zip(pieces, grid["tiles"])
            if isinstance(found, pvp.Detections)
        ]
    )


def _check_count(pieces: list[Any], grid: pvp.Json) -> None:
    if len(pieces) != len(grid["tiles"]):
        raise pvp.PvpError(f"The grid has {len(grid['tiles'])} tiles, but {len(pieces)} came back.")
