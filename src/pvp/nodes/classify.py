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
        check_count(self._names, scores.shape[1])
        name = self._names.__getitem__ if self._names else str
        best = _best(scores, self._top_k)
        chances = self._chances(scores)[np.arange(len(best))[:, None], best]
        return [
            [{"class": at, "label": name(at), "score": score} for at, score in zip(*row)]
            for row in zip(best.tolist(), chances.tolist())
        ]

    def _chances(self, scores: pvp.Tensor) -> pvp.Tensor:
        soften = [self._softmax]
        if self._softmax is None and scores.shape[1] > 1:
            rows = zip(scores.min(1).tolist(), scores.sum(1).tolist())
            soften = [not (least >= 0 and abs(total - 1) < 1e-3) for least, total in rows]
        if not any(soften):
            return scores
        odds: pvp.Tensor = np.exp(scores - scores.max(1, keepdims=True))
        odds /= odds.sum(1, keepdims=True)
        return odds if all(soften) else np.where(np.array(soften)[:, None], odds, scores)


def _best(scores: pvp.Tensor, count: int) -> pvp.Tensor:
    """Each row's best columns, equal ones in order. A stable sort is quick once the rest are all alike."""
    costs = -scores
    if count < costs.shape[1]:
        costs[costs > np.partition(costs, count - 1)[:, count - 1, None]] = np.inf
    return costs.argsort(kind="stable")[:, :count]
