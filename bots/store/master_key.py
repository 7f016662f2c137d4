"""The master key, which is stored outside the database and encrypts its sensitive columns."""

import secrets
from pathlib import Path
from typing import Self

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from shadowpost.common import files
from shadowpost.common.errors import ShadowpostError
from shadowpost.core.crypto import compute_mac

KEY_BYTES = 32
NONCE_BYTES = 12
CIPHERTEXT_VERSION = b"\x01"
PENDING_KEY_SUFFIX = ".new"
RESTORE_KEY_HINT = "Restore the master key that this database was made with; nothing in it can be read without."
INTERRUPTED_REKEY_HINT = "A change of the master key was interrupted. Run `shadowpost rekey` again."


class StoreError(ShadowpostError):
    """The database or its master key cannot be used."""


class WrongMasterKeyError(StoreError):
    def __init__(self, key_file: Path, database: Path) -> None:
        hint = INTERRUPTED_REKEY_HINT if get_pending_key_path(key_file).exists() else RESTORE_KEY_HINT
        super().__init__(f"{key_file} is not the master key of {database}.", hint)


def get_pending_key_path(key_file: Path) -> Path:
    """Return the path that holds the next master key until the database has been re-encrypted with it."""
    real_path = key_file.resolve()
    return real_path.with_name(real_path.name + PENDING_KEY_SUFFIX)


class MasterKey:
    def __init__(self, key: bytes) -> None:
        self._key = key
        self._cipher = AESGCM(compute_mac(key, "store encryption"))
        self.fingerprint = self.compute_digest("check")  # stored in the database, to detect a wrong key

    @classmethod
    def load(cls, path: Path, *, create: bool) -> Self:
        try:
            if create and not path.exists():
                files.create_private_file(path, cls(secrets.token_bytes(KEY_BYTES)).dumps())
            key = bytes.fromhex(path.read_text("utf-8-sig"))
        except OSError as error:
            hint = "" if create else RESTORE_KEY_HINT
            raise StoreError(f"The master key at {path} cannot be used: {error.strerror}.", hint) from None
        except ValueError:
            key = b""
        if len(key) != KEY_BYTES:
            raise StoreError(f"{path} is not a master key, which is {2 * KEY_BYTES} hexadecimal digits.")
        return cls(key)

    def dumps(self) -> bytes:
        return f"{self._key.hex()}\n".encode()

    def compute_digest(self, purpose: str, data: bytes = b"") -> bytes:
        return compute_mac(self._key, f"store {purpose}", data)

    def encrypt(self, purpose: str, data: bytes) -> bytes:
        nonce = secrets.token_bytes(NONCE_BYTES)
        return CIPHERTEXT_VERSION + nonce + self._cipher.encrypt(nonce, data, CIPHERTEXT_VERSION + purpose.encode())

    def decrypt(self, purpose: str, stored: bytes) -> bytes:
        version, nonce, ciphertext = stored[:1], stored[1 : 1 + NONCE_BYTES], stored[1 + NONCE_BYTES :]
        try:
            return self._cipher.decrypt(nonce, ciphertext, version + purpose.encode())
        except InvalidTag, ValueError:
            raise StoreError(f"A stored {purpose} is damaged.", "The operator should restore a backup.") from None
