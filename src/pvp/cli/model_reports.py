"""How `pvp model` prints its results. Names come from the model, so they are only ever shown as text."""

import dataclasses
import json
import math
import sys
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TextIO

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from pvp.cli.model_options import Opened
from pvp.nn.conversion import Conversion
from pvp.nn.inspection.layer_checks import LayerCheck
from pvp.nn.inspection.summary import LayerSummary, Summary
from pvp.nn.inspection.timing import Benchmark, Step
from pvp.nn.inspection.verification import Verification
from pvp.nn.ops import FLOAT32, TensorType
from pvp.nn.ops.base import show_shape
from pvp.nn.quantization.api import Quantization

if TYPE_CHECKING:
    from pvp.nn.export import Export

_UNWRAPPED = 10_000  # A file or a pipe gets each row on one line.
_LONGEST_METHOD = 40
_WORST_SHOWN = 5


class _Printer:
    def __init__(self, stdout: TextIO) -> None:
        self._stdout = stdout
        self._console = Console(file=stdout, width=None if stdout.isatty() else _UNWRAPPED)

    def _line(self, text: str, style: str = "") -> None:
        self._console.print(Text("\n".join(map(_printable, text.split("\n"))), style), soft_wrap=True)

    def _table(self, words: Sequence[str], numbers: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
        table = Table(
            *(Column(title, overflow="fold") for title in words),
            *(Column(title, justify="right", no_wrap=True) for title in numbers),
            box=box.SIMPLE_HEAD,
            show_edge=False,
            pad_edge=False,
            collapse_padding=True,
        )
        for row in rows:
            table.add_row(*(Text(_printable(cell)) for cell in row))
        with self._console.capture() as drawn:
            self._console.print(table)
        print("", *map(str.rstrip, drawn.get().splitlines()), sep="\n", file=self._stdout)

    def _worst(self, losses: Mapping[str, float], title: str) -> None:
        if rows := [[layer, f"{loss:.1e}"] for layer, loss in losses.items()]:
            self._table(["layers that lose most"], [title], rows[:_WORST_SHOWN])


class Report(_Printer):
    def __init__(self, stdout: TextIO, opened: Opened, *, as_json: bool) -> None:
        super().__init__(stdout)
        self._opened, self._as_json = opened, as_json

    def summary(self, result: Summary) -> None:
        if self._begin(result):
            return
        previous = [list(result.inputs), *(list(layer.outputs) for layer in result.layers)]
        rows = [_layer_row(layer, before) for layer, before in zip(result.layers, previous)]
        self._table(["layer", "type", "reads", "gives"], ["weights", "FLOPs", "precision"], rows)
        weights, flops = (sum(getattr(x, name) for x in result.layers) for name in ("weights", "flops"))
        self._line(f"\n{_counted(len(rows), 'layer')}, {_amount(weights)} weights, {_amount(flops)} FLOPs")
        if used := Counter(layer.precision for layer in result.layers if layer.precision):
            counts = ", ".join(f"{_counted(count, 'layer')} in {name}" for name, count in used.most_common())
            self._line(f"Products: {counts}. All else is computed in fp32.")
        for name, type in result.outputs.items():
            self._line(f"Output {name}: {type or 'its shape depends on the data'}")

    def benchmark(self, result: Benchmark) -> None:
        if self._begin(result):
            return
        peak, total = result.peak_flops, sum(step.seconds for step in result.steps)
        self._line(f"{_counted(result.threads, 'thread')}, {result.target}, limit {peak / 1e9:.0f} GFLOP/s")
        rows = [row for step in result.steps for row in _step_rows(step, total, peak)]
        self._table(["layer", "method", "precision"], ["ms", "of time", "GFLOP/s", "of limit"], rows)
        legend = ["\nA layer that is not listed is fused into a listed one, or costs nothing."]
        if any(len(step.methods) > 1 for step in result.steps):
            legend.append("One marked + runs together with the row above, which has the time of both.")
        if any(step.flops > peak * step.seconds > 0 for step in result.steps):
            legend.append("The limit is for direct float32, so less work or precision can pass 100%.")
        self._line("\n".join(legend), "dim")
        rate = sum(step.flops for step in result.steps) / result.median_seconds
        self._line(
            f"\nMedian {result.median_seconds * 1e3:.3f} ms, best {result.best_seconds * 1e3:.3f} ms of"
            f" {_counted(result.runs, 'run')}: {rate / 1e9:.1f} GFLOP/s, {rate / peak:.0%} of the limit",
            "bold",
        )
        self._line(f"The first run, which plans and compiles, took {result.first_seconds * 1e3:.0f} ms.")

    def verification(self, result: Verification) -> None:
        if self._begin(result, passed=result.passed):
            return
        if result.users_layers:
            self._table(["your layer", "type", "checked", "result"], [], map(_check_row, result.users_layers))
        if result.output_errors:
            rows = [[name, f"{error:.1e}"] for name, error in result.output_errors.items()]
            self._table(["output"], ["error"], rows)
        self._worst(result.losses, "own RMS error")
        self._line("")
        for note in result.notes:
            self._line(f"Note: {note}.", "yellow")
        for fault in result.faults:
            self._line(f"FAILED: {fault}", "red")
        if result.passed:
            layers = _counted(len(result.layer_errors), "layer")
            self._line(f"Passed: {layers} within {result.tolerance:g} of the NumPy reference.", "green")
            if self._opened.precision == "int8":
                self._line(
                    "Each is held to the steps it was given, since one that rounds otherwise spreads.", "dim"
                )

    def _begin(self, result: Summary | Benchmark | Verification, **more: Any) -> bool:
        """Prints what every report starts with. Returns whether that was all, as it is for JSON."""
        opened = self._opened
        if self._as_json:
            about = {
                "model": opened.name,
                "precision": opened.precision,
                "seeded_weights": opened.is_untrained,
            }
            print(json.dumps(about | more | _plain(result), indent=2), file=self._stdout)
            return True
        self._line(f"{opened.name} ({opened.precision})", "bold")
        if opened.is_untrained:
            self._line("No weights were given, so seeded ones are used: shapes and speed are real.", "yellow")
        for name, type in result.inputs.items():
            declared = opened.net.inputs[name]
            is_assumed = declared.example_shape() is None and not (opened.shapes or len(opened.inputs))
            remark = " (assumed, since the model leaves it free: change it with --shape)" * is_assumed
            self._line(f"Input {name}: {type}{remark}")
        return False


class QuantizationReport(_Printer):
    def show(self, result: Quantization, *, as_json: bool) -> None:
        if as_json:
            print(json.dumps(_plain(result), indent=2, default=str), file=self._stdout)
            return
        self._line(f"Wrote {result.path} ({_amount(result.path.stat().st_size)}B)", "bold")
        kept = f", and {len(result.kept_layers)} kept in fp32: {', '.join(result.kept_layers)}"
        self._line(f"{_counted(len(result.int8_layers), 'layer')} in int8{kept * bool(result.kept_layers)}")
        self._line(
            f"Calibrated on {_counted(result.calibrated_on, 'picture')}."
            f" Against float32 on {_counted(result.checked_on, 'other')}:"
        )
        rows = [
            [name, f"{x.error:.1e}", f"{x.rms_error:.1e}", "" if x.same_top is None else f"{x.same_top:.1%}"]
            for name, x in result.accuracy.items()
        ]
        self._table(["output"], ["error", "RMS error", "same top answer" * any(row[3] for row in rows)], rows)
        self._worst(result.losses, "error if alone in int8")


def report_conversion(stdout: TextIO, result: Conversion) -> None:
    lines = [f"Wrote {result.path} ({_amount(result.path.stat().st_size)}B)"]
    for role, shapes in (("Input", result.inputs), ("Output", result.outputs)):
        lines += [f"{role} {name}: [{', '.join(map(str, shape))}]" for name, shape in shapes.items()]
    print(*map(_printable, lines), sep="\n", file=stdout)
    if result.notes:
        heading = "pvp runs this file as it runs the model. The original runtime would differ:"
        print(heading, *(f"  {_printable(note)}" for note in result.notes), sep="\n", file=sys.stderr)


def report_export(stdout: TextIO, result: Export) -> None:
    needs = f", which needs {', '.join(result.features)}" * bool(result.features)
    lines = [f"For {result.triple}, CPU {result.cpu}{needs}"]
    lines += [f"Wrote {path} ({_amount(path.stat().st_size)}B)" for path in result.files]
    for role, tensors in (("Input", result.inputs), ("Output", result.outputs)):
        lines += [f"{role} {name}: {type}" for name, type in tensors.items()]
    if result.native_layers:
        lines.append(f"Link it with your code for {', '.join(result.native_layers)}, built for that target.")
    print(*map(_printable, lines), sep="\n", file=stdout)


def _layer_row(layer: LayerSummary, previous: list[str]) -> list[str]:
    """What a layer reads is left out where it is simply the row above."""
    gives = []
    for name, type in layer.outputs.items():
        shape = "?" if type is None else show_shape(type.shape) if type.dtype == FLOAT32 else str(type)
        gives.append(shape if name == layer.name else f"{shape} {name}")
    return [
        layer.name,
        layer.type + " (yours)" * layer.is_users,
        "" if layer.inputs == previous else ", ".join(layer.inputs),
        ", ".join(gives),
        *(_amount(count) if count else "" for count in (layer.weights, layer.flops)),
        layer.precision or "",
    ]


def _step_rows(step: Step, total: float, peak: float) -> list[list[str]]:
    rate = step.flops / step.seconds if step.seconds else 0  # A coarse clock may not tick within a step.
    figures = [f"{step.seconds * 1e3:.3f}", f"{step.seconds / (total or 1):.1%}"]
    figures += [f"{rate / 1e9:.1f}", f"{rate / peak:.0%}"] if rate else []
    rows: list[list[str]] = []
    for layer, methods in step.methods.items():
        method = ", ".join(methods)
        short = method if len(method) <= _LONGEST_METHOD else f"{method[: _LONGEST_METHOD - 3]}..."
        words = [short, step.precisions.get(layer, "")]
        rows.append([f"+ {layer}", *words] if rows else [layer, *words, *figures])
    return rows or [["", "", "", *figures]]


def _check_row(check: LayerCheck) -> list[str]:
    outcome = f"agree at {_counted(len(check.agreed), 'shape')}" if check.agreed else "not reached"
    if len(check.parts) == 1 and check.agreed:
        outcome = outcome.replace("agree", "runs")
    if refused := [shapes for shapes in check.refused if shapes not in check.agreed]:
        outcome += f"; refuses {len(refused)}, such as {', '.join(map(show_shape, refused[0]))}"
    return [check.name, check.type, ", ".join(check.parts), "FAILED" if check.problem else outcome]


def _plain(value: Any) -> Any:
    if isinstance(value, TensorType):
        return {"shape": [None if size < 0 else size for size in value.shape], "dtype": str(value.dtype)}
    if dataclasses.is_dataclass(value):
        return _plain(vars(value))
    if isinstance(value, Mapping):
        return {name: _plain(each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _printable(text: str) -> str:
    """With a terminal's control codes spelt out."""
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def _amount(count: int) -> str:
    for size, prefix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if count >= size:
            return f"{count / size:.2f} {prefix}"
    return str(count)
