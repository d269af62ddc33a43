"""Finds things with a detector."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

import pvp
from pvp.nn.ops.detection import overlap_of
from pvp.nodes.boxes import Fraction, nms, survivors
from pvp.nodes.decoders import FAMILIES, Candidates, Mismatch
from pvp.nodes.fitting import Fit, Placement, place
from pvp.nodes.labels import Labels, check_count, names_of
from pvp.nodes.models import Color, ImageModel, Outputs, PerChannel


@pvp.node(parallel=True)
class Detect(ImageModel):
    """Find things, best first, with boxes in the image's own pixels.

    `decoder` names the model's family, which sets the defaults of `fit`, `color`, `mean`, `std`, `threshold`
    and `overlap`. Of boxes that overlap by more than that the best is kept: for each class, unless
    `per_label` is false. With `labels`, a box's label is a name and not a number. `blob` names the one
    output to decode, if the model has others.
    """

    def __init__(
        self,
        *,
        decoder: Literal["ssd", "yolov5", "yolov8", "yolox", "yunet", "ultraface"],
        threshold: Fraction | None = None,
        overlap: Fraction | None = None,
        per_label: bool = True,
        top_k: Annotated[int, Field(ge=1)] | None = None,
        labels: Labels | None = None,
        blob: str | None = None,
        fit: Fit | None = None,
        color: Color | None = None,
        mean: PerChannel | None = None,
        std: PerChannel | None = None,
        **shared: Any,
    ) -> None:
        family, self._blob = FAMILIES[decoder], blob
        mean, std = mean or [family.mean], std or [family.std]
        super().__init__(fit=fit or family.fit, color=color or family.color, mean=mean, std=std, **shared)
        self.size, self.padding = self.size or family.size, family.padding
        self._decoder, self._family, self._names = decoder, family, names_of(labels)
        self._threshold = family.threshold if threshold is None else threshold
        self._overlap = family.overlap if overlap is None else overlap
        self._per_label, self._top_k = per_label, top_k

    def blobs(self, context: pvp.Context) -> Sequence[str] | None:
        return [self._blob] if self._blob else None

    def placement(self, image: pvp.Image) -> Placement:
        placement = super().placement(image)
        if placement.canvas == self.stated_size:
            return placement
        width, height = (side + -side % self._family.multiple for side in placement.canvas)
        return placement._replace(canvas=(width, height))

    def process(self, image: pvp.Image) -> pvp.Detections:
        return self.process_batch([image])[0]

    def process_batch(self, images: list[pvp.Image]) -> list[pvp.Detections]:
        found = map(self._found, self.run(images), map(self.placement, images))
        return [each[: self._top_k] for each in map(self._with_close_ups, found, images)]

    def _with_close_ups(self, found: pvp.Detections, image: pvp.Image) -> pvp.Detections:
        """A model that sees the image unscaled finds only parts of what is too large. So look from afar."""
        largest, (height, width) = self._family.largest, image.shape[:2]
        if self.size or not largest or min(height, width) <= largest:
            return found
        shrunk = place(image, pvp.Size(width // 4, height // 4), "stretch")
        afar = self.process(shrunk.apply(image, 0))
        xyxy = shrunk.to_source(afar.xyxy.reshape(-1, 2, 2)).reshape(-1, 4)
        points = None if afar.keypoints is None else shrunk.to_source(afar.keypoints)
        large = afar.replace(xyxy=xyxy, keypoints=points)[4 * afar.sizes.max(1) > largest]
        if not large:
            return found
        parts = overlap_of(large.xyxy.T[..., None], found.xyxy.T[:, None], "smaller").max(0) > 0.5
        return nms(pvp.Detections.concat([large, found[~parts]]), overlap=self._overlap)

    def _found(self, outputs: Outputs, placement: Placement) -> pvp.Detections:
        xyxy, score, label, classes, keypoints = self._decoded(outputs, placement)
        kept = survivors(xyxy, score, label if self._per_label else None, self._overlap)
        corners = placement.to_source(xyxy[kept].reshape(-1, 2, 2)).clip(0, placement.source)
        visible = np.flatnonzero((corners[:, 1] > corners[:, 0]).all(1))  # Not wholly in the padding.
        kept = kept[visible]
        return pvp.Detections(
            corners[visible].reshape(-1, 4),
            score=score[kept],
            label=self._named(label[kept], classes),
            keypoints=None if keypoints is None else placement.to_source(keypoints[kept]),
        )

    def _decoded(self, outputs: Outputs, placement: Placement) -> Candidates:
        try:
            found = self._family.decode(outputs, placement.canvas, self._threshold)
            if found.score.max(initial=0) > 1.01:
                raise Mismatch("scores from 0 to 1")
        except Mismatch as wanted:
            shapes = ", ".join(f"{name} {list(output.shape)}" for name, output in outputs.items())
            raise pvp.PvpError(
                f'The decoder "{self._decoder}" needs {wanted}, but the model gives {shapes}. '
                'Choose another "decoder", or use `infer` and a node of your own.'
            ) from None
        return found

    def _named(self, labels: pvp.Tensor, classes: int | None) -> pvp.Tensor:
        if not self._names:
            return labels
        check_count(self._names, classes or max(labels.max(initial=0) + 1, len(self._names)))
        return np.array([self._names[label] for label in labels.tolist()], str)
