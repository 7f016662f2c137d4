"""The product's GTSS without its words: sharing, sealing and the goal programme."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shadowpost import bags
from shadowpost.common.errors import InconsistentSharesError, InputError, TooFewSharesError, TooLargeError
from shadowpost.core.gtss import stripes
from shadowpost.core.keys import NO_KEY
from shadowpost.core.schemes import Scheme, validate_split
from shadowpost.core.sharing import combine_shares
from shadowpost.core.suites import DEFAULT_SUITE
from shadowpost.engine.codecs import gtss, registry

BAG = bags.load_shipped_bags()[0]
thresholds = st.integers(2, 32).flatmap(lambda n: st.tuples(st.integers(2, n), st.just(n)))
payloads = st.binary(min_size=1, max_size=257)
randoms = st.randoms(use_true_random=True)


def split_gtss(payload, k, n):
    return registry.split_for_scheme(Scheme.GTSS, payload, k, n)


def flatten_shares(share_lists):
    return [share for shares in share_lists for share in shares]


@settings(max_examples=40)
@given(payloads, thresholds, randoms)
def test_any_k_shares_combine_and_k_minus_one_raise(payload, threshold, rng):
    k, n = threshold
    subset = rng.sample(split_gtss(payload, k, n), k)
    recovered, bad = combine_shares(flatten_shares(subset))
    assert (int.from_bytes(recovered), bad) == (int.from_bytes(payload), ())
    with pytest.raises(TooFewSharesError, match=f"{k - 1} of the {k}"):
        combine_shares(flatten_shares(subset[1:]))


@pytest.mark.parametrize("offset", [3, 20], ids=["in the key's share", "in the values"])
def test_forged_share_raises_or_is_reported(offset):
    first, *rest = flatten_shares(split_gtss(b"\1" * 20, 3, 4))
    forged = replace(first, body=first.body[:offset] + bytes([first.body[offset] ^ 16]) + first.body[offset + 1 :])
    with pytest.raises(InconsistentSharesError, match="fewer than 3 are genuine"):
        combine_shares([forged, *rest[:2]])
    payload, bad = combine_shares([forged, *rest])
    assert (payload.lstrip(b"\0"), bad) == (b"\1" * 20, (forged,))


def test_share_with_forged_padding_bits_is_reported():
    for size in range(8, 19):
        (*earlier, last), *others = split_gtss(bytes(size), 2, 17)[:3]
        last_value = 1 << 8 * (len(last.body) - stripes.get_key_size(last.part)) % 5
        forged = replace(last, body=(int.from_bytes(last.body) ^ last_value).to_bytes(len(last.body)))
        assert combine_shares([*earlier, forged, *flatten_shares(others)])[1] == (forged,)


@settings(max_examples=25)
@given(payloads, thresholds, randoms)
def test_cipher_opens_a_share_and_rejects_any_flipped_bit(payload, threshold, rng):
    share = rng.choice(flatten_shares(split_gtss(payload, *threshold)))
    seal = gtss.GtssShareCipher(DEFAULT_SUITE, NO_KEY, BAG, share.set_id.height)
    sealed = seal.seal_share(share, 7, size := seal.get_sealed_size(share))
    assert (seal.open_share(sealed), seal.peek_sealed_size(sealed[:11]), seal.open_share(sealed[:-1])) == (
        share,
        size,
        None,
    )
    assert not any(seal.open_share((int.from_bytes(sealed) ^ 1 << bit).to_bytes(size)) for bit in range(0, 8 * size, 3))


@pytest.mark.parametrize("n", [3, 20])
def test_optimize_shares_keeps_the_payload_and_the_bits_already_written(n):
    payload, rng = bytes(range(1, 60)), np.random.default_rng(1)
    parts = [list(shares) for shares in zip(*split_gtss(payload, 2, n), strict=True)]
    set_id = parts[0][0].set_id
    seal = gtss.GtssShareCipher(DEFAULT_SUITE, NO_KEY, BAG, set_id.height)
    for part, count in enumerate(stripes.count_values(set_id)):
        for position in range(0, count, 5):
            before = seal.seal_share(parts[part][1], 0, 64)
            parts[part] = gtss.optimize_shares(parts[part], position, list(rng.random((2, 1 << set_id.height))))
            changed = int.from_bytes(before) ^ int.from_bytes(seal.seal_share(parts[part][1], 0, 64))
            assert 512 - changed.bit_length() >= gtss.list_bit_offsets(parts[part][1])[position]
    recovered, bad = combine_shares(flatten_shares(parts)[::-1])
    assert (recovered.lstrip(b"\0"), bad) == (payload, ())


@pytest.mark.parametrize("scheme", [Scheme.GTSS, Scheme.PD_HC, Scheme.PD_AC])
def test_validate_split_limits_the_paper_schemes_to_256_bytes(scheme):
    validate_split(bytes(256), 2, 3, 0, scheme)
    for secret, pad_to in (bytes(257), 0), (b"pin", 257):
        with pytest.raises(TooLargeError, match="256 bytes"):
            validate_split(secret, 2, 3, pad_to, scheme)


def test_rewrite_rejects_shares_of_another_scheme():
    share = split_gtss(b"pin", 2, 3)[0][0]
    with pytest.raises(InputError, match="cannot be written as compact"):
        registry.validate_rewrite(Scheme.COMPACT, [share])
    with pytest.raises(InputError, match="cannot be written as pd-ac"):
        registry.validate_rewrite(Scheme.PD_AC, registry.split_for_scheme(Scheme.COMPACT, bytes(50), 2, 2)[0])


def test_combine_rejects_a_share_that_contradicts_its_set_id():
    share = split_gtss(b"pin", 2, 3)[0][0]
    for wrong in replace(share, index=17), replace(share, body=share.body[2:]), replace(share, part=1):
        with pytest.raises(InputError, match=r"shares\[0\], .* does not fit"):
            combine_shares([wrong, share])
