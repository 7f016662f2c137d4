"""The words of a text that can encode digits, and their offsets."""

import re
from collections.abc import Iterable

import numpy as np

from shadowpost.core.durable.code import IGNORED_STEMS, STEM_LETTERS
from shadowpost.core.normalization import get_prefix, iter_lines, normalize_line

_IGNORED_STEM_CODES = [int.from_bytes(stem.encode()) for stem in IGNORED_STEMS]
_LINE_END_HYPHEN = re.compile(r"-(?<=[A-Za-z]-) *\n[ >]*(?=[A-Za-z])")  # the writer uses no hyphens
_SOFT_HYPHEN = re.compile(r"[\x02\x1f\xac\xad\ufffe](?: *[\r\n]+)?")  # as PDF readers and word processors give it
_TURKISH_I = re.compile("[\u0130\u0131]")  # what the I key, or a change of case, gives on a Turkish system
_SENTENCE_HEAD = re.compile(r"(?<![A-Za-z'])[A-Za-z][A-Za-z', ]*\Z")
_SENTENCE_TAIL = re.compile(r"[^.!?\n<]{0,400}[.!?]?")
_PARAGRAPH_END = re.compile(r"[.!?\n] ?\n")
SENTENCE_HEAD_CHARS = 60


class StemIndex:
    """For each word that is not ignored: its stem, its offset in `text`, and the line breaks since the previous one."""

    def __init__(self, text: str) -> None:
        text = _TURKISH_I.sub("i", _SOFT_HYPHEN.sub("", text))
        self.text = _LINE_END_HYPHEN.sub("", "\n".join(map(normalize_line, iter_lines(text))))
        raw = np.frombuffer(self.text.encode("ascii", "replace").lower(), np.uint8)
        apostrophes = np.flatnonzero(raw == ord("'"))
        chars = np.concatenate([[np.uint8(0)], np.delete(raw, apostrophes), np.zeros(STEM_LETTERS, np.uint8)])
        letters = (chars >= ord("a")) & (chars <= ord("z"))
        starts = np.flatnonzero(letters[1:] & ~letters[:-1])
        for position in range(2, STEM_LETTERS + 1):
            starts = starts[letters[starts + position]]
        stems = np.zeros(len(starts), np.int64)
        for position in range(1, STEM_LETTERS + 1):
            stems = stems << 8 | chars[starts + position]
        is_coding = ~np.isin(stems, _IGNORED_STEM_CODES)
        self.stems, starts = stems[is_coding], starts[is_coding]
        self.offsets = starts + np.searchsorted(apostrophes - np.arange(len(apostrophes)), starts, "right")
        lines = np.searchsorted(np.flatnonzero(raw == ord("\n")), self.offsets)
        self.line_breaks = np.diff(lines, prepend=-2)

    @property
    def max_paragraph_stems(self) -> int:
        """The stem count of the longest paragraph. A line continues in the next unless it ends a sentence."""
        ends = [match.end() for match in _PARAGRAPH_END.finditer(self.text)]
        return int(np.bincount(np.searchsorted(ends, self.offsets, "right")).max(initial=0))

    def get_prefix(self, first: int, stop: int) -> str:
        return get_prefix(" ".join(self.text[slice(*self._get_span(first, stop))].split()))

    def remove_ranges(self, word_ranges: Iterable[tuple[int, int]]) -> str:
        """Return the text with a blank line in place of each of `word_ranges`."""
        pieces, offset = [], 0
        for begin, end in sorted(self._get_span(*word_range) for word_range in word_ranges):
            pieces.append(self.text[offset:begin])
            offset = max(offset, end)
        return "\n\n".join([*pieces, self.text[offset:]])

    def _get_span(self, first: int, stop: int) -> tuple[int, int]:
        """Return the span in `text` of the sentences that hold words `first` to `stop`, within those words' lines."""
        begin, end = int(self.offsets[first]), int(self.offsets[stop - 1])
        if head := _SENTENCE_HEAD.search(self.text, max(begin - SENTENCE_HEAD_CHARS, 0), begin):
            begin = head.start()
        return begin, rest.end() if (rest := _SENTENCE_TAIL.match(self.text, end)) else end
