import re
import subprocess
import sys
from itertools import combinations
from pathlib import Path

import pytest

from shadowpost import bags
from shadowpost.engine.generation.content_filter import find_violation

PACKAGE_DIRECTORY = Path(bags.__file__).parent
parametrize_bags = pytest.mark.parametrize("bag", bags.load_shipped_bags(), ids=lambda bag: f"{bag.name}.{bag.version}")


def test_shipped_bags_include_everyday_topics_and_the_papers_seven():
    names = {bag.name for bag in bags.load_shipped_bags()}
    assert len(names) >= 24
    assert {"cooking", "legal", "military", "politics", "religion", "science", "space", "technology"} <= names


def test_every_data_file_is_loaded_under_its_own_name():
    files = {path.name for path in (PACKAGE_DIRECTORY / "data").glob("*.toml")}
    assert files == {f"{bag.name}.{bag.version}.toml" for bag in bags.load_shipped_bags()}


@parametrize_bags
def test_shipped_bag_has_the_recommended_size(bag):
    assert 150 <= len(bag.words) <= 220
    assert len({post.split()[0] for post in bag.posts}) == len(bag.posts) == 3
    assert all(35 <= len(post.split()) <= 48 for post in bag.posts)


@parametrize_bags
def test_shipped_bag_passes_the_content_filter(bag):
    assert [find_violation(post, (), finished=True) for post in bag.posts] == [None] * 3
    assert [word for word in bag.words if find_violation(f"We spoke about {word} today.", (), finished=True)] == []


@parametrize_bags
def test_shipped_posts_match_their_own_topic(bag):
    library = bags.BagLibrary()
    for post in bag.posts:
        assert library.match_topics(post)[0].bag.name == bag.name
        assert len(set(re.findall("[a-z]+", post.lower())) & set(bag.words)) >= 5


def test_topics_share_few_words():
    for one, other in combinations(bags.BagLibrary().topics, 2):
        assert len(set(one.words) & set(other.words)) <= 5, (one.name, other.name)


def test_shipped_bags_load_with_the_standard_library_alone():
    code = "from shadowpost import bags; print(len(bags.BagLibrary().topics))"
    process = subprocess.run(
        [sys.executable, "-S", "-c", code], cwd=PACKAGE_DIRECTORY.parents[1], capture_output=True, check=True
    )
    assert int(process.stdout) == len(bags.BagLibrary().topics)
