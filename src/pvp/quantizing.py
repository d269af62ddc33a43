"""`pvp.quantize`: the engine's quantiser, fed with pictures as the model nodes would feed the model."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import ValidationError, validate_call

import pvp.nn
from pvp.datatypes import IMAGE
from pvp.errors import PvpError
from pvp.nn.formats.files import Location
from pvp.nn.loading import Layers
from pvp.nn.quantization.api import Quantization
from pvp.nodes.fitting import Fit
from pvp.nodes.models import Color, ImageModel, PerChannel
from pvp.nodes.sources import file_tracks
from pvp.plugins.context import Context
from pvp.values import Image, Size, Tensor
from pvp.video.addresses import Reading

PICTURES_USED = 400

Images = Location | Sequence[Location] | Sequence[Image]


def quantize(
    model: Location,
    weights: Location | None = None,
    *,
    images: Images,
    to: Location,
    size: int | Sequence[int] | None = None,
    fit: str = "stretch",
    color: str | None = None,
    mean: float | Sequence[float] = 0,
    std: float | Sequence[float] = 1,
    layout: str = "nchw",
    count: int = PICTURES_USED,
    max_error: float | None = None,
    keep: Sequence[str] = (),
    layers: Layers = (),
    outputs: Sequence[str] | None = None,
    threads: int | None = None,
) -> Quantization:
    """Write the model as int8 ONNX, calibrated on a folder, glob or list file of pictures, or on BGR arrays.

    `size` to `layout` are the model nodes' parameters. Up to `count` pictures are used, evenly spread.
    The rest is as for `pvp.nn.quantize`.
    """
    given: dict[str, Any] = {"size": size, "fit": fit, "color": color, "layout": layout}
    try:
        preparing = _checked(mean=np.ravel(mean).tolist(), std=np.ravel(std).tolist(), **given)
    except ValidationError as error:
        problems = {problem["loc"][0]: problem["msg"] for problem in error.errors()}
        raise PvpError("\n".join(f"{name}: {message}" for name, message in problems.items())) from None
    loaders = _loaders(images)
    if min(count, len(loaders)) < 2:
        raise PvpError("It takes at least two pictures, one to calibrate and one to check. 100 are better.")
    chosen = np.linspace(0, len(loaders) - 1, min(count, len(loaders))).round().astype(int)
    feeder = _Feeder(outputs, model=model, weights=weights, layers=layers, **preparing)
    samples = _Samples([loaders[index] for index in chosen], feeder)
    options: dict[str, Any] = {"layers": layers, "outputs": outputs, "threads": threads, "keep": keep}
    return pvp.nn.quantize(model, weights, samples=samples, to=to, max_error=max_error, **options)


@validate_call
def _checked(
    *,
    size: int | tuple[int, int] | None,
    fit: Fit,
    color: Color | None,
    mean: PerChannel,
    std: PerChannel,
    layout: Literal["nchw", "nhwc"],
) -> dict[str, Any]:
    sides = Size(size, size) if isinstance(size, int) else size and Size(*size)
    if sides and min(sides) < 1:
        raise PvpError("size: Both sides should be at least 1.")
    return {"size": sides, "fit": fit, "color": color, "mean": mean, "std": std, "layout": layout}


def _loaders(images: Images) -> list[Callable[[], Image]]:
    if not isinstance(images, str | os.PathLike) and all(isinstance(x, np.ndarray) for x in images):
        return [partial(np.asarray, image) for image in images]
    tracks = [track for track in file_tracks(images, Path(), IMAGE, Reading()) if not track.is_video]
    if not tracks:
        raise PvpError("It takes still pictures to calibrate. Save some frames with the write_images node.")
    return [partial(track.load, entry) for track in tracks for entry in track.entries]


class _Feeder(ImageModel):
    def __init__(self, outputs: Sequence[str] | None, **parameters: Any) -> None:
        self._outputs = outputs
        super().__init__(context=Context(), **parameters)

    def blobs(self, context: Context) -> Sequence[str] | None:
        return self._outputs


class _Samples(Sequence[Tensor]):
    def __init__(self, loaders: list[Callable[[], Image]], feeder: ImageModel) -> None:
        self._loaders, self._feeder, self._fitting = loaders, feeder, set[tuple[int, ...]]()

    def __len__(self) -> int:
        return len(self._loaders)

    def __getitem__(self, index: Any) -> Any:
        try:
            sample = self._feeder.input_for(self._loaders[index]())
        except OSError as error:
            raise PvpError(f'"{error.filename}" cannot be read: {error.strerror}.') from None
        if sample.shape not in self._fitting:
            try:
                self._feeder.net.stage(dict.fromkeys(self._feeder.net.inputs, sample.shape))
            except pvp.nn.InputError as error:
                raise PvpError(
                    f"A picture does not fit the model. Check its size and layout: {error}"
                ) from None
            self._fitting.add(sample.shape)
        return sample
