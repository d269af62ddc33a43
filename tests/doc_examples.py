"""Runs the examples of a Markdown page, from top to bottom, in one folder.

| fenced block | what happens |
|---|---|
| any language, then `title="NAME"` | it is saved as the file NAME |
| `console` | each `$ COMMAND` runs in a shell, and must print the lines below it; `...` matches anything |
| `python` | it runs, in one namespace for the page |
| `pycon` | it runs as a doctest, in the same namespace |

A command must succeed, unless it ends with a comment such as `# exit status 2`. What it prints is its stdout,
and its stderr too if it fails. Any other block needs a test of its own, which gets it from `other_blocks`.
"""

import doctest
import os
import re
import subprocess
import sys
import tomllib
from contextlib import chdir
from pathlib import Path

ROOT = Path(__file__).parents[1]
_BLOCK = re.compile(r"^```(\w*)([^\n]*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
_COMMAND = re.compile(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)
_LOOSELY = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE


def run_page(page: str, folder: Path) -> dict:
    """`page` is relative to the checkout; `folder` holds what it takes as given. Returns its namespace."""
    namespace, ran = {"__name__": "example"}, False
    for language, options, text in _blocks(page):
        if title := re.search(r'title="(.+?)"', options):
            (folder / title[1]).parent.mkdir(parents=True, exist_ok=True)
            (folder / title[1]).write_text(text, encoding="utf-8")
        elif language in _RUNNERS:
            with chdir(folder):
                _RUNNERS[language](text, page, namespace)
            ran = True
    assert ran, f"{page} has no example to run"
    return namespace


def other_blocks(page: str) -> list[tuple[str, str]]:
    """The language and text of each block that `run_page` leaves alone."""
    return [
        (language, text)
        for language, options, text in _blocks(page)
        if language not in _RUNNERS and "title=" not in options
    ]


def install_package(page: str, folder: Path, code: str) -> None:
    """With `folder` on the path, the page's `toml` block is installed, and its module holds `code`."""
    ((group, entries),) = tomllib.loads(dict(other_blocks(page))["toml"])["project"]["entry-points"].items()
    ((name, module),) = entries.items()
    files = {
        f"{module.replace('.', '/')}.py": code,
        "example-1.dist-info/METADATA": "Name: example\nVersion: 1\n",
        "example-1.dist-info/entry_points.txt": f"[{group}]\n{name} = {module}\n",
    }
    for path, text in files.items():
        (folder / path).parent.mkdir(exist_ok=True)
        (folder / path).write_text(text)


def _blocks(page):
    return _BLOCK.findall((ROOT / page).read_text(encoding="utf-8"))


def _run_console(text, page, namespace):
    environment = os.environ | {
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    }
    for command, expected in _COMMAND.findall(text):
        status = int(match[1]) if (match := re.search(r"# exit status (\d+)$", command)) else 0
        finished = subprocess.run(command, shell=True, env=environment, capture_output=True, text=True)
        printed = finished.stdout + (finished.stderr if status else "")
        report = f"{page}: $ {command}\n{finished.stdout}{finished.stderr}"
        assert finished.returncode == status, report
        assert not expected or doctest.OutputChecker().check_output(expected, printed, _LOOSELY), report


def _run_python(text, page, namespace):
    exec(compile(text, page, "exec"), namespace)


def _run_doctest(text, page, namespace):
    test = doctest.DocTestParser().get_doctest(text, namespace, page, page, 0)
    assert not doctest.DocTestRunner(optionflags=_LOOSELY).run(test, clear_globs=False).failed
    namespace.update(test.globs)


_RUNNERS = {"console": _run_console, "python": _run_python, "pycon": _run_doctest}
