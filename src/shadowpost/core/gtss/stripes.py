"""A `gtss` set's ciphertext, shared k - 1 values at a time by the paper's matrix over GF(2**height)."""

from collections.abc import Mapping, Sequence
from functools import cache

import numpy as np

from shadowpost.core.galois_field import GaloisField
from shadowpost.core.gtss.matrix import GaloisRing, SharingMatrix, build_galois_matrix, pack_values, unpack_values
from shadowpost.core.reed_solomon import ReceivedWord
from shadowpost.core.shares import DATA_KEY_BYTES, SetId, Share


def fits_matrix(share: Share) -> bool:
    """Return whether the set is dispersed and its field is large enough for k and for `share.index`."""
    return share.set_id.dispersed and max(share.index, share.set_id.k) <= 1 << share.set_id.height


def get_matrix(set_id: SetId, n: int | None = None) -> SharingMatrix:
    """Return the set's matrix, in which a share uses row `index - 1`."""
    return build_galois_matrix(set_id.k, n or 1 << set_id.height, set_id.height)


def get_key_size(part: int) -> int:
    """Return how many bytes of a body in `part` are the data key's share. Values fill the rest."""
    return 0 if part else DATA_KEY_BYTES


def count_values(set_id: SetId) -> list[int]:
    """Return the number of values in each part."""
    return [8 * (set_id.body_bytes - get_key_size(part)) // set_id.height for part in range(set_id.parts)]


def get_capacity(set_id: SetId) -> int:
    """Return the ciphertext capacity in bytes."""
    return sum(count_values(set_id)) * (set_id.k - 1) * set_id.height // 8


def encode_stripes(set_id: SetId, ciphertext: bytes, n: int, noise: bytes) -> list[bytes]:
    """Return each index's stripe: its values in all parts. `noise`, as long as a stripe, gives the free values."""
    count, height = sum(count_values(set_id)), set_id.height
    secret = unpack_values(ciphertext + b"\0", height)[: count * (set_id.k - 1)].reshape(count, -1)
    values = get_matrix(set_id, n).encode_vectors(np.hstack([secret, unpack_values(noise, height)[:count, None]]))
    part_offsets = np.cumsum(count_values(set_id))[:-1]
    return [
        b"".join(pack_values(part_values, height) for part_values in np.split(row, part_offsets)) for row in values.T
    ]


def decode_stripes(set_id: SetId, selected_bodies: Sequence[Mapping[int, bytes]]) -> bytes:
    """Return the ciphertext from k bodies of each part, or b"" if a padding bit, which no tag covers, is set."""
    secret = np.vstack([solve_vectors(set_id, part, bodies)[:, :-1] for part, bodies in enumerate(selected_bodies)])
    data, end = pack_values(secret, set_id.height), get_capacity(set_id)
    return b"" if any(data[end:]) else data[:end]


def solve_vectors(set_id: SetId, part: int, bodies: Mapping[int, bytes]) -> np.ndarray:
    """Return the matrix's input vector at each position of `part`."""
    values = np.stack([unpack_values(body[get_key_size(part) :], set_id.height) for body in bodies.values()], 1)
    return get_matrix(set_id).solve_vectors([index - 1 for index in bodies], values)


def compute_stripe(set_id: SetId, part: int, bodies: Mapping[int, bytes], index: int) -> bytes:
    """Return the values that `index` must have in `part` if the k `bodies` are correct."""
    return pack_values(
        get_matrix(set_id).encode_vectors(solve_vectors(set_id, part, bodies))[:, index - 1], set_id.height
    )


def to_received_word(set_id: SetId, part: int, indices: Sequence[int], bodies: Sequence[bytes]) -> ReceivedWord:
    """Return the bodies' values, one per byte. The matrix evaluates a polynomial at `index - 1`."""
    rows = [unpack_values(body[get_key_size(part) :], set_id.height).astype(np.uint8).tobytes() for body in bodies]
    return ReceivedWord(_get_field(set_id.height), set_id.k, [index - 1 for index in indices], rows)


@cache
def _get_field(height: int) -> GaloisField:
    ring, powers = GaloisRing(height), [1]
    while len(powers) < ring.size - 1:  # the modulus is primitive, so x generates the field
        powers.append(int(ring.multiply(np.asarray(powers[-1]), np.asarray(2))))
    return GaloisField(powers)
