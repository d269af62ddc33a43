"""`pvp run`."""

import shlex
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TextIO

import typer

from pvp.cli.common import (
    ConfigArgument,
    SetOption,
    lasting_imports,
    load_pipeline,
    parse_settings,
    reserve_stdout,
)
from pvp.cli.interrupts import Interrupts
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
    resume: Annotated[bool, typer.Option("--resume", help="Go on with the run in --out.")] = False,
    keep_going: Annotated[
        bool, typer.Option("--keep-going", help="Go on even if the first items all fail alike.")
    ] = False,
    trace: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a span for each call, to open in Perfetto.")
    ] = None,
    ray: Annotated[
        str | None,
        typer.Option(metavar="ADDRESS", help='Run on the Ray cluster at HOST:PORT. "local" starts one here.'),
    ] = None,
) -> None:
    """Run a pipeline, printing a line of JSON for each item."""
    with lasting_imports():
        from pvp.cluster import on_ray
        from pvp.pipeline.crashes import name_crashes
        from pvp.pipeline.loading import NEW_FOLDER

    if ray is not None and trace:
        raise PvpError("--trace follows one process, so it cannot be used with --ray.")
    name_crashes()
    interrupts = Interrupts()
    stdout = reserve_stdout()
    running = load_pipeline(config, settings).run(
        workers=workers,
        out=out or NEW_FOLDER,
        overwrite=overwrite,
        resume=resume,
        keep_going=keep_going,
        timed=sys.stderr.isatty() and ray is None,
        trace=trace,
        runner=None if ray is None else on_ray(ray, config, parse_settings(settings)),
    )
    status = 0
    try:
        try:
            with running, _progress(running, stdout) as emit:
                interrupts.defer_to(running.interrupt)
                _print_results(running, emit)
        finally:
            for stream in running.summaries:
                print(running.summary_line(stream), file=stdout)
    except (PvpError, OSError) as error:  # The config was good and the run began, so this is not status 2.
        said = error if isinstance(error, PvpError) else f"The results cannot be written: {error.strerror}."
        print(said, *getattr(error, "__notes__", ()), sep="\n", file=sys.stderr)
        status = 1
        if isinstance(error, OSError):
            with suppress(OSError):  # Or what it still holds would fail again at exit.
                stdout.close()
    if sys.stderr.isatty():
        from pvp.cli.timing_table import print_timings

        print_timings(running)
    status = 130 if interrupts.came else status or int(bool(running.failed))
    _print_ending(running, status, folder_is_new=not out)
    raise typer.Exit(status)


def _print_results(running: Run, emit: Callable[[str], None]) -> None:
    shown = 0
    for result in running:
        emit(result.to_json())
        if running.failed > shown < _FAILURES_SHOWN and (error := result.error):
            print(error.describe(result.item), file=sys.stderr)
            shown += 1


def _print_ending(running: Run, status: int, *, folder_is_new: bool) -> None:
    lines = [f"Interrupted after {running.items} items."] * (status == 130)
    lines += [f"Skipped {running.skipped} items that were done before."] * bool(running.skipped)
    lines += [running.failures.summary(running.items)] * bool(running.failed)
    if folder_is_new and running.out and running.out.path:
        lines.append(f"Files are in {running.out.path}")
    if running.job and status:
        folder = shlex.quote(str(running.job.journal.folder))
        lines += [f"To list the failures: pvp results {folder} --failed"] * bool(running.failed)
        if running.job.repeatable:
            lines.append(f"To do what is left, run it again with: --out {folder} --resume")
    for line in lines:
        print(line, file=sys.stderr)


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
            progress.update(bar, completed=running.items + running.skipped)

        yield emit
