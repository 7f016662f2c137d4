"""A bag: a topic's words and example posts."""

import hashlib
import re
import textwrap
from dataclasses import dataclass
from functools import cached_property
from typing import Self

# Stored bags must open in every later release, so these limits may widen but never narrow.
MAX_NAME_CHARS = 32
MAX_VERSION = 9999
MAX_WORDS = 500
MAX_WORD_CHARS = 24
MAX_POSTS = 5
MAX_POST_CHARS = 400

POST_CHARS = r"""A-Za-z0-9.,!?'":;()&%$/+-"""
"""The inside of a character class. It cannot match a line break or a model's special token."""

NAME_PATTERN = re.compile(rf"[a-z][a-z0-9-]{{0,{MAX_NAME_CHARS - 1}}}")
_WORD_PATTERN = re.compile(rf"[a-z]{{1,{MAX_WORD_CHARS}}}")
_POST_PATTERN = re.compile(rf"[{POST_CHARS}]+(?: [{POST_CHARS}]+)*")


class BagError(ValueError):
    """A bag is malformed or unknown. The text is written for the user."""


@dataclass(frozen=True)
class InvalidBag:
    """A placeholder for a bag whose file cannot be used."""

    name: str
    version: int
    error_message: str  # a sentence for the user, which names the file


@dataclass(frozen=True)
class Bag:
    """Validated on construction, since bags arrive in key files and requests. Errors quote only a valid name."""

    name: str
    version: int
    words: tuple[str, ...]
    posts: tuple[str, ...]

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not NAME_PATTERN.fullmatch(self.name):
            raise BagError(
                f"A topic's name is up to {MAX_NAME_CHARS} lower-case letters (a-z), digits and hyphens, "
                "and starts with a letter."
            )
        if type(self.version) is not int or not 1 <= self.version <= MAX_VERSION:
            raise BagError(f"The version of topic {self.name} must be a whole number from 1 to {MAX_VERSION}.")
        self._validate_items("word", self.words, MAX_WORDS, MAX_WORD_CHARS, _WORD_PATTERN, "lower-case letters (a-z)")
        self._validate_items(
            "post", self.posts, MAX_POSTS, MAX_POST_CHARS, _POST_PATTERN, "one line of plain words and punctuation"
        )

    def _validate_items(
        self, kind: str, items: object, max_count: int, max_chars: int, pattern: re.Pattern[str], requirement: str
    ) -> None:
        if not isinstance(items, tuple):
            raise BagError(f"The {kind}s of topic {self.name} are missing or malformed.")
        if not 1 <= len(items) <= max_count:
            raise BagError(f"Topic {self.name} has {len(items):,} {kind}s, and a topic holds 1 to {max_count}.")
        for number, item in enumerate(items, 1):
            label = f"{kind.capitalize()} {number} of topic {self.name}"
            if isinstance(item, str) and len(item) > max_chars:
                raise BagError(f"{label} is longer than {max_chars} characters.")
            if not isinstance(item, str) or not pattern.fullmatch(item):
                raise BagError(f"{label} must be {requirement}.")
        if len(set(items)) < len(items):
            raise BagError(f"Topic {self.name} has the same {kind} twice.")

    @cached_property
    def digest(self) -> bytes:
        """The SHA-256 of every field that a shadow depends on, which excludes the version."""
        lines = [self.name, " ".join(sorted(self.words)), *self.posts]
        return hashlib.sha256("\n".join(lines).encode()).digest()

    def to_dict(self) -> dict[str, object]:
        """Return the stored form, used in bag files and key files."""
        return {
            "name": self.name,
            "version": self.version,
            "digest": self.digest.hex(),
            "words": textwrap.fill(" ".join(self.words), 100) + "\n",
            "posts": list(self.posts),
        }

    @classmethod
    def from_dict(cls, table: object) -> Self:
        """Parse the stored form. Its optional digest detects edits, which would make existing shadows unreadable."""
        match table:
            case {"name": str(name), "version": int(version), "words": str(words), "posts": list(posts), **rest}:
                bag = cls(name, version, tuple(words.split()), tuple(posts))
            case _:
                raise BagError("A topic needs a name, a version, words and a list of posts.")
        if "digest" in rest and rest["digest"] != bag.digest.hex():
            raise BagError(
                f"Topic {name} was edited after it was saved, so its shadows would not read back. "
                "Undo the edit; `shadowpost topics add` makes a new version."
            )
        return bag
