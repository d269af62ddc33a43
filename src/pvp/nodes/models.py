"""What the nodes that run a network share, and the plainest of them."""

from collections.abc import Sequence
from functools import cached_property
from typing import Annotated, Any, Literal

import cv2
import numpy as np
from pydantic import BeforeValidator, ValidatorFunctionWrapHandler, WrapValidator

import pvp
from pvp.nodes.fitting import LETTERBOX_GREY, Fit, Placement, PositiveSize, place

Color = Literal["rgb", "bgr", "gray"]
Outputs = dict[str, pvp.Tensor]
_LARGEST_BATCH = 64


def _hub_or_file(value: Any, as_file: ValidatorFunctionWrapHandler) -> Any:
    return value if isinstance(value, str) and value.startswith("hf://") else as_file(value)


def _listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _one_or_three(value: Any) -> Any:
    values = _listed(value)
    if len(values) not in (1, 3):
        raise ValueError("it should be one number, or one for each of three channels")
    return values


ModelFile = Annotated[pvp.InputFile, WrapValidator(_hub_or_file)]
PerChannel = Annotated[Sequence[float], BeforeValidator(_one_or_three)]


class ImageModel:
    """The parameters and the preprocessing that all model nodes share."""

    padding = LETTERBOX_GREY

    def __init__(
        self,
        *,
        context: pvp.Context,
        model: ModelFile,
        weights: ModelFile | None = None,
        layers: Annotated[Sequence[pvp.InputFile], BeforeValidator(_listed)] = (),
        precision: str = "fp32",
        size: PositiveSize | None = None,
        fit: Fit = "stretch",
        color: Color | None = None,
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
        self.stated_size = pvp.Size(width, height) if width and height else None
        self.size = size or self.stated_size
        self.fit, self.layout = fit, layout
        no_batch_axis = self.net.format == "ncnn" or len(shape) == 3
        self._one_at_a_time = no_batch_axis or (self.net.format == "onnx" and shape[0] == 1)
        trained_in = self.net.model.converted_from or self.net.format
        usual = "gray" if axes.get("c") == 1 else "rgb" if trained_in == "onnx" else "bgr"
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

    def placement(self, image: pvp.Image) -> Placement:
        """Where the image lies in the model's input."""
        return place(image, self.size, self.fit)

    def run(self, images: Sequence[pvp.Image]) -> list[Outputs]:
        """Each image's outputs, shaped as for a batch of one."""
        pixels = [self._pixels(image) for image in images]
        alike = len({each.shape for each in pixels}) == 1
        outputs: list[Outputs] = []
        while left := len(pixels) - len(outputs):
            # Each batch size needs a plan of its own, so only powers of two are used.
            count = min(1 << left.bit_length() - 1, _LARGEST_BATCH) if alike else 1
            batch = pixels[len(outputs) : len(outputs) + count]
            try:
                outputs += self._run_batch(batch)
            except pvp.nn.InputError as error:
                height, width, channels = batch[0].shape
                raise pvp.nn.InputError(
                    f"The model cannot take an image of {width}×{height} with {channels} channels. "
                    f'Check "size", "color" and "layout". It failed at {error}'
                ) from None
        return outputs

    def input_for(self, image: pvp.Image) -> pvp.Tensor:
        """What the model's own first layer is given for this image."""
        return self._normalizer.run(self._pixels(image)[None])[self._normalizer.outputs[0]]

    @cached_property
    def _normalizer(self) -> pvp.nn.Net:
        if self._image_net is None:
            raise pvp.PvpError("The model's input is not a batch of images.")
        return pvp.nn.Net(self._image_net.model, self.net.backend, threads=1, outputs=list(self.net.inputs))

    def _run_batch(self, pixels: Sequence[pvp.Image]) -> list[Outputs]:
        if self._image_net is None:
            raise pvp.PvpError("The model's input is not a batch of images. Give `infer` a tensor instead.")
        count = len(pixels)
        if count > 1 and not self._one_at_a_time:
            outputs = self._image_net.run(np.array(pixels), threads=self._threads())
            if all(output.shape[:1] == (count,) for output in outputs.values()):
                return [{name: rows[at : at + 1] for name, rows in outputs.items()} for at in range(count)]
            self._one_at_a_time = True  # Its outputs mix the batch, as SSD's list of boxes does.
        return [self._image_net.run(each[None], threads=self._threads()) for each in pixels]

    def _pixels(self, image: pvp.Image) -> pvp.Image:
        if image.dtype != np.uint8 or not image.size:
            raise pvp.PvpError(f"A model needs an 8-bit image, but got {image.dtype} of shape {image.shape}.")
        image = self.placement(image).apply(image, self.padding)
        image = image if image.ndim == 3 else image[..., None]
        channels = image.shape[2]
        if self._color == "gray":
            return image if channels == 1 else cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)[..., None]
        return cv2.cvtColor(image, cv2.COLOR_GRAY2BGR) if channels == 1 else image[..., :3]


class OneOutputModel(ImageModel):
    """A model of which one output is wanted. `blob` chooses it among several."""

    def __init__(self, *, blob: str | None = None, **shared: Any) -> None:
        self._blob = blob
        super().__init__(**shared)
        if len(self.net.outputs) > 1:
            raise pvp.PvpError(f'The model has the outputs {list(self.net.outputs)}. Choose one with "blob".')

    def blobs(self, context: pvp.Context) -> Sequence[str] | None:
        return [self._blob] if self._blob else None

    def output_of(self, images: Sequence[pvp.Image]) -> list[pvp.Tensor]:
        return [outputs[self.net.outputs[0]] for outputs in self.run(images)]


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
            outputs = list(map(self._run_tensor, arrays))
        picked = [tuple(blobs[name] for name in self._names) for blobs in outputs]
        return [each if len(each) > 1 else each[0] for each in picked]

    def _run_tensor(self, array: pvp.Tensor) -> Outputs:
        try:
            return self.net.run(array, threads=self._threads())
        except pvp.nn.InputError as error:
            raise pvp.nn.InputError(
                f"{error}. Only 8-bit images are fitted and normalised: {array.dtype} goes in as it is."
            ) from None
