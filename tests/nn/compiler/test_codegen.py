import pytest
from compiled import BEST, graph_of
from random_graphs import random_input, random_net

from pvp.errors import PvpError
from pvp.nn.backends import Compiler
from pvp.nn.codegen.cache import ObjectCache
from pvp.nn.codegen.compiler import compile_object
from pvp.nn.codegen.emitter import module
from pvp.nn.codegen.targets import TARGETS, host_target
from pvp.nn.kernels.base import signature
from pvp.nn.plan.steps import Phase

EM_AARCH64 = 183


@pytest.mark.parametrize("seed", range(6))
def test_kernels_compile_for_neon_on_any_machine(seed):
    target = TARGETS["neon"]
    plan = Compiler(target).plan(graph_of(random_net(seed), random_input(seed))[0], 1)
    kernels = {call.kernel for step in plan.steps if isinstance(step, Phase) for call in step.tasks[0]}
    code = compile_object(
        module(target, {signature(f"k{i}"): x.code_for(target) for i, x in enumerate(kernels)}), target
    )
    assert int.from_bytes(code[18:20], "little") == EM_AARCH64


def test_a_target_can_be_chosen_but_only_one_that_runs(monkeypatch):
    monkeypatch.setenv("PVP_TARGET", BEST.name)
    assert host_target() == BEST
    monkeypatch.setenv("PVP_TARGET", "neon" if BEST.is_x86 else "avx2")
    with pytest.raises(PvpError, match="cannot run"):
        host_target()


@pytest.fixture
def cache(tmp_path):
    cache = ObjectCache(tmp_path / "kernels")
    cache.put("ab", b"code")
    assert cache.get("ab") == b"code"
    return cache


@pytest.mark.parametrize("damage", [lambda x: x[:-1], lambda x: b"", lambda x: x[:-1] + b"!"])
def test_a_damaged_entry_is_a_miss(cache, damage):
    (entry,) = cache.folder.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert cache.get("ab") is None


def test_an_entry_under_another_key_is_a_miss(cache):
    (cache.folder / "ab.o").rename(cache.folder / "cd.o")
    assert cache.get("cd") is None


def test_a_folder_that_others_can_write_is_not_trusted(cache):
    cache.folder.chmod(0o777)
    assert cache.get("ab") is None


def test_an_unwritable_cache_is_only_a_miss(tmp_path):
    (tmp_path / "file").touch()
    cache = ObjectCache(tmp_path / "file" / "kernels")
    cache.put("ab", b"code")
    assert cache.get("ab") is None


def test_the_cache_is_bounded(cache, monkeypatch):
    monkeypatch.setattr("pvp.nn.codegen.cache.MAX_FILES", 5)
    for number in reversed(range(20)):
        cache.put(f"{number:02}", b"code")
    assert len(list(cache.folder.iterdir())) == 5
