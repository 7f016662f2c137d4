"""Key files: a key on one line, or a circle's export with its earlier keys, suite and custom bags."""

import re
import tomllib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import tomli_w

from shadowpost.bags import Bag, BagError
from shadowpost.common.errors import InvalidKeyError, TooLargeError
from shadowpost.core.keys import Key, normalize_key_words
from shadowpost.core.suites import DEFAULT_SUITE, SUITES

FORMAT_VERSION = 1
MAX_KEYS = 1000
MAX_BAGS = 200
MAX_FILE_CHARS = 4_000_000  # holds the most keys and the most bags, each of the largest size
MAX_FILE_BYTES = 2 * MAX_FILE_CHARS  # saved as UTF-16
MAX_LINE_CHARS = 1000  # tomllib takes quadratic time over one long dotted name
KDF_THREAD_COUNT = 8  # each takes 16 MiB

_FIELDS = {"format", "suite", "key", "earlier", "bags"}
_HEADER_COMMENT = "# Shadowpost key file. Keep it private: it opens every shadow written under these keys.\n"
_RECOPY_HINT = "Export or copy the key file again."
_UPGRADE_HINT = "Upgrade Shadowpost."


@dataclass(frozen=True)
class KeyFile:
    """The keys and custom bags that a recovery needs."""

    key: Key
    # newest first, as words, so that a split does not run their key derivation
    previous_keys: tuple[str, ...] = field(default=(), repr=False)
    bags: tuple[Bag, ...] = ()

    def __post_init__(self) -> None:
        _check_counts(len(self.previous_keys) + 1, len(self.bags))

    @cached_property
    def keys(self) -> tuple[Key, ...]:
        """The keys to try when reading, the current one first. Each earlier one takes tens of milliseconds."""
        with ThreadPoolExecutor(KDF_THREAD_COUNT) as pool:
            return tuple(dict.fromkeys((self.key, *pool.map(Key.parse, self.previous_keys))))

    @classmethod
    def parse(cls, text: str) -> Self:
        """Parse a bare key or an export. Every key is validated, and only the current one is stretched."""
        if len(text) > MAX_FILE_CHARS:
            raise TooLargeError(f"A key file has at most {MAX_FILE_CHARS:,} characters.", "Is this the right file?")
        # Editors, mail and chat clients indent lines, curl quotes and swap in other kinds of space.
        text = text.translate({0xFEFF: None, 0x200B: None, 0x201C: '"', 0x201D: '"'})
        lines = [" ".join(line.split()) for line in text.splitlines() if not re.fullmatch(r" *```\w* *", line)]
        if any(len(line) > MAX_LINE_CHARS for line in lines):
            raise InvalidKeyError(
                f"A key file has no line longer than {MAX_LINE_CHARS:,} characters.", "Is this the right file?"
            )
        if any(re.match(rf"(?i)({'|'.join(_FIELDS)}) ?=", line) for line in lines):
            return cls._from_dict(_parse_toml("\n".join(lines)))
        # as `split` shows it
        labeled_keys = {line[4:] for line in lines if line.lower().startswith("key:") and line[4:]}
        # "#1" numbers a word; any other "#" starts a comment.
        key_text = " ".join(
            re.sub(r"#(?!\d).*", "", line) for line in (labeled_keys if len(labeled_keys) == 1 else lines)
        )
        if not key_text.strip():
            raise InvalidKeyError("The key file holds no key.", "`shadowpost key new FILE` makes one.")
        return cls(Key.parse(key_text))

    @classmethod
    def _from_dict(cls, table: dict[str, object]) -> Self:
        version = table.get("format")
        if type(version) is not int or version < 1:
            raise InvalidKeyError("The key file has no valid `format` line.", _RECOPY_HINT)
        if version > FORMAT_VERSION:
            raise InvalidKeyError(
                f"The key file has format {version}, and this release reads up to {FORMAT_VERSION}.", _UPGRADE_HINT
            )
        if table.keys() - _FIELDS:
            raise InvalidKeyError(f"The key file has a field other than {', '.join(sorted(_FIELDS))}.", _RECOPY_HINT)
        suite, key = table.get("suite"), table.get("key")
        previous_keys, tables = table.get("earlier", []), table.get("bags", [])
        if not isinstance(suite, str):
            raise InvalidKeyError("The key file has no valid `suite` line.", _RECOPY_HINT)
        if not isinstance(previous_keys, list) or not isinstance(tables, list):
            raise InvalidKeyError("In a key file, `earlier` and `bags` are lists.", _RECOPY_HINT)
        _check_suite(suite)
        _check_counts(len(previous_keys) + 1, len(tables))
        try:
            bags = tuple(map(Bag.from_dict, tables))
        except BagError as error:
            raise InvalidKeyError(f"A topic in the key file is damaged. {error}", _RECOPY_HINT) from None
        current = Key.parse(_validate_words(key, "The current key"))
        return cls(
            current, tuple(_validate_words(old, f"Earlier key {n}") for n, old in enumerate(previous_keys, 1)), bags
        )

    def dumps(self) -> str:
        """Return the export as TOML. It holds the keys unencrypted."""
        table = {
            "format": FORMAT_VERSION,
            "suite": DEFAULT_SUITE.id,
            "key": self.key.words,
            "earlier": self.previous_keys,
        }
        bags = {"bags": [bag.to_dict() for bag in self.bags]} if self.bags else {}
        return _HEADER_COMMENT + tomli_w.dumps(table | bags, multiline_strings=True)


def _parse_toml(text: str) -> dict[str, object]:
    try:
        return {name.lower(): value for name, value in tomllib.loads(text).items()}
    except (ValueError, RecursionError) as error:
        # The parser's message can quote the file, so only the line number is kept.
        line = re.search(r"\(at line (\d+), column \d+\)$", str(error))
    raise InvalidKeyError(f"The key file is damaged {f'at line {line[1]}' if line else 'or cut off'}.", _RECOPY_HINT)


def _validate_words(words: object, label: str) -> str:
    if not isinstance(words, str):
        raise InvalidKeyError(f"{label} is missing from the key file.", _RECOPY_HINT)
    try:
        return normalize_key_words(words)
    except InvalidKeyError as error:
        raise InvalidKeyError(f"{label} in the key file is wrong. {error.message}", error.hint) from None


def _check_suite(suite: str) -> None:
    if suite not in SUITES:
        # Only text with the shape of a suite is quoted: anything else could be a misplaced key.
        label = f"suite {suite}" if re.fullmatch(r"[a-z0-9.-]{1,24}/[0-9]{1,4}", suite) else "an unknown suite"
        raise InvalidKeyError(
            f"The key file is for {label}, and this release has only {', '.join(SUITES)}.", _UPGRADE_HINT
        )


def _check_counts(key_count: int, bag_count: int) -> None:
    if key_count > MAX_KEYS or bag_count > MAX_BAGS:
        raise TooLargeError(f"A key file holds at most {MAX_KEYS:,} keys and {MAX_BAGS} custom topics.")
