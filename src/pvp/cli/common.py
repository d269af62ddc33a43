"""What the commands that take a config share."""

import gc
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TextIO

import typer

from pvp.errors import PvpError

if TYPE_CHECKING:
    from pvp.pipeline.config import Given
    from pvp.pipeline.loading import Pipeline

ConfigArgument = Annotated[Path, typer.Argument(metavar="CONFIG", help="A JSON5 or YAML file.")]
SetOption = Annotated[
    list[str] | None,
    typer.Option(
        "--set",
        metavar="NODE.PARAM=VALUE",
        help="Change a parameter, a source or a library. May be repeated.",
    ),
]


@contextmanager
def lasting_imports() -> Iterator[None]:
    """Spares the garbage collector, now and at exit, what stays as long as the process.

    Users' code must be loaded after it, since their cycles may hold files that are flushed as they go.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def parse_settings(settings: list[str] | None) -> dict[str, Given]:
    from pvp.pipeline.config import Given

    overrides = {}
    for setting in settings or ():
        target, equals, text = setting.partition("=")
        if not equals:
            raise PvpError(f"--set {setting}: Write it as NODE.PARAM=VALUE.")
        overrides[target.strip()] = Given.typed(text)
    return overrides


def load_pipeline(config: Path, settings: list[str] | None) -> Pipeline:
    with lasting_imports():
        from pvp.pipeline.loading import load

    pipeline = load(config, parse_settings(settings))
    for warning in pipeline.warnings:
        print(f"Warning: {warning}", file=sys.stderr)
    return pipeline


def reserve_stdout() -> TextIO:
    """Returns the real stdout. Whatever nodes print from now on, from Python or from C, goes to stderr."""
    sys.stdout.flush()
    real = os.fdopen(os.dup(1), "w", buffering=1, encoding="utf-8", errors="backslashreplace")
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    return real
