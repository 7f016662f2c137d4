"""The data that a backup excludes. tests/unit/admin tests the commands."""

from shadowpost import bags
from shadowpost.admin import backup
from shadowpost.core.keys import NO_KEY
from shadowpost.core.schemes import Scheme
from tests.support.vault_driver import SECRET, WAIT_SECONDS, VaultDriver


def create_backup(harness, *, excluded_blobs):
    """Return the backup's database, after asserting that it contains none of `excluded_blobs`."""
    (path := harness.directory / "s.toml").touch()
    database = backup.collect_files(harness.config, path)[backup.DATABASE_ENTRY]
    assert not [blob for blob in excluded_blobs if blob[-16:] in database]
    return database


async def restore_backup(harness, database):
    await harness.stop()
    harness.config.database.write_bytes(database)
    await harness.start()


async def open_vault(vault):
    await vault.request_and_approve(vault.di)
    await vault.harness.advance_clock(WAIT_SECONDS)
    return (await vault.di.reveal_secret()).decode()


async def test_backup_excludes_approvals_so_restore_undoes_no_veto(vault):
    await vault.request_and_approve(vault.di)
    assert (vault.request_states, len(vault.stored_blobs)) == (["waiting"], 2)
    await restore_backup(vault.harness, create_backup(vault.harness, excluded_blobs=vault.stored_blobs))
    assert not vault.request_ids
    assert await open_vault(vault) == SECRET


async def test_backup_excludes_dealt_cards_and_saved_copies_still_confirm(app):
    vault = VaultDriver(app)
    await vault.create_with_holders()
    await vault.deal_cards()
    assert len(vault.stored_blobs) == 3
    database = create_backup(app, excluded_blobs=vault.stored_blobs)
    await vault.confirm_cards()
    await restore_backup(app, database)
    assert "restored from a backup" in await vault.navigate(vault.bo, "Get my card")
    for holder in vault.holders:
        await vault.navigate(holder, "Return my copy")
        await holder.fill_form(vault.cards[holder])
    assert await open_vault(vault) == SECRET


async def test_backup_excludes_drafts_and_pasted_cards(app):
    cards = await app.engine.split_secret(
        b"kept offline", 2, bags.load_shipped_bags()[:2], NO_KEY, scheme=Scheme.DURABLE
    )
    await app.ada.press_action("keyless")
    await app.ada.send_text(*(card.messages[0] for card in cards))
    await app.ada.create_draft("on second thoughts")
    stored_blobs = app.query("SELECT found FROM piles UNION ALL SELECT messages FROM shadows")
    assert len(stored_blobs) == 4
    create_backup(app, excluded_blobs=stored_blobs)
