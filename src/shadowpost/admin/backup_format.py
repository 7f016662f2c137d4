"""The stable backup format: a ZIP archive encrypted under a passphrase. docs/guides/backup.md describes it."""

import io
import re
import secrets
import unicodedata
import zipfile
from collections.abc import Mapping
from contextlib import suppress

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.kdf.scrypt import Scrypt

from shadowpost.common.errors import InputError, TooLargeError

FORMAT_VERSION = 1
SCRYPT_LOG_N = 17  # scrypt's cost is 2 to this power: 128 MiB
MAX_SCRYPT_LOG_N = 20
SALT_BYTES = 16
NONCE_BYTES = 12
KEY_BYTES = 32
MAX_CONTENT_BYTES = 2**30
MAX_FILE_BYTES = MAX_CONTENT_BYTES + 2**24

_MAGIC_PATTERN = re.compile(rb"shadowpost backup ([0-9]{1,4})\n")


def normalize_passphrase(passphrase: str) -> str:
    """Apply NFKC and collapse white space. Keyboards compose accents differently, and files add white space."""
    return " ".join(unicodedata.normalize("NFKC", passphrase).split())


def _list_passphrase_variants(passphrase: str) -> list[str]:
    """Return the forms to try. Release 0.1 kept white space, such as the space that cmd's `echo` writes last."""
    words, exact = normalize_passphrase(passphrase), unicodedata.normalize("NFKC", passphrase).rstrip("\r\n")
    spaced = f"{words} ", f"{words}  ", f"{words}\t", f" {words}", f" {words} "
    return list(dict.fromkeys((words, exact, words.lower(), *spaced)))  # generated words are lower case


def _derive_cipher(variant: str, log_n: int, salt: bytes) -> AESGCM:
    return AESGCM(Scrypt(salt, KEY_BYTES, n=2**log_n, r=8, p=1).derive(variant.encode()))


def _check_size(content_bytes: int) -> None:
    if content_bytes > MAX_CONTENT_BYTES:
        raise TooLargeError(f"A backup holds {MAX_CONTENT_BYTES // 2**30} GiB at most.")


def encrypt_archive(files: Mapping[str, bytes], passphrase: str) -> bytes:
    _check_size(sum(map(len, files.values())))
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    salt, nonce = secrets.token_bytes(SALT_BYTES), secrets.token_bytes(NONCE_BYTES)
    header = b"shadowpost backup %d\n" % FORMAT_VERSION + bytes([SCRYPT_LOG_N]) + salt + nonce
    return header + _derive_cipher(normalize_passphrase(passphrase), SCRYPT_LOG_N, salt).encrypt(
        nonce, packed.getbuffer(), header
    )


def check_header(encrypted: bytes) -> int:
    """Validate the header, which needs no passphrase, and return its length in bytes."""
    line = _MAGIC_PATTERN.match(encrypted)
    if not line or len(encrypted) > MAX_FILE_BYTES:
        raise InputError("This is not a Shadowpost backup.", "Name a file that `shadowpost backup` wrote.")
    if int(line[1]) != FORMAT_VERSION:
        reason = f"The backup has format {int(line[1])}, and this release reads format {FORMAT_VERSION}."
        raise InputError(reason, "Upgrade Shadowpost.")
    length = line.end() + 1 + SALT_BYTES + NONCE_BYTES
    if len(encrypted) <= length or not 1 <= encrypted[line.end()] <= MAX_SCRYPT_LOG_N:
        raise InputError("The backup is damaged or cut off.", "Copy it again.")
    return length


def decrypt_archive(encrypted: bytes, passphrase: str) -> dict[str, bytes]:
    header = encrypted[: check_header(encrypted)]
    fields = header.partition(b"\n")[2]
    log_n, salt, nonce = fields[0], fields[1:-NONCE_BYTES], fields[-NONCE_BYTES:]
    for variant in _list_passphrase_variants(passphrase):
        with suppress(InvalidTag):
            packed = _derive_cipher(variant, log_n, salt).decrypt(nonce, memoryview(encrypted)[len(header) :], header)
            break
    else:
        raise InputError(
            "The passphrase is wrong, or the backup is damaged or cut off.", "Try again, or copy the backup again."
        )
    with zipfile.ZipFile(io.BytesIO(packed)) as archive:
        _check_size(sum(entry.file_size for entry in archive.infolist()))
        return {name: archive.read(name) for name in archive.namelist()}
