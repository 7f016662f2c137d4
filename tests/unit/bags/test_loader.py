import errno
import os
import weakref
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from shadowpost import bags
from shadowpost.bags import BagError


def add_word(bag, word):
    return replace(bag, words=(*bag.words, word))


def test_load_custom_bags_creates_no_directory(tmp_path):
    assert bags.load_custom_bags(tmp_path / "none") == ()
    assert list(tmp_path.iterdir()) == []


def test_default_directory_is_in_the_user_data_directory(bees_bag, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    monkeypatch.setenv("HOME", str(tmp_path))
    bags.save_bag(bees_bag)
    assert bags.get_custom_bag_directory().is_relative_to(tmp_path)
    assert bags.load_custom_bags() == (bees_bag,)


def test_every_version_is_kept_in_numeric_order(bees_bag, tmp_path):
    saved = [bags.save_bag(add_word(bees_bag, "x" * size), tmp_path) for size in range(1, 12)]
    assert [bag.version for bag in saved] == list(range(1, 12))
    assert bags.load_custom_bags(tmp_path) == tuple(saved)


def test_saving_the_same_bag_again_adds_nothing(bees_bag, tmp_path):
    assert bags.save_bag(bees_bag, tmp_path) == bags.save_bag(bees_bag, tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["bees.1.toml"]


def test_saving_an_old_version_again_makes_it_the_newest(bees_bag, tmp_path):
    for bag in (bees_bag, add_word(bees_bag, "pollen"), bees_bag):
        bags.save_bag(bag, tmp_path)
    assert bags.BagLibrary(bags.load_custom_bags(tmp_path)).get_bag("bees") == replace(bees_bag, version=3)


def test_simultaneous_saves_lose_nothing(bees_bag, tmp_path):
    versions = [add_word(bees_bag, "x" * size) for size in range(1, 9)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda bag: bags.save_bag(bag, tmp_path), versions))
    assert {bag.digest for bag in bags.load_custom_bags(tmp_path)} == {bag.digest for bag in versions}


def test_failed_save_leaves_no_file(bees_bag, tmp_path, monkeypatch):
    def raise_disk_full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(BagError, match="No space left"):
        bags.save_bag(bees_bag, tmp_path)
    assert list(tmp_path.iterdir()) == []


def test_parse_cache_detects_edits_and_holds_no_strong_reference(bees_bag, tmp_path):
    bags.save_bag(add_word(bees_bag, "unshared"), tmp_path)
    (held,) = bags.load_custom_bags(tmp_path)
    assert bags.load_custom_bags(tmp_path)[0] is held
    path = tmp_path / "bees.1.toml"
    path.write_text(path.read_text().replace("calm", "warm"))
    assert isinstance(bags.load_custom_bags(tmp_path)[0], bags.InvalidBag)
    held = weakref.ref(held)
    assert held() is None


def test_shipped_name_is_refused(bees_bag, tmp_path):
    with pytest.raises(BagError, match="my-cooking"):
        bags.save_bag(replace(bees_bag, name="cooking"), tmp_path)


def test_load_accepts_bom_and_crlf_and_ignores_backup_files(bees_bag, tmp_path):
    bags.save_bag(bees_bag, tmp_path)
    path = tmp_path / "bees.1.toml"
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    for litter in (".DS_Store", "bees.1.toml~", "._bees.1.toml"):
        (tmp_path / litter).write_bytes(b"\xff")
    assert bags.load_custom_bags(tmp_path) == (bees_bag,)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (b"calm", b"cross", "was edited"),
        (b"format = 1", b"format = 2", "Upgrade"),
        (b"format = 1", b"", "no `format` line"),
        (b"name =", b"name", "line 3"),
        pytest.param(b"posts = ", b"posts = " + b"[" * 5000, "recursion|nested", id="deep"),
    ],
)
def test_damaged_file_is_reported_and_blocks_only_writing_its_topic(bees_bag, tmp_path, old, new, cause):
    bags.save_bag(bees_bag, tmp_path)
    newer = bags.save_bag(add_word(bees_bag, "pollen"), tmp_path)
    path = tmp_path / "bees.1.toml"
    path.write_bytes(path.read_bytes().replace(old, new))
    wasps = bags.save_bag(replace(bees_bag, name="wasps"), tmp_path)
    library = bags.BagLibrary(bags.load_custom_bags(tmp_path))
    assert set(library.custom_bags) == {newer, wasps}
    assert library.get_bag("wasps") == wasps
    assert "bees" not in [bag.name for bag in library.topics]
    for refused in (lambda: library.get_bag("Bees"), lambda: bags.save_bag(add_word(bees_bag, "brood"), tmp_path)):
        with pytest.raises(BagError, match=rf"bees\.1\.toml.*({cause})"):
            refused()


def test_file_that_cannot_be_read_counts_as_damaged(tmp_path):
    (tmp_path / "bees.1.toml").mkdir()
    (damaged,) = bags.BagLibrary(bags.load_custom_bags(tmp_path)).invalid_bags
    assert "bees.1.toml" in damaged.error_message
