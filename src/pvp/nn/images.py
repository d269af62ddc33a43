"""A first layer that turns 8-bit images into what a model was trained on."""

from dataclasses import replace
from typing import Literal

import numpy as np

from pvp.nn.builder import Builder
from pvp.nn.errors import ModelError
from pvp.nn.graph import Value
from pvp.nn.layer import Layer
from pvp.nn.model import InputSpec, LayerCall, Model
from pvp.nn.ops.base import require


class Normalize(Layer):
    color: Literal["rgb", "bgr", "gray"]
    mean: list[float]
    std: list[float]
    layout: Literal["nchw", "nhwc", "chw", "hwc"]

    def lower(self, graph: Builder, images: Value) -> Value:
        channels = 1 if self.color == "gray" else 3
        require(images.shape[3] == channels, f"{self.color} images must have {channels} channels")
        require({len(self.mean), len(self.std)} <= {1, channels}, f"mean and std need 1 or {channels} values")
        pixels = (images[..., ::-1] if self.color == "rgb" else images).astype(np.float32)
        scaled = (pixels - self.mean) * np.reciprocal(self.std)
        batch = scaled.transpose(0, 3, 1, 2) if self.layout.endswith("chw") else scaled
        if self.layout.startswith("n"):
            return batch
        require(images.shape[0] == 1, "this model has no batch axis, so it takes one image at a time")
        return batch[0]


def taking_images(model: Model, parameters: dict[str, object]) -> Model:
    if len(model.inputs) != 1:
        raise ModelError(f"the model has {len(model.inputs)} inputs, so an image alone cannot feed it")
    ((name, spec),) = model.inputs.items()
    if model.format == "ncnn" or len(spec.shape or ()) == 3:
        parameters = {**parameters, "layout": str(parameters["layout"]).removeprefix("n")}
    call = LayerCall(Normalize.create("images", "Normalize", parameters, [], 1), (f"{name}:uint8",), (name,))
    inputs = {call.inputs[0]: InputSpec((None,) * 4, np.dtype(np.uint8))}
    return replace(model, inputs=inputs, layers=[call, *model.layers])
