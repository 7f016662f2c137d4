"""Compresses a text secret by arithmetic coding under the unbiased model."""

from collections.abc import Sequence

from shadowpost.client.engine_protocol import ProgressCallback
from shadowpost.core.schemes import MAX_SECRET_BYTES
from shadowpost.engine.model.arithmetic_coder import Interval
from shadowpost.engine.model.distribution import LogitBias, SamplingParams, TokenSpan, build_stream_query
from shadowpost.engine.model.errors import DeviceMismatchError
from shadowpost.engine.model.scheduler import RequestUsage, Scheduler
from shadowpost.engine.model.tokenizer import TokenVocabulary

END_TOKEN = 0  # the end-of-text token, which is also the whole prompt
WINDOW_TOKENS = 256  # the model's context is reset at the start of each window
STRIDE_TOKENS = 16
SLACK_BITS = 64  # compression stops when a prefix exceeds its proportion of `max_bits` by this much


class UnbiasedPolicy:
    """Allows every token, with the model's unmodified probability."""

    sampling = SamplingParams(inverse_temperature=256, top_p=1024)
    initial_bias = LogitBias()

    def __init__(self, prompt: Sequence[int] | None = None) -> None:
        self.cache_key = self.prompt = tuple(prompt or [END_TOKEN])

    def advance_bias(self, bias: LogitBias, token: int) -> LogitBias:
        return bias


class ModelCompressor:
    """A compressed value is the final interval's shortest binary fraction, with its digits reversed."""

    def __init__(self, scheduler: Scheduler, vocabulary: TokenVocabulary, usage: RequestUsage) -> None:
        self._scheduler, self._vocabulary, self._usage, self._policy = scheduler, vocabulary, usage, UnbiasedPolicy()
        self._needs_verification = scheduler.model.backend.needs_verification

    async def compress_text(self, text: str, max_bits: int) -> int | None:
        tokens = self._vocabulary.encode(text)
        if self._vocabulary.decode(tokens) != text:  # the tokenizer drops some control characters
            return None
        value = await self._encode_tokens(tokens, max_bits)
        if value is not None and self._needs_verification and await self._decode_tokens(value, None) != tokens:
            raise DeviceMismatchError("A compressed secret did not decompress to the same tokens.")
        return value

    async def decompress_text(self, value: int, progress: ProgressCallback | None) -> bytes | None:
        tokens = await self._decode_tokens(value, progress)
        return None if tokens is None else self._vocabulary.decode(tokens).encode()

    async def _encode_tokens(self, tokens: list[int], max_bits: int) -> int | None:
        tokens, interval = [*tokens, END_TOKEN], Interval()
        for window_start in range(0, len(tokens), WINDOW_TOKENS):
            window = tokens[window_start : window_start + WINDOW_TOKENS]
            async with self._scheduler.open_sequence(self._usage, self._policy, len(window)) as sequence:
                index = 0
                while index < len(window):
                    spans = await sequence.find_spans(window[: max(index, 1) + STRIDE_TOKENS], index)
                    for _, start, stop, total in spans:
                        if start == stop:
                            return None
                        interval, index = interval.narrow(start, stop, total), index + 1
                        if interval.bit_count > max_bits * (window_start + index) / len(tokens) + SLACK_BITS:
                            return None
        value = int("0" + interval.shortest_fraction[::-1], 2)
        return value if value.bit_length() <= max_bits else None

    async def _decode_tokens(self, value: int, progress: ProgressCallback | None) -> list[int] | None:
        size = value.bit_length() // 8 + 1
        stream = int(f"{value:0{8 * size}b}"[::-1], 2).to_bytes(size)
        interval, tokens = Interval(), list[int]()
        while len(tokens) <= MAX_SECRET_BYTES:
            async with self._scheduler.open_sequence(self._usage, self._policy, WINDOW_TOKENS) as sequence:
                window, spans = list[int](), list[TokenSpan]()
                while len(window) < WINDOW_TOKENS and END_TOKEN not in window[-1:]:
                    span = await sequence.run_program(sequence.draw_span(window, build_stream_query(interval, stream)))
                    window.append(span.token)
                    spans.append(span)
                    interval = interval.narrow(span.start, span.stop, span.total)
                    if progress:
                        progress(min(interval.bit_count / (8 * size), 1))
                if self._needs_verification and await sequence.find_spans(window) != spans:
                    raise DeviceMismatchError("Two computations of a compressed secret's tokens differ.")
            tokens += window
            if tokens[-1] == END_TOKEN:
                return tokens[:-1]
        return None
