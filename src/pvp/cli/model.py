"""`pvp model`."""

import warnings
from pathlib import Path
from typing import Annotated

import typer

from pvp.cli import model_options as options
from pvp.cli.common import reserve_stdout
from pvp.cli.model_quantize import quantize
from pvp.errors import PvpError

app = typer.Typer(
    help="Show, time, verify, convert, quantise or export a Caffe, FeatherCNN, ONNX or ncnn model.",
    no_args_is_help=True,
    rich_markup_mode=None,
)


@app.command()
def show(
    model: options.Model,
    weights: options.Weights = None,
    layers: options.Layers = None,
    precision: options.Precision = "fp32",
    shape: options.Shapes = None,
    outputs: options.Outputs = None,
    as_json: options.Json = False,
) -> None:
    """List a model's layers, with their shapes and costs."""
    import pvp.nn
    from pvp.cli.model_reports import Report

    stdout = reserve_stdout()
    opened = options.Opened(model, weights, layers, precision, shape, outputs)
    Report(stdout, opened, as_json=as_json).summary(pvp.nn.summarize(opened.net, opened.shapes))


@app.command()
def bench(
    model: options.Model,
    weights: options.Weights = None,
    layers: options.Layers = None,
    precision: options.Precision = "fp32",
    shape: options.Shapes = None,
    inputs: options.Inputs = None,
    outputs: options.Outputs = None,
    threads: options.Threads = None,
    runs: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Runs to time. Default: half a second's worth.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Time a model, and each of its layers."""
    import pvp.nn
    from pvp.cli.model_reports import Report

    stdout = reserve_stdout()
    opened = options.Opened(model, weights, layers, precision, shape, outputs, threads, inputs)
    result = pvp.nn.benchmark(opened.net, opened.shapes, inputs=opened.inputs, runs=runs)
    Report(stdout, opened, as_json=as_json).benchmark(result)


@app.command()
def verify(
    model: options.Model,
    weights: options.Weights = None,
    layers: options.Layers = None,
    precision: options.Precision = "fp32",
    shape: options.Shapes = None,
    inputs: options.Inputs = None,
    outputs: options.Outputs = None,
    threads: options.Threads = None,
    tolerance: Annotated[
        float | None,
        typer.Option(
            min=0,
            metavar="SHARE",
            help="The error allowed, as a share of a blob's largest value. Default: by the precision.",
        ),
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Check the compiled net against the NumPy reference, and your layers against themselves."""
    import pvp.nn
    from pvp.cli.model_reports import Report

    stdout = reserve_stdout()
    opened = options.Opened(model, weights, layers, precision, shape, outputs, threads, inputs)
    result = pvp.nn.verify(opened.net, opened.shapes, inputs=opened.inputs, tolerance=tolerance)
    Report(stdout, opened, as_json=as_json).verification(result)
    raise typer.Exit(0 if result.passed else 1)


@app.command()
def convert(
    model: options.Model,
    out: Annotated[
        Path, typer.Option("-o", "--out", metavar="OUT", help="The .onnx or .feathermodel to write.")
    ],
    weights: options.Weights = None,
    layers: options.Layers = None,
    precision: options.Precision = "fp32",
    shape: options.Shapes = None,
    outputs: options.Outputs = None,
) -> None:
    """Write a model as ONNX or as a .feathermodel."""
    import pvp.nn
    from pvp.cli.model_reports import report_conversion

    if precision != "fp32":
        raise PvpError(
            f'--precision {precision}: convert keeps every weight as it is, so only "fp32" applies.'
            " For int8 there is `pvp model quantize`."
        )
    stdout, shapes = reserve_stdout(), options.parsed_shapes(shape)
    result = pvp.nn.convert(model, weights, to=out, layers=layers or (), outputs=outputs, shapes=shapes)
    report_conversion(stdout, result)


@app.command()
def export(
    model: options.Model,
    out: Annotated[Path, typer.Option("-o", "--out", metavar="DIR", help="The folder to write.")],
    weights: options.Weights = None,
    target: Annotated[
        str | None, typer.Option(metavar="TRIPLE", help="Such as aarch64-linux-gnu. Default: this machine.")
    ] = None,
    cpu: Annotated[
        str | None, typer.Option(metavar="NAME", help="Such as x86-64-v3, cortex-a76 or native.")
    ] = None,
    shape: options.Shapes = None,
    outputs: options.Outputs = None,
    layers: options.Layers = None,
    precision: options.Precision = "fp32",
    prefix: Annotated[str, typer.Option(metavar="NAME", help="What the C names start with.")] = "model",
    max_threads: Annotated[int, typer.Option(metavar="N", help="The most threads to plan for.")] = 8,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace C files in DIR that pvp did not write.")
    ] = False,
) -> None:
    """Write a model as an object file with a C API, which needs neither Python nor pvp."""
    import pvp.nn
    from pvp.cli.model_reports import report_export
    from pvp.nn.export import export_net

    stdout, shapes = reserve_stdout(), options.parsed_shapes(shape)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "this CPU")  # Only the target's matters.
        net = pvp.nn.load(model, weights, precision=precision, layers=layers or (), outputs=outputs)
    result = export_net(
        net,
        out,
        target=target,
        cpu=cpu,
        shapes=shapes,
        prefix=prefix,
        max_threads=max_threads,
        overwrite=overwrite,
    )
    report_export(stdout, result)


app.command()(quantize)
