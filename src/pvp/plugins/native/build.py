"""Compiles C and C++ sources into a plug-in."""

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pvp.errors import PvpError
from pvp.plugins.native import SOURCE_SUFFIXES

INCLUDE = Path(__file__).resolve().parent.parent / "include"
_PREFIXES = ("/usr/local", "/usr", "/opt/homebrew")
# A missing library is then an error at once, and a plug-in depends only on the libraries that it calls.
_LINK_FLAGS = {"linux": ["-Wl,--no-undefined,--as-needed,-Bsymbolic"], "darwin": ["-Wl,-dead_strip_dylibs"]}


@dataclass(frozen=True)
class Flags:
    compile: Sequence[str] = ()
    link: Sequence[str] = ()


def plugin_flags(*, opencv: bool = True) -> Flags:
    """What a compiler needs to find pvp's headers, and OpenCV if it is wanted and installed."""
    found = find_opencv() if opencv else Flags(["-DPVP_NO_OPENCV"])
    return Flags([f"-I{INCLUDE}", *found.compile], found.link)


def find_opencv() -> Flags:
    for package in ("opencv5", "opencv4"):
        if shutil.which("pkg-config") and _run(["pkg-config", "--exists", package]).returncode == 0:
            asked = (_run(["pkg-config", option, package]).stdout for option in ("--cflags", "--libs"))
            return Flags(*map(shlex.split, asked))
    # Debian's packages for single modules come without a pkg-config file.
    for prefix in map(Path, filter(None, (os.environ.get("CONDA_PREFIX"), *_PREFIXES))):
        headers = sorted(prefix.glob("include/opencv[45]"))
        cores = [*prefix.glob("lib*/libopencv_core.*"), *prefix.glob("lib/*-linux-*/libopencv_core.so")]
        if headers and cores:
            folder = cores[0].parent
            modules = sorted(
                file.stem[3:] for file in folder.glob("libopencv_*") if file.suffix in (".so", ".dylib")
            )
            search = [] if prefix == Path("/usr") else [f"-L{folder}", f"-Wl,-rpath,{folder}"]
            return Flags([f"-I{headers[-1]}"], [*search, *(f"-l{module}" for module in modules)])
    return Flags()


def build_plugin(
    sources: Sequence[Path], output: Path, extra: Sequence[str] = (), *, opencv: bool = True
) -> str:
    """Compile and link, with `extra` flags passed on to both. Returns the compiler's warnings."""
    for source in sources:
        if not source.is_file():
            raise PvpError(f"There is no file {source}.")
    if output.is_dir() or output.suffix in (*SOURCE_SUFFIXES, ".h", ".hpp"):
        raise PvpError(f"{output} is no name for a library. Try -o lib{sources[0].stem}.so.")
    only_c = all(source.suffix == ".c" for source in sources)
    flags = plugin_flags(opencv=opencv and not only_c)
    # Libraries in the folders that the user names must also be found when the plug-in is loaded.
    rpaths = [f"-Wl,-rpath,{Path(folder).resolve()}" for folder in _library_folders(extra)]
    for_compiling = [flag for flag in extra if Path(flag).suffix not in (".o", ".a", ".so") or flag[0] == "-"]
    try:
        output.parent.mkdir(parents=True, exist_ok=True)
        # A running pipeline may have the old file mapped, so it is replaced rather than written over.
        with tempfile.TemporaryDirectory(dir=output.parent, prefix=".pvp-build-") as scratch:
            objects = [f"{scratch}/{index}.o" for index in range(len(sources))]
            commands = [
                [
                    *_compiler(source.suffix == ".c"),
                    *for_compiling,
                    *flags.compile,
                    "-c",
                    str(source),
                    "-o",
                    made,
                ]
                for source, made in zip(sources, objects)
            ]
            link = [*_LINK_FLAGS.get(sys.platform, []), *objects, *extra, *rpaths, *flags.link, "-lm"]
            commands.append([*_compiler(only_c), "-shared", *link, "-o", f"{scratch}/library"])
            warnings = "".join(_compile(command, has_opencv=bool(flags.link)) for command in commands)
            Path(scratch, "library").replace(output)
    except OSError as error:
        raise PvpError(f"Cannot write {output}: {error.strerror}.") from None
    return warnings


def _library_folders(flags: Sequence[str]) -> list[str]:
    return [flag[2:] or after for flag, after in zip(flags, [*flags[1:], "."]) if flag.startswith("-L")]


def _compiler(is_c: bool) -> list[str]:
    variable, default, standard = ("CC", "cc", []) if is_c else ("CXX", "c++", ["-std=gnu++17"])
    command = shlex.split(os.environ.get(variable) or default)
    if not shutil.which(command[0]):
        raise PvpError(f'There is no compiler "{command[0]}". Install g++ or clang, or set {variable}.')
    return [*command, *standard, "-O2", "-fPIC", "-pthread", "-Werror=return-type"]


def _compile(command: list[str], *, has_opencv: bool) -> str:
    finished = _run(command)
    if finished.returncode == 0:
        return finished.stderr
    advice = ""
    if not has_opencv and any(word in finished.stderr for word in ("cv::", "opencv")):
        advice = (
            "\nThis was built without OpenCV. Install its headers (Debian: libopencv-core-dev and "
            "libopencv-imgproc-dev), or give their place with -I, -L and -l."
        )
    raise PvpError(f"{finished.stderr.rstrip()}\nThe build failed.{advice}")


def _run(command: list[str]) -> subprocess.CompletedProcess[str]:
    return subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
