"""Says what an image shows, or each box in it."""

from typing import Annotated, Any, NamedTuple

import numpy as np
from pydantic import Field

import pvp
from pvp.nodes.boxes import Margin, crop
from pvp.nodes.labels import Labels, check_count, names_of
from pvp.nodes.models import OneOutputModel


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
        ranked = iter(self._ranked(self.output_of([view for each in views for view in each])))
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

    def _ranked(self, outputs: list[pvp.Tensor]) -> list[list[pvp.Json]]:
        if not outputs:
            return []
        for shape in {output.shape for output in outputs}:
            if sum(side > 1 for side in shape) > 1:
                raise pvp.PvpError(f"The model gives the shape {shape}, not one score for each class.")
        scores = np.array(outputs, np.float64).reshape(len(outputs), -1)
        classes = scores.shape[1]
        check_count(self._names, classes)
        given = (classes == 1) | ((scores.min(1) >= 0) & (abs(scores.sum(1) - 1) < 1e-3))
        soften = ~given[:, None] if self._softmax is None else self._softmax
        if np.any(soften):
            odds = np.exp(scores - scores.max(1, keepdims=True))
            scores = np.where(soften, odds / odds.sum(1, keepdims=True), scores)
        best = _best(scores, self._top_k)
        name = self._names.__getitem__ if self._names else str
        return [
            [{"class": at, "label": name(at), "score": score} for at, score in zip(*row)]
            for row in zip(best.tolist(), np.take_along_axis(scores, best, 1).tolist())
        ]


def _best(scores: pvp.Tensor, count: int) -> pvp.Tensor:
    """Each row's best columns, equal ones in order. A stable sort is quick once the rest are all alike."""
    costs = -scores
    if count < costs.shape[1]:
        costs[costs > np.partition(costs, count - 1)[:, count - 1, None]] = np.inf
    return np.argsort(costs, kind="stable")[:, :count]
