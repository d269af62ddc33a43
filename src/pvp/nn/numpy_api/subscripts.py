"""`x[index]`: integers, slices, `None` and `...`, and on one axis a list of indices or a mask."""

from typing import TYPE_CHECKING, Any

import numpy as np

from pvp.nn import ops
from pvp.nn.ops.base import require

if TYPE_CHECKING:
    from pvp.nn.graph import Value


def subscripted(x: Value, index: Any) -> Value:
    written = index if isinstance(index, tuple) else (index,)
    ranges: list[range] = []
    shape: list[int] = []
    picks = []
    for entry in _one_for_each_axis(written, x.ndim):
        if entry is None:
            shape.append(1)
            continue
        whole = range(x.shape[len(ranges)])
        if isinstance(entry, int | np.integer):
            require(not isinstance(entry, bool), f"{entry} is not an index: for a new axis, write None")
            require(-len(whole) <= entry < len(whole), f"index {entry} is outside {len(whole)} elements")
            ranges.append(range(whole[entry], whole[entry] + 1))
            continue
        if not isinstance(entry, slice):
            picks.append((entry, len(shape)))
        ranges.append(whole[entry] if isinstance(entry, slice) else whole)
        shape.append(len(ranges[-1]))
    require(len(picks) <= 1, "only one axis at a time can be indexed by an array: reshape them into one")
    untouched = all(kept == range(size) for kept, size in zip(ranges, x.shape))
    sliced = x.graph.rearranged(ops.Slice(tuple(ranges)), x, unchanged=untouched).reshape(shape)
    if not picks:
        return sliced
    ((indices, axis),) = picks
    if isinstance(indices, list | tuple) and not indices:
        indices = np.empty(0, np.int64)
    taken = x.graph.take(sliced, indices, axis)
    if not _are_parted(written):
        return taken
    end = axis + taken.ndim - sliced.ndim + 1
    return taken.transpose([*range(axis, end), *range(axis), *range(end, taken.ndim)])


def _one_for_each_axis(written: tuple[Any, ...], rank: int) -> list[Any]:
    given = sum(entry is not None and entry is not ... for entry in written)
    require(given <= rank, f"{given} indices are too many for {rank} axes")
    gap, *others = [i for i, entry in enumerate(written) if entry is ...] or [len(written)]
    require(not others, "an index can have only one `...`")
    return [*written[:gap], *[slice(None)] * (rank - given), *written[gap + 1 :]]


def _are_parted(written: tuple[Any, ...]) -> bool:
    """NumPy puts an array's axes first if anything stands between it and an integer."""
    places = [i for i, x in enumerate(written) if not (x is None or x is ... or isinstance(x, slice))]
    return places[-1] - places[0] >= len(places)
