"""Paths and text files as people write them."""

import os
import re
from pathlib import Path

from pvp.errors import PvpError, suggestion

STAND_INS: dict[str, Path] = {}
"""On a worker of a cluster: its copies of the driver's files, by their `plain` paths there."""


def as_path(location: str | os.PathLike[str]) -> Path:
    """A leading ~ is expanded. One that names no user stays, as in a shell."""
    return Path(os.path.expanduser(location))  # noqa: PTH111  Path's own would raise.


def plain(path: Path) -> str:
    """Absolute and without "..", but with links left alone, so that it is the same on any machine."""
    return os.path.abspath(path)  # noqa: PTH100


def stand_in(path: Path) -> Path:
    return STAND_INS.get(plain(path), path) if STAND_INS else path


def expand(text: str | os.PathLike[str]) -> str:
    """`text` with `${VAR}` and a leading `~` replaced."""

    def lookup(match: re.Match[str]) -> str:
        if match[1] not in os.environ:
            raise PvpError(f'"{text}" needs the environment variable {match[1]}, which is not set.')
        return os.environ[match[1]]

    return os.path.expanduser(re.sub(r"\$\{(\w+)\}", lookup, os.fspath(text)))  # noqa: PTH111  Path() spoils URLs.


def existing(path: Path) -> Path:
    """`path` or its stand-in, or an error that points to a neighbour with a similar name."""
    path = stand_in(path)
    if os.path.exists(path):  # noqa: PTH110  Path.exists() raises on a name that is too long.
        return path
    neighbours = [entry.name for entry in path.parent.glob("*")]
    hint = suggestion(path.name, neighbours)
    raise PvpError(f'"{path}" does not exist. {hint if hint.startswith("Did") else "Correct the path."}')


def read_text(path: Path) -> str:
    try:
        return existing(path).read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise PvpError(f'"{path}" is not UTF-8 text. Save it again as UTF-8.') from None
    except OSError as error:
        raise PvpError(f'"{path}" cannot be read: {error.strerror}.') from None
