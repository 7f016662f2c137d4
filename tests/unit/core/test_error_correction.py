"""Recovery from many bad shares: Reed-Solomon decoding, and the bounded search beyond it."""

import random
from dataclasses import replace
from unittest.mock import Mock

import pytest

from shadowpost.common.errors import InconsistentSharesError
from shadowpost.core import sharing
from shadowpost.core.galois_field import GF256
from shadowpost.core.reed_solomon import ReceivedWord
from shadowpost.core.results import DecodedMessage
from shadowpost.core.share_groups import group_shares
from shadowpost.core.sharing import MAX_TAG_CHECKS, combine_shares, split_payload

# The payload size, and the options of `split_payload`. `compact`, `durable` and `pd-*` differ only in size.
LAYOUTS = {
    "shamir": (8, {}),
    "dispersed": (66, {}),
    "multi-part": (514, {}),
    "gtss/4": (14, {"height": 4, "max_body_bytes": 34}),
    "gtss/5": (14, {"height": 5, "max_body_bytes": 34}),
    "gtss/5 multi-part": (258, {"height": 5, "max_body_bytes": 34}),
}
CORRUPTIONS = {
    "random": lambda body, rng: rng.randbytes(len(body)),
    "zeros": lambda body, rng: bytes(len(body)),
    "same mask": lambda body, rng: bytes(byte ^ 0xA5 for byte in body),
    "same bit": lambda body, rng: body[:-2] + bytes([body[-2] ^ 1]) + body[-1:],
}


@pytest.fixture
def rng():
    return random.Random(13)


@pytest.fixture
def tag_check_spy(monkeypatch):
    monkeypatch.setattr(sharing, "_reconstruct_payload", spy := Mock(wraps=sharing._reconstruct_payload))
    return spy


def split_with_layout(layout, k, n, rng):
    """All sets have one number, as two secrets may by chance."""
    size, options = LAYOUTS[layout]
    payload = b"\1" + rng.randbytes(size - 1)
    n = min(n, 16) if options.get("height") == 4 else n
    return payload, split_payload(payload, k, n, lambda count: b"id" if count == 2 else rng.randbytes(count), **options)


def flatten_shares(shadows):
    return [share for shadow in shadows for share in shadow]


def corrupt_shares(shares, rng, corruption="random"):
    return [replace(share, body=CORRUPTIONS[corruption](share.body, rng)) for share in shares]


def assert_recovers(payload, valid, invalid, rng):
    shares = rng.sample(valid + invalid, len(valid + invalid))
    recovered, reported = combine_shares(shares)
    assert (recovered.lstrip(b"\0"), set(reported)) == (payload, set(invalid))


@pytest.mark.parametrize("error_count", range(13))
def test_decoding_locates_each_error_up_to_the_bound(rng, error_count):
    points = {x: rng.randbytes(4) for x in range(8)}
    wrong = set(rng.sample(range(32), error_count))
    rows = [bytes(byte ^ (x in wrong) * (x + 1) for byte in GF256.interpolate(points, x)) for x in range(32)]
    assert ReceivedWord(GF256, 8, range(32), rows).count_errors() == dict.fromkeys(wrong, 4)


@pytest.mark.parametrize("corruption", CORRUPTIONS)
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("k", [2, 8, 12])
def test_errors_within_the_bound_cost_at_most_two_tag_checks(rng, tag_check_spy, layout, corruption, k):
    payload, shadows = split_with_layout(layout, k, 32, rng)
    good, bad = [], []
    for part in zip(*shadows, strict=True):  # each part has its own bad indices
        shares, bound = rng.sample(part, len(part)), (len(part) - k) // 2
        good, bad = good + shares[bound:], bad + corrupt_shares(shares[:bound], rng, corruption)
    assert_recovers(payload, good, bad, rng)
    assert tag_check_spy.call_count <= 2


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("k", "n"), [(8, 16), (15, 32)])
def test_k_plus_one_valid_shadows_recover_among_any_random_ones(rng, tag_check_spy, layout, k, n):
    payload, shadows = split_with_layout(layout, k, n, rng)
    rng.shuffle(shadows)
    assert_recovers(
        payload, flatten_shares(shadows[: k + 1]), corrupt_shares(flatten_shares(shadows[k + 1 :]), rng), rng
    )
    assert tag_check_spy.call_count <= 2


@pytest.mark.parametrize("layout", LAYOUTS)
def test_forged_duplicate_of_every_index_is_reported(rng, layout):
    payload, shadows = split_with_layout(layout, 8, 12, rng)
    assert_recovers(payload, flatten_shares(shadows), corrupt_shares(flatten_shares(shadows), rng), rng)


@pytest.mark.parametrize("layout", ["shamir", "multi-part", "gtss/4"])
def test_k_valid_shadows_recover_beside_a_consistent_forged_majority(rng, layout):
    payload, shadows = split_with_layout(layout, 7, 16, rng)
    forged = corrupt_shares(flatten_shares(shadows[7:]), rng, "zeros")
    assert_recovers(payload, flatten_shares(shadows[:7]), forged, rng)


def test_eight_of_sixteen_with_scattered_bit_errors_are_decoded(rng):
    for _ in range(10):
        payload, shadows = split_with_layout("shamir", 8, 16, rng)
        shares = rng.sample(flatten_shares(shadows), 16)
        bad = [replace(s, body=(int.from_bytes(s.body) ^ 1 << rng.randrange(128)).to_bytes(16)) for s in shares[8:]]
        assert_recovers(payload, shares[:8], bad, rng)


@pytest.mark.parametrize("offset", [0, 3, 8])
def test_eight_adjacent_forgeries_of_sixteen_are_skipped(rng, offset):
    payload, shadows = split_with_layout("shamir", 8, 16, rng)
    shares = rng.sample(flatten_shares(shadows), 16)
    shares[offset : offset + 8] = corrupt_shares(shares[offset : offset + 8], rng)
    assert combine_shares(shares)[0] == payload


def test_following_the_error_hint_recovers_eight_valid_of_sixteen(rng):
    failure_count = 0
    for _ in range(4):
        payload, shadows = split_with_layout("shamir", 8, 16, rng)
        bad = corrupt_shares(flatten_shares(shadows[8:]), rng)
        shares = rng.sample(flatten_shares(shadows[:8]) + bad, 16)
        try:
            assert combine_shares(shares)[0] == payload
        except InconsistentSharesError as error:
            failure_count += 1
            assert "leave out the 2 that you trust least: among 14, every choice" in error.hint
            assert combine_shares([share for share in shares if share not in bad[:2]])[0] == payload
    assert failure_count


@pytest.mark.parametrize(
    ("n", "expected_checks", "hint"), [(14, 3003, "will not help"), (16, MAX_TAG_CHECKS, "leave out")]
)
def test_no_selection_is_tested_twice(rng, tag_check_spy, n, expected_checks, hint):
    with pytest.raises(InconsistentSharesError) as caught:
        combine_shares(corrupt_shares(flatten_shares(split_with_layout("shamir", 8, n, rng)[1]), rng))
    assert len({frozenset(call.args[1][0]) for call in tag_check_spy.call_args_list}) == tag_check_spy.call_count
    assert (tag_check_spy.call_count, hint in caught.value.hint) == (expected_checks, True)


def test_combine_recovers_with_a_different_invalid_index_in_each_part(rng):
    payload = b"\1" + rng.randbytes(190)
    shares = flatten_shares(split_payload(payload, 2, 3, rng.randbytes))
    bad = corrupt_shares([share for share in shares if share.part == share.index - 1], rng)
    assert len(bad) == 3
    assert_recovers(payload, [share for share in shares if share.part != share.index - 1], bad, rng)


def test_errors_that_cancel_at_zero_are_reported_as_invalid(rng):
    payload, shadows = split_with_layout("shamir", 2, 6, rng)
    shares = flatten_shares(shadows)
    points = {0: GF256.interpolate({share.index: share.body for share in shares[:2]}, 0), 9: bytes(16)}
    forged = [replace(share, body=GF256.interpolate(points, share.index)) for share in shares[:2]]
    assert combine_shares(forged + shares[2:]) == (payload, tuple(forged))


def test_split_by_secret_uses_one_tag_budget(rng, tag_check_spy):
    shares = flatten_shares(split_with_layout("shamir", 8, 32, rng)[1])
    (group,) = group_shares(
        DecodedMessage(share, 0, "", "") for share in corrupt_shares(shares[:16], rng) + shares[16:]
    )
    (separated,) = group.split_by_secret()
    assert (separated.shares[:16], tag_check_spy.call_count) == (shares[16:], MAX_TAG_CHECKS)


@pytest.mark.parametrize("layout", ["shamir", "multi-part"])
def test_two_large_sets_with_one_number_are_separated(rng, layout):
    (first, first_shadows), (second, second_shadows) = (split_with_layout(layout, 10, 16, rng) for _ in range(2))
    shadows = rng.sample(first_shadows + second_shadows, 32)
    (group,) = group_shares(DecodedMessage(share, 0, "", "") for share in flatten_shares(shadows))
    assert {combine_shares(secret.shares)[0].lstrip(b"\0") for secret in group.split_by_secret()} == {first, second}


@pytest.mark.parametrize("share_count", [8, 16])
def test_valid_shares_need_one_tag_check_and_no_decoding(rng, tag_check_spy, monkeypatch, share_count):
    monkeypatch.setattr(sharing, "ShareSelector", None)
    payload, shadows = split_with_layout("shamir", 8, share_count, rng)
    assert (combine_shares(flatten_shares(shadows)), tag_check_spy.call_count) == ((payload, ()), 1)


def test_search_with_uneven_parts_stops_at_the_tag_budget(rng, tag_check_spy):
    shares = [
        share
        for share in flatten_shares(split_payload(bytes(200), 4, 32, rng.randbytes))
        if not share.part or share.index <= 4
    ]
    with pytest.raises(InconsistentSharesError, match="would risk a wrong secret"):
        combine_shares(corrupt_shares(shares, rng))
    assert tag_check_spy.call_count == MAX_TAG_CHECKS
