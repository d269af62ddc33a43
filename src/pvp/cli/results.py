"""`pvp results`."""

from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from pvp.errors import PvpError


def results(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A run's --out.")],
    failed: Annotated[bool, typer.Option("--failed", help="Only the items that failed.")] = False,
) -> None:
    """Print the lines of a run again, from its journal, however often it was resumed."""
    from pvp.outputs import JOURNAL
    from pvp.pipeline.journal import Journal

    if not (folder / JOURNAL).is_file():
        raise PvpError(f'"{folder}" has no journal. Name the --out of a run.')
    with closing(Journal(folder)) as journal:
        for line in journal.lines(only_failed=failed):
            print(line)
