from dataclasses import replace

import pytest

from shadowpost import bags
from shadowpost.bags import Bag, BagError, BagLibrary
from shadowpost.bags.library import MAX_SAMPLE_CHARS


def get_bag_names(matches):
    return [match.bag.name for match in matches]


def test_library_returns_the_newest_version_and_keeps_all(bees_bag):
    newer = replace(bees_bag, version=2, words=(*bees_bag.words, "pollen"))
    library = BagLibrary([newer, bees_bag, bees_bag])
    assert library.get_bag(" BEES ") == newer
    assert library.custom_bags == (bees_bag, newer)
    assert [bag.name for bag in library.topics] == sorted({"bees", *(bag.name for bag in bags.load_shipped_bags())})


def test_library_keeps_different_bags_with_one_name_and_version(bees_bag):
    theirs = replace(bees_bag, words=("pollen",))
    assert BagLibrary([bees_bag, theirs]).custom_bags == (bees_bag, theirs)


def test_custom_topic_overrides_a_shipped_one_of_the_same_name(bees_bag):
    own = replace(bees_bag, name="cooking")
    assert BagLibrary([own]).get_bag("cooking") == own


@pytest.mark.parametrize(
    ("name", "advice"),
    [("cookign", "Did you mean cooking"), ("soccer", "Did you mean football"), ("zzz", "The topics are books, cars")],
)
def test_unknown_name_gets_suggestions(name, advice):
    with pytest.raises(BagError, match=advice):
        BagLibrary().get_bag(name)


@pytest.mark.parametrize(
    ("sample", "topic"),
    [
        ({"text": "anyone got a RECIPE for leftover rice? my oven is broken lol"}, "cooking"),
        ({"text": "caught two bass off the dock, the new lure works"}, "fishing"),
        ({"text": "our band needs a bass player for the gig"}, "music"),
        ({"name": "\U0001f331-garden-chat"}, "gardening"),
        ({"name": "SoccerTalk"}, "football"),
        ({"name": "general", "description": "A friendly place for anybody who wants to share recipes"}, "cooking"),
        ({"name": "cars", "text": "my dog ate the cat's food"}, "cars"),
    ],
)
def test_match_topics_ranks_the_expected_topic_first(sample, topic):
    assert get_bag_names(BagLibrary().match_topics(**sample))[0] == topic


@pytest.mark.parametrize(
    "sample",
    [
        {},
        {"name": "Chess club", "description": "Team updates"},
        {"name": "general", "text": "ok see you all there then"},
        {"text": "sorry, I will be a little late because I forgot my umbrella"},
        {"text": "what do you all think about that " * 50 + "dog cat"},
        {"text": "look https://example.com/dog/cat/puppy"},
        {"text": "\u043f\u0440\u0438\u0432\u0435\u0442"},
    ],
)
def test_match_topics_ignores_isolated_words(sample):
    assert BagLibrary().match_topics(**sample) == []


def test_custom_topic_matches_by_plurals_and_by_its_name(bees_bag):
    library = BagLibrary([replace(bees_bag, name="my-apiary")])
    assert library.match_topics("two hives and two swarms")[0].words == ("hives", "swarms")
    assert get_bag_names(library.match_topics(name="Apiary club"))[0] == "my-apiary"


def test_rarer_words_weigh_more_and_repeats_less():
    library = BagLibrary(Bag(name, 1, words, ("Hi.",)) for name, words in [("a", ("zig", "zag")), ("b", ("zig",))])
    assert library.match_topics("zig zag")[0].words == ("zag", "zig")
    assert get_bag_names(library.match_topics("oven " * 6 + "hive dog leash puppy vet"))[0] == "pets"


def test_oversized_sample_is_refused():
    with pytest.raises(BagError, match="longer than 1,000,000"):
        BagLibrary().match_topics("a" * (MAX_SAMPLE_CHARS + 1))
