import random
from dataclasses import replace
from itertools import combinations

import pyshamir
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shadowpost.common.errors import InconsistentSharesError, InputError, TooFewSharesError
from shadowpost.core import sharing
from shadowpost.core.galois_field import interpolate
from shadowpost.core.packing import pack_secret, unpack_secret
from shadowpost.core.results import DecodedMessage
from shadowpost.core.schemes import MAX_SECRET_BYTES, validate_split
from shadowpost.core.sealing import get_sealed_size
from shadowpost.core.share_groups import group_shares
from shadowpost.core.shares import SetId, Share
from shadowpost.core.sharing import combine_shares, split_payload

thresholds = st.integers(2, 32).flatmap(lambda n: st.tuples(st.integers(2, n), st.just(n)))
payloads = st.binary(min_size=1, max_size=200)


def flatten_shares(share_lists):
    return [share for shares in share_lists for share in shares]


def combine_to_int(shares):
    return int.from_bytes(combine_shares(shares)[0])


def forge_share(share, rng):
    return replace(share, body=bytes(byte ^ rng.randrange(1, 256) for byte in share.body))


@given(payloads, thresholds, st.randoms(use_true_random=True))
def test_any_k_shares_combine_and_k_minus_one_raise(payload, threshold, rng):
    k, n = threshold
    subset = rng.sample(split_payload(payload, k, n), k)
    assert combine_to_int(rng.sample(flatten_shares(subset), len(flatten_shares(subset)))) == int.from_bytes(payload)
    with pytest.raises(TooFewSharesError, match=f"{k - 1} of the {k}"):
        combine_shares(flatten_shares(subset[1:]) * 2)


@settings(max_examples=30)
@given(st.binary(min_size=1, max_size=8), st.integers(2, 6), st.integers(6, 32))
def test_pyshamir_combines_our_shares(payload, k, n):
    parts = [
        bytearray(share.body + bytes([share.index])) for share in flatten_shares(split_payload(payload, k, n))[-k:]
    ]
    assert pyshamir.combine(parts)[:8] == payload.rjust(8, b"\0")


@settings(max_examples=30)
@given(st.binary(min_size=1, max_size=20), st.integers(2, 8))
def test_interpolate_combines_pyshamir_shares(secret, k):
    assert interpolate({part[-1]: bytes(part[:-1]) for part in pyshamir.split(secret, 8, k)[:k]}, 0) == secret


@pytest.mark.parametrize("k", [2, 3])
async def test_k_minus_one_shares_leave_all_10000_pins_possible(k):
    held = flatten_shares(split_payload(await pack_secret(b"4821"), k, k))[:-1]
    set_id, salt = held[0].set_id, b"salt"
    for pin in (b"%04d" % n for n in range(10_000)):
        payload = (await pack_secret(pin)).rjust(8, b"\0")
        points = {share.index: share.body for share in held} | {
            0: payload + salt + sharing._compute_tag(salt, set_id, payload)
        }
        missing = replace(held[0], index=k, body=interpolate(points, k))
        assert await unpack_secret(combine_shares([*held, missing])[0]) == pin


def test_share_bytes_of_a_fixed_secret_are_uniform():
    rng, counts = random.Random(1), [0] * 256
    for _ in range(2000):
        for byte in split_payload(b"\0", 2, 2, rng.randbytes)[1][0].body:
            counts[byte] += 1
    assert sum((count - 125) ** 2 / 125 for count in counts) < 340  # chi-squared on 255 degrees, p = 0.0003


def test_dispersed_shares_contain_no_plaintext():
    assert all(b"aaaa" not in share.body for share in flatten_shares(split_payload(b"a" * 1000, 2, 3)))


def test_sealed_share_overhead_is_at_most_17_bytes():
    assert all(get_sealed_size(split_payload(bytes(size), 2, 2)[0][0].set_id) - size <= 17 for size in range(8, 200, 2))


@given(payloads, st.integers(2, 5), st.integers(1, 3), st.randoms(use_true_random=True))
def test_k_valid_shares_recover_and_forged_ones_are_reported(payload, k, count, rng):
    share_lists = split_payload(payload, k, k + count)
    bad = [forge_share(rng.choice(shares), rng) for shares in rng.sample(share_lists, count)]
    shares = flatten_shares(rng.sample(share_lists, k)) + bad
    rng.shuffle(shares)
    found, named = combine_shares(shares)
    assert (int.from_bytes(found), set(named)) == (int.from_bytes(payload), set(bad))


@given(payloads, st.integers(2, 8), st.data())
def test_combine_rejects_any_flipped_bit(payload, k, data):
    shares = flatten_shares(split_payload(payload, k, k))
    index, bit = data.draw(st.integers(0, len(shares) - 1)), data.draw(st.integers(0, 8 * len(shares[0].body) - 1))
    shares[index] = replace(
        shares[index], body=(int.from_bytes(shares[index].body) ^ 1 << bit).to_bytes(len(shares[index].body))
    )
    with pytest.raises(InconsistentSharesError, match=f"fewer than {k} are genuine"):
        combine_shares(shares)


def test_combine_takes_each_part_from_different_shadows():
    payload = b"\1" + random.Random(2).randbytes(400)
    shares = [share for share in flatten_shares(split_payload(payload, 3, 4)) if share.part != share.index - 1]
    assert combine_to_int(shares) == int.from_bytes(payload)


def test_search_stops_at_4096_subsets(monkeypatch):
    rng, tags = random.Random(3), []
    shares = [forge_share(share, rng) for share in flatten_shares(split_payload(b"secret", 6, 32))]
    monkeypatch.setattr(sharing, "_compute_tag", lambda *_: tags.append(1) or b"none")
    with pytest.raises(InconsistentSharesError, match="would risk a wrong secret"):
        combine_shares(shares)
    assert len(tags) == 4096


def test_search_reaches_every_subset_below_the_limit():
    rng, shares = random.Random(4), flatten_shares(split_payload(b"secret", 3, 8))
    for good in combinations(shares, 3):
        assert combine_to_int([s if s in good else forge_share(s, rng) for s in shares]) == int.from_bytes(b"secret")


@pytest.mark.parametrize("k, n, count", [(16, 32, 5), (5, 20, 12), (6, 12, 6)])
def test_many_forged_shares_at_the_front_do_not_exhaust_the_search(k, n, count):
    rng, shares = random.Random(5), flatten_shares(split_payload(b"secret", k, n))
    assert combine_to_int([forge_share(s, rng) for s in shares[:count]] + shares[count:]) == int.from_bytes(b"secret")


def test_split_by_secret_separates_secrets_with_one_set_number():
    rng = random.Random(6)
    one, two = (
        flatten_shares(split_payload(p, 2, 3, lambda n: b"id" if n == 2 else rng.randbytes(n)))
        for p in (b"one", b"two")
    )
    (group,) = group_shares(
        DecodedMessage(share, 0, "", "") for share in (one[0], two[1], two[0], one[2], forge_share(one[1], rng))
    )
    assert sorted(combine_to_int(secret.shares).to_bytes(3) for secret in group.split_by_secret()) == [b"one", b"two"]
    (group,) = group_shares(
        DecodedMessage(share, 0, "", "") for share in (*one, forge_share(one[0], rng), forge_share(one[1], rng))
    )
    assert group.split_by_secret() == [group]


def test_validate_split_rejects_pad_to_below_the_secret_size():
    with pytest.raises(InputError, match="would not hide"):
        validate_split(b"4821\n", 2, 3, pad_to=4)


def test_shares_of_two_secrets_are_not_combined():
    with pytest.raises(InputError, match="must all be of one secret"):
        combine_shares([split_payload(b"one", 2, 2)[0][0], split_payload(b"two", 3, 3)[1][0]])


async def test_search_skips_only_sets_larger_than_any_split_makes(monkeypatch):
    longest = await pack_secret(b"\xff" * MAX_SECRET_BYTES, MAX_SECRET_BYTES)
    assert max(k * len(split_payload(longest, k, k)[0]) for k in range(2, 33)) <= sharing.MAX_SEARCHED_BODIES
    attempts = []
    monkeypatch.setattr(sharing, "_reconstruct_payload", lambda *choice: attempts.append(choice))
    set_id = SetId(1, 16, True, 46, 9)
    with pytest.raises(InconsistentSharesError, match="would risk a wrong secret"):
        combine_shares([Share(set_id, index, part, bytes(46)) for index in range(1, 33) for part in range(9)])
    assert len(attempts) == 1


def test_forged_part_under_a_valid_index_is_reported_alone():
    forger, *good = split_payload(b"\1" * 100, 2, 3, random.Random(0).randbytes)
    forged = replace(forger[0], body=bytes(len(forger[0].body))), replace(forger[1], index=2)
    payload, bad = combine_shares([*forged, *good[0], *good[1]])
    assert (payload.lstrip(b"\0"), bad) == (b"\1" * 100, forged)
