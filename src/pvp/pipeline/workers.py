"""The threads around the scheduler: a fixed pool of workers, and a reader for each stream."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from pvp.pipeline.chains import Row, Runner
from pvp.pipeline.scheduler import Lane, Parcel, Scheduler, Task

_MOMENT = 0.05
_RESUME_GRACE = 0.2  # Seconds. The thread that took its place may be waiting for a lock that it holds.
_READER_GRACE = 0.5  # Seconds. A reader may be stuck in a user's iterator, which nothing can interrupt.


@dataclass(eq=False)
class _Shared:
    """Parts of one node call, with which idle workers may help."""

    work: Callable[[int], None]
    parts: Iterator[int]
    helpers: int = 0
    error: BaseException | None = None


class Workers:
    def __init__(self, scheduler: Scheduler, count: int, budget: int, spare: int = 0) -> None:
        """`count` threads work at once. The `spare` ones take the places of those that are `paused`."""
        self._scheduler = scheduler
        self._count = count
        self._budget = budget
        self._lock = threading.Lock()
        self._has_work = threading.Condition(self._lock)
        self._has_result = threading.Condition(self._lock)
        self._helped = threading.Condition(self._lock)
        self._lanes: dict[Lane, tuple[Sequence[Runner], threading.Condition, threading.Thread]] = {}
        self._shared: list[_Shared] = []
        self._has_place = threading.Condition(self._lock)
        self._long_tasks: dict[int, list[Row]] = {}  # The rows of those under way that have several.
        self._busy = self._resuming = 0
        self._stopping = False
        self._looks_soon = False  # The consumer will wake by itself in a moment.
        self._crash: BaseException | None = None
        self._pool = [
            threading.Thread(target=self._work, name=f"pvp-{n}", daemon=True) for n in range(count + spare)
        ]

    def start(self) -> None:
        for thread in self._pool:
            thread.start()

    def feed(
        self,
        lane: Lane,
        rows: Iterator[Row],
        runners: Sequence[Runner],
        fail: Callable[[BaseException], None],
    ) -> None:
        """Starts to admit a stream's rows. If reading them raises, `fail` is told and the stream ends."""
        has_room = threading.Condition(self._lock)
        arguments = lane, rows, has_room, fail
        reader = threading.Thread(target=self._read, args=arguments, name="pvp-reader", daemon=True)
        self._lanes[lane] = runners, has_room, reader
        reader.start()

    def next_completed(self, idle: Callable[[], None] | None = None) -> Parcel | Lane | None:
        """Waits for a parcel to commit or a lane that has finished. None once stopped.

        `idle` is called if that takes more than a moment.
        """
        if not self._scheduler.completed:
            with self._lock:
                self._looks_soon = True
                soon = self._has_result.wait_for(lambda: self._scheduler.completed or self._stopping, _MOMENT)
                self._looks_soon = False
            if idle and not soon:
                idle()
        with self._lock:
            while not self._scheduler.completed and not self._stopping:
                self._has_result.wait()
            if self._crash:
                raise self._crash
            if self._stopping:
                return None
            done = self._scheduler.completed.popleft()
        if isinstance(done, Lane):
            self._lanes.pop(done)[2].join()
        return done

    def commit(self, parcel: Parcel, group: int) -> None:
        with self._lock:
            self._scheduler.commit(parcel)
            self._scheduler.regroup(group)
            if self._scheduler.should_refill(parcel.lane):
                self._lanes[parcel.lane][1].notify()

    def stop(self) -> None:
        """Returns when no node is being called, nor ever will be again."""
        with self._lock:
            self._halt()
        for thread in self._pool:
            if thread.is_alive():
                thread.join()
        for _, _, reader in list(self._lanes.values()):
            if reader.is_alive():
                reader.join(_READER_GRACE / len(self._lanes))

    def threads(self) -> int:
        """One call's share of the budget: all for a lone item, one thread when there is work for all."""
        demand = self._busy + len(self._scheduler.ready)
        return 1 if self._shared else max(1, self._budget // max(1, demand))

    @contextmanager
    def paused(self) -> Iterator[bool]:
        """For a call that waits on another machine. Gives whether the others have work meanwhile."""
        if threading.current_thread() not in self._pool:
            yield False
            return
        with self._lock:
            self._busy -= 1
            (self._has_place if self._resuming else self._has_work).notify()
            occupied = bool(self._busy or self._resuming or self._scheduler.ready)
        try:
            yield occupied
        finally:
            with self._lock:
                self._resuming += 1
                self._has_place.wait_for(lambda: self._busy < self._count, _RESUME_GRACE)
                self._resuming -= 1
                self._busy += 1

    def share(self, work: Callable[[int], None], count: int) -> None:
        """The caller can always finish alone, and waits only for parts that helpers have begun."""
        shared = _Shared(work, iter(range(count)))
        with self._lock:
            if count > 1:
                self._shared.append(shared)
                self._has_work.notify(count - 1)
        self._run_parts(shared)
        with self._lock:
            self._withdraw(shared)
            while shared.helpers:
                self._helped.wait()
        if shared.error:
            raise shared.error

    def _read(
        self,
        lane: Lane,
        rows: Iterator[Row],
        has_room: threading.Condition,
        fail: Callable[[BaseException], None],
    ) -> None:
        scheduler, lock = self._scheduler, self._lock
        try:
            for row in rows:
                with lock:
                    if scheduler.admit(lane, row):
                        self._has_work.notify()
                    while lane.in_flight >= scheduler.limit and not self._stopping:
                        has_room.wait()
                    if self._stopping:
                        return
                    if lane.cancelled:
                        break
        except BaseException as error:
            fail(error)
        with lock:
            scheduler.end(lane)
            self._has_work.notify_all()
            self._has_result.notify()

    def _work(self) -> None:
        scheduler = self._scheduler
        with self._lock:
            try:
                while not self._stopping:
                    if self._busy + self._resuming >= self._count:
                        self._has_work.wait()
                    elif task := scheduler.take():
                        if scheduler.ready:
                            self._has_work.notify()
                        self._unlocked(self._run_task, task)
                        scheduler.finish(task)
                        if scheduler.completed and not (self._looks_soon and scheduler.has_backlog):
                            self._has_result.notify()
                        del task  # An idle worker must not keep a frame alive.
                    elif self._shared:
                        self._help(self._shared[0])
                    else:
                        self._has_work.wait()
            except BaseException as error:  # Not a node's, which chains catch: ours, or MemoryError.
                self._crash = error
                self._halt()

    def _run_task(self, task: Task) -> None:
        rows = [row for parcel in task.parcels for row in parcel.rows]
        if len(rows) > 1:
            self._long_tasks[id(rows)] = rows
        try:
            self._lanes[task.parcels[0].lane][0][task.chain](rows)
        finally:
            self._long_tasks.pop(id(rows), None)

    def _help(self, shared: _Shared) -> None:
        shared.helpers += 1
        self._unlocked(self._run_parts, shared)
        shared.helpers -= 1
        self._withdraw(shared)
        self._helped.notify_all()

    def _run_parts(self, shared: _Shared) -> None:
        try:
            for part in shared.parts:
                if self._stopping:
                    raise InterruptedError("the run is stopping")
                shared.work(part)
        except BaseException as error:
            shared.error = error

    def _withdraw(self, shared: _Shared) -> None:
        if shared in self._shared:
            self._shared.remove(shared)

    def _unlocked(self, function: Callable[..., None], argument: object) -> None:
        self._busy += 1
        self._lock.release()
        try:
            function(argument)
        finally:
            self._lock.acquire()
            self._busy -= 1
            if self._resuming:
                self._has_place.notify()

    def _halt(self) -> None:
        self._stopping = True
        for rows in list(self._long_tasks.values()):
            rows.clear()  # That ends the chain's loop. Items that were cheap may have turned slow.
        for condition in (self._has_work, self._has_result, *(entry[1] for entry in self._lanes.values())):
            condition.notify_all()
