"""Atomic creation of private files, which never replaces an existing file."""

import hashlib
import os
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

PARTIAL_SUFFIX = ".partial"


def create_private_file(path: Path, data: bytes) -> bool:
    """Create `path` atomically with mode 0600, and sync it to disk. Return False if it exists."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    try:
        if not _create_from_unnamed_file(path, data):
            _create_from_partial_file(path, data)
    except FileExistsError:
        return False
    finally:
        if path.exists():
            remove_partial_files(path)
    with suppress(OSError):  # Windows and some file systems cannot sync a directory
        directory_fd = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(directory_fd)
        finally:
            os.close(directory_fd)
    return True


def remove_partial_files(path: Path) -> None:
    """Remove the temporary files that a killed `create_private_file(path)` left.

    Call this only when `path` exists: a concurrent creation has then failed anyway.
    """
    for partial in path.parent.glob(f"{_get_partial_prefix(path)}*{PARTIAL_SUFFIX}"):
        with suppress(OSError):
            partial.unlink()


def _get_partial_prefix(path: Path) -> str:
    return f".shadowpost-{hashlib.sha256(os.fsencode(path.name)).hexdigest()[:16]}-"


def _create_from_unnamed_file(path: Path, data: bytes) -> bool:
    """Write with O_TMPFILE and then link, so that a kill leaves no file. Return False if that is unsupported."""
    if sys.platform != "linux":
        return False
    try:
        descriptor = os.open(path.parent, os.O_TMPFILE | os.O_WRONLY, 0o600)
    except OSError:
        return False
    with os.fdopen(descriptor, "wb") as file:
        _write_and_sync(file, data)
        try:
            # The absolute source ignores `src_dir_fd`, but before Python 3.13 only that makes it follow the link.
            os.link(f"/proc/self/fd/{descriptor}", path, src_dir_fd=descriptor, follow_symlinks=True)
        except FileExistsError:
            raise
        except OSError:
            return False
    return True


def _create_from_partial_file(path: Path, data: bytes) -> None:
    descriptor, name = tempfile.mkstemp(dir=path.parent, prefix=_get_partial_prefix(path), suffix=PARTIAL_SUFFIX)
    partial_path = Path(name)
    try:
        with os.fdopen(descriptor, "wb") as file:
            _write_and_sync(file, data)
        _link_without_replacing(partial_path, path)
    finally:
        partial_path.unlink(missing_ok=True)


def _write_and_sync(file: BinaryIO, data: bytes) -> None:
    file.write(data)
    file.flush()
    os.fsync(file.fileno())


def _link_without_replacing(partial_path: Path, path: Path) -> None:
    """Hard-link, since a rename would replace `path`. On FAT and many network shares, reserve `path` and rename."""
    try:
        path.hardlink_to(partial_path)
    except FileExistsError:
        raise
    except OSError:
        path.touch(0o600, exist_ok=False)
        try:
            partial_path.replace(path)
        except OSError:
            path.unlink()
            raise
