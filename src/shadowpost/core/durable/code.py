"""The durable format, as docs/durable.md defines it: each long word encodes one hex digit of a sealed share.

Which digit depends on the key and on all the digits before. Half of all words encode none, so after an error
decoding soon stops, near the wrong word.
"""

from collections.abc import Sequence

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from shadowpost.core.crypto import compute_mac
from shadowpost.core.keys import Key
from shadowpost.core.sealing import TAG_BYTES, ShareCipher
from shadowpost.core.shares import Share

SEAL_CONTEXT = b"durable"
STEM_LETTERS = 4
# A contraction is ignored whether its apostrophe is dropped or becomes a space. Grammar often forces the others.
CONTRACTIONS = "cant dont isnt itll lets shes well were weve whos wont youd youl your youv"
FUNCTION_WORDS = "abou been from have into than that thei them then ther they this what when will with"
IGNORED_STEMS = frozenset(f"{CONTRACTIONS} {FUNCTION_WORDS}".split())
BASE = 16
MULTIPLIER = 0x9E3779B97F4A7C15
SIZE_DIGIT_INDEX = 2 * TAG_BYTES  # after the tag, so that messages do not all open with the same few words
MIN_FRAME_BYTES = 27


def encode_stem(word: str) -> int:
    """Return the first STEM_LETTERS of a lower-case `word` as one number, or 0 if the word is ignored."""
    stem = word[:STEM_LETTERS]
    return int.from_bytes(stem.encode()) if len(stem) == STEM_LETTERS and stem not in IGNORED_STEMS else 0


def count_frame_digits(size: int) -> int:
    """Return the digit count of a frame whose size digit is `size`."""
    return 2 * (MIN_FRAME_BYTES + 2 * size) + 1


MIN_DIGITS = count_frame_digits(0)


def advance_states(states: np.ndarray, digits: np.ndarray | int) -> np.ndarray:
    """Return the states after `digits`. They are int64, and wrap as the format's unsigned ones do."""
    return np.asarray((states + digits + 1) * np.int64(MULTIPLIER - 2**64))


class DurableCode:
    """The format under one key. An instance is not thread-safe."""

    def __init__(self, key: Key) -> None:
        self._share_cipher = ShareCipher(key, SEAL_CONTEXT)
        self._word_cipher = Cipher(algorithms.AES(compute_mac(key.root, "durable words")), modes.ECB()).encryptor()

    def get_digits(self, states: np.ndarray, stems: np.ndarray) -> np.ndarray:
        """Return the digit that each stem encodes in its state, or a value of at least BASE if it encodes none."""
        blocks = np.empty((len(stems), 2), ">i8")
        blocks[:, 0], blocks[:, 1] = states, stems
        return np.frombuffer(self._word_cipher.update(blocks.tobytes()), np.uint8)[::16] % (2 * BASE)

    def build_frame(self, share: Share, variant: int) -> list[int]:
        size = max(self._share_cipher.get_sealed_size(share) - MIN_FRAME_BYTES, 0) // 2
        digits = [
            int(digit, BASE)
            for digit in self._share_cipher.seal_share(share, variant, MIN_FRAME_BYTES + 2 * size).hex()
        ]
        digits.insert(SIZE_DIGIT_INDEX, size)
        return digits

    def open_frame(self, frame: Sequence[int]) -> Share | None:
        """Return the share in a complete `frame`, or None if its tag is invalid."""
        digits = (*frame[:SIZE_DIGIT_INDEX], *frame[SIZE_DIGIT_INDEX + 1 :])
        return self._share_cipher.open_share(bytes.fromhex("".join(f"{digit:x}" for digit in digits)))

    def find_frame_starts(self, stems: np.ndarray) -> list[int]:
        """Return the indices from which MIN_DIGITS consecutive stems each encode a digit."""
        starts = np.arange(len(stems) - MIN_DIGITS + 1)
        states = np.zeros(len(starts), np.int64)
        for position in range(MIN_DIGITS):
            if not len(starts):
                break
            digits = self.get_digits(states, stems[starts + position])
            starts, states = starts[digits < BASE], advance_states(states, digits)[digits < BASE]
        return list(map(int, starts))

    def decode_stems(self, stems: np.ndarray) -> tuple[Share, int] | None:
        """Return the share that the first `stems` encode without errors, and the number of stems used, or None."""
        state, frame = np.zeros(1, np.int64), list[int]()
        for index in range(len(stems)):
            if (digit := int(self.get_digits(state, stems[index : index + 1])[0])) >= BASE:
                break
            state = advance_states(state, digit)
            frame.append(digit)
            if index > SIZE_DIGIT_INDEX and len(frame) == count_frame_digits(frame[SIZE_DIGIT_INDEX]):
                return (share, len(frame)) if (share := self.open_frame(frame)) else None
        return None
