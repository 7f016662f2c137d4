"""The format's three primitives. Every MAC and derived key has a domain label."""

from cryptography.hazmat.primitives import hashes, hmac
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

FORMAT_VERSION = 1
BLOCK_BYTES = 16


def build_domain_label(purpose: str) -> bytes:
    return f"shadowpost/{FORMAT_VERSION}/{purpose}\0".encode()


def compute_mac(key: bytes, purpose: str, message: bytes = b"") -> bytes:
    """Return HMAC-SHA-256 of `message` under the domain label of `purpose`. It also derives keys."""
    state = hmac.HMAC(key, hashes.SHA256())
    state.update(build_domain_label(purpose) + message)
    return state.finalize()


def apply_keystream(key: bytes, iv: bytes, data: bytes) -> bytes:
    """Encrypt or decrypt with AES-256-CTR. The counter block starts as `iv` followed by zeros."""
    return Cipher(algorithms.AES(key), modes.CTR(iv.ljust(BLOCK_BYTES, b"\0"))).encryptor().update(data)
