"""Encodes bits as tokens and decodes them, for every `StreamCoding`. A `Codec` supplies the distribution to use."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from shadowpost.bags import Bag
from shadowpost.core.crypto import compute_mac
from shadowpost.core.normalization import LEADING_WORDS
from shadowpost.core.schemes import Scheme
from shadowpost.core.sealing import MIN_SEALED_BYTES, PEEK_BYTES, ShareCipher
from shadowpost.core.shares import Share
from shadowpost.core.suites import SuiteSpec
from shadowpost.engine.model.arithmetic_coder import Interval
from shadowpost.engine.model.batch import OutputType
from shadowpost.engine.model.distribution import LogitBias, TokenDistribution, build_stream_query
from shadowpost.engine.model.sampling_policy import MAX_MESSAGE_TOKENS
from shadowpost.engine.model.scheduler import ForwardProgram, TokenSequence

STREAM_BYTES = 1024  # more than MAX_MESSAGE_TOKENS tokens can encode
MAX_STRIDE = 16  # the most tokens that the decoder feeds in one step
ESTIMATED_TOKEN_BITS = 5  # slightly above the mean, so that the decoder rarely feeds tokens past the share's end

DistributionTransform = Callable[[TokenDistribution, Sequence[int]], TokenDistribution | None]
"""Maps the model's distribution and the preceding tokens to the distribution that encodes the bits."""


def identity_transform(distribution: TokenDistribution, history: Sequence[int]) -> TokenDistribution:
    return distribution


@dataclass(frozen=True)
class Codec:
    """A scheme's transforms under one bag, with a cipher for each key that shares those transforms."""

    scheme: Scheme
    ciphers: Mapping[int, ShareCipher]  # by key index
    transform: DistributionTransform = identity_transform  # returns None where the token encodes no bits
    final_transform: DistributionTransform = identity_transform  # for the token after the share; None defers it

    @property
    def has_transform(self) -> bool:
        """Whether coding needs whole distributions. Otherwise one `TokenSpan` for each token is enough."""
        return self.transform is not identity_transform or self.final_transform is not identity_transform


def build_seal_context(suite: SuiteSpec, name: str, bag: Bag) -> bytes:
    return f"{name}\0{suite.id}\0".encode() + bag.digest


def serialize_history(history: Sequence[int]) -> bytes:
    return b"".join(token.to_bytes(2) for token in history)


class TokenEncoder:
    """Encodes `stream` one token at a time. `stream` may be replaced by one that starts with the encoded bits."""

    def __init__(self, sequence: TokenSequence, codec: Codec, stream: bytes, share_bytes: int) -> None:
        self._sequence, self._codec, self._share_bytes, self.stream = sequence, codec, share_bytes, stream
        # The next token's distribution, or None if it has not been fetched.
        self.distribution: TokenDistribution | None = sequence.initial_distribution
        self._has_transform, self._is_terminated = codec.has_transform, False
        self.tokens: list[int] = []
        self.interval = Interval()
        self.surprisal = 0.0  # of the tokens under the model's distributions, in bits

    @property
    def is_payload_encoded(self) -> bool:
        return len(self.interval.determined_bytes) >= self._share_bytes

    @property
    def bias(self) -> LogitBias:
        """The next token's bias. Valid after `fetch_distribution` has run."""
        return self._sequence.biases[len(self.tokens)]

    def fetch_distribution(self) -> ForwardProgram[TokenDistribution]:
        """Return the model's distribution for the next token."""
        if self.distribution is None:
            (self.distribution,) = yield [
                self._sequence.build_input(len(self.tokens) - 1, self.tokens[-1], OutputType.DISTRIBUTION)
            ]
        return self.distribution

    def append_token(self) -> ForwardProgram[None]:
        if self._has_transform:
            self._append_transformed_token((yield from self.fetch_distribution()))
            return
        query = build_stream_query(self.interval, self.stream)
        token, start, stop, total = yield from self._sequence.draw_span(self.tokens, query)
        self.tokens.append(token)
        self.interval = self.interval.narrow(start, stop, total)
        self.surprisal += math.log2(total / (stop - start))

    def _append_transformed_token(self, distribution: TokenDistribution) -> None:
        if not self.is_payload_encoded:
            code = self._codec.transform(distribution, self.tokens)
        else:
            final_code = None if self._is_terminated else self._codec.final_transform(distribution, self.tokens)
            code, self._is_terminated = final_code or distribution, self._is_terminated or bool(final_code)
        if code:
            token, self.interval = code.select_token(self.interval, self.stream)
        else:
            random_bytes = compute_mac(self.stream, "free token", serialize_history(self.tokens))
            token = int(distribution.tokens[distribution.find_index(random_bytes)])
        self.tokens, self.distribution = [*self.tokens, token], None
        self.surprisal += distribution.get_surprisal(token) or 0


class StopReason(Enum):
    INVALID_TOKEN = auto()  # the encoder could not have selected the next token
    END_OF_INPUT = auto()
    NO_MATCHING_KEY = auto()  # enough bits were decoded for any share, and no key opens them


class DecodedShare(NamedTuple):
    key_index: int
    share: Share
    scheme: Scheme


@dataclass(frozen=True)
class DecodeResult:
    token_count: int  # of tokens decoded
    value: DecodedShare | StopReason


async def decode_tokens(
    sequence: TokenSequence,
    tokens: Sequence[int],
    codecs: Sequence[Codec],
    distributions: list[TokenDistribution],
    stride: int = 2,
) -> DecodeResult:
    """Decode until a share opens or none can. `distributions` holds those already known, and is extended in place.

    All `codecs` share one forward pass. The first has no transform, so a token that it rejects is invalid in all.
    """
    furthest = DecodeResult(0, StopReason.INVALID_TOKEN)
    for codec in codecs:
        result = await _decode_with_codec(sequence, tokens, codec, distributions, stride)
        if isinstance(result.value, DecodedShare):
            return result
        furthest = max(furthest, result, key=lambda failed: failed.token_count)
        if codec is codecs[0] and result.value is not StopReason.NO_MATCHING_KEY and result.token_count < LEADING_WORDS:
            break
    return furthest


async def decode_in_one_pass(sequence: TokenSequence, tokens: Sequence[int], codec: Codec) -> Share | None:
    """Return the share that `tokens` hold under the first key of `codec`. All of them are fed at once."""
    if codec.has_transform:
        distributions = [sequence.initial_distribution, *await sequence.append_tokens(tokens[:-1], 0)]
        result = await _decode_with_codec(sequence, tokens, codec, distributions, MAX_STRIDE)
        return result.value.share if isinstance(result.value, DecodedShare) else None
    interval = Interval()
    for _, start, stop, total in await sequence.find_spans(tokens):
        if not start < stop <= total:
            return None
        interval = interval.narrow(start, stop, total)
    return codec.ciphers[0].open_share(interval.determined_bytes)


async def _decode_with_codec(
    sequence: TokenSequence, tokens: Sequence[int], codec: Codec, distributions: list[TokenDistribution], stride: int
) -> DecodeResult:
    """Decode with a growing `stride`: ordinary text fails within a few tokens, but long steps are faster."""
    interval, required_bytes = Interval(), dict.fromkeys(codec.ciphers, PEEK_BYTES)
    for index, token in enumerate(tokens[:MAX_MESSAGE_TOKENS]):
        if index == len(distributions):
            required_bits = 8 * max(min(required_bytes.values()), MIN_SEALED_BYTES)
            remaining = (required_bits - interval.bit_count) // ESTIMATED_TOKEN_BITS
            stop = min(index - 1 + min(stride, max(remaining, 4)), len(tokens) - 1, MAX_MESSAGE_TOKENS - 1)
            distributions += await sequence.append_tokens(tokens[:stop], index - 1)
            stride = min(stride + stride // 2, MAX_STRIDE)
        code = codec.transform(distributions[index], tokens[:index])
        if not (narrowed := (code or distributions[index]).narrow_interval(interval, token)):
            return DecodeResult(index, StopReason.INVALID_TOKEN)
        interval = narrowed if code else interval
        data = interval.determined_bytes
        for i in [i for i, size in required_bytes.items() if size <= len(data)]:
            if share := codec.ciphers[i].open_share(data):
                return DecodeResult(index + 1, DecodedShare(i, share, codec.scheme))
            required_bytes[i] = codec.ciphers[i].peek_sealed_size(data) or 0
            if required_bytes[i] <= len(data):
                del required_bytes[i]
        if not required_bytes:
            return DecodeResult(index + 1, StopReason.NO_MATCHING_KEY)
    return DecodeResult(min(len(tokens), MAX_MESSAGE_TOKENS), StopReason.END_OF_INPUT)
