"""Normalises a text, and finds the offsets where a message could start, without the model.

No client's layout is parsed: names, times and quote marks are only text that a shadow does not start with.
"""

import io
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto

LEADING_WORDS = 30  # every message has at least so many words, and they are enough to guess its bag
MAX_MESSAGE_CHARS = 2000
WRAP_WIDTHS = range(20, 201)
PREFIX_WORDS = 6
HEADER_CHARS = 80

_ASCII_REPLACEMENTS = str.maketrans(
    dict.fromkeys("\u2018\u2019\u02bc\u00b4`", "'")
    | dict.fromkeys("\u2010\u2011\u2013", "-")
    | dict.fromkeys("\u00ad\u200b\u200c\u200d\u200e\u200f\u2060\u2066\u2067\u2068\u2069\ufeff", "")
)
_QUOTE_MARKS = re.compile(r"^[>|\u2502\u2503\u258c\u258e\s]+")
_COLUMN_END = re.compile(r"\t+|,(?=[A-Z])|(?<=\d [AaPp][Mm]) |(?<=\d[AaPp][Mm]) ")  # after a name or a time
_WORD = r"[A-Za-z]+(?:['-][A-Za-z]+)*"
_MESSAGE = re.compile(rf"{_WORD}(?:[,.!?]? {_WORD}){{{LEADING_WORDS - 1},}}[,.!?]?")
_HEADER_END = re.compile(r"[:\])>|] ?[A-Za-z]|\d [A-Z]")
_BOUNDARY = re.compile(r"(?<![A-Za-z])(?:[A-Z]|(?<![A-Za-z,] )(?<![A-Za-z]['-])[a-z])")


@dataclass(frozen=True, slots=True)
class MessageBoundary:
    offset: int
    paragraph: int  # its index; a paragraph is one line, or consecutive lines that look wrapped
    paragraph_end: int
    is_first: bool  # it starts its paragraph, or follows a name or a time
    starts_sentence: bool

    @property
    def end(self) -> int:
        """The end of the paragraph, limited to MAX_MESSAGE_CHARS after `offset`."""
        return min(self.paragraph_end, self.offset + MAX_MESSAGE_CHARS)


class _LineBreak(Enum):
    END = auto()
    FULL = auto()  # the next word would not have fitted, which also happens between two messages
    WRAP = auto()  # it cuts a sentence


def normalize_line(line: str) -> str:
    """Undo the typographic substitutions of apps and keyboards."""
    if line.isascii():
        return line.replace("`", "'")
    return unicodedata.normalize("NFKC", line.translate(_ASCII_REPLACEMENTS)).encode(errors="replace").decode()


def iter_lines(text: str) -> Iterator[str]:
    """Yield the lines. If a terminal seems to have wrapped them in mid-word, then yield them again, unwrapped."""

    def split_lines() -> Iterator[str]:
        return (line.removesuffix("\n") for line in io.StringIO(text, newline=None))

    yield from split_lines()
    widths = Counter(map(len, split_lines()))
    width = max(widths, default=0)
    if width in WRAP_WIDTHS and widths[width] >= max(2, sum(widths[width - shortfall] for shortfall in range(2, 9))):
        yield from io.StringIO("".join(line if len(line) == width else line + "\n" for line in ("", *split_lines())))


class NormalizedText:
    """`text` is the input on one line, with the spacing and characters that the generator uses."""

    def __init__(self) -> None:
        self._pieces: list[str] = []
        self._breaks: list[tuple[int, _LineBreak]] = []
        self._capital_offsets: set[int] = set()  # of capitals that start a line, and so perhaps a message
        self._length = self._line_width = 0
        self.text = ""

    def add_line(self, raw: str) -> None:
        columns = _COLUMN_END.sub(" | ", _QUOTE_MARKS.sub("", normalize_line(raw)).rstrip())
        if not (line := " ".join(columns.replace("`", "'").split())):
            self._line_width = 0
            return
        previous = self._pieces[-1] if self._pieces else ""
        if previous:
            self._breaks.append((self._length, self._classify_break(previous, line)))
        if line[0].isupper():
            self._capital_offsets.add(self._length + 1)
        hyphenated = previous[-1:] == "-" and previous[-2:-1].isalpha() and line[0].islower()
        self._pieces.append(line if hyphenated else " " + line)
        self._length += len(self._pieces[-1])
        self._line_width = len(line)

    def _classify_break(self, previous: str, line: str) -> _LineBreak:
        if not line[0].isalpha() or not (previous[-1].isalpha() or previous[-1] in ",.!?-"):
            return _LineBreak.END
        if previous[-1] not in ".!?" and line[0].islower():
            return _LineBreak.WRAP
        is_full = self._line_width in WRAP_WIDTHS and self._line_width + len(line.partition(" ")[0]) + 1 >= 0.85 * len(
            line
        )
        return _LineBreak.FULL if is_full else _LineBreak.END

    def _iter_paragraph_ends(self) -> Iterator[int]:
        kinds = [kind for _, kind in self._breaks]
        for i, (offset, kind) in enumerate(self._breaks):
            if kind is _LineBreak.END or _LineBreak.WRAP not in kinds[max(i - 2, 0) : i + 3]:
                yield offset
        yield self._length

    def iter_boundaries(self) -> Iterator[MessageBoundary]:
        """Call this once, after the last line."""
        self.text, self._pieces = "".join(self._pieces), []
        begin = 0
        for paragraph, end in enumerate(self._iter_paragraph_ends()):
            for match in _BOUNDARY.finditer(self.text, begin, end):
                before = self.text[max(begin, match.start() - 2) : match.start()].strip()[-1:]
                starts_sentence = not (before.isalpha() or before == ",") or match.start() in self._capital_offsets
                yield MessageBoundary(
                    match.start(), paragraph, end, starts_sentence and before not in set(".!?"), starts_sentence
                )
            begin = end

    def is_in_header(self, offset: int) -> bool:
        """Return whether a name or a time seems to end soon after `offset`."""
        return bool(_HEADER_END.search(self.text, offset, offset + HEADER_CHARS))

    def match_message(self, offset: int, max_chars: int = MAX_MESSAGE_CHARS) -> str:
        """Return the longest text at `offset` with a message's syntax, or "" if it has under LEADING_WORDS words."""
        match = _MESSAGE.match(self.text, offset, offset + max_chars)
        return match[0] if match else ""


def get_leading_words(text: str) -> str:
    return " ".join(text.split(" ", LEADING_WORDS)[:LEADING_WORDS])


def extract_words(text: str) -> set[str]:
    return set(re.findall("[a-z]+", text.lower()))


def get_prefix(text: str) -> str:
    return " ".join(text.split(" ", PREFIX_WORDS)[:PREFIX_WORDS])
