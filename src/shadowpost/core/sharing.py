"""Payloads to shares and back.

A short payload is shared by Shamir's scheme with its salt and tag inside, so that k - 1 holders cannot test a guess.
A longer one is encrypted; its key is shared and each share holds 1/k of the ciphertext (Krawczyk).
A `gtss` payload is always encrypted, and the paper's matrix shares the ciphertext.
"""

import secrets
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from hmac import compare_digest
from itertools import chain, count, islice
from math import comb

from shadowpost.common.errors import InconsistentSharesError, InputError, TooFewSharesError
from shadowpost.core.crypto import apply_keystream, compute_mac
from shadowpost.core.galois_field import interpolate
from shadowpost.core.gtss import stripes
from shadowpost.core.share_selection import Bodies, Selection, ShareSelector, group_bodies, select_first
from shadowpost.core.shares import (
    DATA_KEY_BYTES,
    MAX_BODY_BYTES,
    MAX_PARTS,
    MIN_BODY_BYTES,
    SetId,
    Share,
    count_complete_shadows,
)

MIN_PAYLOAD_BYTES = 8
SALT_BYTES = 4
TAG_BYTES = 4
MAX_TAG_CHECKS = 4096  # against a 32-bit tag, this keeps the odds of a wrong secret under 2**-20
MAX_SEARCHED_BODIES = 128  # k times parts. No split makes a larger set, and searching one takes many minutes
MAX_SEARCH_STEPS = 8 * MAX_TAG_CHECKS  # selections generated, repeats included

RandomBytes = Callable[[int], bytes]
CombineResult = tuple[bytes, tuple[Share, ...]]


@dataclass
class TagBudget:
    """How many more tags a recovery may test. All searches over the same shares draw on one budget."""

    remaining: int = MAX_TAG_CHECKS


def split_payload(
    payload: bytes,
    k: int,
    n: int,
    _random: RandomBytes = secrets.token_bytes,
    *,
    height: int = 0,
    max_body_bytes: int = MAX_BODY_BYTES,
) -> list[list[Share]]:
    """Return, for each index, its share in parts of one message each. Zeros pad the payload on its left."""
    set_id = _select_set_id(int.from_bytes(_random(2)), k, len(payload), height, max_body_bytes)
    size, indices = set_id.body_bytes * set_id.parts, range(1, n + 1)
    if set_id.dispersed:
        head, stripe = _random(DATA_KEY_BYTES), size - DATA_KEY_BYTES
        capacity = stripes.get_capacity(set_id) if height else k * stripe
        ciphertext = apply_keystream(
            compute_mac(head, "payload cipher"), b"", payload.rjust(capacity - TAG_BYTES, b"\0")
        )
        ciphertext += _compute_tag(head, set_id, ciphertext)
        if height:
            tails = stripes.encode_stripes(set_id, ciphertext, n, _random(stripe))
        else:
            chunks = {x + 1: ciphertext[x * stripe : (x + 1) * stripe] for x in range(k)}
            tails = [interpolate(chunks, index) for index in indices]
    else:
        salt, payload = _random(SALT_BYTES), payload.rjust(size - SALT_BYTES - TAG_BYTES, b"\0")
        head, tails = payload + salt + _compute_tag(salt, set_id, payload), [b""] * n
    # Uniform values at k - 1 points are the same as uniform coefficients.
    points = {0: head} | {x: _random(len(head)) for x in range(1, k)}
    bodies = {index: interpolate(points, index) + tails[index - 1] for index in indices}
    part_bytes = set_id.body_bytes
    return [
        [Share(set_id, index, part, body[part * part_bytes : (part + 1) * part_bytes]) for part in range(set_id.parts)]
        for index, body in bodies.items()
    ]


def combine_shares(shares: Sequence[Share], budget: TagBudget | None = None) -> CombineResult:
    """Return the padded payload, and the shares that are inconsistent with it."""
    if len({share.set_id for share in shares}) != 1:
        raise InputError("The shares to combine must all be of one secret.")
    validate_shares(shares)
    set_id, shares = shares[0].set_id, list(dict.fromkeys(shares))
    if (shadow_count := count_complete_shadows(shares)) < set_id.k:
        raise TooFewSharesError(
            f"Found {shadow_count} of the {set_id.k} shadows needed.", "Add more shadows of this secret."
        )
    return _PayloadSearch(shares, budget or TagBudget()).find_payload()


class _PayloadSearch:
    def __init__(self, shares: Sequence[Share], budget: TagBudget) -> None:
        self._shares, self._set_id, self._budget = shares, shares[0].set_id, budget
        self._bodies = group_bodies(shares)

    def find_payload(self) -> CombineResult:
        k, first = self._set_id.k, select_first(self._bodies, self._set_id.k)
        result = self._test_selection(first)
        is_searchable = k * self._set_id.parts <= MAX_SEARCHED_BODIES
        if result and not (result[1] and is_searchable):
            return result
        if not is_searchable:
            raise _build_inconsistency_error(self._bodies, k, is_exhausted=False)
        selector = ShareSelector(self._set_id, self._bodies)
        if result:
            # Errors can cancel at x = 0, so the first k may pass yet contradict valid shares. Prefer the majority.
            decoded = next(selector.select_decoded())
            other = selector.get_selection_key(decoded) != selector.get_selection_key(first) and self._test_selection(
                decoded
            )
            return other if other and other[0] == result[0] and len(other[1]) < len(result[1]) else result
        tested, selections = (
            {selector.get_selection_key(first)},
            chain(selector.select_decoded(), selector.select_all()),
        )
        for selection in islice(selections, MAX_SEARCH_STEPS):
            if (identity := selector.get_selection_key(selection)) in tested:
                continue
            if not self._budget.remaining:
                raise _build_inconsistency_error(self._bodies, k, is_exhausted=False)
            tested.add(identity)
            if result := self._test_selection(selection):
                return result
        raise _build_inconsistency_error(self._bodies, k, is_exhausted=next(selections, None) is None)

    def _test_selection(self, selection: Selection) -> CombineResult | None:
        if not self._budget.remaining:
            return None
        self._budget.remaining -= 1
        selected_bodies = [
            {body_id[0]: bodies[body_id] for body_id in selection[part]} for part, bodies in self._bodies.items()
        ]
        if (payload := _reconstruct_payload(self._set_id, selected_bodies)) is None:
            return None
        return payload, tuple(s for s in self._shares if _compute_expected_body(s, selected_bodies[s.part]) != s.body)


def _build_inconsistency_error(bodies: Bodies, k: int, *, is_exhausted: bool) -> InconsistentSharesError:
    """`is_exhausted` means that every selection was tested, so that leaving shares out cannot help."""
    reason = "These shadows do not give a secret that passes its check"
    if is_exhausted:
        return InconsistentSharesError(
            f"{reason}: at least one is forged or of another secret, and fewer than {k} are genuine.",
            "Add another shadow. Leaving some out will not help.",
        )
    shadow_count = max(map(len, bodies.values()))
    searchable_count = next(size for size in count(k) if comb(size + 1, k) > MAX_TAG_CHECKS)
    advice = "the messages that you trust least."
    if shadow_count > searchable_count:
        advice = (
            f"the {shadow_count - searchable_count} that you trust least: "
            f"among {searchable_count}, every choice of {k} shadows is tried."
        )
    return InconsistentSharesError(
        f"{reason}: several are forged or of another secret, and trying every {k} of them would risk a wrong secret.",
        f"Add another genuine shadow, or leave out {advice}",
    )


def validate_shares(shares: Sequence[Share]) -> None:
    """Raise `InputError` if a share contradicts its `set_id`. Only shares built by an HTTP caller can."""
    for position, share in enumerate(shares):
        set_id = share.set_id
        is_size_valid = MIN_BODY_BYTES <= len(share.body) == set_id.body_bytes and not len(share.body) % 2
        is_part_valid = share.part < set_id.parts <= MAX_PARTS and (set_id.dispersed or set_id.parts == 1)
        if not (is_size_valid and is_part_valid) or (set_id.height and not stripes.fits_matrix(share)):
            raise InputError(
                f"shares[{position}], with index {share.index}, part {share.part} and {len(share.body)} bytes, "
                f"does not fit its {set_id}.",
                "Pass shares exactly as they were found.",
            )


def _select_set_id(number: int, k: int, payload_bytes: int, height: int, max_body_bytes: int) -> SetId:
    if height:
        sizes = range(MIN_BODY_BYTES, max_body_bytes + 1, 2)
        sets = (SetId(number, k, True, size, parts, height) for parts in count(1) for size in sizes)
        return next(s for s in sets if stripes.get_capacity(s) >= max(payload_bytes, MIN_PAYLOAD_BYTES) + TAG_BYTES)
    whole_bytes = _round_up_to_even(max(payload_bytes, MIN_PAYLOAD_BYTES)) + SALT_BYTES + TAG_BYTES
    dispersed = _round_up_to_even(DATA_KEY_BYTES + -(-(max(payload_bytes, MIN_PAYLOAD_BYTES) + TAG_BYTES) // k))
    if whole_bytes <= dispersed:
        return SetId(number, k, dispersed=False, body_bytes=whole_bytes, parts=1)
    parts = -(-dispersed // max_body_bytes)
    return SetId(number, k, dispersed=True, body_bytes=_round_up_to_even(-(-dispersed // parts)), parts=parts)


def _round_up_to_even(size: int) -> int:
    return size + size % 2


def _compute_tag(key: bytes, set_id: SetId, data: bytes) -> bytes:
    return compute_mac(key, "payload tag", set_id.number.to_bytes(2) + bytes([set_id.k]) + data)[:TAG_BYTES]


def _compute_expected_body(share: Share, bodies: dict[int, bytes]) -> bytes:
    """Return the body that `share` must have, given k correct `bodies` of its part."""
    body = interpolate(bodies, share.index)
    if not share.set_id.height:
        return body
    return body[: stripes.get_key_size(share.part)] + stripes.compute_stripe(
        share.set_id, share.part, bodies, share.index
    )


def _reconstruct_payload(set_id: SetId, selected_bodies: list[dict[int, bytes]]) -> bytes | None:
    def interpolate_parts(x: int) -> bytes:
        return b"".join(interpolate(points, x) for points in selected_bodies)

    if set_id.dispersed:
        key = interpolate_parts(0)[:DATA_KEY_BYTES]
        chunks = (interpolate_parts(x)[DATA_KEY_BYTES:] for x in range(1, set_id.k + 1))
        tagged = stripes.decode_stripes(set_id, selected_bodies) if set_id.height else b"".join(chunks)
        data = tagged[:-TAG_BYTES]
    else:
        tagged = interpolate_parts(0)
        data, key = tagged[: -TAG_BYTES - SALT_BYTES], tagged[-TAG_BYTES - SALT_BYTES : -TAG_BYTES]
    if not compare_digest(_compute_tag(key, set_id, data), tagged[-TAG_BYTES:]):
        return None
    return apply_keystream(compute_mac(key, "payload cipher"), b"", data) if set_id.dispersed else data
