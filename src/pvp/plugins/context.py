"""What a node may know of the run around it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from pvp.errors import PvpError
from pvp.outputs import OutputFolder


def one_by_one(work: Callable[[int], None], count: int) -> None:
    for index in range(count):
        work(index)


def _has_no_stream(reason: str) -> None:
    raise PvpError(
        f"Only a node with an instance for each stream can stop one. It wanted to because: {reason}"
    )


@dataclass(frozen=True)
class Context:
    """The run, as one instance of a node sees it. A node gets it by having an argument of this type."""

    node: str = ""
    stream: str | None = None
    """None for an instance that serves every stream."""
    output_names: tuple[str, ...] = ()
    budget: int = 1
    """The threads of the whole run."""
    threads: Callable[[], int] = lambda: 1
    """How many of them this call may use now: one while the others have work of their own."""
    share: Callable[[Callable[[int], None], int], None] = one_by_one
    """`share(work, count)` calls `work(0)` to `work(count - 1)`, with the help of idle workers."""
    out: OutputFolder | None = None
    stop_stream: Callable[[str], None] = _has_no_stream
    """`stop_stream(reason)` admits no more of this instance's stream. The run ends with that error."""
    watch: Callable[[Any, Any], Any] = lambda node, instance: instance
    """Wraps each instance that is opened, here or inside a `for_each`, if the run is timed."""

    @property
    def files(self) -> OutputFolder:
        """Where a sink writes."""
        if self.out is None:
            raise PvpError(
                "This run has no out=, or this node is isolated. "
                "Mark a node that writes files with @pvp.node(sink=True)."
            )
        return self.out
