"""Short ways to write configs and run them."""

import pytest

import pvp


def source(name, kind, value=None, **more):
    return {"name": name, "data": {"type": kind, **({} if value is None else {"source": value}), **more}}


def call(name, func, **keys):
    return {"name": name, "func": func, **keys}


def load(nodes, *edges, **top):
    return pvp.load({"nodes": nodes, "edges": list(edges), **top})


def results(pipeline, inputs=None, **options):
    with pipeline.run(inputs, **{"workers": 3, **options}) as run:
        return list(run)


def column(pipeline, key, inputs=None, **options):
    return [result.get(key, pvp.SKIP) for result in results(pipeline, inputs, **options)]


def problems(nodes, *edges, **top):
    with pytest.raises(pvp.ConfigError) as caught:
        load(nodes, *edges, **top).streams()
    return [str(problem) for problem in caught.value.problems]


@pvp.node
def double(x: int) -> int:
    return 2 * x


@pvp.node
def subtract(a: int, b: int) -> int:
    return a - b
