"""Rotates the master key and the circle keys, so that a stolen master key opens nothing new."""

import asyncio
import sqlite3
import stat
import time
from contextlib import suppress
from pathlib import Path

from shadowpost.admin import install
from shadowpost.bots.platforms.base import Message
from shadowpost.bots.runtime.keys import generate_key
from shadowpost.bots.store import Db, Store, circles, notifications, people, reencryption
from shadowpost.bots.store.database import acquire_service_lock
from shadowpost.bots.store.master_key import MasterKey, StoreError, WrongMasterKeyError, get_pending_key_path
from shadowpost.common import files
from shadowpost.config.models import Config

REKEY_NOTIFICATION = Message(
    "The operator has changed my keys. Your circles have new ones, so export them again if you keep key files. "
    "Invitations that were not yet used no longer work."
)
KEY_FILE_HINT = (
    "Run this as the service's user, on a file that it may write. For a key from a secret store, see "
    "docs/reference/configuration.md."
)


async def rotate_master_key(config: Config) -> None:
    """Write the new key to a pending file, re-encrypt in one transaction, and then replace the key file.

    The database's key is therefore always in one of the two files, and a rerun completes an interrupted rotation.
    """
    install.check_installed(config)
    key_file, pending_file = config.master_key_file.resolve(), get_pending_key_path(config.master_key_file)
    with acquire_service_lock(config.database):
        if pending_file.exists():
            with suppress(WrongMasterKeyError):
                await _activate_pending_key(config.database, pending_file, key_file)
        async with Store.open(config.database, key_file, time.time) as store:
            _check_key_replaceable(store.reader.master_key, pending_file, key_file)
            new_master_key = MasterKey.load(pending_file, create=True)
            async with store.transaction() as db:
                await _rotate_circle_keys(db)
                await reencryption.reencrypt_database(db, new_master_key)
        await _activate_pending_key(config.database, pending_file, key_file)


def remove_pending_key(key_file: Path) -> None:
    """Remove the key that a killed `rotate_master_key` left.

    Needs the service's lock, and a database that `key_file` opens.
    """
    pending_file = get_pending_key_path(key_file)
    with suppress(OSError):
        pending_file.unlink()
    files.remove_partial_files(pending_file)


def _check_key_replaceable(old_key: MasterKey, pending_file: Path, key_file: Path) -> None:
    """Replace `key_file` with a copy of itself, to fail before the database depends on the new key.

    If `key_file` is bind-mounted into a container, `pending_file` would be lost with the container.
    """

    def build_error(reason: str | None) -> StoreError:
        return StoreError(f"{key_file} cannot be replaced: {reason}. Nothing was changed.", KEY_FILE_HINT)

    status = key_file.stat()
    if not status.st_mode & stat.S_IWUSR:  # a secret store would restore the old key
        raise build_error("it is read-only")
    try:
        pending_file.unlink(missing_ok=True)  # the database was never re-encrypted under it
        files.create_private_file(pending_file, old_key.dumps())
        if pending_file.stat().st_uid != status.st_uid:  # the owner could not read the new file
            raise build_error("it belongs to another user")
        pending_file.replace(key_file)
    except OSError as error:
        raise build_error(error.strerror) from None
    finally:
        with suppress(OSError):
            pending_file.unlink()


async def _activate_pending_key(database: Path, pending_file: Path, key_file: Path) -> None:
    async with Store.open(database, pending_file, time.time) as store:
        await asyncio.to_thread(pending_file.replace, key_file)
        try:
            await store.purge_deleted_data(vacuum=True)
        except sqlite3.OperationalError as error:
            raise StoreError(
                f"{key_file} holds a new master key, but the data under the old key is not yet erased: {error}.",
                "Keep that file, fix the cause, and run this again.",
            ) from None


async def _rotate_circle_keys(db: Db) -> None:
    for circle in await circles.list_circles(db):
        await circles.rotate_key(db, circle.id, await generate_key())
    for person in await people.list_people(db):
        await notifications.queue_notification(db, person.id, REKEY_NOTIFICATION)
