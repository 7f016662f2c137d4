import contextlib
import textwrap

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shadowpost import bags
from shadowpost.bags import BagError
from shadowpost.bags.builder import MAX_INPUT_CHARS


@pytest.mark.parametrize(
    "retype",
    [
        lambda words: words.upper().replace(" ", ", "),
        lambda words: "\ufeff# my list\r\n" + words.replace(" ", "\r\n") + "\r\n\r\n",
        lambda words: "\n".join(f"{n}. {word}" for n, word in enumerate(words.split(), 1)),
        lambda words: repr(words.split()),
        lambda words: words.replace("honey", "h\u00f3ney;\u00a0Honey") + " of the queen's 4k",
    ],
)
def test_build_bag_normalizes_typed_words(bees_bag, words, posts, retype):
    assert bags.build_bag("bees", retype(words), posts) == bees_bag


@pytest.mark.parametrize(
    "retype",
    [
        lambda posts: "\ufeff" + posts.replace("\n", "\r\n").replace("'", "\u2019") + "\r\n\r\n",
        lambda posts: "\n\n".join(textwrap.fill(post, 20) for post in posts.splitlines()),
        lambda posts: "\n".join(textwrap.fill(post, 30) for post in posts.splitlines()),
        lambda posts: "\n".join("- " + textwrap.fill(post, 20) for post in posts.splitlines()),
        lambda posts: "1. " + posts.replace("\n", "\n2) "),
        lambda posts: "> " + posts.replace("\n", "\n> "),
        lambda posts: posts.replace(".", ""),
        lambda posts: posts.replace("hive", "**hive** \U0001f41d").replace("calm.", "calm. https://example.com @ann"),
        lambda posts: f"{posts}\n{posts}",
    ],
)
def test_build_bag_normalizes_typed_posts(bees_bag, words, posts, retype):
    assert bags.build_bag("bees", words, retype(posts)) == bees_bag


def test_build_bag_keeps_lower_case_lines_as_separate_posts(words, posts):
    assert len(bags.build_bag("bees", words, posts.lower().replace(".", "")).posts) == 2


def test_build_bag_normalizes_the_name(words, posts):
    assert bags.build_bag(" Bee  Keeping ", words, posts).name == "bee-keeping"


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"name": "../bees"}, "name is up to"),
        ({"words": "hive bees"}, "at least 10 different words, and this has 2"),
        ({"words": "hive\n\u043c\u0435\u0434"}, "Line 2 of the words is not in the Latin"),
        ({"words": "ab ac ad ae af ag ah ai aj " + "z" * 30}, "longer than 24"),
        ({"posts": ""}, "at least 2 different example posts, and this has 0"),
        ({"posts": "Nice bees.\nGood honey."}, "Post 1 has fewer than 8 words"),
        ({"posts": "Buzz " * 100 + "\nThe honey is ready, so I took a comb."}, "Post 1 .* longer than 400"),
        ({"posts": "a" * (MAX_INPUT_CHARS + 1)}, "limited to 100,000"),
    ],
)
def test_build_bag_rejects_invalid_input_with_its_cause(words, posts, change, cause):
    with pytest.raises(BagError, match=cause):
        bags.build_bag(**{"name": "bees", "words": words, "posts": posts} | change)


@settings(derandomize=True, deadline=None)
@given(st.text())
def test_any_text_gives_a_storable_bag_or_a_clear_error(noise):
    posts = f"One two three four five six seven eight {noise}\n\nNine ten one two three four five six."
    with contextlib.suppress(BagError):
        bag = bags.build_bag("noise", f"ab ac ad ae af ag ah ai aj ak {noise}", posts)
        assert bags.Bag.from_dict(bag.to_dict()) == bag


@pytest.mark.parametrize(
    "post",
    [
        "Hoy abrí la colmena y las abejas estaban muy tranquilas.",
        "Hoy abri la colmena y las abejas estaban muy tranquilas.",
        "J'ai ouvert la ruche ce matin et les abeilles étaient calmes.",
        "Heute habe ich den Stock geöffnet und die Bienen waren ruhig.",
        "Vandaag heb ik de kast geopend en de bijen waren rustig.",
        "Hari ini saya membuka sarang dan lebahnya sangat tenang.",
    ],
)
def test_post_in_another_language_is_refused(words, posts, post):
    with pytest.raises(BagError, match="Post 3 does not read as English"):
        bags.build_bag("bees", words, f"{posts.strip()}\n{post}")


def test_english_with_foreign_terms_and_shipped_posts_are_accepted(words):
    posts = [
        "We made tacos al pastor with jalapeño salsa and pico de gallo.",
        "My Monstera deliciosa and Ficus lyrata need new pots.",
    ]
    assert len(bags.build_bag("food", words, "\n".join(posts)).posts) == 2
    for bag in bags.load_shipped_bags():
        assert len(bags.build_bag("copy", words, "\n".join(bag.posts)).posts) == len(bag.posts)
