"""The table with which a run ends on a terminal."""

from typing import TYPE_CHECKING

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

if TYPE_CHECKING:
    from pvp.pipeline.run import Run
    from pvp.pipeline.timing import Tally, Timings

_MOST_ROWS, _BAR = 12, 20
_SATURATED, _IDLE = 0.75, 0.5  # Shares of the run's time.


def print_timings(run: Run) -> None:
    timings = run.timings
    if not timings or not run.items:
        return
    busy = sum(tally.seconds for tally in timings.tallies.values()) or 1
    ranked = sorted(timings.tallies.items(), key=lambda entry: -entry[1].seconds)
    table = Table("node", box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for title in ("calls", "ms each", "share"):
        table.add_column(title, justify="right")
    table.add_column("", style="blue", no_wrap=True)
    table.add_column("failed" if run.failed else "", justify="right", style="red")
    shown = [entry for at, entry in enumerate(ranked) if at < _MOST_ROWS or entry[1].failures]
    for name, tally in shown:
        share, each = tally.seconds / busy, 1000 * tally.seconds / max(1, tally.calls)
        numbers = f"{tally.calls:,}", f"{each:,.{3 if each < 1 else 1}f}", f"{share:.0%}"
        table.add_row(Text(name), *numbers, "━" * round(_BAR * share), f"{tally.failures or ''}")
    if len(shown) < len(ranked):
        rest = 1 - sum(tally.seconds for _, tally in shown) / busy
        table.add_row(f"{len(ranked) - len(shown)} others", "", "", f"{rest:.0%}", style="dim")
    rate = run.items / timings.seconds
    total = (
        f"{run.items:,} item{'s' * (run.items != 1)} in {timings.seconds:,.2f} s: "
        f"{rate:,.{0 if rate >= 100 else 1 if rate >= 1 else 3}f} a second, "
        f"{run.dropped:,} dropped, {run.failed:,} failed."
    )
    Console(stderr=True).print(table, Text(f"{total}\nBottleneck: {_bottleneck(timings, ranked)}"))


def _bottleneck(timings: Timings, ranked: list[tuple[str, Tally]]) -> str:
    for name, tally in ranked:
        load = tally.seconds / (tally.lanes or 1) / timings.seconds
        if tally.lanes and tally.lanes < timings.workers and load > _SATURATED:
            return f"{name}, which takes one item at a time and was busy for {min(load, 1):.0%} of the run."
    busy = sum(tally.seconds for _, tally in ranked)
    if busy < _IDLE * timings.seconds:
        return (
            f"not the nodes, which worked for {busy / timings.seconds:.0%} of the run. "
            "The rest went on the source, scheduling and printing."
        )
    name, tally = ranked[0]
    return f"{name}, with {tally.seconds / busy:.0%} of the work."
