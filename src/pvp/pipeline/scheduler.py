"""Decides what may run next. It has no threads and no clock, so tests can drive it in any order of events.

The events are `admit`, `end`, `take`, `finish` and `commit`. The caller makes them one at a time.
"""

from collections import deque
from heapq import heapify, heappop, heappush
from itertools import count
from typing import Any, NamedTuple

from pvp.pipeline.plan import Plan

_DONE = -1


class Lane:
    """One stream's items between admission and commit."""

    def __init__(self, *, prompt: bool = False) -> None:
        self.prompt = prompt  # Its reader may be what the consumer waits for, so it is never left to sleep.
        self.parcels: dict[int, Parcel] = {}
        self.in_flight = 0  # Items, where the other two count parcels.
        self.admitted = 0
        self.completed = 0
        self.ended = False
        self.cancelled = False  # Its reader is to admit no more.
        self.filling: Parcel | None = None

    def row_at(self, index: int) -> list[Any] | None:
        """For taps. Where a plan has any, each parcel holds one item."""
        parcel = self.parcels.get(index)
        return parcel.rows[0] if parcel else None


class Parcel:
    """Consecutive items that are scheduled as one. There are several only when items are very cheap."""

    __slots__ = ("age", "lane", "left", "number", "rows", "waits")

    def __init__(self, lane: Lane, age: int, row: list[Any], waits: list[int]) -> None:
        self.lane = lane
        self.number = lane.admitted
        self.age = age
        self.rows = [row]
        self.waits = waits  # For each chain, how many of its needs are unmet, or _DONE.
        self.left = len(waits)


class Task(NamedTuple):
    chain: int
    parcels: list[Parcel]


class Scheduler:
    def __init__(
        self, plan: Plan, workers: int, max_in_flight: int | None = None, *, live: bool = False
    ) -> None:
        self._chains = plan.chains
        needs = [(index, *need) for index, chain in enumerate(plan.chains) for need in chain.needs]
        self._across = [need for need in needs if need[2]]
        self._waits = [sum(not offset for _, offset in chain.needs) for chain in plan.chains]
        self._followers: list[list[tuple[int, int]]] = [[] for _ in plan.chains]
        for chain, needed, offset in needs:
            self._followers[needed].append((chain, offset))
        self._look_back = max([0, *(-offset for _, _, offset in needs)])
        self._may_group = not any(chain.tap for chain in plan.chains)
        self._workers = workers
        batch = max(chain.batch for chain in plan.chains)
        if live and not max_in_flight:  # A live frame that waits its turn only grows stale.
            max_in_flight = workers * batch + 1 + plan.look_ahead
        self._fixed_limit = max_in_flight
        # Enough to keep every worker busy while a slow item holds up the commits behind it.
        self._usual_limit = workers * (3 + batch) + plan.look_ahead
        self._ages = count()
        self._parked: dict[int, list[Parcel]] = {}  # For each exclusive chain that is running.
        self.ready: list[tuple[int, int, int, Parcel]] = []
        self.completed: deque[Parcel | Lane] = deque()
        """Parcels to commit, in each lane's order. A lane follows its own last parcel."""
        self.group = 1
        self.limit = max_in_flight or self._usual_limit
        """A lane may admit an item while it has fewer than this in flight."""

    def regroup(self, size: int) -> None:
        """Asks for parcels of up to `size` items from now on."""
        if self._may_group:
            most = self._fixed_limit // self._workers if self._fixed_limit else size
            self.group = max(1, min(size, most))
            self.limit = self._fixed_limit or self._usual_limit * self.group

    def admit(self, lane: Lane, row: list[Any]) -> bool:
        """Returns whether that made a new parcel. An item never waits for others to fill one."""
        lane.in_flight += 1
        parcel = lane.filling
        if parcel is not None and len(parcel.rows) < self.group:
            parcel.rows.append(row)
            return False
        waits = self._waits.copy()
        for chain, needed, offset in self._across:
            other = lane.admitted + offset
            if offset > 0 or (other >= 0 and lane.parcels[other].waits[needed] != _DONE):
                waits[chain] += 1
        parcel = lane.filling = lane.parcels[lane.admitted] = Parcel(lane, next(self._ages), row, waits)
        lane.admitted += 1
        for chain, unmet in enumerate(waits):
            if not unmet:
                self._offer(chain, parcel)
        return True

    def end(self, lane: Lane) -> None:
        """The lane will admit no more, so its last items stop waiting for later ones."""
        lane.ended = True
        for chain, _, offset in self._across:
            for number in range(max(0, lane.admitted - offset), lane.admitted):
                self._meet(chain, lane.parcels[number])
        self._complete(lane)

    def take(self) -> Task | None:
        """The oldest item's next piece of work, if there is any."""
        while self.ready:
            _, _, chain, parcel = heappop(self.ready)
            if chain in self._parked:
                self._parked[chain].append(parcel)
                continue
            if self._chains[chain].exclusive:
                self._parked[chain] = []
            parcels = (
                [parcel, *self._batch_mates(chain, parcel)] if self._chains[chain].batch > 1 else [parcel]
            )
            for taken in parcels:
                if taken.lane.filling is taken:
                    taken.lane.filling = None
            return Task(chain, parcels)
        return None

    def finish(self, task: Task) -> None:
        for parcel in self._parked.pop(task.chain, ()):
            self._offer(task.chain, parcel)
        for parcel in task.parcels:
            parcel.waits[task.chain] = _DONE
            parcel.left -= 1
            for follower, offset in self._followers[task.chain]:
                if waiting := parcel.lane.parcels.get(parcel.number - offset):
                    self._meet(follower, waiting)
            if not parcel.left:
                self._complete(parcel.lane)

    def commit(self, parcel: Parcel) -> None:
        """The parcel's results have been delivered, which makes room in its lane."""
        parcel.lane.in_flight -= len(parcel.rows)
        parcel.lane.parcels.pop(parcel.number - self._look_back, None)

    @property
    def has_backlog(self) -> bool:
        """Whether workers stay busy without more commits, so that the consumer can take several at once."""
        return len(self.ready) > self._workers

    def should_refill(self, lane: Lane) -> bool:
        """After a commit. While the lane's next one is due at once, its reader can wait for more room."""
        following = self.completed[0] if self.completed else None
        due = isinstance(following, Parcel) and following.lane is lane
        return lane.prompt or not due or 2 * lane.in_flight <= self.limit

    def _meet(self, chain: int, parcel: Parcel) -> None:
        parcel.waits[chain] -= 1
        if not parcel.waits[chain]:
            self._offer(chain, parcel)

    def _offer(self, chain: int, parcel: Parcel) -> None:
        # A batch lets the next few items' earlier work go first, so that it tends to be full.
        heappush(self.ready, (parcel.age + self._chains[chain].batch - 1, -parcel.age, chain, parcel))

    def _batch_mates(self, chain: int, first: Parcel) -> list[Parcel]:
        """Whatever else is ready for the same instance, up to the batch's size."""
        if self._chains[chain].exclusive:
            return []
        any_lane = not self._chains[chain].steps[0].node.opens_per_stream
        mates = [
            entry for entry in self.ready if entry[2] == chain and (any_lane or entry[3].lane is first.lane)
        ]
        mates = sorted(mates)[: (self._chains[chain].batch - 1) // len(first.rows)]
        for entry in mates:
            self.ready.remove(entry)
        heapify(self.ready)
        return [entry[3] for entry in mates]

    def _complete(self, lane: Lane) -> None:
        while lane.completed < lane.admitted and not lane.parcels[lane.completed].left:
            self.completed.append(lane.parcels[lane.completed])
            lane.completed += 1
        if lane.ended and lane.completed == lane.admitted:
            self.completed.append(lane)
