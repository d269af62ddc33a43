"""`feather_benchmark`: FeatherCNN's command, with its input text and its output lines."""

import math
import re
import statistics
import sys
import time
from pathlib import Path
from typing import Annotated

import typer

from pvp.cli import model_options as options
from pvp.cli import run_app
from pvp.cli.common import reserve_stdout
from pvp.errors import PvpError
from pvp.paths import read_text

app = typer.Typer(
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

_NUMBER = re.compile(r"[^\s<>()]+")


@app.command()
def feather_benchmark(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="A .feathermodel, or an .onnx file.")],
    text: Annotated[Path, typer.Argument(metavar="INPUT", help="Numbers in C, H, W order, on one line.")],
    loops: Annotated[int, typer.Argument(metavar="LOOPS", min=1)],
    threads: Annotated[int, typer.Argument(metavar="THREADS", min=1)],
    layers: options.Layers = None,
    precision: options.Precision = "fp32",
) -> None:
    """Time a model as FeatherCNN's command of this name does. `pvp model bench` tells more."""
    import numpy as np

    import pvp.nn
    from pvp.nn.inspection.samples import input_shapes

    stdout = reserve_stdout()
    net = pvp.nn.load(model, threads=threads, precision=precision, layers=layers or ())
    shapes = input_shapes(net)
    size = max(map(math.prod, shapes.values()), default=0)
    values = _read_values(text, size)
    try:
        feeds = {
            name: np.array(values[: math.prod(shape)], net.inputs[name].dtype).reshape(shape)
            for name, shape in shapes.items()
        }
    except (OverflowError, ValueError) as error:
        raise PvpError(f"{text} has a number that does not fit the model's input: {error}.") from None
    net.run(feeds)  # Compiling is part of loading.
    print("++++++Start Loader++++++\nFinished loading from file", file=stdout)
    for name, shape in shapes.items():
        print(f"input_name {name} (n c h w)=({' '.join(map(str, shape))})", file=stdout)
    print(f"input size {size} parts size {len(values)}", file=stdout)
    times = []
    for _ in range(loops):
        start = time.perf_counter()
        net.run(feeds)
        times.append((time.perf_counter() - start) * 1e3)
        print(f"Prediction costs {times[-1]:f}ms", file=stdout)
    # "msi" is the original's spelling, which scripts look for. It leaves out the first loop too.
    print(f"--------Average runtime {statistics.fmean(times[1:] or times):f}msi------", file=stdout)


def _read_values(path: Path, size: int) -> list[float]:
    """The first line, or the whole file if it holds just one input, written over several lines."""
    text = read_text(path).lstrip()
    words = _NUMBER.findall(text.partition("\n")[0])
    if len(words) < size:
        on_first_line, words = len(words), _NUMBER.findall(text)
        if len(words) != size:
            raise PvpError(
                f"The model takes {size} values, but the first line of {path} has {on_first_line}."
            )
    if len(words) > size:
        print(f"The model takes only the first {size} of the {len(words)} values in {path}.", file=sys.stderr)
    try:
        return [float(word) for word in words]
    except ValueError as error:
        raise PvpError(f"{path} must hold numbers with spaces between: {str(error)[:80]}") from None


def main() -> None:
    run_app(app, "feather_benchmark")
