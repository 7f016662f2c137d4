"""A best-first search among the ways to read words that may have been edited.

A path's score is the base-2 logarithm of how much likelier its words are in a shadow than in other text. Each word that
encodes a digit adds one bit and each assumed edit subtracts several, so only the correct path's score keeps rising.
"""

from collections import defaultdict
from collections.abc import Iterator
from enum import IntEnum

import numpy as np

from shadowpost.core.durable.code import BASE, SIZE_DIGIT_INDEX, DurableCode, advance_states, count_frame_digits

INSERTION_COST = 6  # for a word that was not in the shadow
DELETION_COST = 10  # for one digit, in place of a word that was dropped or changed
BATCH_PATHS = 16_384
_FRAME_DIGITS = np.array([count_frame_digits(size) for size in range(BASE)])

# The columns of an array of paths. WORD_INDEX is the next word; FRAME_LENGTH is 0 before the size digit.
STATE, WORD_INDEX, DIGIT_COUNT, FRAME_LENGTH, START, STEP = range(6)


class _EditOperation(IntEnum):
    """Among equal scores, the highest value is expanded first."""

    DELETION = 0
    INSERTION = 1
    MATCH = 2


class EditSearch:
    """Paths use only words that are `available`. The caller may clear entries of that array during the search."""

    def __init__(self, code: DurableCode, stems: np.ndarray, available: np.ndarray) -> None:
        self._code, self._stems, self._available = code, stems, available
        self._queues: dict[tuple[int, _EditOperation], list[np.ndarray]] = defaultdict(list)
        self._steps = np.empty(BATCH_PATHS, np.int32)  # each is a digit, and above it the step before; 0 is none
        self._step_count = 1
        self.work_count = 0  # in paths made, each of which takes some tens of nanoseconds and of bytes

    def add_starts(self, starts: np.ndarray, score: int) -> None:
        paths = np.zeros((len(starts), STEP + 1), np.int64)
        paths[:, WORD_INDEX] = paths[:, START] = starts
        self._enqueue_paths(score, _EditOperation.MATCH, paths)
        self._enqueue_paths(score - DELETION_COST, _EditOperation.DELETION, paths)

    def iter_batches(self) -> Iterator[tuple[int, np.ndarray]]:
        """Yield each batch of new paths with its score. A path whose frame is complete is not extended."""
        while self._queues:
            score, operation = best = max(self._queues)
            paths = self._dequeue_paths(best, BATCH_PATHS // (2 * BASE if operation is _EditOperation.DELETION else 1))
            self.work_count += len(paths) + BATCH_PATHS // 32  # a batch has its overhead
            paths = paths.compress(self._available[paths[:, START]], 0)
            with_word = paths.compress(self._available[paths[:, WORD_INDEX]], 0)
            if operation is _EditOperation.MATCH:
                digits = self._code.get_digits(with_word[:, STATE], self._stems[with_word[:, WORD_INDEX]])
                score, paths = (
                    score + 1,
                    self._extend_paths(_advance_word(with_word[digits < BASE]), digits[digits < BASE]),
                )
            elif operation is _EditOperation.INSERTION:
                paths = _advance_word(with_word)
            else:
                paths = np.concatenate([paths, _advance_word(with_word)]).repeat(BASE, 0)
                paths = self._extend_paths(paths, np.arange(len(paths)) % BASE)
            self.work_count += len(paths)
            yield score, paths
            paths = paths.compress(~is_frame_complete(paths), 0)
            self._enqueue_paths(score, _EditOperation.MATCH, paths)
            self._enqueue_paths(score - INSERTION_COST, _EditOperation.INSERTION, paths)
            self._enqueue_paths(score - DELETION_COST, _EditOperation.DELETION, paths)

    def get_digits(self, path: np.ndarray) -> tuple[int, ...]:
        digits, step = [], int(path[STEP])
        while step:
            step, digit = divmod(int(self._steps[step]), BASE)
            digits.append(digit)
        return tuple(reversed(digits))

    def _extend_paths(self, paths: np.ndarray, digits: np.ndarray) -> np.ndarray:
        first, self._step_count = self._step_count, self._step_count + len(paths)
        if self._step_count > len(self._steps):
            self._steps = np.resize(self._steps, 2 * self._step_count)
        self._steps[first : self._step_count] = paths[:, STEP] * BASE + digits
        paths[:, STEP] = np.arange(first, self._step_count)
        paths[:, STATE] = advance_states(paths[:, STATE], digits)
        np.copyto(paths[:, FRAME_LENGTH], _FRAME_DIGITS[digits], where=paths[:, DIGIT_COUNT] == SIZE_DIGIT_INDEX)
        paths[:, DIGIT_COUNT] += 1
        return paths

    def _enqueue_paths(self, score: int, operation: _EditOperation, paths: np.ndarray) -> None:
        if len(paths):
            self._queues[score, operation].append(paths)

    def _dequeue_paths(self, queue_key: tuple[int, _EditOperation], max_count: int) -> np.ndarray:
        batches, taken = self._queues[queue_key], []
        while batches and max_count:
            batch = batches.pop()
            if len(batch) > max_count:
                batches.append(batch[max_count:])
            taken.append(batch[:max_count])
            max_count -= len(taken[-1])
        if not batches:
            del self._queues[queue_key]
        return np.concatenate(taken)


def is_frame_complete(paths: np.ndarray) -> np.ndarray:
    return np.asarray(paths[:, DIGIT_COUNT] == paths[:, FRAME_LENGTH])


def _advance_word(paths: np.ndarray) -> np.ndarray:
    paths[:, WORD_INDEX] += 1
    return paths
