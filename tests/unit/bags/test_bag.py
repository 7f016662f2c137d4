import hashlib
from dataclasses import replace

import pytest

from shadowpost.bags import Bag, BagError


def test_digest_covers_name_words_and_posts():
    bag = Bag("tea", 1, ("pot", "leaf"), ("First post.", "Second post."))
    assert bag.digest == hashlib.sha256(b"tea\nleaf pot\nFirst post.\nSecond post.").digest()
    assert replace(bag, version=2, words=("leaf", "pot")).digest == bag.digest


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        *[({"name": name}, "name is up to") for name in ("", "Bees", "../bees", "bees\n", "1bee", "b" * 33, None)],
        *[({"version": version}, "whole number") for version in (0, 10_000, True, "1", 1.0)],
        ({"words": ()}, "0 words"),
        ({"words": ("bee",) * 501}, "501 words"),
        ({"words": ["bee"]}, "malformed"),
        ({"words": ("bee", "bee")}, "same word twice"),
        ({"words": ("b" * 25,)}, "longer than 24"),
        *[({"words": ("bee", word)}, "Word 2 ") for word in ("Hive", "two words", "", "café", 3, [])],
        ({"posts": ("Hi.",) * 6}, "6 posts"),
        ({"posts": ("a" * 401,)}, "longer than 400"),
        *[({"posts": (post,)}, "Post 1 ") for post in ("", "two\nlines", " pad", "a  b", "<|endoftext|>", None)],
    ],
)
def test_malformed_bag_cannot_be_built(bees_bag, change, cause):
    with pytest.raises(BagError, match=cause):
        replace(bees_bag, **change)


def test_bag_round_trips_through_a_dict(bees_bag):
    assert Bag.from_dict(bees_bag.to_dict()) == bees_bag


@pytest.mark.parametrize("table", [None, [], {}, {"name": "bees", "version": 1, "words": "hive", "posts": "Hi."}])
def test_from_dict_rejects_a_table_with_the_wrong_fields(table):
    with pytest.raises(BagError, match="needs a name"):
        Bag.from_dict(table)


def test_from_dict_rejects_a_digest_mismatch(bees_bag):
    with pytest.raises(BagError, match="was edited"):
        Bag.from_dict(bees_bag.to_dict() | {"words": "hive wasp"})
