"""`pvp model quantize`."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from pvp.cli import model_options as options
from pvp.cli.common import reserve_stdout
from pvp.errors import PvpError


def _option(metavar: str, help: str, *names: str, **limits: Any) -> Any:
    return typer.Option(*names, metavar=metavar, help=help, **limits)


def quantize(
    model: options.Model,
    images: Annotated[str, _option("FOLDER", "Pictures like those it will see. Or a glob, or a list file.")],
    out: Annotated[Path, _option("OUT", "The .onnx to write.", "-o", "--out")],
    weights: options.Weights = None,
    size: Annotated[str | None, _option("WxH", "Default: the model's, or else each picture's own.")] = None,
    fit: Annotated[str, _option("NAME", "stretch, letterbox, pad, center_crop or none.")] = "stretch",
    color: Annotated[
        str | None, _option("NAME", "rgb, bgr or gray. Default: rgb for ONNX, else bgr.")
    ] = None,
    mean: Annotated[str | None, _option("A[,B,C]", "Subtracted from the pixels. Default: 0.")] = None,
    std: Annotated[str | None, _option("A[,B,C]", "What they are then divided by. Default: 1.")] = None,
    layout: Annotated[str, _option("NAME", "nchw or nhwc.")] = "nchw",
    count: Annotated[int, _option("N", "The most pictures to use, evenly spread.", min=2)] = 400,
    max_error: Annotated[
        float | None,
        _option("SHARE", "Keep the worst layers in float32 to meet this share of an output's largest value."),
    ] = None,
    keep: Annotated[
        list[str] | None, _option("LAYER", "A layer to keep in float32. May be repeated.")
    ] = None,
    layers: options.Layers = None,
    precision: options.Precision = "int8",
    outputs: options.Outputs = None,
    threads: options.Threads = None,
    as_json: options.Json = False,
) -> None:
    """Write a model as int8 ONNX, calibrated on your pictures, and report what that costs."""
    import pvp
    from pvp.cli.model_reports import QuantizationReport

    if precision != "int8":
        raise PvpError(
            f'--precision {precision}: quantize writes only "int8". For bf16, no new file is needed.'
        )
    stdout, sides = reserve_stdout(), None if size is None else _numbers("--size", size, int, 2)
    result = pvp.quantize(
        model,
        weights,
        images=images,
        to=out,
        size=sides and (sides[0], sides[-1]),
        fit=fit,
        color=color,
        mean=_numbers("--mean", mean or "0", float, 3),
        std=_numbers("--std", std or "1", float, 3),
        layout=layout,
        count=count,
        max_error=max_error,
        keep=keep or (),
        layers=layers or (),
        outputs=outputs,
        threads=threads,
    )
    QuantizationReport(stdout).show(result, as_json=as_json)
    if mean is None and std is None:
        print(
            "Calibrated for pixels from 0 to 255. If the model takes others, give --mean and --std.",
            file=sys.stderr,
        )


def _numbers[Number: (int, float)](
    option: str, text: str, kind: Callable[[str], Number], count: int
) -> list[Number]:
    try:
        numbers = list(map(kind, options.split_numbers(text)))
    except ValueError:
        numbers = []
    if len(numbers) not in (1, count):
        raise PvpError(f"{option} {text}: Write one number, or {count} with commas between them.")
    return numbers
