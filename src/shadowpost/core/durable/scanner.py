"""Finds and repairs durable shadows in any text. Scores order the search; only a valid tag accepts a share."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field
from threading import Event

import numpy as np

from shadowpost.core.durable.code import DurableCode
from shadowpost.core.durable.search import DIGIT_COUNT, FRAME_LENGTH, START, WORD_INDEX, EditSearch, is_frame_complete
from shadowpost.core.durable.words import StemIndex
from shadowpost.core.keys import Key
from shadowpost.core.results import DecodedMessage, DecodeFailure, FailureReason, ScanResult
from shadowpost.core.schemes import Scheme
from shadowpost.core.share_groups import ShareGroup, group_shares
from shadowpost.core.shares import Share

MAX_TAG_CHECKS = 4096  # for one message, which keeps the odds of a wrong share at 2**-20
MIN_HEADER_SCORE = 16  # plus log2 of the word count; about one ordinary text in 2**16 reaches it
START_COSTS = (6, 3, 0)  # by the line breaks before a word
MAX_MISSING_DIGITS = 2  # a text that ends with more missing is cut off
# Budgets are in units of `EditSearch.work_count`.
HEADER_BUDGET, HEADER_BUDGET_PER_WORD = 300_000, 12  # to find where the next damaged message starts
FINAL_HEADER_BUDGET = 4_000_000  # for the one shadow that a secret lacks, or in a long paragraph
LONG_PARAGRAPH_STEMS = 45  # more than nearly any ordinary shadow of one message has
QUICK_REPAIR_BUDGET, FULL_REPAIR_BUDGET = 200_000, 16_000_000  # for one message
TOTAL_REPAIR_BUDGET = 100_000_000  # for all repairs in one text


@dataclass(frozen=True)
class DurableScanResult:
    result: ScanResult
    remaining_text: str = field(repr=False)  # the text without its durable shadows, whole or damaged
    has_shadows: bool


def scan_durable(
    text: str, keys: Sequence[Key], repair: bool = True, stop_event: Event | None = None
) -> DurableScanResult:
    """Find the durable shadows of `keys` in `text`. Setting `stop_event` ends the scan early."""
    return _DurableScanner(StemIndex(text), keys, stop_event or Event()).scan_text(text, repair)


def may_contain_damaged_message(text: str) -> bool:
    """Return whether `text` has enough stems for a path to reach MIN_HEADER_SCORE."""
    return len(StemIndex(text).stems) >= MIN_HEADER_SCORE


async def scan_durable_async(text: str, keys: Sequence[Key], repair: bool) -> DurableScanResult:
    """Run `scan_durable` on a thread, since repair can take seconds."""
    stop_event = Event()
    try:
        return await asyncio.to_thread(scan_durable, text, keys, repair, stop_event)
    finally:
        stop_event.set()


@dataclass
class _HeaderMatch:
    """A range of words whose score shows that a message starts there."""

    key_index: int
    start: int
    stop: int  # the end of the best path so far
    reason: FailureReason = FailureReason.EDITED
    checked_frames: set[tuple[int, ...]] = field(default_factory=set, repr=False)


class _DurableScanner:
    def __init__(self, words: StemIndex, keys: Sequence[Key], stop_event: Event) -> None:
        self._words, self._codes, self._stop_event = words, [DurableCode(key) for key in keys], stop_event
        self._available = np.arange(len(words.stems) + 1) < len(words.stems)
        self._budget = TOTAL_REPAIR_BUDGET
        self._decoded: list[tuple[_HeaderMatch, DecodedMessage]] = []
        self._headers: list[_HeaderMatch] = []  # of damaged messages, repaired or not
        self._prefixes: set[str] = set()  # of the decoded messages
        self._is_recoverable: bool | None = None

    def scan_text(self, text: str, repair: bool) -> DurableScanResult:
        stems = self._words.stems
        for key_index, code in enumerate(self._codes):
            for start in code.find_frame_starts(stems):
                if (
                    self._available[start]
                    and not self._stop_event.is_set()
                    and (decoded := code.decode_stems(stems[start:]))
                ):
                    self._record_share(
                        _HeaderMatch(key_index, start, start + decoded[1]), decoded[0], is_repaired=False
                    )
        if repair:
            self._repair_messages()
        earliest = {(found.key_index, found.share): (header.start, found) for header, found in reversed(self._decoded)}
        found = tuple(found for _, found in sorted(earliest.values(), key=lambda pair: pair[0]))
        failures = dict.fromkeys(
            DecodeFailure(self._get_prefix(header), header.reason)
            for header in self._headers
            if self._needs_repair(header)
        )
        spans = [(header.start, header.stop) for header in (*self._headers, *(header for header, _ in self._decoded))]
        return DurableScanResult(
            ScanResult(found, tuple(failures)), self._words.remove_ranges(spans) if spans else text, bool(spans)
        )

    def _repair_messages(self) -> None:
        """Search with small budgets first, so that an unrepairable message does not use up the total budget."""
        self._find_all_headers(HEADER_BUDGET)
        if not (self._decoded or self._headers) and self._words.max_paragraph_stems >= LONG_PARAGRAPH_STEMS:
            self._find_all_headers(FINAL_HEADER_BUDGET)
        for key_index in {
            group.messages[0].key_index for group in self._share_groups if group.shadow_count == group.threshold - 1
        }:
            self._find_headers(key_index, FINAL_HEADER_BUDGET)
        for header in self._headers:
            if self._needs_repair(header) and self._budget > 0 and not self._stop_event.is_set():
                self._repair_message(header, FULL_REPAIR_BUDGET)

    @property
    def _share_groups(self) -> Sequence[ShareGroup]:
        return group_shares(found for _, found in self._decoded)

    def _needs_repair(self, header: _HeaderMatch) -> bool:
        """Return False if this message or a copy of it was decoded, or if every secret is recoverable without it."""
        if self._is_recoverable is None:
            self._is_recoverable = bool(self._decoded) and all(group.is_recoverable for group in self._share_groups)
        return not self._is_recoverable and self._get_prefix(header).lower() not in self._prefixes

    def _find_all_headers(self, budget: int) -> None:
        """Search under each key, with at most twice `budget` in total."""
        for key_index in range(len(self._codes)):
            self._find_headers(key_index, 2 * budget // max(len(self._codes), 2))

    def _find_headers(self, key_index: int, budget: int) -> None:
        """Search from all available words at once, and try a quick repair at each start that reaches `min_score`."""
        words, min_score = self._words, MIN_HEADER_SCORE + len(self._words.stems).bit_length()
        consumed = np.flatnonzero(~self._available)
        starts = np.flatnonzero(self._available)
        starts = starts[consumed[np.searchsorted(consumed, starts)] - starts >= min_score]
        search = EditSearch(self._codes[key_index], words.stems, self._available)
        costs = np.take(START_COSTS, words.line_breaks, mode="clip")
        for cost in START_COSTS:
            search.add_starts(starts[costs[starts] == cost], -cost)
        work_limit = base_limit = budget + HEADER_BUDGET_PER_WORD * len(starts)
        for score, paths in search.iter_batches():
            if (
                search.work_count > min(work_limit, base_limit + FULL_REPAIR_BUDGET // 2)
                or self._budget < 0
                or self._stop_event.is_set()
            ):
                return
            for start, stop in paths[:, [START, WORD_INDEX]].tolist() if score >= min_score else ():
                if self._available[start:stop].all():
                    work_limit += budget
                    self._headers.append(_HeaderMatch(key_index, start, stop))
                    self._repair_message(self._headers[-1], QUICK_REPAIR_BUDGET)

    def _repair_message(self, header: _HeaderMatch, budget: int) -> None:
        """Search for the frame at `header`, and then mark its words as unavailable, whether or not it decoded."""
        self._available[header.start : header.stop] = True
        share = self._search_frame(header, min(budget, self._budget))
        self._available[header.start : header.stop] = False
        if share:
            self._record_share(header, share, is_repaired=True)

    def _search_frame(self, header: _HeaderMatch, budget: int) -> Share | None:
        code, best_score = self._codes[header.key_index], 0
        search = EditSearch(code, self._words.stems, self._available)
        search.add_starts(np.array([header.start]), 0)
        try:
            for score, paths in search.iter_batches():
                for path in paths[is_frame_complete(paths)]:
                    if (frame := search.get_digits(path)) not in header.checked_frames and len(
                        header.checked_frames
                    ) < MAX_TAG_CHECKS:
                        header.checked_frames.add(frame)
                        if share := code.open_frame(frame):
                            header.stop = int(path[WORD_INDEX])
                            return share
                if score > best_score and len(paths):
                    best_score, header.stop = score, max(header.stop, int(paths[0, WORD_INDEX]))
                    if (
                        not self._available[paths[0, WORD_INDEX]]
                        and paths[0, FRAME_LENGTH] - paths[0, DIGIT_COUNT] > MAX_MISSING_DIGITS
                    ):
                        header.reason = FailureReason.CUT_OFF
                        break
                if (
                    search.work_count > budget
                    or len(header.checked_frames) >= MAX_TAG_CHECKS
                    or self._stop_event.is_set()
                ):
                    break
            return None
        finally:
            self._budget -= search.work_count

    def _record_share(self, header: _HeaderMatch, share: Share, is_repaired: bool) -> None:
        self._available[header.start : header.stop] = False
        self._decoded.append(
            (header, DecodedMessage(share, header.key_index, "", self._get_prefix(header), is_repaired, Scheme.DURABLE))
        )
        self._prefixes.add(self._get_prefix(header).lower())
        self._is_recoverable = None

    def _get_prefix(self, header: _HeaderMatch) -> str:
        return self._words.get_prefix(header.start, header.stop)
