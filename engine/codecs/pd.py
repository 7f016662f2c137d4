"""PD-Stega: a sealed share selects among the tokens nearest in probability to a sample that the key determines."""

from collections.abc import Sequence

from shadowpost.bags import Bag
from shadowpost.core.crypto import compute_mac
from shadowpost.core.keys import Key
from shadowpost.core.schemes import Scheme
from shadowpost.core.sealing import ShareCipher
from shadowpost.core.suites import SuiteSpec
from shadowpost.engine.codecs import candidate_pools, prefix_codes
from shadowpost.engine.codecs.base import Codec, build_seal_context, serialize_history
from shadowpost.engine.model.distribution import TokenDistribution

POOL_SIZE = 8
UNCODED_TOKEN_COUNT = 2
_CODE_BUILDERS = {Scheme.PD_HC: prefix_codes.build_huffman_code, Scheme.PD_AC: prefix_codes.build_arithmetic_code}


def create_codecs(scheme: Scheme, suite: SuiteSpec, keys: Sequence[Key], bag: Bag, height: int) -> list[Codec]:
    """Return one codec for each key, because the pools depend on the key."""
    return [create_codec(suite, scheme, key, bag, key_index) for key_index, key in enumerate(keys)]


def create_codec(
    suite: SuiteSpec, scheme: Scheme, key: Key, bag: Bag, key_index: int = 0, *, pool_size: int = POOL_SIZE
) -> Codec:
    context, build_code = build_seal_context(suite, scheme, bag), _CODE_BUILDERS[scheme]
    target_key = compute_mac(key.root, "pd target", context)

    def select_pool(distribution: TokenDistribution, history: Sequence[int]) -> TokenDistribution:
        random_bytes = compute_mac(target_key, "pd draw", serialize_history(history))
        return candidate_pools.select_by_difference(distribution, pool_size, random_bytes)

    return Codec(
        scheme,
        {key_index: ShareCipher(key, context)},
        transform=lambda distribution, history: (
            build_code(select_pool(distribution, history)) if len(history) >= UNCODED_TOKEN_COUNT else None
        ),
        final_transform=lambda distribution, history: candidate_pools.exclude_pool(
            distribution, select_pool(distribution, history)
        ),
    )
