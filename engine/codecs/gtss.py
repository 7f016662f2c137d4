"""GTSS: each token is a leaf of a perfect tree over the most probable ones. A goal programme selects the sharing.

As published, the programme's choice leaks part of the shared data. So here it shares only ciphertext, and the
message starts with an ordinary sealed share of that ciphertext's key.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from shadowpost.bags import Bag
from shadowpost.core.gtss import stripes
from shadowpost.core.gtss.matrix import pack_values, unpack_values
from shadowpost.core.keys import Key
from shadowpost.core.schemes import Objective, Scheme
from shadowpost.core.sealing import TAG_BYTES, ShareCipher, get_header_size
from shadowpost.core.shares import Share
from shadowpost.core.suites import SuiteSpec
from shadowpost.engine.codecs import candidate_pools, prefix_codes
from shadowpost.engine.codecs.base import Codec, TokenEncoder, build_seal_context
from shadowpost.engine.model.distribution import TokenDistribution
from shadowpost.engine.model.sampling_policy import TopicPolicy

Q8 = 256


class GtssShareCipher(ShareCipher):
    """The first tag covers only the header and the key's share, so that values can be chosen during generation.

    The values start at a token boundary, and a second tag follows them.
    """

    def __init__(self, suite: SuiteSpec, key: Key, bag: Bag, height: int) -> None:
        super().__init__(key, build_seal_context(suite, f"{Scheme.GTSS}/{height}", bag))
        self._height = height

    def get_sealed_size(self, share: Share) -> int:
        return get_values_offset(share) + share.set_id.body_bytes - stripes.get_key_size(share.part) + TAG_BYTES

    def _build_frame(self, header: bytes, share: Share) -> tuple[bytes, bytes]:
        key_size = stripes.get_key_size(share.part)
        head = header + share.body[:key_size]
        plaintext = head.ljust(get_values_offset(share) - TAG_BYTES, b"\0") + share.body[key_size:]
        return self._compute_tag(head), plaintext + self._compute_tag(plaintext, "values")

    def _parse_share(self, plaintext: bytes) -> Share | None:
        if not (share := super()._parse_share(plaintext)):
            return None
        share = replace(share, set_id=share.set_id._replace(height=self._height))
        key_size = stripes.get_key_size(share.part)
        values = plaintext[get_values_offset(share) - TAG_BYTES :][: share.set_id.body_bytes - key_size]
        return replace(share, body=share.body[:key_size] + values) if stripes.fits_matrix(share) else None


def get_values_offset(share: Share) -> int:
    """Return the offset of the values in the sealed stream, in bytes."""
    head = TAG_BYTES + get_header_size(share.set_id) + stripes.get_key_size(share.part)
    return head + -head % share.set_id.height


def create_codecs(suite: SuiteSpec, keys: Sequence[Key], bag: Bag, height: int) -> list[Codec]:
    ciphers = {i: GtssShareCipher(suite, key, bag, height) for i, key in enumerate(keys)}
    return [Codec(Scheme.GTSS, ciphers, transform=lambda distribution, _: _build_tree(distribution, height))]


def _build_tree(distribution: TokenDistribution, height: int) -> TokenDistribution | None:
    return prefix_codes.build_perfect_tree(candidate_pools.select_top_k(distribution, 1 << height), height)


def list_bit_offsets(share: Share) -> list[int]:
    """Return the offset of each value in the sealed stream, in bits."""
    start, value_count = 8 * get_values_offset(share), stripes.count_values(share.set_id)[share.part]
    return [start + position * share.set_id.height for position in range(value_count)]


def score_values(
    share: Share, position: int, encoder: TokenEncoder, policy: TopicPolicy, goal: Objective
) -> np.ndarray:
    """Return, for each possible value at `position`, the log-probability of the token that would encode it.

    `Objective.TOPIC` (the paper's GPM-topic) uses the biased model. `Objective.FLUENCY` (GPM-ppl) removes the bias.
    """
    height = share.set_id.height
    assert encoder.distribution  # the generator fetches it before it stops at a value
    pool = candidate_pools.select_top_k(encoder.distribution, 1 << height)
    log_weights = np.log(pool.weights)
    if goal is Objective.FLUENCY:
        log_weights = log_weights * Q8 / policy.sampling.inverse_temperature - encoder.bias.get_values(pool.tokens) / Q8
    sealed_values = unpack_values(encoder.stream[get_values_offset(share) :], height)
    mask = sealed_values[position] ^ _extract_values(share)[position]
    return np.asarray(log_weights[np.arange(1 << height) ^ mask])


def optimize_shares(shares: Sequence[Share], position: int, scores: Sequence[np.ndarray]) -> list[Share]:
    """Return one part's `shares`, ordered by index, with the best values at `position`. `scores` may be shorter."""
    set_id, part = shares[0].set_id, shares[0].part
    matrix, values = stripes.get_matrix(set_id, len(shares)), np.stack([_extract_values(share) for share in shares])
    secret = matrix.solve_vectors(range(set_id.k), values[: set_id.k, position])[:-1]
    padded_scores = np.pad(np.stack(scores), ((0, len(shares) - len(scores)), (0, 0)))
    values[:, position] = matrix.optimize_values(secret, padded_scores)
    return [
        replace(share, body=share.body[: stripes.get_key_size(part)] + pack_values(row, set_id.height))
        for share, row in zip(shares, values, strict=True)
    ]


def _extract_values(share: Share) -> np.ndarray:
    return unpack_values(share.body[stripes.get_key_size(share.part) :], share.set_id.height)
