"""Runs a config on a Ray cluster.

`shards` cuts the streams up and puts the results back in order. `driver` is the run as the user sees it, and
`crew` keeps its actors going. Each of those is a `worker`, with an ordinary run inside. `package` is what
travels to it, `messages` is what they say, and `files` has the driver decide every write. `connection` joins
a cluster, and `machine` starts one.
"""

from collections.abc import Callable, Mapping
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from pvp.errors import PvpError

if TYPE_CHECKING:
    from pvp.pipeline.config import Given
    from pvp.pipeline.run import Run


def on_ray(address: str, config: Path, settings: Mapping[str, Given]) -> Callable[..., Run]:
    """A `runner` for `Pipeline.run`. The workers load `config` again, with these `settings`."""
    if not find_spec("ray"):
        raise PvpError('--ray needs Ray. Install pvp with the extra "ray": pip install ".[ray]"')
    from pvp.cluster.driver import ClusterRun

    return partial(ClusterRun, address, config, settings)
