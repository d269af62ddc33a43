"""`pvp run`."""

from __future__ import annotations

import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TextIO

import typer

from pvp.cli.common import ConfigArgument, SetOption, load_pipeline, reserve_stdout
from pvp.errors import PvpError

if TYPE_CHECKING:
    from pvp.pipeline.run import Run

_FAILURES_SHOWN = 10  # On stderr. Every one is in its item's line.


def run(
    config: ConfigArgument,
    settings: SetOption = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Where files go. Default: a new folder in runs/.")
    ] = None,
    workers: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Threads to use. Default: one for each core.")
    ] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace files from an earlier run.")
    ] = False,
    trace: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a span for each call, to open in Perfetto.")
    ] = None,
) -> None:
    """Run a pipeline, printing a line of JSON for each item."""
    from pvp.pipeline.crashes import name_crashes
    from pvp.pipeline.loading import NEW_FOLDER

    name_crashes()
    stdout = reserve_stdout()
    running = load_pipeline(config, settings).run(
        workers=workers, out=out or NEW_FOLDER, overwrite=overwrite, timed=sys.stderr.isatty(), trace=trace
    )
    try:
        try:
            with running, _progress(running, stdout) as emit:
                _print_results(running, emit)
        finally:
            _print_summaries(running, stdout)
    except PvpError as error:  # The config was good and the run began, so this is not status 2.
        print(error, file=sys.stderr)
        raise typer.Exit(1) from None
    finally:
        if sys.stderr.isatty():
            from pvp.cli.timing_table import print_timings

            print_timings(running)
        if running.failed:
            print(f"{running.failed} of {running.items} items failed.", file=sys.stderr)
        if not out and running.out and running.out.path:
            print(f"Files are in {running.out.path}", file=sys.stderr)
    raise typer.Exit(1 if running.failed else 0)


def _print_results(running: Run, emit: Callable[[str], None]) -> None:
    shown = 0
    for result in running:
        emit(result.to_json())
        if running.failed > shown < _FAILURES_SHOWN and (error := result.error):
            print(error.describe(result.item), file=sys.stderr)
            shown += 1


def _print_summaries(running: Run, stdout: TextIO) -> None:
    from pvp.datatypes import ANY
    from pvp.results import to_plain
    from pvp.values import Item

    for stream, summaries in running.summaries.items():
        item = Item(stream or "all", 0, relative=stream or "all")
        plain = {
            node: to_plain(value, ANY, item, running.out, f"{node}.summary")
            for node, value in summaries.items()
        }
        print(json.dumps({"stream": stream, "summary": plain}), file=stdout)


@contextmanager
def _progress(running: Run, stdout: TextIO) -> Iterator[Callable[[str], None]]:
    """Gives the function that prints a line. On a terminal, it also moves a bar."""
    if not sys.stderr.isatty() or running.total == 1:
        yield lambda line: print(line, file=stdout)
        return
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn, TimeRemainingColumn

    columns = BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), TimeRemainingColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True) as progress:
        bar = progress.add_task("", total=running.total)
        shares_terminal = stdout.isatty()

        def emit(line: str) -> None:
            if shares_terminal:
                progress.console.out(line, highlight=False)  # Above the bar.
            else:
                print(line, file=stdout)
            progress.advance(bar)

        yield emit
