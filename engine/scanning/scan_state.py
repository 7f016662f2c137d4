"""The messages that a scan has decoded, and the ranges of its text that are consumed."""

import re
from collections.abc import Sequence

from shadowpost.core.keys import Key
from shadowpost.core.normalization import MessageBoundary, get_prefix
from shadowpost.core.results import DecodedMessage
from shadowpost.core.share_groups import group_shares
from shadowpost.engine.codecs import registry
from shadowpost.engine.codecs.base import Codec, DecodeResult, StopReason
from shadowpost.engine.model.sampling_policy import TopicPolicy
from shadowpost.engine.model.tokenizer import TokenKind


class ScanState:
    def __init__(self, text: str, keys: Sequence[Key]) -> None:
        self._text, self._keys = text, keys
        self._codecs: dict[TopicPolicy, list[Codec]] = {}
        self._consumed = bytearray(len(text))
        self.messages_by_offset: dict[int, DecodedMessage] = {}
        self.lengths_by_prefix: dict[str, int] = {}

    def get_codecs(self, policy: TopicPolicy) -> list[Codec]:
        if policy not in self._codecs:
            self._codecs[policy] = registry.list_decoding_codecs(self._keys, policy)
        return self._codecs[policy]

    def record_result(
        self, offset: int, policy: TopicPolicy, tokens: list[int], result: DecodeResult, is_repaired: bool
    ) -> bool:
        if isinstance(result.value, StopReason):
            return False
        key_index, share, scheme = result.value
        length = len(policy.vocabulary.decode(tokens[: result.token_count])) - 1
        prefix = get_prefix(self._text[offset : offset + length])
        self.messages_by_offset[offset] = DecodedMessage(share, key_index, policy.bag.name, prefix, is_repaired, scheme)
        self.lengths_by_prefix[prefix] = length
        # The rest of the last sentence stays unconsumed: if its full stop was lost, the next message starts in it.
        ends_sentence = policy.vocabulary.kinds[tokens[result.token_count - 1]] is TokenKind.SENTENCE_END
        self.mark_consumed(offset, length - ends_sentence)
        return True

    def mark_consumed(self, offset: int, length: int) -> None:
        length = min(length, len(self._consumed) - offset)
        self._consumed[offset : offset + length] = b"\1" * length

    def is_consumed(self, boundary: MessageBoundary) -> bool:
        return bool(self._consumed[boundary.offset])

    def get_unconsumed_text(self, boundary: MessageBoundary) -> str:
        consumed_offset = self._consumed.find(1, boundary.offset, boundary.end)
        return self._text[boundary.offset : boundary.end if consumed_offset < 0 else consumed_offset].rstrip()

    def list_unconsumed_texts(self) -> list[str]:
        return [self._text[slice(*run.span())] for run in re.finditer(b"\0+", self._consumed)]

    @property
    def is_recoverable(self) -> bool:
        return bool(self.messages_by_offset) and all(
            group.is_recoverable for group in group_shares(self.messages_by_offset.values())
        )
