"""Encrypts shares to uniformly random bits. As in SIV, a share's MAC tag is also the cipher's IV."""

from hmac import compare_digest

from shadowpost.core.crypto import apply_keystream, compute_mac
from shadowpost.core.keys import Key
from shadowpost.core.shares import MIN_BODY_BYTES, SetId, Share

TAG_BYTES = 4
HEADER_BYTES = 5
PART_BYTES = 2
VARIANT_COUNT = 256
PEEK_BYTES = TAG_BYTES + HEADER_BYTES + PART_BYTES  # enough to tell a share's length
MIN_SEALED_BYTES = TAG_BYTES + HEADER_BYTES + MIN_BODY_BYTES

FORM_WHOLE, FORM_DISPERSED, FORM_MULTIPART = range(3)  # the header's form; 3 is unassigned


def get_header_size(set_id: SetId) -> int:
    return HEADER_BYTES + PART_BYTES * (set_id.parts > 1)


def get_sealed_size(set_id: SetId) -> int:
    return TAG_BYTES + get_header_size(set_id) + set_id.body_bytes


class ShareCipher:
    """Seals shares under `key` and `context`, which names the scheme and all else that decoding depends on."""

    def __init__(self, key: Key, context: bytes) -> None:
        self._cipher_key = compute_mac(key.root, "seal cipher", context)
        self._tag_key = compute_mac(key.root, "seal check", context)

    def get_sealed_size(self, share: Share) -> int:
        return get_sealed_size(share.set_id)

    def seal_share(self, share: Share, variant: int, length: int) -> bytes:
        """Return the sealed share, followed by keystream up to `length` bytes."""
        number, k, dispersed, body_bytes, parts, _ = share.set_id
        form = FORM_MULTIPART if parts > 1 else FORM_DISPERSED if dispersed else FORM_WHOLE
        packed_fields = (k - 1) << 11 | (share.index - 1) << 6 | form << 4 | (body_bytes - MIN_BODY_BYTES) // 2
        part_header = bytes([share.part, parts]) if parts > 1 else b""
        tag, plaintext = self._build_frame(
            packed_fields.to_bytes(2) + number.to_bytes(2) + bytes([variant]) + part_header, share
        )
        return tag + apply_keystream(self._cipher_key, tag, plaintext.ljust(length - TAG_BYTES, b"\0"))

    def peek_sealed_size(self, data: bytes) -> int | None:
        """Return the unauthenticated size of the share at the start of `data`, or None if its header is invalid."""
        if len(data) < PEEK_BYTES:
            return PEEK_BYTES
        share = self._parse_share(self._decrypt(data))
        return self.get_sealed_size(share) if share else None

    def open_share(self, data: bytes) -> Share | None:
        """Return the share at the start of `data`, or None if it is incomplete or its tag is invalid."""
        if len(data) < MIN_SEALED_BYTES or not (share := self._parse_share(plaintext := self._decrypt(data))):
            return None
        end, variant = self.get_sealed_size(share), plaintext[HEADER_BYTES - 1]
        return share if len(data) >= end and compare_digest(self.seal_share(share, variant, end), data[:end]) else None

    def _build_frame(self, header: bytes, share: Share) -> tuple[bytes, bytes]:
        """Return the tag and the plaintext."""
        return self._compute_tag(header + share.body), header + share.body

    def _compute_tag(self, plaintext: bytes, purpose: str = "share") -> bytes:
        return compute_mac(self._tag_key, purpose, plaintext)[:TAG_BYTES]

    def _decrypt(self, data: bytes) -> bytes:
        return apply_keystream(self._cipher_key, data[:TAG_BYTES], data[TAG_BYTES:])

    def _parse_share(self, plaintext: bytes) -> Share | None:
        packed_fields, number, rest = (
            int.from_bytes(plaintext[:2]),
            int.from_bytes(plaintext[2:4]),
            plaintext[HEADER_BYTES:],
        )
        k, index, form = (packed_fields >> 11) + 1, (packed_fields >> 6 & 31) + 1, packed_fields >> 4 & 3
        size, part, parts = MIN_BODY_BYTES + 2 * (packed_fields & 15), 0, 1
        if form == FORM_MULTIPART:
            part, parts, rest = rest[0], rest[1], rest[PART_BYTES:]
        if k < 2 or form > FORM_MULTIPART or part >= parts or (form == FORM_MULTIPART and parts < 2):
            return None
        return Share(SetId(number, k, form != FORM_WHOLE, size, parts), index, part, rest[:size])
