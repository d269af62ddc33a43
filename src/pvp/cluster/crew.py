"""The Ray actors of a run: as many as the cluster has room for, with a new one for each that is lost."""

import secrets
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from pvp.cluster.messages import News
from pvp.cluster.package import Expectations, Package
from pvp.cluster.shards import MOST_LOSSES, Hand
from pvp.cluster.worker import Worker
from pvp.errors import PvpError
from pvp.pipeline.run import RunError

_HIRING_SECONDS = 1
_PATIENCE_SECONDS = 10


@dataclass(eq=False)
class Member(Hand):
    actor: Any = None
    ready: bool = False
    """Whether its nodes are open."""
    stopping: bool = False
    dealt_at: float = field(default_factory=time.monotonic)


class _Actor(Worker):
    def __init__(self, package: Package, cpus: int) -> None:
        here = ray.get_runtime_context()
        super().__init__(package, Path(here.get_temp_dir(), here.get_session_name(), "pvp"), cpus)


def check_machines(expects: Expectations, out: Path | None) -> None:
    """Every machine that could get a worker must see the media, and the folder `out`."""
    probe = out and out / f".pvp-probe-{secrets.token_hex(8)}"
    try:
        if probe:
            probe.touch()
        check = ray.remote(num_cpus=0, max_retries=0)(_fault_of)
        calls = [
            (node, check.options(scheduling_strategy=_on(node)).remote(expects, probe))
            for node in _machines()
        ]
        faults = [f"{_name(node)}: {fault}" for node, call in calls if (fault := _outcome(call))]
    finally:
        if probe:
            probe.unlink(missing_ok=True)
    if faults:
        raise PvpError("\n  ".join(["The cluster cannot run this:", *dict.fromkeys(faults)]))


def _fault_of(expects: Expectations, probe: Path | None) -> str | None:
    try:
        expects.check(probe)
    except PvpError as error:
        return str(error)
    return None


def _outcome(call: Any) -> Any:
    try:
        return ray.get(call)
    except RayTaskError as error:
        return f"Is pvp installed there? {str(error).strip().splitlines()[-1]}"
    except RayError:
        return None  # The machine has gone. If it comes back, its workers check for themselves.


class Crew:
    """Each member has `cpus` CPUs: by default one, unless there are too few shards to use them all."""

    def __init__(self, package: Package, cpus: int | None, most: int) -> None:
        sizes = [_cpus(node) for node in _machines()]
        if cpus and sizes and cpus > max(sizes):
            raise PvpError(f"--workers is {cpus}, but the cluster's largest machine has {max(sizes)} CPUs.")
        fitting = range(1, max(sizes, default=1) + 1)
        self.cpus = cpus or max((n for n in fitting if sum(size // n for size in sizes) >= most), default=1)
        self.members: list[Member] = []
        self._most = most
        self._arguments = ray.put(package), self.cpus
        self._kind: Any = ray.remote(_Actor).options(num_cpus=self.cpus, enable_task_events=False)
        self._calls: dict[Any, Member] = {}
        self._called: set[Member] = set()
        self._hired_at = 0.0
        self._working_at = time.monotonic()
        self._stillborn = 0

    def hire(self) -> None:
        """Machines may join at any time. A member waits in Ray's queue while its CPUs are in other use."""
        now = time.monotonic()
        if now - self._hired_at < _HIRING_SECONDS:
            return
        self._hired_at = now
        room = sum(_cpus(node) // self.cpus for node in _machines())
        for _ in range(min(self._most, max(1, room)) - len(self.members)):  # One waiting wakes an autoscaler.
            self.members.append(Member(actor=self._kind.remote(*self._arguments)))
        if any(member.ready for member in self.members):
            self._working_at = now
        elif now - self._working_at > _PATIENCE_SECONDS:
            self._working_at = float("inf")
            print(f"Waiting for a worker with {self.cpus} of the cluster's CPUs to start.", file=sys.stderr)

    def idle(self) -> list[Member]:
        """Those that have no call under way."""
        return [member for member in self.members if member not in self._called]

    def call(self, member: Member, enough: int) -> None:
        orders, member.orders = member.orders, []
        self._calls[member.actor.exchange.remote(orders, enough)] = member
        self._called.add(member)

    def answers(self, seconds: float) -> Iterator[tuple[Member, list[News] | None]]:
        """The news of each call that has returned, or None for a member that has died."""
        calls = list(self._calls)
        if not calls:
            time.sleep(seconds)
        if not calls or not ray.wait(calls, timeout=seconds)[0]:
            return
        for call in ray.wait(calls, num_returns=len(calls), timeout=0)[0]:
            member = self._calls.pop(call)
            self._called.remove(member)
            try:
                news = ray.get(call)
            except RayError as error:
                news = None
                self.dismiss(member)
                self._stillborn = 0 if member.ready else self._stillborn + 1
                if self._stillborn >= MOST_LOSSES * (len(self.members) + 1):
                    raise RunError(
                        f"The run stopped, since its workers die as they start.\n{error}"
                    ) from None
            yield member, news

    def dismiss(self, member: Member) -> None:
        ray.kill(member.actor)
        self.members.remove(member)
        self._called.discard(member)
        self._calls = {call: own for call, own in self._calls.items() if own is not member}


def _machines() -> list[dict[str, Any]]:
    return [node for node in ray.nodes() if node["Alive"] and _cpus(node)]  # type: ignore[no-untyped-call]


def _cpus(node: dict[str, Any]) -> int:
    return int(node["Resources"].get("CPU", 0))


def _name(node: dict[str, Any]) -> str:
    return f"{node['NodeManagerHostname']} ({node['NodeManagerAddress']})"


def _on(node: dict[str, Any]) -> NodeAffinitySchedulingStrategy:
    return NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
