"""Files in the cache directory. They are replaced atomically, and a checksum detects damage."""

import secrets
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from cryptography.hazmat.primitives.ciphers.aead import AESGCM

type Buffer = bytes | memoryview

CHECKSUM_BYTES = 16
CHUNK_BYTES = 1 << 21  # of a large file: one huge page, which stays in the processor's cache for its checksum
READ_THREAD_COUNT = 4


def compute_checksum(data: Buffer) -> bytes:
    """Return the GMAC of `data` under a fixed key. It is five or more times as fast as SHA-256.

    It detects accidental damage but not forgery, so it is only for the user's own cache, which also holds code.
    """
    return AESGCM(bytes(16)).encrypt(bytes(12), b"", data)


def read_with_checksum(path: Path, buffer: memoryview) -> bytes:
    """Fill `buffer` from the start of a large file, on several threads. Return a checksum of the bytes read.

    `mmap` would start sooner. But its pages could change after the check, and they are small, which slows a step.
    """

    def read_chunk(offset: int) -> bytes:
        with path.open("rb") as file:
            file.seek(offset)
            byte_count = file.readinto(buffer[offset : offset + CHUNK_BYTES])
        return compute_checksum(buffer[offset : offset + byte_count])

    with ThreadPoolExecutor(READ_THREAD_COUNT) as executor:
        return compute_checksum(b"".join(executor.map(read_chunk, range(0, len(buffer), CHUNK_BYTES))))


def write_atomically(path: Path, *parts: Buffer) -> None:
    """Replace `path` by the joined `parts`. Other processes see either the old file or the whole new one."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f"{path.name}.{secrets.token_hex(8)}.tmp")
    try:
        with temporary_path.open("wb") as file:
            file.writelines(parts)
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def write_entry(path: Path, data: Buffer) -> None:
    """Store `data` with a checksum of it and of the file's name. Ignore a full or read-only disk."""
    with suppress(OSError):
        write_atomically(path, data, _compute_entry_checksum(path, data))


def read_entry(path: Path) -> memoryview | None:
    """Return what `write_entry` stored, or None if the file is missing, unreadable or damaged. Delete a damaged one."""
    with suppress(OSError):
        stored = memoryview(path.read_bytes())
        if _compute_entry_checksum(path, data := stored[:-CHECKSUM_BYTES]) == stored[-CHECKSUM_BYTES:]:
            return data
        path.unlink()
    return None


def _compute_entry_checksum(path: Path, data: Buffer) -> bytes:
    return compute_checksum(compute_checksum(data) + path.name.encode())
