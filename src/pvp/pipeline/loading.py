"""`pvp.load`, and the pipeline that it gives."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from pvp.errors import PvpError
from pvp.outputs import OutputFolder
from pvp.pipeline.assembly import is_sink
from pvp.pipeline.check import check
from pvp.pipeline.config import parse_config
from pvp.pipeline.graph import Graph
from pvp.pipeline.problems import Problem, Problems
from pvp.pipeline.run import Run
from pvp.pipeline.streams import Stream, make_streams
from pvp.pipeline.timing import Timings

NEW_FOLDER: Any = object()
"""As `out`: a new folder in `runs/`, made only if something is written."""


def load(
    config: str | os.PathLike[str] | Mapping[str, Any], set: Mapping[str, Any] | None = None
) -> Pipeline:
    """Reads and checks a config, given as a path or a dict. `set` is keyed "node.param", as --set is.

    Raises one ConfigError that lists every problem.
    """
    problems = Problems()
    graph = check(parse_config(config, set or {}, problems), problems)
    if problems.errors:
        # A source's files matter only to a run, whose inputs= may replace them. But a report should be whole.
        make_streams(
            replace(graph, sources=tuple(s for s in graph.sources if s.given), nodes=()), {}, problems
        )
        problems.raise_any(graph.name)
    if not isinstance(config, Mapping):
        graph = replace(graph, files=graph.files | {Path(config).expanduser().absolute()})
    return Pipeline(graph, tuple(problems.warnings))


@dataclass(frozen=True)
class Pipeline:
    """A checked config. It can be run any number of times, each with fresh instances of its nodes."""

    graph: Graph
    warnings: tuple[Problem, ...] = ()

    def streams(self, inputs: Mapping[str, Any] | None = None, *, saves: bool = True) -> list[Stream]:
        """What a run would read now. `saves` says whether it would write its results to files."""
        problems = Problems()
        streams = make_streams(self.graph, inputs or {}, problems, saves=saves)
        problems.raise_any(self.graph.name)
        return streams

    def run(
        self,
        inputs: Mapping[str, Any] | None = None,
        *,
        workers: int | None = None,
        out: str | os.PathLike[str] | None = None,
        overwrite: bool = False,
        timed: bool = False,
        trace: str | os.PathLike[str] | None = None,
    ) -> Run:
        """Opens the nodes and starts. Without `out`, nothing is saved and sinks do not run.

        `inputs` replaces sources by name: with an iterable of values, or a dict of those for several streams.
        `timed` keeps each node's time in `run.timings`. `trace` names a file for Perfetto, and times too.
        """
        if workers is not None and workers < 1:
            raise PvpError(f"workers is {workers}, but must be at least 1.")
        streams = self.streams(inputs, saves=out is not None)
        folder = None
        if out is not None:
            path = None if out is NEW_FOLDER else Path(out).expanduser()
            if path and path.exists() and not path.is_dir():
                raise PvpError(f'"{path}" is a file, so outputs cannot go into it. Name a folder.')
            folder = OutputFolder(path, overwrite=overwrite, inputs=partial(self._files_read, streams))
        elif sinks := [node.name for node in self.graph.nodes if is_sink(node)]:
            warnings.warn(f'"{sinks[0]}" will write nothing, since the run has no out=.', stacklevel=2)
        timings = Timings() if timed else None
        if trace is not None:
            guard = OutputFolder(None, overwrite=overwrite, inputs=partial(self._files_read, streams))
            timings = Timings(Path(trace).expanduser(), folder or guard)
        return Run(self.graph, streams, workers, folder, timings)

    def _files_read(self, streams: Sequence[Stream]) -> Iterator[Path]:
        yield from self.graph.files
        for track in (track for stream in streams for track in stream.tracks):
            yield from track.files()
