import pytest

from shadowpost import bags


@pytest.fixture
def words():
    return "hive bees honey queen drone wax comb smoker swarm nectar"


@pytest.fixture
def posts():
    return "I opened the hive today and the bees were calm.\nThe honey isn't ready, so I left the comb alone."


@pytest.fixture
def bees_bag(words, posts):
    return bags.build_bag("bees", words, posts)
