import pytest
from compiled import TARGETS, assert_close, check, cramped
from random_graphs import random_input, random_net

from pvp.nn.plan import schedule


@pytest.mark.parametrize("target", TARGETS.values(), ids=TARGETS)
@pytest.mark.parametrize("seed", range(40))
def test_matches_the_reference_with_the_same_bits_at_any_threads_and_batch(seed, target, monkeypatch):
    monkeypatch.setattr(schedule, "_SHARING_CYCLES", 50)
    seed, target = 100 * seed + target.lanes, cramped(target) if seed % 3 else target
    batch = random_input(seed)
    together = check(random_net(seed), batch, target=target)
    alone = check(random_net(seed), batch[-1:], target=target, threads=())
    assert_close({name: y[-1:] for name, y in together.items()}, alone, tolerance=0)
