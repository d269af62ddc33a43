"""Gathers every mistake in a config into one report."""

import itertools
import textwrap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from pvp.errors import PvpError


class Problem(NamedTuple):
    where: str
    message: str

    def __str__(self) -> str:
        return f"{self.where}: {self.message}" if self.where else self.message


class ConfigError(PvpError):
    """Everything that is wrong with a config."""

    def __init__(self, name: str, problems: Sequence[Problem]) -> None:
        count = f"{len(problems)} problem{'s' if len(problems) > 1 else ''}"
        entries = [textwrap.indent(str(problem), "    ")[2:] for problem in problems]
        super().__init__("\n".join([f"{name} has {count}:", *entries]))
        self.problems = tuple(problems)


@dataclass
class Problems:
    errors: list[Problem] = field(default_factory=list)
    warnings: list[Problem] = field(default_factory=list)
    prefix: str = ""
    subgraphs_entered: Iterator[int] = field(default_factory=itertools.count)

    def add(self, where: str, message: str) -> None:
        problem = Problem(f"{self.prefix}{where}".removesuffix(", "), message)
        if problem not in self.errors:
            self.errors.append(problem)

    def warn(self, where: str, message: str) -> None:
        self.warnings.append(Problem(self.prefix + where, message))

    @contextmanager
    def at(self, where: str) -> Iterator[None]:
        """Records a PvpError from the block, and goes on after it."""
        try:
            yield
        except PvpError as error:
            self.add(where, str(error))

    def inside(self, name: str) -> Problems:
        """The same report, for the problems of a subgraph's file."""
        return Problems(self.errors, self.warnings, f"{name}, ", self.subgraphs_entered)

    def raise_any(self, name: str) -> None:
        if self.errors:
            raise ConfigError(name, self.errors)


def at_node(name: str) -> str:
    return f'node "{name}"'
