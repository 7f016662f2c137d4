"""The prefilter. It finds the offsets at which a message may start, and ranks the bags to try at each."""

import asyncio
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from shadowpost.core.normalization import (
    LEADING_WORDS,
    MAX_MESSAGE_CHARS,
    MessageBoundary,
    NormalizedText,
    extract_words,
    get_leading_words,
    iter_lines,
)
from shadowpost.engine.model.sampling_policy import TopicPolicy

MIN_REPAIR_SPACES = LEADING_WORDS - 3
MAX_MISSING_CHARS = 12  # the most that a typo may remove from the shortest message
YIELD_INTERVAL = 128  # lines or boundaries between yields to the event loop


@dataclass(frozen=True, slots=True)
class Candidate:
    boundary: MessageBoundary
    policies: tuple[TopicPolicy, ...]  # the most probable first
    hit_count: int  # how many of the leading words are in the best bag


@dataclass(frozen=True)
class CandidateSet:
    normalized: NormalizedText
    primary_candidates: list[Candidate]
    fallback_candidates: list[Candidate]  # in mid-sentence, or across lines that do not look wrapped
    repair_candidates: list[Candidate]  # where a damaged shadow could start


def rank_policies(policies: Sequence[TopicPolicy], text: str) -> tuple[TopicPolicy, ...]:
    """Sort `policies` by how many of their words occur in about the first message's length of `text`."""
    words = extract_words(" ".join(text.split(" ")[: 2 * LEADING_WORDS]))
    return tuple(sorted(policies, key=lambda policy: -len(policy.words & words)))


async def find_candidates(text: str, policies: Sequence[TopicPolicy]) -> CandidateSet:
    by_word: dict[str, list[TopicPolicy]] = {}
    for policy in policies:
        for word in policy.words:
            by_word.setdefault(word, []).append(policy)
    unconditional = dict.fromkeys((policy for policy in policies if policy.matches_topic(set())), 0)
    candidates = CandidateSet(normalized := NormalizedText(), [], [], [])
    for count, line in enumerate(iter_lines(text)):
        normalized.add_line(line)
        if not count % YIELD_INTERVAL:
            await asyncio.sleep(0)
    for count, boundary in enumerate(normalized.iter_boundaries()):
        if not count % YIELD_INTERVAL:
            await asyncio.sleep(0)
        leading_words = get_leading_words(normalized.text[boundary.offset : boundary.offset + MAX_MESSAGE_CHARS])
        slack = boundary.paragraph_end - boundary.offset - len(leading_words)
        is_intact = (
            (boundary.starts_sentence or slack >= 0)
            and leading_words[0].isupper()
            and normalized.match_message(boundary.offset, len(leading_words))
        )
        is_repairable = (
            boundary.starts_sentence and slack >= -MAX_MISSING_CHARS and leading_words.count(" ") >= MIN_REPAIR_SPACES
        )
        is_repairable = is_repairable and not normalized.is_in_header(boundary.offset)
        if not (is_intact or is_repairable):
            continue
        words = extract_words(leading_words)
        hits = Counter(policy for word in words for policy in by_word.get(word, ()))
        hits.update(unconditional)
        ranked = sorted(hits, key=lambda policy: (-hits[policy], policy.cache_key))
        if is_intact and (matching := [policy for policy in ranked if policy.matches_topic(words)]):
            ranked_matching = rank_policies(matching, normalized.text[boundary.offset : boundary.end])
            candidate = Candidate(boundary, ranked_matching, hits[matching[0]])
            is_primary = boundary.starts_sentence and slack >= 0
            (candidates.primary_candidates if is_primary else candidates.fallback_candidates).append(candidate)
        if is_repairable and ranked:
            candidates.repair_candidates.append(Candidate(boundary, tuple(ranked), hits[ranked[0]]))
    return candidates
