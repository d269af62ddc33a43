"""Says what an image shows, or each box in it."""

import math
from typing import Annotated, Any, NamedTuple

import numpy as np
from pydantic import Field

import pvp
from pvp.nodes.boxes import Margin, crop
from pvp.nodes.labels import Labels, check_count, names_of
from pvp.nodes.models import OneOutputModel

_FEW = 32  # Classes that are quicker to pick one by one than to sort.
_SLACK = 1e-3  # In a sum of probabilities.


class Classes(NamedTuple):
    labels: list[pvp.Json]
    detections: pvp.Detections | None = None


@pvp.node(parallel=True)
class Classify(OneOutputModel):
    """Give the `top_k` likeliest classes of an image, each as {"class", "label", "score"}.

    Scores go through a softmax unless they are probabilities already; `softmax` forces either.
    Given detections, it classifies each box with a `margin` around it. `labels` then has a list for each,
    and the detections gain their best class as the columns `column` and `column`_score.
    """

    def __init__(
        self,
        *,
        top_k: Annotated[int, Field(ge=1)] = 5,
        labels: Labels | None = None,
        softmax: bool | None = None,
        margin: Margin = 0,
        column: str = "class",
        **shared: Any,
    ) -> None:
        super().__init__(**shared)
        self._top_k, self._names, self._softmax = top_k, names_of(labels), softmax
        self._margin, self._column = margin, column

    def process(self, image: pvp.Image, detections: pvp.Detections | None = None) -> Classes:
        return self.process_batch([image], [detections])[0]

    def process_batch(self, images: list[pvp.Image], boxes: list[pvp.Detections | None]) -> list[Classes]:
        views = [
            [image] if found is None else crop(image, found, margin=self._margin)
            for image, found in zip(images, boxes)
        ]
        ranked = map(self._ranked, self.output_of([view for each in views for view in each]))
        return [
            Classes(next(ranked)) if found is None else self._attached(found, [next(ranked) for _ in each])
            for found, each in zip(boxes, views)
        ]

    def _attached(self, found: pvp.Detections, ranked: list[pvp.Json]) -> Classes:
        columns = {
            self._column: np.array([best["label"] for best, *_ in ranked], str),
            f"{self._column}_score": np.array([best["score"] for best, *_ in ranked], np.float32),
        }
        return Classes(ranked, found.replace(**columns))

    def _ranked(self, output: pvp.Tensor) -> list[pvp.Json]:
        """With few kinds of NumPy call: the net has just emptied the caches, so each starts cold."""
        if output.size != max(output.shape, default=1):
            raise pvp.PvpError(f"The model gives the shape {output.shape}, not one score for each class.")
        check_count(self._names, output.size)
        scores = output.astype(np.float64).ravel()
        best = _best(scores, self._top_k)
        chances = [scores.item(at) for at in best]
        highest = chances[0]
        if not _are_chances(scores, highest) if self._softmax is None else self._softmax:
            total = float(np.exp(scores - highest).sum())
            chances = [math.exp(score - highest) / total for score in chances]
        name = self._names.__getitem__ if self._names else str
        return [{"class": at, "label": name(at), "score": score} for at, score in zip(best, chances)]


def _are_chances(scores: pvp.Tensor, highest: float) -> bool:
    if len(scores) == 1:
        return True
    return highest < 1 + _SLACK and scores.item(scores.argmin()) >= 0 and abs(scores.sum() - 1) < _SLACK


def _best(scores: pvp.Tensor, count: int) -> list[int]:
    """The places of the best scores, equal ones in order."""
    if count <= _FEW:
        best, left = [], scores.copy()
        for _ in range(count):
            best.append(at := int(left.argmax()))
            left[at] = -math.inf
        # The sort copes with too few scores above -inf, and puts NaN last.
        if len(set(best)) == count and not math.isnan(scores.item(best[0])):
            return best
    ordered: list[int] = np.argsort(-scores, kind="stable")[:count].tolist()
    return ordered
