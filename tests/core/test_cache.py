import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from undermap.core.cache import DiskCache, disk_cache
from undermap.core.errors import InputError


@pytest.mark.parametrize("damage", [lambda data: data[:-1], lambda data: b"", lambda data: data[:9] + b"?" + data[10:]])
def test_a_damaged_entry_is_a_miss_until_it_is_put_again(damage):
    cache = disk_cache()
    cache.put("key", b"some bytes to keep")
    [path] = cache.folder.rglob("*.entry")
    path.write_bytes(damage(path.read_bytes()))
    assert cache.get("key") is None
    cache.put("key", b"")
    assert cache.has("key")
    assert cache.get("key") == b""


def test_the_limit_holds_and_spares_recent_entries_and_other_files(tmp_path):
    (tmp_path / "thesis.txt").write_bytes(bytes(50_000))
    os.utime(tmp_path / "thesis.txt", (0, 0))
    cache = DiskCache(tmp_path, 20_000)
    cache.put("favourite", bytes(1000))
    for number in range(100):
        cache.put(str(number), bytes(1000))
        os.utime(cache._path(str(number)), (number, number))
        assert cache.get("favourite")
        assert cache.size() <= 20_000
    assert not cache.has("0")
    assert (tmp_path / "thesis.txt").exists()


def test_writers_that_share_only_the_folder_never_see_half_an_entry(tmp_path):
    def churn(writer):
        cache, seen = DiskCache(tmp_path, 10**7), set()
        for _ in range(30):
            cache.put("shared", bytes([writer]) * 100_000)
            seen.add(cache.get("shared"))
        return seen

    with ThreadPoolExecutor(4) as pool:
        assert set().union(*pool.map(churn, range(4))) <= {bytes([writer]) * 100_000 for writer in range(4)}


def test_a_folder_that_cannot_be_written_costs_one_notice(tmp_path, capsys):
    (tmp_path / "file").touch()
    cache = DiskCache(tmp_path / "file", 10**6)
    cache.put("a", b"1")
    cache.put("b", b"2")
    assert cache.get("a") is None
    assert capsys.readouterr().err.count("UNDERMAP_CACHE") == 1


def test_a_limit_that_is_no_number_is_named(monkeypatch):
    monkeypatch.setenv("UNDERMAP_CACHE_GB", "lots")
    with pytest.raises(InputError, match="UNDERMAP_CACHE_GB"):
        disk_cache()
