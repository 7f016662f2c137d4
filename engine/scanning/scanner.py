"""Finds the messages in a text. The prefilter selects offsets and bags; only a share's tag accepts a message."""

from collections.abc import Sequence
from itertools import groupby

from shadowpost.client.engine_protocol import ProgressCallback
from shadowpost.common.concurrency import run_concurrently
from shadowpost.core.keys import Key
from shadowpost.core.results import ScanResult
from shadowpost.engine.codecs import base
from shadowpost.engine.model.sampling_policy import MAX_MESSAGE_TOKENS
from shadowpost.engine.model.scheduler import RequestUsage, Scheduler
from shadowpost.engine.scanning.candidates import Candidate, CandidateSet
from shadowpost.engine.scanning.repair_scheduler import RepairScheduler
from shadowpost.engine.scanning.scan_state import ScanState

MAX_FALLBACK_CANDIDATES = 256  # those with the most topic words are tried
FALLBACKS_PER_MESSAGE = 32  # more are tried for each one that decodes, since the layout may hide others
SHORT_INPUT_PARAGRAPHS = 8  # a text with at most this many is probably all shadows, so it gets a long stride


def _group_by_paragraph(candidates: Sequence[Candidate]) -> list[list[Candidate]]:
    """Group candidates that must be tried in order, because a decoded message consumes the later ones."""
    return [list(group) for _, group in groupby(candidates, lambda candidate: candidate.boundary.paragraph)]


class TextScanner:
    """Scans one text, once."""

    def __init__(
        self, scheduler: Scheduler, usage: RequestUsage, candidate_set: CandidateSet, keys: Sequence[Key]
    ) -> None:
        self._scheduler, self._usage, self._candidates = scheduler, usage, candidate_set
        self._state = ScanState(candidate_set.normalized.text, keys)
        self._depths: dict[int, int] = {}  # by offset: the most tokens that any bag decoded
        self._paragraphs, self._visited_count = _group_by_paragraph(candidate_set.primary_candidates), 0
        usage.expected_tokens = 8 * len(candidate_set.primary_candidates)

    async def scan_paragraph_starts(self, progress: ProgressCallback | None) -> list[str]:
        """Decode the first candidate of each paragraph, and return the unconsumed parts of the text."""
        await self._decode_paragraphs([candidates[:1] for candidates in self._paragraphs], progress)
        return self._state.list_unconsumed_texts()

    async def scan_all(self, repair: bool, progress: ProgressCallback | None) -> ScanResult:
        candidate_set, state = self._candidates, self._state
        await self._decode_paragraphs(self._paragraphs, progress)
        budget = MAX_FALLBACK_CANDIDATES
        fallbacks = sorted(candidate_set.fallback_candidates, key=lambda candidate: -candidate.hit_count)
        while budget:
            fallbacks = [candidate for candidate in fallbacks if not state.is_consumed(candidate.boundary)]
            selected = sorted(fallbacks[:budget], key=lambda candidate: candidate.boundary.offset)
            fallbacks, previous_count = fallbacks[budget:], len(state.messages_by_offset)
            await self._decode_paragraphs(_group_by_paragraph(selected), progress)
            budget = FALLBACKS_PER_MESSAGE * (len(state.messages_by_offset) - previous_count)
        failures = []
        if repair:
            repair_scheduler = RepairScheduler(self._scheduler, self._usage, state, candidate_set.repair_candidates)
            failures = await repair_scheduler.repair_candidates(self._depths)
        messages = tuple(state.messages_by_offset[offset] for offset in sorted(state.messages_by_offset))
        return ScanResult(messages, tuple(failures))

    async def _decode_paragraphs(self, paragraphs: list[list[Candidate]], progress: ProgressCallback | None) -> None:
        fallback_count = min(len(self._candidates.fallback_candidates), MAX_FALLBACK_CANDIDATES)
        expected_count = len(self._candidates.primary_candidates) + fallback_count
        stride = 8 if len(self._paragraphs) <= SHORT_INPUT_PARAGRAPHS else 2

        async def decode_paragraph(candidates: list[Candidate]) -> None:
            for candidate in candidates:
                if candidate.boundary.offset not in self._depths:
                    await self._decode_candidate(candidate, stride)
                self._visited_count += 1
                if progress:
                    progress(0.9 * min(self._visited_count / expected_count, 1))

        await run_concurrently(paragraphs, decode_paragraph, self._scheduler.max_request_sequences)

    async def _decode_candidate(self, candidate: Candidate, stride: int) -> None:
        if self._state.is_consumed(candidate.boundary):
            return
        offset = candidate.boundary.offset
        tokens = candidate.policies[0].vocabulary.encode(" " + self._candidates.normalized.match_message(offset))
        for policy in candidate.policies:
            async with self._scheduler.open_sequence(self._usage, policy, MAX_MESSAGE_TOKENS) as sequence:
                result = await base.decode_tokens(
                    sequence, tokens, self._state.get_codecs(policy), [sequence.initial_distribution], stride
                )
            self._depths[offset] = max(result.token_count, self._depths.get(offset, 0))
            if self._state.record_result(offset, policy, tokens, result, is_repaired=False):
                return
