"""Secrets to payloads of a few fixed sizes and back, losslessly.

A payload is one big-endian number: the packer's value, then 2 bits for the line ending, then 4 for the packer.
Values are bijective numerals, so the number gives the exact length and zeros on its left are padding.
"""

import string
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from shadowpost.common.errors import UnknownFormatError
from shadowpost.core.keys import get_mnemonic
from shadowpost.core.schemes import MAX_SECRET_BYTES

LINE_ENDINGS = (b"", b"\n", b"\r\n")
MODEL_PACKER_ID = 14  # packer 15 and ending 3 are unassigned
HEADER_BITS = 6

# Payload sizes in bytes. The first three hold 16, 20 and 40 ASCII characters; each later one adds a half or a third.
SIZE_CLASSES = (14, 18, 34, 50, 66, 98, 130, 194, 258, 386, 514, 770, 1026, 1538, 2050, 3074, 4098)
SHORT_TEXT_CHARS = 40  # the size class of ASCII text up to this length depends on its length alone
SHORT_PAYLOAD_BYTES = 34  # prose compression, which depends on every character, never selects a smaller class

Compressor = Callable[[str, int], Awaitable[int | None]]
"""Compresses text to a value with a language model. Returns None if the value would exceed the given bit count."""
Decompressor = Callable[[int], Awaitable[bytes | None]]
"""The inverse of `Compressor`. Returns None if the value encodes no secret."""


@dataclass(frozen=True)
class AlphabetPacker:
    symbols: bytes
    block_size: int = 1  # "=" fills the text up to a multiple of this

    def pack_text(self, text: bytes) -> int | None:
        digits = text.rstrip(b"=") if self.block_size > 1 else text
        if digits.translate(None, self.symbols) or self._add_padding(digits) != text:
            return None
        value = 0
        for symbol in digits:
            value = value * len(self.symbols) + self.symbols.index(symbol) + 1
        return value

    def unpack_text(self, value: int) -> bytes | None:
        digits = bytearray()
        while value and len(digits) <= MAX_SECRET_BYTES:
            value, digit = divmod(value - 1, len(self.symbols))
            digits.append(self.symbols[digit])
        return self._add_padding(bytes(reversed(digits)))

    def get_max_value(self, text: bytes) -> int:
        """Return the largest value of any text with the length of `text`."""
        base = len(self.symbols)
        return int(base * (base ** len(text) - 1) // (base - 1))

    def _add_padding(self, digits: bytes) -> bytes:
        return digits + b"=" * (-len(digits) % self.block_size)


RAW_PACKER = AlphabetPacker(bytes(range(256)))


class SeedPhrasePacker:
    """An English BIP-39 phrase, as its entropy."""

    def pack_text(self, text: bytes) -> int | None:
        try:
            entropy = bytes(get_mnemonic().to_entropy(text.decode("ascii").split(" ")))
        except (ValueError, LookupError):
            return None
        return RAW_PACKER.pack_text(entropy)

    def unpack_text(self, value: int) -> bytes | None:
        try:
            return get_mnemonic().to_mnemonic(RAW_PACKER.unpack_text(value) or b"").encode()
        except ValueError:
            return None

    def get_max_value(self, text: bytes) -> int:
        """Return the largest value of any phrase with the word count of `text`. Three words hold four bytes."""
        return RAW_PACKER.get_max_value(bytes(len(text.split()) // 3 * 4))


_PRINTABLE = bytes(range(32, 127))
ASCII_PACKER = AlphabetPacker(b"\t\n\r" + _PRINTABLE)
_BASE32 = (string.ascii_uppercase + "234567").encode()
_BASE62 = (string.ascii_uppercase + string.ascii_lowercase + string.digits).encode()
PACKERS: Sequence[AlphabetPacker | SeedPhrasePacker] = (
    RAW_PACKER,
    AlphabetPacker(_PRINTABLE),
    ASCII_PACKER,
    AlphabetPacker(b"0123456789"),
    AlphabetPacker(b"0123456789abcdef"),
    AlphabetPacker(b"0123456789ABCDEF"),
    AlphabetPacker(_BASE32.lower()),
    AlphabetPacker(_BASE32),
    AlphabetPacker(_BASE32, block_size=8),
    AlphabetPacker(_BASE62 + b"+/"),
    AlphabetPacker(_BASE62 + b"+/", block_size=4),
    AlphabetPacker(_BASE62 + b"-_"),
    AlphabetPacker(_BASE62 + b"-_", block_size=4),
    SeedPhrasePacker(),
)


async def pack_secret(secret: bytes, pad_to: int = 0, compress: Compressor | None = None) -> bytes:
    """Return the payload, padded to a size class. With `pad_to`, all secrets of up to that many bytes get one size."""
    ending = max(i for i, end in enumerate(LINE_ENDINGS) if secret.endswith(end))
    text = secret.removesuffix(LINE_ENDINGS[ending])
    value, packer = min((v, i) for i, packer in enumerate(PACKERS) if (v := packer.pack_text(text)) is not None)
    if len(secret) <= pad_to:
        size = pad_to + 1  # the raw packer adds 7 bits at most
    else:
        # The class follows from the largest value of this length, since the actual value depends on the first symbols.
        size = _get_size_class(PACKERS[packer].get_max_value(text))
        if not isinstance(PACKERS[packer], SeedPhrasePacker):
            size = max(size, _get_size_class(ASCII_PACKER.get_max_value(text[:SHORT_TEXT_CHARS])))
        if compress and size > SHORT_PAYLOAD_BYTES and (decoded := _decode_utf8(text)):
            # Decompression takes one step of the model for each token, so it must at least save a size class.
            smaller_size = SIZE_CLASSES[SIZE_CLASSES.index(size) - 1]
            compressed = await compress(decoded, 8 * smaller_size - HEADER_BITS)
            if compressed is not None:
                value, packer, size = compressed, MODEL_PACKER_ID, max(SHORT_PAYLOAD_BYTES, _get_size_class(compressed))
    return (value << HEADER_BITS | ending << 4 | packer).to_bytes(size)


def _get_size_class(value: int) -> int:
    """Return the smallest payload size that holds `value` and the header."""
    return next(size for size in SIZE_CLASSES if value.bit_length() + HEADER_BITS <= 8 * size)


async def unpack_secret(payload: bytes, decompress: Decompressor | None = None) -> bytes:
    number = int.from_bytes(payload)
    value, ending, packer = number >> HEADER_BITS, number >> 4 & 3, number & 15
    text = None
    if packer < len(PACKERS):
        text = PACKERS[packer].unpack_text(value)
    elif packer == MODEL_PACKER_ID and decompress:
        text = await decompress(value)
    if text is None or ending >= len(LINE_ENDINGS) or not 0 < len(text + LINE_ENDINGS[ending]) <= MAX_SECRET_BYTES:
        raise UnknownFormatError(
            "The shadows agree, but hold something that this version cannot unpack.",
            "They may come from a newer Shadowpost: upgrade and try again.",
        )
    return text + LINE_ENDINGS[ending]


def _decode_utf8(text: bytes) -> str | None:
    try:
        return text.decode()
    except UnicodeDecodeError:
        return None
