"""The `pvp` command: thin wrappers over the Python API, which each imports only when it runs."""

import sys
import warnings
from typing import Annotated

import typer

import pvp
from pvp.cli import model
from pvp.cli.build import build
from pvp.cli.check import check
from pvp.cli.nodes import nodes
from pvp.cli.replay import replay
from pvp.cli.results import results
from pvp.cli.run import run
from pvp.cli.schema import schema
from pvp.cli.view import view
from pvp.errors import PvpError

app = typer.Typer(
    help="Run computer-vision pipelines that a config file describes.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,  # Rich's help would double the time to start.
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(run)
app.command()(results)
app.command()(check)
app.command()(view)
app.command()(nodes)
app.command()(schema)
app.command()(replay)
app.add_typer(model.app, name="model")
# The compiler's flags pass through, and -h must not be found inside one such as -pthread.
app.command(
    context_settings={
        "allow_extra_args": True,
        "ignore_unknown_options": True,
        "help_option_names": ["--help"],
    }
)(build)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"pvp {pvp.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Print the version.")
    ] = False,
) -> None:
    pass


def main() -> None:
    run_app(app, "pvp")


def run_app(command: typer.Typer, name: str) -> None:
    """Exits with 0 if all was done, 1 if not, 2 for bad usage, config or model, and 130 if interrupted."""
    warnings.formatwarning = lambda message, *_, **__: f"Warning: {message}\n"
    try:
        command(prog_name=name)
    except PvpError as error:
        print(error, file=sys.stderr)
        sys.exit(2)
