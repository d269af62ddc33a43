import pytest
from compiled import BEST

from pvp.errors import PvpError
from pvp.nn.codegen.cache import ObjectCache
from pvp.nn.codegen.targets import host_target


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
