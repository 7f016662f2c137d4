"""Selects the texts that may be damaged messages, and sets a token budget for repairing each."""

import heapq
from collections.abc import Mapping, Sequence

from shadowpost.core.normalization import get_prefix
from shadowpost.core.results import DecodeFailure, FailureReason
from shadowpost.engine.model.sampling_policy import MAX_MESSAGE_TOKENS
from shadowpost.engine.model.scheduler import RequestUsage, Scheduler
from shadowpost.engine.scanning.candidates import MIN_REPAIR_SPACES, Candidate, rank_policies
from shadowpost.engine.scanning.repair import MessageRepairer
from shadowpost.engine.scanning.scan_state import ScanState

BASE_CANDIDATE_COUNT = 24  # candidates to analyse, plus one for each decoded message
BAGS_PER_CANDIDATE = 3  # a typo may change one of the words that identify the bag
# More candidates than this indicate a channel export, in which some human messages will resemble shadows.
BULK_INPUT_CANDIDATE_COUNT = 100
TOTAL_REPAIR_TOKENS = 8000  # for the whole text; about twenty-five seconds on two cores
LIKELY_REPAIR_TOKENS, UNLIKELY_REPAIR_TOKENS = 4000, 400  # for one shadow


class RepairScheduler:
    def __init__(
        self, scheduler: Scheduler, usage: RequestUsage, state: ScanState, repair_candidates: Sequence[Candidate]
    ) -> None:
        self._scheduler, self._usage, self._state = scheduler, usage, state
        self._candidates = [candidate for candidate in repair_candidates if not state.is_consumed(candidate.boundary)]
        self._max_candidates = BASE_CANDIDATE_COUNT + len(state.messages_by_offset)
        self._is_bulk_input = len(self._candidates) > BULK_INPUT_CANDIDATE_COUNT + self._max_candidates
        self._token_limit = usage.token_count + TOTAL_REPAIR_TOKENS
        self._failures: list[DecodeFailure] = []

    async def repair_candidates(self, depths: Mapping[int, int]) -> list[DecodeFailure]:
        """Repair the best candidates, and return the failures. `depths` maps an offset to its decoded token count."""
        state = self._state
        if self._is_bulk_input and state.is_recoverable:
            return []
        candidates = heapq.nlargest(
            self._max_candidates,
            self._candidates,
            lambda c: 3 * c.hit_count + depths.get(c.boundary.offset, 0) + 24 * c.boundary.is_first,
        )
        candidates.sort(key=lambda candidate: (not candidate.boundary.is_first, candidate.boundary.offset))
        for candidate in candidates:
            text = state.get_unconsumed_text(candidate.boundary)
            # A known prefix indicates a quoted preview or a damaged copy of a decoded message.
            if length := state.lengths_by_prefix.get(get_prefix(text)):
                state.mark_consumed(candidate.boundary.offset, min(length, len(text)))
            elif text.count(" ") >= MIN_REPAIR_SPACES:
                repairer = await self._repair_candidate(candidate, text)
                if repairer and repairer.failure_reason and not (self._is_bulk_input and repairer.invalid_token_count):
                    self._failures.append(DecodeFailure(get_prefix(text), repairer.failure_reason))
                    state.mark_consumed(candidate.boundary.offset, repairer.length)
        return self._failures

    async def _repair_candidate(self, candidate: Candidate, text: str) -> MessageRepairer | None:
        """Try to repair `text`. On failure, return the repairer of the best-matching bag, if one has a reason."""
        failures = list[MessageRepairer]()
        for policy in rank_policies(candidate.policies, text)[:BAGS_PER_CANDIDATE]:
            async with self._scheduler.open_sequence(self._usage, policy, 2 * MAX_MESSAGE_TOKENS) as sequence:
                repairer = MessageRepairer(sequence, policy, self._state.get_codecs(policy), text)
                if not await repairer.check_plausibility():
                    continue
                limit = min(self._usage.token_count + self._get_token_budget(repairer), self._token_limit)
                if repaired := await repairer.repair_message(self._usage, limit):
                    self._state.record_result(candidate.boundary.offset, policy, *repaired, is_repaired=True)
                    return None
            if repairer.failure_reason:
                failures.append(repairer)
                if not repairer.invalid_token_count:
                    break
        return min(failures, key=lambda failure: failure.invalid_token_count, default=None)

    def _get_token_budget(self, repairer: MessageRepairer) -> int:
        if self._state.is_recoverable:
            return 0
        if repairer.invalid_token_count > 1:
            return 0 if self._is_bulk_input else UNLIKELY_REPAIR_TOKENS
        if repairer.failure_reason is FailureReason.EDITED or (
            repairer.failure_reason is FailureReason.WRONG_KEY and self._state.messages_by_offset
        ):
            return LIKELY_REPAIR_TOKENS
        # A text with no invalid token is far more often truncated or under another key than edited.
        return 0 if any(other.reason is repairer.failure_reason for other in self._failures) else UNLIKELY_REPAIR_TOKENS
