"""What the migrations derive from a release 1 database. tests/unit/admin/test_frozen.py serves from a restored one."""

import sqlite3
from contextlib import closing

import pytest

from shadowpost.admin import backup, backup_format
from shadowpost.bots.store import Store, availability, people, prompts, sends, vaults
from tests.unit.admin.test_frozen import BACKUP_PATH, PASSPHRASE

NOW = 1_800_000_000  # the frozen installation's clock
ADA_ID, DI_ID = 1, 5  # person ids


@pytest.fixture(scope="module")
def release_files():
    return backup_format.decrypt_archive(BACKUP_PATH.read_bytes(), PASSPHRASE)


@pytest.fixture
def open_migrated(release_files, tmp_path):
    def open_store(script=""):
        """Run `script` on the release 1 schema first."""
        for name in backup.DATABASE_ENTRY, backup.MASTER_KEY_ENTRY:
            (tmp_path / name).write_bytes(release_files[name])
        with closing(sqlite3.connect(tmp_path / backup.DATABASE_ENTRY)) as connection:
            assert connection.execute("PRAGMA user_version").fetchone() == (1,)
            connection.executescript(script)
        return Store.open(tmp_path / backup.DATABASE_ENTRY, tmp_path / backup.MASTER_KEY_ENTRY, lambda: NOW)

    return open_store


async def test_migration_makes_invitees_guests_unless_they_acted_as_members(open_migrated):
    async with open_migrated() as store:
        guests = {person.name: person.is_guest for person in await people.list_people(store.reader)}
    assert guests == {"Ada": False, "Bo": False, "Eve": True, "Cy": True, "Di": True}  # Bo had opted a channel in


async def test_migration_derives_dealings_and_former_holders(open_migrated):
    script = f"""
        INSERT INTO deeds (vault_id, time, text, who) VALUES (1, {NOW + 1}, '{{who}} gave up their seat.', {DI_ID});
        INSERT INTO card_sets (vault_id, stage, k, set_id) VALUES
            (1, 'retired', 2, '1 2 0 16 1 0'), (1, 'dealt', 2, '2 2 0 16 1 0');
        INSERT INTO deeds (vault_id, time, text) VALUES
            (1, {NOW + 2}, '{{who}} dealt 2 cards of a secret that they gave me. Any 2 open the vault.'),
            (1, {NOW + 3}, '{{who}} dealt 2 cards of the same secret. Any 2 open the vault.');"""
    async with open_migrated(script) as store:
        vault = await vaults.get_vault(store.reader, 1)
        assert await vaults.get_former_holders(store.reader, vault.active_card_set.id) == [DI_ID]
    dealings = [(cards.dealing.number, cards.dealing.dealt_at, cards.has_same_secret) for cards in vault.card_sets]
    assert dealings == [(1, NOW, False), (3, NOW + 3, True)]


async def test_migration_times_out_open_prompts(open_migrated):
    async with open_migrated(f"INSERT INTO prompts VALUES (1, 'telegram', 'vsecret:1:1:0', {NOW + 86400})") as store:
        (user,) = (await people.get_accounts(store.reader, ADA_ID)).values()
        assert (await prompts.get_prompt(store.reader, user, "telegram")).is_timed_out


async def test_migration_makes_send_with_expired_shares_collectable(open_migrated):
    async with open_migrated("DELETE FROM piles") as store:
        assert await availability.is_collectable(store.reader, await sends.get_send(store.reader, 1))
        assert await store.reader.fetch_column("SELECT expires - warn_at FROM sends") == [86400]


async def test_migration_schedules_deadline_warning_for_unposted_shadows(open_migrated):
    async with open_migrated("UPDATE shadows SET state = 'failed', messages = x'00'") as store:
        assert await store.reader.fetch_column("SELECT deadline - deadline_warn_at FROM sends") == [86400]
