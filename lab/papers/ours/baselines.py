"""Baselines: other token selection methods, under the product's sampling policy and validation."""

import asyncio
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from lab.papers.bins import select_best_per_bin
from shadowpost.bags import Bag
from shadowpost.common.errors import GenerationError
from shadowpost.core.keys import Key
from shadowpost.core.packing import pack_secret
from shadowpost.core.schemes import Scheme
from shadowpost.core.sealing import VARIANT_COUNT
from shadowpost.core.shares import Share
from shadowpost.core.suites import DEFAULT_SUITE
from shadowpost.engine.codecs import candidate_pools, pd, prefix_codes, registry
from shadowpost.engine.codecs.base import STREAM_BYTES, TokenEncoder
from shadowpost.engine.generation.validator import MessageValidator, PrefixRegistry
from shadowpost.engine.local_engine import LocalEngine
from shadowpost.engine.model.distribution import TokenDistribution
from shadowpost.engine.model.sampling_policy import MAX_MESSAGE_TOKENS
from shadowpost.engine.model.scheduler import ForwardProgram, RequestUsage
from shadowpost.engine.runtime import ModelRuntime

CodeBuilder = Callable[[TokenDistribution], TokenDistribution]


def create_flc_code(height: int) -> CodeBuilder:
    """Return a fixed-length code, whose `height` is reduced if the distribution has too few tokens."""

    def build_code(distribution: TokenDistribution) -> TokenDistribution:
        pool = candidate_pools.select_top_k(distribution, 1 << height)
        return next(filter(None, (prefix_codes.build_perfect_tree(pool, height - i) for i in range(height + 1))))

    return build_code


def create_bins_code(height: int) -> CodeBuilder:
    """Return a Bins code. If top-p leaves a bin empty, adjacent bins are merged until none is."""
    bin_by_token = np.random.default_rng(0).integers(
        1 << height, size=DEFAULT_SUITE.dimensions.vocab_size, dtype=np.int8
    )

    def build_code(distribution: TokenDistribution) -> TokenDistribution:
        trees = (
            prefix_codes.build_perfect_tree(select_best_per_bin(distribution, bin_by_token >> i), height - i)
            for i in range(height + 1)
        )
        return next(filter(None, trees))

    return build_code


def create_rnn_stega_code(size: int) -> CodeBuilder:
    return lambda distribution: prefix_codes.build_huffman_code(candidate_pools.select_top_k(distribution, size))


def create_ac_stega_code(size: int) -> CodeBuilder:
    return lambda distribution: prefix_codes.build_arithmetic_code(candidate_pools.select_top_k(distribution, size))


class PlainSampler(TokenEncoder):
    """Draws with an ordinary random generator. The interval only counts bits, so that the text ends as shadows do."""

    def append_token(self) -> ForwardProgram[None]:
        distribution = yield from self.fetch_distribution()
        (token,) = random.choices(
            distribution.tokens.tolist(), cum_weights=distribution.cumulative_weights[1:].tolist()
        )
        self.interval = distribution.narrow_interval(self.interval, token) or self.interval
        self.tokens, self.distribution = [*self.tokens, token], None


@dataclass(frozen=True)
class Baseline:
    """Writes a scheme's sealed shares, with another code or encoder."""

    code: CodeBuilder | None = None
    scheme: Scheme = Scheme.COMPACT
    encoder_type: type[TokenEncoder] = TokenEncoder
    pd_pool_tokens: int | None = None  # overrides the product's pool size
    # if false, a message ends as soon as the validator allows, which is enough for a detector
    encodes_full_share: bool = True

    async def __call__(self, engine: LocalEngine, secret: bytes, k: int, bags: Sequence[Bag]) -> list[list[str]]:
        async def run_with_runtime(runtime: ModelRuntime, usage: RequestUsage) -> list[list[str]]:
            shadow_shares = registry.split_for_scheme(
                self.scheme, await pack_secret(secret, 0, runtime.create_compressor(usage).compress_text), k, len(bags)
            )
            key, prefixes = Key.generate(), PrefixRegistry(sum(map(len, shadow_shares)))

            async def generate_shadow(shares: list[Share], bag: Bag) -> list[str]:
                return [await self.generate_message(runtime, usage, share, bag, key, prefixes) for share in shares]

            return await asyncio.gather(*map(generate_shadow, shadow_shares, bags, strict=True))

        return await engine.run_with_model(run_with_runtime)

    async def generate_message(
        self, runtime: ModelRuntime, usage: RequestUsage, share: Share, bag: Bag, key: Key, prefixes: PrefixRegistry
    ) -> str:
        policy = runtime.get_policy(bag)
        codec = registry.get_encoding_codec(self.scheme, share.set_id, key, policy)
        if self.pd_pool_tokens:
            codec = pd.create_codec(runtime.suite, self.scheme, key, bag, pool_size=self.pd_pool_tokens)
        if code := self.code:
            codec = replace(codec, transform=lambda distribution, _: code(distribution))
        cipher = codec.ciphers[0]
        async with runtime.scheduler.open_sequence(usage, policy, MAX_MESSAGE_TOKENS) as sequence:
            for variant in range(VARIANT_COUNT):
                encoder = self.encoder_type(
                    sequence, codec, cipher.seal_share(share, variant, STREAM_BYTES), cipher.get_sealed_size(share)
                )
                validator = MessageValidator(
                    policy, prefixes, runtime.scheduler.model.backend.validation_interval_words
                )
                while not validator.rejection_reason:
                    await sequence.run_program(encoder.append_token())
                    if validator.validate_tokens(
                        encoder.tokens, encoder.is_payload_encoded or not self.encodes_full_share
                    ):
                        return runtime.vocabulary.decode(encoder.tokens)[1:]
        raise GenerationError(f"No valid message could be written on the topic {bag.name}.")


PLAIN = Baseline(encoder_type=PlainSampler)
