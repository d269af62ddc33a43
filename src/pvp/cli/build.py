"""`pvp build`."""

import shlex
import sys
from pathlib import Path
from typing import Annotated

import typer

from pvp.errors import PvpError


def build(
    context: typer.Context,
    arguments: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="SOURCE... -o LIB [FLAG]...",
            help="C and C++ files, the library to write, and flags for the compiler such as -I, -L and -l.",
        ),
    ] = None,
    opencv: Annotated[bool, typer.Option(help="Use OpenCV if its headers are installed.")] = True,
    cflags: Annotated[
        bool, typer.Option("--cflags", help="Print compiler flags for another build system.")
    ] = False,
    libs: Annotated[
        bool, typer.Option("--libs", help="Print linker flags for another build system.")
    ] = False,
) -> None:
    """Compile a C or C++ plug-in."""
    from pvp.plugins.native import SOURCE_SUFFIXES
    from pvp.plugins.native.build import build_plugin, plugin_flags

    if "-h" in (arguments or ()):
        print(context.get_help())
        return
    if cflags or libs:
        flags = plugin_flags(opencv=opencv)
        print(shlex.join([*(flags.compile if cflags else ()), *(flags.link if libs else ())]))
        return
    # Declared as options, -o and -h would be found inside flags such as -fopenmp and -pthread.
    sources, extra, output = [], [], None
    words = iter(arguments or ())
    for word in words:
        if word in ("-o", "--output"):
            output = next(words, None)
        elif word.startswith(("-o", "--output=")):
            output = word.removeprefix("--output=").removeprefix("-o")
        elif not word.startswith("-") and Path(word).suffix in SOURCE_SUFFIXES:
            sources.append(Path(word))
        else:
            extra.append(word)
    if not sources or not output:
        raise PvpError("Name the C or C++ files and the library to write: pvp build blur.cpp -o libblur.so")
    sys.stderr.write(build_plugin(sources, Path(output), extra, opencv=opencv))
