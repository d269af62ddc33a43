"""`pvp.load`, and the pipeline that it gives."""

import os
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from pvp.errors import PvpError
from pvp.outputs import OutputFolder
from pvp.paths import as_path
from pvp.pipeline.assembly import is_sink
from pvp.pipeline.check import check
from pvp.pipeline.config import parse_config
from pvp.pipeline.fingerprint import fingerprint
from pvp.pipeline.graph import Graph
from pvp.pipeline.job import Job
from pvp.pipeline.problems import Problem, Problems
from pvp.pipeline.run import Run
from pvp.pipeline.streams import Stream, is_saved, make_streams
from pvp.pipeline.timing import Timings

NEW_FOLDER: Any = object()
"""As `out`: a new folder in `runs/`, made only if the graph writes files."""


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
        graph = replace(graph, files=graph.files | {as_path(config).absolute()})
    return Pipeline(graph, tuple(problems.warnings))


@dataclass(frozen=True)
class Pipeline:
    """A checked config. It can be run any number of times, each with fresh instances of its nodes."""

    graph: Graph
    warnings: tuple[Problem, ...] = ()

    def streams(
        self,
        inputs: Mapping[str, Any] | None = None,
        *,
        saves: bool = True,
        without: Callable[[Path, list[str]], list[str]] | None = None,
    ) -> list[Stream]:
        """What a run would read now. `saves` says whether it would write its results to files.

        `without(folder, names)` gives those of a folder's files that are to be left out.
        """
        problems = Problems()
        sources = [replace(one, reading=replace(one.reading, without=without)) for one in self.graph.sources]
        streams = make_streams(
            replace(self.graph, sources=tuple(sources)), inputs or {}, problems, saves=saves
        )
        problems.raise_any(self.graph.name)
        return streams

    def run(
        self,
        inputs: Mapping[str, Any] | None = None,
        *,
        workers: int | None = None,
        out: str | os.PathLike[str] | None = None,
        overwrite: bool = False,
        resume: bool = False,
        keep_going: bool = False,
        timed: bool = False,
        trace: str | os.PathLike[str] | None = None,
        runner: Callable[..., Run] | None = None,
    ) -> Run:
        """Opens the nodes and starts. Without `out`, nothing is saved and sinks do not run.

        `inputs` replaces sources by name: with an iterable of values, or a dict of those for several streams.
        `resume` goes on with the run in `out`. `keep_going` goes on though the first items all fail alike.
        `timed` keeps each node's time in `run.timings`. `trace` names a file for Perfetto, and times too.
        `runner` is made in place of a Run, as for a cluster.
        """
        if workers is not None and workers < 1:
            raise PvpError(f"workers is {workers}, but must be at least 1.")
        if resume and (out is None or out is NEW_FOLDER):
            raise PvpError("--resume needs the --out of the run to go on with.")
        path = None if out is None or out is NEW_FOLDER else as_path(out)
        if path and path.exists() and not path.is_dir():
            raise PvpError(f'"{path}" is a file, so outputs cannot go into it. Name a folder.')
        sinks = [node.name for node in self.graph.nodes if is_sink(node)]
        if out is None and sinks:
            warnings.warn(f'"{sinks[0]}" will write nothing, since the run has no out=.', stacklevel=2)
        types = self.graph.types
        writes = sinks or any(is_saved(types[end]) for end in self.graph.results.values())
        with ExitStack() as undo:
            job = Job(path) if path or (out is NEW_FOLDER and writes) else None
            if job:
                undo.callback(job.abandon)
            streams = self.streams(
                inputs, saves=out is not None, without=job.wrote if job and resume else None
            )
            path = job.journal.folder if job else None
            read = partial(self._files_read, streams)
            files = OutputFolder(path, overwrite=overwrite and job is not None, inputs=read)
            if job:
                again = not any(stream.is_fleeting for stream in streams) and _are_paths(inputs or {})
                made_from = fingerprint(self.graph, inputs or {}) if again else None
                job.begin(self.graph, streams, made_from, files, resume=resume)
            timings = Timings() if timed else None
            if trace is not None:
                guard = files if job else OutputFolder(None, overwrite=overwrite, inputs=read)
                timings = Timings(as_path(trace), guard)
            folder = None if out is None else files
            run = (runner or Run)(
                self.graph, streams, workers, folder, timings, job=job, keep_going=keep_going
            )
            undo.pop_all()
        return run

    def _files_read(self, streams: Sequence[Stream]) -> Iterator[Path]:
        yield from self.graph.files
        for track in (track for stream in streams for track in stream.tracks):
            yield from track.files()


def _are_paths(inputs: Mapping[str, Any]) -> bool:
    """Whether each is text or a path, of which a fingerprint can be taken without using it up."""
    return all(
        _are_paths(value) if isinstance(value, Mapping) else isinstance(value, str | os.PathLike)
        for value in inputs.values()
    )
