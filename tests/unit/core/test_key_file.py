import re
import string
import traceback
from itertools import islice, product
from unittest.mock import Mock

import pytest

from shadowpost.bags import Bag
from shadowpost.bags import bag as limits
from shadowpost.common.errors import InputError, InvalidKeyError, TooLargeError
from shadowpost.core.key_file import MAX_BAGS, MAX_FILE_CHARS, MAX_KEYS, MAX_LINE_CHARS, KeyFile
from shadowpost.core.keys import Key
from shadowpost.core.suites import DEFAULT_SUITE

WORDS = "snow door spatial flame lift what scatter wrong"
OLD_WORDS = "fix hour try choose hockey position taxi oppose"
KEY, OLD_KEY = Key.parse(WORDS), Key.parse(OLD_WORDS)
BAG = Bag("bees", 2, ("hive", "wax"), ('She said "no", so I left.', "It isn't ready."))
FULL_KEY_FILE = KeyFile(KEY, (OLD_WORDS,), bags=(BAG,))

# Files like this are in people's hands: it must parse in every release.
FORMAT_1_TEXT = f'''\
# Shadowpost key file. Keep it private: it opens every shadow written under these keys.
format = 1
suite = "smollm2-360m/1"
key = "{WORDS}"
earlier = [
    "{OLD_WORDS}",
]

[[bags]]
name = "bees"
version = 2
digest = "ae21055a0c01b8148b7d0c79d94d1a89331e18db642b445936c5f286db0330bb"
words = """
hive wax
"""
posts = [
    "She said \\"no\\", so I left.",
    "It isn't ready.",
]
'''


def test_format_1_parses_and_serializes_unchanged():
    assert KeyFile.parse(FORMAT_1_TEXT) == FULL_KEY_FILE
    assert FULL_KEY_FILE.keys == (KEY, OLD_KEY)
    assert FULL_KEY_FILE.dumps() == FORMAT_1_TEXT


@pytest.mark.parametrize(
    "file", [KeyFile(KEY), FULL_KEY_FILE, KeyFile(KEY, bags=(BAG, Bag("bees", 2, ("comb",), ("Hi.",))))]
)
def test_export_round_trips(file):
    assert KeyFile.parse(file.dumps()) == file


@pytest.mark.parametrize(
    "text",
    [
        WORDS,
        f"\ufeff{WORDS.upper()}\r\n",
        f"# the family's key = old\n\n  {WORDS.replace(' ', chr(160))}  # since March\n",
        "\n".join(f"#{number} {word}" for number, word in enumerate(WORDS.split(), 1)),
        WORDS.replace(" ", "-"),
    ],
)
def test_bare_key_parses_as_a_key_file(text):
    assert KeyFile.parse(text) == KeyFile(KEY, (), ())


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: "\n# mine\n" + text.replace("\n", "\n\n\t").replace("format = 1", "format=1 # keep"),
        lambda text: text.replace(WORDS, WORDS.title().replace(" ", " \t ")).replace("key =", "KEY ="),
        lambda text: text.replace(" ", "\u00a0").replace('key\u00a0=\u00a0"', "key = \u201c"),
    ],
)
def test_export_parses_after_editor_changes(resave):
    assert KeyFile.parse(resave(FORMAT_1_TEXT)) == FULL_KEY_FILE


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "holds no key"),
        ("# nothing\n", "holds no key"),
        (f"{WORDS}\n{OLD_WORDS}", "this has 16"),
        (WORDS.replace("spatial", "spatail"), "Word 3 of the key is misspelt"),
        (FORMAT_1_TEXT.replace("format = 1", "format = 2\nnew = 1"), "format 2, and this release reads up to 1"),
        (FORMAT_1_TEXT.replace("format = 1", ""), "no valid `format`"),
        (FORMAT_1_TEXT.replace("format = 1", "format = true"), "no valid `format`"),
        (FORMAT_1_TEXT.replace(DEFAULT_SUITE.id, "other-1b/2"), "for suite other-1b/2"),
        (FORMAT_1_TEXT.replace(DEFAULT_SUITE.id, WORDS), "an unknown suite"),
        (FORMAT_1_TEXT.replace(f'suite = "{DEFAULT_SUITE.id}"', ""), "no valid `suite`"),
        (FORMAT_1_TEXT.replace("earlier =", "spatial ="), "a field other than"),
        (FORMAT_1_TEXT.replace(f'key = "{WORDS}"', ""), "current key is missing"),
        (FORMAT_1_TEXT.replace(f'"{WORDS}"', WORDS), "damaged at line 4"),
        (FORMAT_1_TEXT + f'["{WORDS}"]\n' * 2, "damaged at line 21"),
        (FORMAT_1_TEXT.replace("hockey", "hocky"), "Earlier key 1 .* Word 5"),
        (FORMAT_1_TEXT.replace("hive", "wasp"), "bees was edited"),
        (FORMAT_1_TEXT.replace('"bees"', f'"{WORDS}"'), "topic's name"),
        (FORMAT_1_TEXT[: FORMAT_1_TEXT.index("hockey")], "cut off"),
        (FORMAT_1_TEXT[: FORMAT_1_TEXT.index("earlier")] + f'earlier = "{OLD_WORDS}"', "are lists"),
        ("format = " + "[\n" * 5000, "damaged"),
        (WORDS + "." * MAX_LINE_CHARS, "no line longer"),
    ],
    ids=lambda value: value if len(value) < 50 else "file",
)
def test_parse_errors_name_the_cause_and_quote_no_key_word(text, cause):
    with pytest.raises(InvalidKeyError, match=cause) as caught:
        KeyFile.parse(text)
    shown = "".join(traceback.format_exception(caught.value.with_traceback(None))) + caught.value.hint
    assert not re.search("snow|spat|flame|scatter|hock|taxi|oppose", shown)


def test_repr_hides_the_keys():
    assert repr(KeyFile(KEY, (OLD_WORDS,))) == "KeyFile(key=Key(), bags=())"


def test_earlier_keys_are_stretched_only_for_reading_and_only_once(monkeypatch):
    monkeypatch.setattr(Key, "_stretch", stretch := Mock(wraps=Key._stretch))
    file = KeyFile.parse(FORMAT_1_TEXT)
    assert (file.key, stretch.call_count) == (KEY, 1)
    assert (file.keys, file.keys, stretch.call_count) == ((KEY, OLD_KEY), (KEY, OLD_KEY), 2)


def test_limits_are_checked_before_any_key_is_stretched(monkeypatch):
    monkeypatch.delattr(Key, "parse")
    with pytest.raises(TooLargeError, match="at most 1,000 keys"):
        KeyFile.parse(FORMAT_1_TEXT.replace("earlier = [", "earlier = [" + f'"{WORDS}",\n' * MAX_KEYS))
    with pytest.raises(TooLargeError, match="4,000,000 characters"):
        KeyFile.parse("\n" * (MAX_FILE_CHARS + 1))


@pytest.mark.parametrize("fields", [{"previous_keys": (OLD_WORDS,) * MAX_KEYS}, {"bags": (BAG,) * 201}])
def test_key_file_over_the_limits_cannot_be_constructed(fields):
    with pytest.raises(InputError, match="at most 1,000 keys and 200 custom topics"):
        KeyFile(KEY, **fields)


def test_largest_key_file_is_within_the_limits():
    pairs = islice(product(string.ascii_lowercase, repeat=2), limits.MAX_WORDS)
    words = tuple("".join(pair).ljust(limits.MAX_WORD_CHARS, "x") for pair in pairs)
    posts = tuple(str(n).ljust(limits.MAX_POST_CHARS, '"') for n in range(limits.MAX_POSTS))
    largest = KeyFile(KEY, bags=(Bag("b" * limits.MAX_NAME_CHARS, limits.MAX_VERSION, words, posts),))
    assert KeyFile.parse(largest.dumps()) == largest
    assert len(largest.dumps()) * MAX_BAGS + 100 * MAX_KEYS < MAX_FILE_CHARS


@pytest.mark.parametrize(
    "form", ["Key: {}\nThe recipient needs this key and any 2 of the 3 shadows.\n", "```text\n{}\n```"]
)
def test_key_parses_from_split_output_and_from_a_code_block(form, key):
    assert KeyFile.parse(form.format(key.words)).key == key
