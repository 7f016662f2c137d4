"""Make a bag from words and example posts as people type them."""

import re
import unicodedata

from shadowpost.bags.bag import MAX_WORD_CHARS, POST_CHARS, Bag, BagError
from shadowpost.bags.language import is_english

MIN_WORDS = 10
MIN_POSTS = 2
MIN_POST_WORDS = 8
MAX_INPUT_CHARS = 100_000

# Quotation marks, dashes and letters that Unicode does not decompose.
_ASCII_REPLACEMENTS = str.maketrans(
    dict.fromkeys("\u2018\u2019\u02bc\u00b4", "'")
    | dict.fromkeys("\u201c\u201d\u201e", '"')
    | dict.fromkeys("\u2010\u2011\u2013", "-")
    | {"\u2014": ", ", "ß": "ss", "æ": "ae", "œ": "oe", "ø": "o", "ł": "l", "Æ": "Ae", "Ø": "O", "Ł": "L"}
)
_BULLET = re.compile(r"^[ \t]*(?:[-*\u2022]|\d{1,3}[.)])[ \t]+", re.MULTILINE)
_LINK_OR_MENTION = re.compile(r"(?:https?://|\bwww\.)\S+|<[@#:][^\s<>]*>|(?<!\w)@\w+")
_COMMENT = re.compile(r"^[ \t]*#(?:[ \t].*)?$", re.MULTILINE)
_SENTENCE_END = re.compile(r"""[.!?]["')]*$""")
# Boosting these, as parts of phrases like "rule of thirds", would steer towards no topic.
_STOP_WORDS = frozenset(
    re.findall(r"\w+", "an and are as at be by for from in is it of on or that the this to up was with you")
)


def normalize_text(text: str) -> str:
    """Straighten quotes and dashes, and drop accents and invisible characters."""
    # One character at a time: normalising a long run of combining marks takes quadratic time.
    parts = {ord(char): unicodedata.normalize("NFKD", char.translate(_ASCII_REPLACEMENTS)) for char in set(text)}
    return text.translate({code: "".join(filter(_is_visible, part)) for code, part in parts.items()})


def _is_visible(char: str) -> bool:
    return unicodedata.category(char) not in ("Mn", "Cf")


def build_bag(name: str, words: str, posts: str) -> Bag:
    """Build a bag from `words`, in any case and with any separators, and `posts`, one per line or paragraph."""
    if max(len(name), len(words), len(posts)) > MAX_INPUT_CHARS:
        raise BagError(f"A topic's words and its posts are each limited to {MAX_INPUT_CHARS:,} characters.")
    bag = Bag(
        normalize_topic_name(name),
        1,
        _parse_words(_clean_text(words, "words")),
        _parse_posts(_clean_text(posts, "posts")),
    )
    for number, post in enumerate(bag.posts, 1):
        if not is_english(post):
            raise BagError(
                f"Post {number} does not read as English. The model writes only English, and would turn other "
                "languages into nonsense. Write the posts and the words in English."
            )
    return bag


def normalize_topic_name(name: str) -> str:
    return "-".join(normalize_text(name).lower().replace("_", " ").split())


def _clean_text(text: str, field_name: str) -> str:
    text = "\n".join(normalize_text(text).splitlines())
    text = _LINK_OR_MENTION.sub("", _COMMENT.sub("", text))
    for number, line in enumerate(text.split("\n"), 1):
        if any(char.isalpha() and not char.isascii() for char in line):
            raise BagError(
                f"Line {number} of the {field_name} is not in the Latin alphabet. Shadows are written in English."
            )
    return text


def _parse_words(text: str) -> tuple[str, ...]:
    matches = re.findall(r"(?<![a-z0-9'])[a-z]{2,}(?![a-z0-9])", re.sub(r"(?<![a-z])'", " ", text.lower()))
    words = tuple(dict.fromkeys(word for word in matches if word not in _STOP_WORDS))
    if len(words) < MIN_WORDS:
        raise BagError(f"A topic needs at least {MIN_WORDS} different words, and this has {len(words)}.")
    if len(longest := max(words, key=len)) > MAX_WORD_CHARS:
        raise BagError(f'The word "{longest[:MAX_WORD_CHARS]}..." is longer than {MAX_WORD_CHARS} letters.')
    return words


def _parse_posts(text: str) -> tuple[str, ...]:
    text = re.sub(r"[*_~`]", "", _BULLET.sub("\n", text))
    text = re.sub(rf"[^\n{POST_CHARS}]+", " ", text).strip()
    paragraphs = re.split(r"\n\s*\n", text)
    posts: list[str] = []
    for number, part in enumerate(paragraphs if len(paragraphs) > 1 else _unwrap_lines(text), 1):
        post = re.sub(r" (?=[.,!?](?: |$))", "", " ".join(part.split()))
        if len(post.split()) < MIN_POST_WORDS:
            raise BagError(
                f"Post {number} has fewer than {MIN_POST_WORDS} words. "
                "Put each post on one line, or a blank line between posts."
            )
        # The model copies its examples, and a shadow must end as a whole sentence.
        posts.append(post if _SENTENCE_END.search(post) else post.rstrip(",;:- ") + ".")
    posts = list(dict.fromkeys(posts))
    if len(posts) < MIN_POSTS:
        raise BagError(f"A topic needs at least {MIN_POSTS} different example posts, and this has {len(posts)}.")
    return tuple(posts)


def _unwrap_lines(text: str) -> list[str]:
    """Return one post per line, but join a lower-case line to an unfinished post that starts with a capital."""
    posts: list[list[str]] = []
    for line in map(str.strip, text.splitlines()):
        if posts and posts[-1][0][:1].isupper() and line[:1].islower() and not _SENTENCE_END.search(posts[-1][-1]):
            posts[-1].append(line)
        else:
            posts.append([line])
    return [" ".join(lines) for lines in posts]
