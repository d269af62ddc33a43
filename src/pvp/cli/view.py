"""`pvp view`."""

import faulthandler
import sys
from contextlib import closing
from typing import Annotated

import typer

from pvp.cli.common import ConfigArgument, SetOption, parse_settings, reserve_stdout
from pvp.errors import PvpError


def view(
    config: ConfigArgument,
    settings: SetOption = None,
    port: Annotated[int, typer.Option(min=0, max=65535, metavar="N", help="Default: any free one.")] = 0,
    history: Annotated[
        int, typer.Option(min=0, metavar="N", help="How many earlier items to run for nodes that remember.")
    ] = 30,
) -> None:
    """Serve a local page that shows each node's output, with parameters to try."""
    try:
        from pvp.view.server import Server
    except ModuleNotFoundError as error:
        raise PvpError(
            f'`pvp view` needs {error.name}. Install pvp with its extra: pip install ".[view]"'
        ) from None
    from pvp.view.preview import Preview

    faulthandler.enable()
    stdout = reserve_stdout()
    with closing(Preview(config, parse_settings(settings), history)) as preview:
        server = Server(preview, port)
        print(server.url, file=stdout)
        print("Open that address in a browser. Ctrl-C stops.", file=sys.stderr)
        server.serve()
