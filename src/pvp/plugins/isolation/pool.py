"""An isolated node: a process for each call under way, replaced when it is lost."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from itertools import count
from typing import Any

from pvp.errors import PvpError
from pvp.plugins.context import Context
from pvp.plugins.contract import Instance, Mode, NodeType
from pvp.plugins.faults import RemoteError, message_of
from pvp.plugins.isolation.process import Crash, Process
from pvp.plugins.isolation.recipe import Recipe
from pvp.plugins.isolation.replay import save_call

EXTRA_SECONDS = 60
"""What opening and closing get on top of the timeout, since loading a model takes longer than using it."""
MAX_SAVED = 100
"""Calls saved for one instance. A node that crashes on every frame must not fill the disk."""


def open_isolated(
    kind: NodeType, timeout: float | None, params: Mapping[str, Any], context: Context
) -> Instance:
    pool = Pool(kind, timeout, params, context)
    # A batch shares one trip to the process. If it fails its calls are made again, which state would notice.
    batches = pool.batches or kind.mode is Mode.PARALLEL
    return Instance(pool.process, pool.close, pool.process_batch if batches else None)


class Pool:
    """Only a PARALLEL node is ever called twice at once, so any other has just one process."""

    def __init__(
        self, kind: NodeType, timeout: float | None, params: Mapping[str, Any], context: Context
    ) -> None:
        self._recipe = Recipe.of(kind, params, context)
        self._params, self._context, self._timeout = params, context, timeout
        self._patience = timeout and timeout + EXTRA_SECONDS
        self._has_state = kind.mode is not Mode.PARALLEL
        self._crashes = count()
        self._untold: Crash | None = None
        self.batches = False
        self._idle = [self._start()]

    def process(self, *inputs: Any) -> Any:
        untold, self._untold = self._untold, None
        if untold:
            raise RemoteError(f"{untold} That was in a batch. It starts afresh.", untold.frames)
        try:
            return self._call("process", inputs, self._timeout)
        except Crash as crash:
            afresh = " It starts afresh, without its state." if self._has_state else ""
            raise RemoteError(f"{crash}{afresh} {self._save(crash, inputs)}", crash.frames) from None

    def process_batch(self, calls: Sequence[tuple[Any, ...]]) -> Any:
        """A batch that fails is tried one by one. That may go well, and so hide a loss of state."""
        try:
            return self._call("process_batch", (calls,), self._timeout and self._timeout * len(calls))
        except Crash as crash:
            self._untold = crash if self._has_state else None
            raise

    def close(self) -> Any:
        """Where several processes have a summary, it is the list of them."""
        with ExitStack() as stack:
            for process in self._idle:
                stack.callback(process.end)
            closing = [process for process in self._idle if process.alive or self._has_state]
            answers = [process.ask("close", timeout=self._patience) for process in closing]
        summaries = [answer for answer in answers if answer is not None]
        return summaries[0] if len(summaries) == 1 else summaries or None

    def _call(self, step: str, arguments: Sequence[Any], timeout: float | None) -> Any:
        process = self._take()
        try:
            return process.ask(step, *arguments, threads=self._context.threads(), timeout=timeout)
        finally:
            if not process.ended:
                self._idle.append(process)

    def _take(self) -> Process:
        try:
            process = self._idle.pop()
        except IndexError:
            return self._start()
        if process.alive or self._has_state:  # State that is lost between two calls must fail an item too.
            return process
        process.end()
        return self._take()

    def _start(self) -> Process:
        process = Process()
        try:
            self.batches = process.ask("open", self._recipe, timeout=self._patience)
        except BaseException:
            process.end(grace=0)
            raise
        return process

    def _save(self, crash: Crash, inputs: Sequence[Any]) -> str:
        """Returns the sentence that says how to replay the call."""
        if self._context.out is None:
            return "A run with out= would have saved the call."
        if next(self._crashes) >= MAX_SAVED:
            return f"Only the first {MAX_SAVED} such calls are saved."
        try:
            command = save_call(self._context, self._recipe, self._params, inputs, str(crash))
        except (OSError, PvpError) as error:
            return f"The call could not be saved: {message_of(error)}"
        return f"Replay the call with: {command}"
