"""Nodes that run a network."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

import cv2
import numpy as np
from pydantic import BeforeValidator, Field, ValidatorFunctionWrapHandler, WrapValidator

import pvp
from pvp.nodes.images import PositiveSize
from pvp.paths import read_text

Fit = Literal["stretch", "letterbox", "center_crop", "none"]
_LETTERBOX_GREY = (114, 114, 114)  # What the YOLO family is trained with.


def _hub_or_file(value: Any, as_file: ValidatorFunctionWrapHandler) -> Any:
    return value if isinstance(value, str) and value.startswith("hf://") else as_file(value)


def _one_or_three(value: Any) -> Any:
    values = value if isinstance(value, list | tuple) else [value]
    if len(values) not in (1, 3):
        raise ValueError("it should be one number, or one for each of three channels")
    return values


ModelFile = Annotated[pvp.InputFile, WrapValidator(_hub_or_file)]
PerChannel = Annotated[Sequence[float], BeforeValidator(_one_or_three)]


def fitted(image: pvp.Image, size: pvp.Size, fit: Fit) -> pvp.Image:
    """The image at `size`: stretched, scaled to fit and padded, or scaled to cover and cropped."""
    height, width = image.shape[:2]
    if (width, height) == size or fit == "none":
        return image
    if fit == "stretch":
        return cv2.resize(image, size)
    scale = (min if fit == "letterbox" else max)(size.width / width, size.height / height)
    scaled = cv2.resize(image, (max(1, round(width * scale)), max(1, round(height * scale))))
    spare_y, spare_x = abs(size.height - scaled.shape[0]), abs(size.width - scaled.shape[1])
    top, left = spare_y // 2, spare_x // 2
    if fit == "center_crop":
        return scaled[top : top + size.height, left : left + size.width]
    borders = top, spare_y - top, left, spare_x - left
    return cv2.copyMakeBorder(scaled, *borders, cv2.BORDER_CONSTANT, value=_LETTERBOX_GREY)


class ImageModel:
    """The parameters and the preprocessing that all model nodes share."""

    def __init__(
        self,
        *,
        context: pvp.Context,
        model: ModelFile,
        weights: ModelFile | None = None,
        layers: Sequence[pvp.InputFile] = (),
        precision: str = "fp32",
        size: PositiveSize | None = None,
        fit: Fit = "stretch",
        color: Literal["rgb", "bgr", "gray"] | None = None,
        mean: PerChannel = (0,),
        std: PerChannel = (1,),
        layout: Literal["nchw", "nhwc"] = "nchw",
    ) -> None:
        self._threads = context.threads
        blobs = self.blobs(context)
        self.net = pvp.nn.load(
            model, weights, threads=context.budget, precision=precision, layers=layers, outputs=blobs
        )
        if len(self.net.inputs) != 1:
            raise pvp.PvpError(f"The model has the inputs {list(self.net.inputs)}, but this node feeds one.")
        shape = next(iter(self.net.inputs.values())).shape or (None,) * 4
        axes = dict(zip(reversed(layout), reversed(shape)))
        height, width = axes.get("h"), axes.get("w")
        self._size = size or (pvp.Size(width, height) if width and height else None)
        self._fit = fit
        no_batch_axis = self.net.format == "ncnn" or len(shape) == 3
        self._one_at_a_time = no_batch_axis or (self.net.format == "onnx" and shape[0] == 1)
        usual = "gray" if axes.get("c") == 1 else "rgb" if self.net.format == "onnx" else "bgr"
        self._color = color or usual
        self._image_net = None
        if len(shape) == 4 or no_batch_axis:
            if self._color == "gray" and max(len(mean), len(std)) > 1:
                raise pvp.PvpError('A gray image has one channel, so "mean" and "std" are one number each.')
            if 0 in std:
                raise pvp.PvpError('"std" divides the pixels, so it cannot be 0.')
            self._image_net = self.net.for_images(color=self._color, mean=mean, std=std, layout=layout)

    def blobs(self, context: pvp.Context) -> Sequence[str] | None:
        """The blobs to compute, or None for the model's own outputs."""
        return None

    def run(self, images: Sequence[pvp.Image]) -> list[dict[str, pvp.Tensor]]:
        """Each image's outputs, shaped as for a batch of one."""
        if self._image_net is None:
            raise pvp.PvpError("The model's input is not a batch of images. Give `infer` a tensor instead.")
        pixels = [self._pixels(image) for image in images]
        count = len(pixels)
        if count > 1 and not self._one_at_a_time and len({each.shape for each in pixels}) == 1:
            outputs = self._image_net.run(np.stack(pixels), threads=self._threads())
            if all(output.shape[:1] == (count,) for output in outputs.values()):
                return [{name: rows[at : at + 1] for name, rows in outputs.items()} for at in range(count)]
            self._one_at_a_time = True  # Its outputs mix the batch, as SSD's list of boxes does.
        return [self._image_net.run(each[None], threads=self._threads()) for each in pixels]

    def _pixels(self, image: pvp.Image) -> pvp.Image:
        if image.dtype != np.uint8 or not image.size:
            raise pvp.PvpError(f"A model needs an 8-bit image, but got {image.dtype} of shape {image.shape}.")
        image = np.atleast_3d(fitted(image, self._size, self._fit) if self._size else image)
        channels = image.shape[2]
        if self._color == "gray":
            return image if channels == 1 else cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)[..., None]
        return cv2.cvtColor(image, cv2.COLOR_GRAY2BGR) if channels == 1 else image[..., :3]


@pvp.node(parallel=True)
class Infer(ImageModel):
    """Run a model, and give its raw output.

    An 8-bit image is fitted and normalised first; any other array goes in as it is. For several outputs,
    or an inner blob, name them as ports: "output": {"prob": "tensor", "pool5": "tensor"}.
    """

    def __init__(self, *, context: pvp.Context, **shared: Any) -> None:
        super().__init__(context=context, **shared)
        self._names = self.blobs(context) or self.net.outputs
        if len(self._names) != len(context.output_names):
            ports = ", ".join(f'"{name}": "tensor"' for name in self._names)
            raise pvp.PvpError(f'The model has several outputs. Name those you want: "output": {{{ports}}}.')

    def blobs(self, context: pvp.Context) -> Sequence[str] | None:
        return None if context.output_names == ("tensor",) else context.output_names

    def process(self, image: pvp.Tensor) -> pvp.Tensor | tuple[pvp.Tensor, ...]:
        (outputs,) = self.process_batch([image])
        return outputs

    def process_batch(self, arrays: list[pvp.Tensor]) -> list[pvp.Tensor | tuple[pvp.Tensor, ...]]:
        if all(array.dtype == np.uint8 and array.ndim in (2, 3) for array in arrays):
            outputs = self.run(arrays)
        else:
            outputs = [self.net.run(array, threads=self._threads()) for array in arrays]
        picked = [tuple(blobs[name] for name in self._names) for blobs in outputs]
        return [each if len(each) > 1 else each[0] for each in picked]


@pvp.node(parallel=True, output="labels")
class Classify(ImageModel):
    """Give the `top_k` likeliest classes of an image, each as {"class", "label", "score"}.

    `labels` is a text file with one name on each line. Scores go through a softmax unless they are
    probabilities already; `softmax` forces either. `blob` chooses among several outputs.
    """

    def __init__(
        self,
        *,
        top_k: Annotated[int, Field(ge=1)] = 5,
        labels: pvp.InputFile | None = None,
        softmax: bool | None = None,
        blob: str | None = None,
        **shared: Any,
    ) -> None:
        self._blob, self._top_k, self._softmax = blob, top_k, softmax
        self._labels = _read_labels(labels) if labels else None
        super().__init__(**shared)
        if len(self.net.outputs) > 1:
            raise pvp.PvpError(f'The model has the outputs {list(self.net.outputs)}. Choose one with "blob".')

    def blobs(self, context: pvp.Context) -> Sequence[str] | None:
        return [self._blob] if self._blob else None

    def process(self, image: pvp.Image) -> list[pvp.Json]:
        return self.process_batch([image])[0]

    def process_batch(self, images: list[pvp.Image]) -> list[list[pvp.Json]]:
        return [self._best(outputs[self.net.outputs[0]]) for outputs in self.run(images)]

    def _best(self, output: pvp.Tensor) -> list[pvp.Json]:
        if output.squeeze().ndim > 1:
            raise pvp.PvpError(f"The model gives the shape {output.shape}, not one score for each class.")
        scores = output.ravel().astype(np.float64)
        if self._labels and len(self._labels) != len(scores):
            raise pvp.PvpError(f'The model has {len(scores)} classes, but "labels" has {len(self._labels)}.')
        is_probability = len(scores) == 1 or (scores.min() >= 0 and abs(scores.sum() - 1) < 1e-3)
        if not is_probability if self._softmax is None else self._softmax:
            scores = np.exp(scores - scores.max())
            scores /= scores.sum()
        best = np.argsort(-scores, kind="stable")[: self._top_k].tolist()
        names = self._labels
        return [
            {"class": at, "label": names[at] if names else str(at), "score": float(scores[at])} for at in best
        ]


def _read_labels(path: Path) -> list[str]:
    names = [line.strip() for line in read_text(path).splitlines() if line.strip()]
    if not names:
        raise pvp.PvpError(f'"{path}" has no labels. Put one name on each line.')
    return names
