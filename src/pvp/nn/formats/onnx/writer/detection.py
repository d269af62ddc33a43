"""SSD's choice of detections in standard operators.

Candidates stay in one table, by image, class and rank within the class. Those that drop out get a score of
minus infinity, so no size depends on the data until the rows are picked at the very end.
"""

import numpy as np

from pvp.nn.errors import ModelError
from pvp.nn.formats.onnx.writer.exporter import Exporter, Rules
from pvp.nn.formats.onnx.writer.probing import SizeBound, Step
from pvp.nn.formats.onnx.writer.sizes import is_fixed
from pvp.nn.ops.detection import SelectDetections

_OUT = np.float32(-np.inf)


def _select(out: Exporter, step: Step) -> None:
    op: SelectDetections = step.fixed_op
    if op.eta != 1:
        raise ModelError(f'layer "{step.layer}" cannot be written as ONNX, whose suppression has no `eta`')
    if not is_fixed(step.inputs[1].sizes(2)):
        raise SizeBound
    boxes, scores = _candidates(out, step)
    per_class = out.size(scores, 2)
    scores = _suppressed(out, op, boxes, scores, per_class)
    count = _at_most(out, out.size(scores, 1), op.keep_top_k)
    _, places = out.nodes("TopK", 2, scores, count)
    if op.rows == "caffe":
        places, _ = out.nodes("TopK", 2, places, count, largest=0)
    scores = out.node("GatherElements", scores, places, axis=1)
    boxes = out.node("Reshape", boxes, [0, -1, 4])
    boxes = out.node("GatherND", boxes, out.node("Unsqueeze", places, [2]), batch_dims=1)
    images = out.node("Range", 0, out.node("Squeeze", out.size(scores, 0)), 1)
    images = out.cast(out.node("Unsqueeze", images, [1]), np.float32)
    labels = out.cast(out.node("Div", places, per_class), np.float32)
    columns = [out.node("Expand", images, out.node("Shape", scores)), labels, scores]
    rows = out.node(
        "Concat", *(out.node("Unsqueeze", x, [2]) for x in columns[op.rows == "ncnn" :]), boxes, axis=2
    )
    found = out.node("Reshape", out.node("Greater", scores, _OUT), [-1])
    if op.rows == "ncnn":
        return out.write(step, "Compress", out.node("Reshape", rows, [-1, 6]), found, axis=0)
    blanks = out.node("Pad", images, [0, 0, 0, 6], np.float32(-1))
    nothing = out.node("Equal", out.node("ReduceMax", scores, keepdims=0), _OUT)
    wanted = out.node("Concat", found, out.node("Expand", nothing, out.size(scores, 0)), axis=0)
    rows = out.node("Concat", out.node("Reshape", rows, [-1, 7]), blanks, axis=0)
    return out.write(step, "Unsqueeze", out.node("Compress", rows, wanted, axis=0), [0, 1])


def _at_most(out: Exporter, count: str, limit: int | None) -> str:
    return count if limit is None else out.node("Min", count, [limit])


def _candidates(out: Exporter, step: Step) -> tuple[str, str]:
    """Each class's best: boxes (images, classes, ranks, 4) and scores (images, classes, ranks)."""
    (given_boxes, given_scores), op = step.inputs, step.op
    classes = given_scores.first.shape[2]
    scores = out.node("Where", np.arange(classes) == op.background, _OUT, given_scores)
    scores = out.node("Transpose", scores, perm=[0, 2, 1])
    scores, priors = out.nodes("TopK", 2, scores, _at_most(out, out.size(scores, 2), op.top_k))
    boxes = out.node("Transpose", given_boxes, perm=[0, 2, 1, 3])
    boxes = out.node("Expand", boxes, [1, classes, 1, 1])
    return out.node("GatherND", boxes, out.node("Unsqueeze", priors, [3]), batch_dims=2), scores


def _suppressed(out: Exporter, op: SelectDetections, boxes: str, scores: str, per_class: str) -> str:
    """The scores as (images, candidates), with the suppressed ones out."""
    by_image = out.node("Reshape", scores, [0, -1])
    rivals = out.size(by_image, 1) if op.across_classes else per_class
    boxes = out.node("Reshape", boxes, out.node("Concat", [-1], rivals, [4], axis=0))
    low, high = out.nodes("Split", 2, boxes, axis=2, num_outputs=2)
    boxes = out.node("Concat", low, out.node("Max", low, high), axis=2)  # ONNX would flip an inverted box.
    grouped = out.node("Reshape", scores, out.node("Concat", [-1, 1], rivals, axis=0))
    settings = np.array([op.overlap], np.float32), np.array([op.threshold], np.float32)
    kept = out.node("NonMaxSuppression", boxes, grouped, rivals, *settings)
    group, rank = (out.node("Gather", kept, [column], axis=1) for column in (0, 2))
    places = out.node("Reshape", out.node("Add", out.node("Mul", group, rivals), rank), [-1])
    flat = out.node("Reshape", scores, [-1])
    survivors = out.node(
        "ScatterElements", out.node("Min", flat, _OUT), places, out.node("Gather", flat, places)
    )
    return out.node("Reshape", survivors, out.node("Shape", by_image))


RULES: Rules = {SelectDetections: _select}
