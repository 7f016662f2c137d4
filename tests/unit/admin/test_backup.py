import asyncio
import io
import re
import shutil
import sqlite3
import stat
import subprocess
import unicodedata
import zipfile
from contextlib import closing
from pathlib import Path
from unittest.mock import AsyncMock

import pytest
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.kdf.scrypt import Scrypt

from shadowpost import bags
from shadowpost.admin import backup, backup_format
from shadowpost.bots.store import StoreError
from shadowpost.bots.store.creation import get_marker_path
from shadowpost.common.errors import InputError
from shadowpost.config import paths
from shadowpost.config.loader import load_config
from tests.integration.flows.steps import create_draft, opt_in, paste_posts, press_button, reveal_secret, run_command
from tests.support.custom_bag import POSTS, WORDS
from tests.unit.admin.test_init import read_files
from tests.unit.cli.conftest import run_on_files
from tests.unit.cli.test_terminal import environment, spawn  # noqa: F401

PASSPHRASE = "crème brûlée at the harbour"
FROZEN_BACKUP_PATH = Path(__file__).parents[2] / "data" / "format1.backup"
NEW_CONFIG_PATH = Path("new/shadowpost.toml")


def run_with_passphrase(admin, command, file, *options, passphrase=PASSPHRASE):
    return admin.run(command, file, "--passphrase-file", "-", *options, stdin=f"{passphrase}\n")


@pytest.fixture
async def admin_with_backup(admin):
    """An installation with a custom topic, and its backup in the file `saved`."""
    await admin.run_init(*admin.create_token_option("telegram", "Main"))
    bags.save_bag(bags.build_bag("bees", WORDS, POSTS))
    assert (await run_with_passphrase(admin, "backup", "saved")).exit_code == 0
    return admin


@pytest.mark.parametrize("platform", ["telegram", "discord"])
async def test_restore_in_empty_directory_recovers_earlier_secret_with_new_token(admin, platform):
    server = admin.servers[platform]
    code = await admin.run_init(*admin.create_token_option(platform, "Old"))
    bag = bags.save_bag(bags.build_bag("bees", WORDS, POSTS))
    ada = server.add_user("Ada")
    async with admin.run_service():
        await run_command(ada, "join", "^Preview", code)
        await opt_in(ada, server.add_channel("bees", description=WORDS, admin=ada, bots=["Old"]), "Just me")
        await create_draft(ada, "the key is under the pot", to="Just me")
        await press_button(ada, "Post", "shadows are up")
        assert (await run_with_passphrase(admin, "backup", "saved")).exit_code == 0
    posts = [post for post in server.list_posts() if post.text.startswith("Talking of bees")]
    shutil.rmtree(admin.directory / "home")

    result = await run_with_passphrase(admin, "restore", "saved", "--config", NEW_CONFIG_PATH)
    assert (
        result.exit_code,
        f"token of bot {platform} in {NEW_CONFIG_PATH.parent / 'tokens' / platform}" in result.stderr,
    ) == (0, True)
    assert {stat.S_IMODE(path.stat().st_mode) for path in read_files(NEW_CONFIG_PATH.parent)} == {0o600}
    assert bags.load_custom_bags(load_config(NEW_CONFIG_PATH).topics_folder) == (bag,)
    (NEW_CONFIG_PATH.parent / "tokens" / platform).write_text(server.add_bot("New"))
    ada.select_bot("New")
    async with admin.run_service(NEW_CONFIG_PATH) as service:
        assert service.claim_code is None
        assert await reveal_secret(ada, await paste_posts(ada, posts[1:])) == b"the key is under the pot"
    assert not (admin.directory / "home").exists()


async def test_backup_file_is_private_and_matches_documented_format(admin_with_backup):
    data = (admin_with_backup.directory / "saved").read_bytes()
    assert stat.S_IMODE((admin_with_backup.directory / "saved").stat().st_mode) == 0o600
    assert data[:20] == b"shadowpost backup 1\n"
    key = Scrypt(data[21:37], 32, 2 ** data[20], 8, 1).derive(unicodedata.normalize("NFKC", PASSPHRASE).encode())
    content = zipfile.ZipFile(io.BytesIO(AESGCM(key).decrypt(data[37:49], data[49:], data[:49])))
    assert set(content.namelist()) == {"shadowpost.db", "master.key", "shadowpost.toml", "topics/bees.1.toml"}
    assert content.read("master.key") == paths.get_default_master_key_path().read_bytes()


def test_format1_backup_opens_with_decomposed_accents():
    content = backup_format.decrypt_archive(FROZEN_BACKUP_PATH.read_bytes(), unicodedata.normalize("NFD", PASSPHRASE))
    assert content == {"master.key": b"00" * 32 + b"\n", "topics/bees.1.toml": b"format = 1\n"}


def test_decrypt_archive_rejects_any_changed_or_missing_byte(monkeypatch):
    monkeypatch.setattr(backup_format, "SCRYPT_LOG_N", 2)
    encrypted = backup_format.encrypt_archive({"a": b"b"}, PASSPHRASE)
    for offset in range(len(encrypted)):
        for damaged in (
            encrypted[:offset],
            encrypted[:offset] + bytes([encrypted[offset] ^ 1]) + encrypted[offset + 1 :],
        ):
            with pytest.raises(InputError, match=r"not a Shadowpost backup|has format 0|damaged or cut off"):
                backup_format.decrypt_archive(damaged, PASSPHRASE)


def test_check_header_rejects_later_format(monkeypatch):
    monkeypatch.setattr(backup_format, "SCRYPT_LOG_N", 2)
    encrypted = backup_format.encrypt_archive({"a": b"b"}, PASSPHRASE)
    with pytest.raises(InputError, match="has format 2"):
        backup_format.check_header(encrypted.replace(b"backup 1", b"backup 2"))


async def test_backup_does_not_overwrite_existing_file(admin_with_backup):
    before = (admin_with_backup.directory / "saved").read_bytes()
    assert "already there" in (await run_with_passphrase(admin_with_backup, "backup", "saved")).stderr
    assert (admin_with_backup.directory / "saved").read_bytes() == before


async def test_backup_writes_nothing_without_valid_passphrase(admin_with_backup):
    assert "at least 12" in (await run_with_passphrase(admin_with_backup, "backup", "other", passphrase="short")).stderr
    assert "no terminal" in (await admin_with_backup.run("backup", "other")).stderr
    assert "harbour" not in (await admin_with_backup.run("backup", "other", "--passphrase-file", PASSPHRASE)).stderr
    assert not (admin_with_backup.directory / "other").exists()


async def test_backup_rejects_wrong_master_key(admin_with_backup):
    paths.get_default_master_key_path().write_text("00" * 32)
    assert "is not the master key" in (await run_with_passphrase(admin_with_backup, "backup", "other")).stderr
    assert not (admin_with_backup.directory / "other").exists()


async def test_restore_never_overwrites_existing_files(admin_with_backup):
    async def assert_restore_refused(cause, **options):
        before = read_files(admin_with_backup.directory / "home")
        result = await run_with_passphrase(admin_with_backup, "restore", "saved", **options)
        assert (result.exit_code, cause in result.stderr) == (2, True), result.stderr
        assert read_files(admin_with_backup.directory / "home") == before

    await assert_restore_refused("shadowpost.db is already there")
    paths.get_default_database_path().unlink()
    await assert_restore_refused("passphrase is wrong", passphrase="another")
    paths.get_default_master_key_path().write_text("00" * 32)
    await assert_restore_refused("not the backup's master key")
    paths.get_default_master_key_path().unlink()
    (topic := bags.get_custom_bag_directory() / "bees.1.toml").write_text("another")
    await assert_restore_refused("bees.1.toml is already there")
    topic.unlink()

    edited_config = paths.get_default_config_path().read_text().replace('name = "telegram"', 'name = "renamed"')
    paths.get_default_config_path().write_text(edited_config)
    assert "Compare them" in (await run_with_passphrase(admin_with_backup, "restore", "saved")).stderr
    assert paths.get_default_config_path().read_text() == edited_config
    assert load_config(paths.get_default_config_path().with_name("shadowpost.restored.toml")).bots[0].name == "telegram"


async def test_backup_fails_if_topics_directory_is_unreadable(admin_with_backup):
    shutil.rmtree(bags.get_custom_bag_directory())
    bags.get_custom_bag_directory().touch()  # unlike a lack of permission, this stops root too
    result = await run_with_passphrase(admin_with_backup, "backup", "other")
    assert (result.exit_code, str(bags.get_custom_bag_directory()) in result.stderr) == (3, True)
    assert not (admin_with_backup.directory / "other").exists()


async def test_backup_prompts_for_hidden_passphrase_twice(admin_with_backup, spawn):  # noqa: F811
    def run_session(confirmation):
        session = spawn("backup", "typed", "--passphrase-file", "-")
        session.answer_prompt("Passphrase (hidden)", f"{PASSPHRASE}\r")
        session.answer_prompt("Once more", f"{confirmation}\r")
        return session.wait_for_exit()[0], b"harbour" in session.output

    assert await asyncio.to_thread(run_session, "a typo") == (2, False)
    assert await asyncio.to_thread(run_session, PASSPHRASE) == (0, False)
    assert backup.DATABASE_ENTRY in backup_format.decrypt_archive(
        (admin_with_backup.directory / "typed").read_bytes(), PASSPHRASE
    )


async def test_backup_and_restore_work_through_pipes(admin_with_backup):
    (admin_with_backup.directory / "passphrase").write_text(f"{PASSPHRASE}\r\n")
    piped = await admin_with_backup.run("backup", "-", "--passphrase-file", "passphrase")
    result = await admin_with_backup.run(
        "restore", "-", "--passphrase-file", "passphrase", "--config", NEW_CONFIG_PATH, stdin=piped.stdout
    )
    assert result.exit_code == 0
    assert load_config(NEW_CONFIG_PATH).master_key_file.read_bytes() == paths.get_default_master_key_path().read_bytes()


@pytest.mark.parametrize("template", ["{} \r\n", " {}\t\n\n", "\ufeff\n{}\u00a0"])
async def test_passphrase_file_white_space_is_ignored(admin_with_backup, template):
    (admin_with_backup.directory / "passphrase").write_text(
        template.format(PASSPHRASE.replace(" at ", "  at ")), newline=""
    )
    assert (await admin_with_backup.run("backup", "spaced", "--passphrase-file", "passphrase")).exit_code == 0
    assert (
        await run_with_passphrase(admin_with_backup, "restore", "spaced", "--config", NEW_CONFIG_PATH)
    ).exit_code == 0
    result = await admin_with_backup.run(
        "restore", "saved", "--passphrase-file", "passphrase", "--config", "other/s.toml"
    )
    assert result.exit_code == 0


@pytest.mark.parametrize(
    ("encryption_passphrase", "entered_passphrase"), [("{} ", "{}"), ("{} ", "{} \r\n"), ("\t{}   ", "\t{}   \n")]
)
def test_backup_encrypted_with_white_space_still_opens(monkeypatch, encryption_passphrase, entered_passphrase):
    monkeypatch.setattr(backup_format, "SCRYPT_LOG_N", 2)
    with monkeypatch.context() as patch:
        patch.setattr(backup_format, "normalize_passphrase", lambda text: unicodedata.normalize("NFKC", text))
        encrypted = backup_format.encrypt_archive({"a": b"b"}, encryption_passphrase.format(PASSPHRASE))
    assert backup_format.decrypt_archive(encrypted, entered_passphrase.format(PASSPHRASE)) == {"a": b"b"}


async def test_passphrase_minimum_length_excludes_white_space(admin_with_backup):
    assert (
        "at least 12"
        in (await run_with_passphrase(admin_with_backup, "backup", "other", passphrase="short" + " " * 12)).stderr
    )


async def test_backup_generates_passphrase_and_requires_retyping(admin_with_backup, spawn):  # noqa: F811
    def run_session(confirm):
        session = spawn("backup", "generated", stderr=subprocess.PIPE)
        session.answer_prompt("Type it from your copy", "a typo\r")
        words = re.search(r"(?m)^ {4}([a-z ]+)", session.output.decode())[1]
        session.answer_prompt("Type it from your copy", f"{words.upper()} \r" if confirm else "\x04")
        assert words.encode() not in session.process.stderr.read()
        return session.wait_for_exit()[0], words

    status, first_words = await asyncio.to_thread(run_session, False)
    assert (status, (admin_with_backup.directory / "generated").exists()) == (2, False)
    status, words = await asyncio.to_thread(run_session, True)
    assert (status, len(words.split()), words == first_words) == (0, 8, False)
    assert backup.DATABASE_ENTRY in backup_format.decrypt_archive(
        (admin_with_backup.directory / "generated").read_bytes(), words.upper()
    )


async def test_backup_rejects_stderr_merged_into_stdout(admin_with_backup):
    (admin_with_backup.directory / "passphrase").write_text(PASSPHRASE)
    arguments = ["backup", "-", "--passphrase-file", "passphrase"]
    assert await asyncio.to_thread(run_on_files, arguments, "passphrase", "merged", "merged") == 2
    assert (
        (admin_with_backup.directory / "merged")
        .read_text()
        .startswith("error: Messages on standard error would damage")
    )


@pytest.mark.parametrize("cause", ["is empty", "is missing"])
async def test_commands_reject_lost_database_until_restored(admin_with_backup, cause):
    database = paths.get_default_database_path()
    database.write_bytes(b"") if cause == "is empty" else database.unlink()
    for command in ["people"], ["rekey"], ["backup", "other", "--passphrase-file", "-"]:
        result = await admin_with_backup.run(*command, stdin=PASSPHRASE)
        assert (result.exit_code, f"{database} {cause}" in result.stderr) == (3, True), result.stderr
    with pytest.raises(StoreError, match=cause):
        await admin_with_backup.run_service().__aenter__()
    result = await admin_with_backup.run("doctor")
    assert (result.exit_code, bool(re.search(f"fault +Database: .* {cause}", result.stdout.decode()))) == (1, True)
    assert not (admin_with_backup.directory / "other").exists()

    database.unlink(missing_ok=True)
    assert (await run_with_passphrase(admin_with_backup, "restore", "saved")).exit_code == 0
    assert (await admin_with_backup.run("people")).exit_code == 0


async def test_doctor_marks_the_master_key_of_an_upgraded_installation(admin_with_backup):
    """Under Compose and systemd, the service itself cannot write beside the key."""
    get_marker_path(paths.get_default_master_key_path()).unlink()
    await admin_with_backup.run("doctor")
    paths.get_default_database_path().unlink()
    with pytest.raises(StoreError, match="is missing"):
        await admin_with_backup.run_service().__aenter__()


@pytest.mark.parametrize("interrupted", [False, True])
async def test_restore_rotates_circle_keys(admin, monkeypatch, interrupted):
    def count_keys(config):
        with closing(sqlite3.connect(load_config(config).database)) as connection:
            return connection.execute("SELECT count(*) FROM keys").fetchone()[0]

    code = await admin.run_init(*admin.create_token_option("telegram", "Main"))
    async with admin.run_service():
        await run_command(admin.telegram.add_user("Ada"), "join", "^Preview", code)
    await run_with_passphrase(admin, "backup", "saved")
    if interrupted:
        monkeypatch.setattr("shadowpost.cli.commands.backup._complete_restore", AsyncMock(side_effect=InterruptedError))
    await run_with_passphrase(admin, "restore", "saved", "--config", NEW_CONFIG_PATH)
    if interrupted:
        (NEW_CONFIG_PATH.parent / "tokens" / "telegram").write_text(admin.telegram.add_bot("New"))
        async with admin.run_service(NEW_CONFIG_PATH):
            pass
    assert (count_keys(None), count_keys(NEW_CONFIG_PATH)) == (1, 2)
