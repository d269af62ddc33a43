"""Decides which output feeds which input."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches

from pvp.datatypes import DataType, list_of
from pvp.errors import PvpError, suggestion
from pvp.pipeline.config import Config
from pvp.pipeline.graph import End, Feed
from pvp.pipeline.problems import Problems, at_node
from pvp.pipeline.schema import EdgeSpec, JoinSpec
from pvp.plugins.contract import ITEM, RESULT, Port
from pvp.values import SKIP


@dataclass(frozen=True, eq=False)
class Offer:
    """An output that an edge holds out to its receiver."""

    feed: Feed
    type: DataType

    def __str__(self) -> str:
        return f'"{self.feed.origin}"'


@dataclass(frozen=True, eq=False)
class Link:
    """One source of an edge, as one receiver sees it. At least one of its offers must be taken."""

    where: str
    offers: tuple[Offer, ...]
    port: str
    in_order: bool


class Wiring:
    """`inputs` and `outputs` hold the ports of every node that could be described."""

    def __init__(
        self,
        config: Config,
        inputs: Mapping[str, Sequence[Port]],
        outputs: Mapping[str, Sequence[Port]],
        problems: Problems,
    ) -> None:
        self._config, self._inputs, self._outputs, self._problems = config, inputs, outputs, problems
        self._names = dict.fromkeys([*config.nodes, *outputs])
        self._incoming: dict[str, list[tuple[str, EdgeSpec, str, str]]] = defaultdict(list)
        self._joins: dict[str, tuple[Offer, ...] | None] = {}
        # Nodes that a faulty edge may have been meant for: their unfed inputs are no news.
        self._excused: set[str] = set()
        for where, edge in config.edges:
            if isinstance(edge, str):
                self._excused.update(name for name in self._names if name in edge)
                continue
            for end in (*edge.source, *edge.receiver):
                self._check_name(end.partition(".")[0], where, is_receiver=end in edge.receiver)
            for receiver in edge.receiver:
                node, _, port = receiver.partition(".")
                self._incoming[node] += [(where, edge, source, port) for source in edge.source]
        for spec in config.nodes.values():
            if isinstance(spec, JoinSpec):
                self._check_count(spec)
        for name in [name for name in outputs if name not in inputs]:
            for where, *_ in self._incoming[name]:
                problems.add(where, f'"{name}" is a source, so nothing can feed it. Turn the edge around.')

    def upstream(self) -> dict[str, list[str]]:
        """For each node, those that must come before it."""
        return {
            name: [
                source.partition(".")[0] for _, edge, source, _ in self._incoming[name] if not edge.previous
            ]
            for name in self._names
        }

    def feeds(self, node: str) -> tuple[tuple[Feed, ...], ...]:
        ports = [port for port in self._inputs[node] if port.type != ITEM]
        links = self._links(node)
        taken: dict[str, list[tuple[Offer, Link]]] = {port.name: [] for port in self._inputs[node]}
        for link in sorted(links, key=lambda link: not link.port):
            if link.port or link.in_order:
                before = len(self._problems.errors)
                with self._problems.at(link.where):
                    (_take_named if link.port else _take_in_order)(node, link, ports, taken)
                if len(self._problems.errors) > before:
                    self._excused.add(node)
        loose = [link for link in links if not link.port and not link.in_order]
        for link, fault in _take_loose(node, loose, ports, taken, whole=node not in self._excused):
            self._problems.add(link.where, fault)
            self._excused.add(node)
        for port in ports:
            if not taken[port.name] and not port.optional and node not in self._excused:
                edge = f"... -> {node}.{port.name}" if len(ports) > 1 else f"... -> {node}"
                self._problems.add(at_node(node), f'Nothing feeds its input "{port.name}". Add "{edge}".')
        return tuple(
            tuple(self._feed(port, *pair) for pair in taken[port.name]) for port in self._inputs[node]
        )

    def offers(self, end: str) -> tuple[Offer, ...] | None:
        """What "node" or "node.port" gives. None if that node is faulty."""
        node, _, port = end.partition(".")
        if isinstance(self._config.nodes.get(node), JoinSpec):
            if port:
                raise PvpError(f'"{node}" is a join, which has no port names. Write just "{node}".')
            return self._joined(node)
        if node not in self._outputs:
            return None
        ports = {output.name: output for output in self._outputs[node]}
        if not ports:
            raise PvpError(f'"{node}" has no outputs, so it can feed nothing. Start the edge further up.')
        if port and port not in ports:
            raise PvpError(f'"{node}" has no output "{port}". {suggestion(port, ports)}')
        return tuple(Offer(Feed(End(node, name)), ports[name].type) for name in ([port] if port else ports))

    def _links(self, node: str) -> list[Link]:
        links = []
        for where, edge, source, port in self._incoming[node]:
            offers = None
            with self._problems.at(where):
                offers = self.offers(source)
                if offers and (edge.previous or edge.window):
                    offers = tuple(_through_time(offer, edge) for offer in offers)
            if offers:
                links.append(Link(where, offers, port, isinstance(self._config.nodes.get(source), JoinSpec)))
            else:
                self._excused.add(node)
        return links

    def _joined(self, join: str) -> tuple[Offer, ...] | None:
        if join not in self._joins:
            self._joins[join] = None  # A cycle of joins ends here. It is reported with the other cycles.
            offers = tuple(offer for link in self._links(join) for offer in link.offers)
            self._joins[join] = None if join in self._excused else offers
        return self._joins[join]

    def _check_name(self, node: str, where: str, *, is_receiver: bool) -> None:
        if node not in self._names:
            self._problems.add(where, f'There is no node "{node}". {suggestion(node, self._names)}')
            self._excused.update(get_close_matches(node, self._names, n=1) if is_receiver else ())

    def _check_count(self, join: JoinSpec) -> None:
        count = len(self._incoming[join.name])
        if join.name in self._excused:
            return
        if not count:
            self._problems.add(at_node(join.name), f'Nothing feeds this join. Add "a, b -> {join.name}".')
            self._excused.add(join.name)
        elif join.number_of_source not in (None, count):
            fault = f'"number_of_source" is {join.number_of_source}, but edges bring it {count}.'
            self._problems.add(at_node(join.name), f"{fault} Make them agree, or leave the number out.")

    def _feed(self, port: Port, offer: Offer, link: Link) -> Feed:
        initial = SKIP
        if offer.feed.initial is not SKIP and offer.feed.initial is not None:
            with self._problems.at(f'{link.where}, "initial"'):
                kind = offer.type if port.type.name in ("any", RESULT.name) else port.type
                initial = self._config.given(offer.feed.initial).to(kind)
        return replace(offer.feed, initial=initial)


Taken = dict[str, list[tuple[Offer, Link]]]


def _through_time(offer: Offer, edge: EdgeSpec) -> Offer:
    if offer.feed.crosses_time:
        raise PvpError(f"{offer} would cross time twice, before and after a join. Keep one of the two.")
    feed = Feed(offer.feed.origin, edge.previous, edge.initial, edge.window)
    return Offer(feed, list_of(offer.type) if edge.window else offer.type)


def _fits(offer: Offer, port: Port) -> bool:
    return port.type == RESULT or port.type.accepts(offer.type)


def _free(ports: Sequence[Port], taken: Taken) -> list[Port]:
    return [port for port in ports if port.many or not taken[port.name]]


def _take_named(node: str, link: Link, ports: Sequence[Port], taken: Taken) -> None:
    port = next((port for port in ports if port.name == link.port), None)
    if port is None:
        hint = suggestion(link.port, [port.name for port in ports])
        raise PvpError(f'"{node}" has no input "{link.port}". {hint}')
    if port not in _free(ports, taken):
        raise PvpError(f'"{node}.{port.name}" is already fed by {taken[port.name][0][0]}. Remove one edge.')
    fitting = [offer for offer in link.offers if _fits(offer, port)]
    if not port.many:
        fitting = [offer for offer in fitting if offer.feed.origin.port == port.name] or fitting
    if not fitting:
        raise PvpError(_mismatch(node, link.offers, [port]))
    if len(fitting) > 1 and not port.many:
        raise PvpError(_ambiguity(node, fitting, [port]))
    taken[port.name] += [(offer, link) for offer in fitting]


def _take_in_order(node: str, link: Link, ports: Sequence[Port], taken: Taken) -> None:
    room = len(_free(ports, taken))
    for offer in link.offers:
        free = _free(ports, taken)
        if not free:
            raise PvpError(
                f'The join brings {len(link.offers)} values, but "{node}" has room for {room}. '
                "Take a source off the join, or name the port that you want of it."
            )
        if not _fits(offer, free[0]):
            raise PvpError(f"{_mismatch(node, [offer], free[:1])} A join keeps the order of its sources.")
        taken[free[0].name].append((offer, link))


def _take_loose(
    node: str, links: Sequence[Link], ports: Sequence[Port], taken: Taken, *, whole: bool
) -> list[tuple[Link, str]]:
    """Pairs by name, then by type. Returns the links that found no place, and why.

    Unless `links` is the `whole` of what was meant for the node, a doubt between pairings is no fault.
    """
    link_of = {offer: link for link in links for offer in link.offers}
    spare = list(link_of)

    def take(port: Port, offer: Offer) -> None:
        taken[port.name].append((offer, link_of[offer]))
        spare.remove(offer)

    def unused() -> list[Link]:
        used = {link for pairs in taken.values() for _, link in pairs}
        return [link for link in links if link not in used]

    for part in (1, 0):  # The name of the output, then that of its node.
        for port in _free(ports, taken):
            named = [offer for offer in spare if offer.feed.origin[part] == port.name and _fits(offer, port)]
            if len(named) == 1 and not port.many:
                take(port, named[0])
    # Required inputs come first, and edges that feed nothing yet before further outputs of those that do.
    for optional, any_link in ((False, False), (False, True), (True, False)):
        waiting = set(unused())
        offers = [offer for offer in spare if any_link or link_of[offer] in waiting]
        free = [port for port in _free(ports, taken) if port.optional == optional and not port.many]
        pairs = _pairing(offers, free)
        if any(len(_pairing(offers, free, without=pair)) == len(pairs) for pair in pairs):
            fitting = [offer for offer in offers if any(_fits(offer, port) for port in free)]
            return [(link_of[fitting[0]], _ambiguity(node, fitting, free))] if whole else []
        for offer, index in pairs:
            take(free[index], offer)
    for port in ports:
        for offer in [offer for offer in spare if port.many and _fits(offer, port)]:
            take(port, offer)
    return [(link, _mismatch(node, link.offers, _free(ports, taken))) for link in unused()]


def _pairing(
    offers: Sequence[Offer], ports: Sequence[Port], without: tuple[Offer, int] | None = None
) -> list[tuple[Offer, int]]:
    """A largest matching of offers to port indices, by augmenting paths."""
    holder: dict[int, Offer] = {}

    def place(offer: Offer, tried: set[int]) -> bool:
        options = [at for at, port in enumerate(ports) if _fits(offer, port) and (offer, at) != without]
        for at in sorted(options, key=holder.__contains__):
            if at not in tried:
                tried.add(at)
                if at not in holder or place(holder[at], tried):
                    holder[at] = offer
                    return True
        return False

    for offer in offers:
        if len(holder) < len(ports):
            place(offer, set())
    return [(offer, at) for at, offer in holder.items()]


def _mismatch(node: str, offers: Sequence[Offer], free: Sequence[Port]) -> str:
    if not free:
        return f'"{node}" has no input left for {offers[0]}. Remove an edge.'
    needs = " and ".join(f'"{node}.{port.name}" needs {port.type}' for port in free)
    gives = " and ".join(f"{offer} gives {offer.type}" for offer in offers)
    for port in free:
        if any(offer.type.element and port.type.accepts(offer.type.element) for offer in offers):
            return f'{needs}, but {gives}. Add "for_each": "{port.name}" to "{node}".'
    return f"{needs}, but {gives}. Feed it from another node, or put one between them that converts."


def _ambiguity(node: str, offers: Sequence[Offer], ports: Sequence[Port]) -> str:
    names = ", ".join(f'"{port.name}"' for port in ports)
    if len(ports) == 1 and len({offer.feed.origin.node for offer in offers}) > 1:
        brought = " and ".join(map(str, offers))
        return f'"{node}" has one free input, {names}, but edges bring {brought}. Keep one.'
    port = next(port for port in ports if _fits(offers[0], port))
    return (
        f'There is more than one way to give {", ".join(map(str, offers))} to the inputs of "{node}" '
        f'({names}). Name the ports, as in "{offers[0].feed.origin} -> {node}.{port.name}".'
    )
