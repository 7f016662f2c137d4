"""`shadowpost backup` and `shadowpost restore`."""

import asyncio
import sys
import time
from pathlib import Path

from shadowpost.admin import backup, backup_format
from shadowpost.bots.services import restoration
from shadowpost.bots.store import Store
from shadowpost.cli import inputs
from shadowpost.cli.destination import OutputDestination
from shadowpost.cli.output import is_interactive, is_stderr_merged, is_terminal, print_notice
from shadowpost.common.errors import InputError
from shadowpost.config import paths
from shadowpost.config.loader import load_config
from shadowpost.config.models import Config, ConfigError
from shadowpost.core.keys import Key

MIN_PASSPHRASE_CHARS = 12
MAX_PASSPHRASE_CHARS = 256
PASSPHRASE_FILE_HINT = (
    "--passphrase-file takes the name of a file that holds the passphrase, never the passphrase itself."
)


def run_backup(target: Path, passphrase_file: Path | None, config_path: Path | None) -> None:
    destination = OutputDestination.from_option(target)
    if not destination.path and is_terminal(sys.stdout):
        raise InputError("A backup cannot be written to a terminal.", "Name a file.")
    if not destination.path and is_stderr_merged():
        raise InputError("Messages on standard error would damage the backup.", "Remove `2>&1`, or name a file.")
    files = backup.collect_files(load_config(config_path), paths.resolve_config_path(config_path))
    passphrase = _read_passphrase(passphrase_file, is_new=True) if passphrase_file else _generate_passphrase()
    encrypted = backup_format.encrypt_archive(files, passphrase)
    destination.write(encrypted)
    print_notice(
        f"Backed up the database, the master key, the configuration and any custom topics: {len(encrypted):,} bytes."
    )
    print_notice("Keep it on another machine. Nothing opens it but the passphrase.")


def run_restore(source: Path, passphrase_file: Path | None, config_path: Path | None) -> None:
    if source == passphrase_file == inputs.STANDARD_INPUT:
        raise InputError("Only one of the backup and its passphrase can come from standard input.")
    encrypted = inputs.read_input(source, backup_format.MAX_FILE_BYTES)
    backup_format.check_header(encrypted)
    path = paths.resolve_config_path(config_path)
    restored = backup.restore_files(
        backup_format.decrypt_archive(encrypted, _read_passphrase(passphrase_file, is_new=False)), path
    )
    asyncio.run(_complete_restore(restored.config))
    print_notice(f"Restored the database to {restored.config.database}, with its master key and custom topics.")
    print_notice(f"{'Kept your' if restored.has_existing_config else 'Wrote the'} configuration, {path}.")
    if restored.backup_config_path:
        print_notice(
            f"It names other bots, people or routes than the backup's, which is in {restored.backup_config_path}. "
            "Compare them before you start: people who are missing from it lose their access, and routes refer to bots "
            "by name.",
            "yellow",
        )
    for bot in restored.config.bots:
        try:
            bot.read_token()
        except ConfigError:
            location = bot.token_file or f"the environment variable {bot.token_env or ''}"
            print_notice(f"Put the {bot.platform.title()} token of bot {bot.name} in {location}.")
    print_notice(
        f"Stop the old service if it still runs. Then run `shadowpost doctor{paths.format_config_option(path)}`, "
        "and start the service."
    )
    print_notice(
        "Every circle has a new key and unused invitations no longer work. Nothing can be sent to a circle until its "
        "owner has confirmed its members with /circle. Block or demote again anybody whom you blocked or demoted "
        "since the backup."
    )


async def _complete_restore(config: Config) -> None:
    """Complete the restore. Opening the store also verifies the master key and the schema version."""
    async with Store.open(config.database, config.master_key_file, time.time) as store:
        async with store.transaction() as db:
            await restoration.complete_restore(db)
        await store.purge_deleted_data()


def _generate_passphrase() -> str:
    if not is_interactive():
        raise InputError(
            "There is no terminal to show a new passphrase on.",
            "Make one with `shadowpost key new FILE`, keep a copy elsewhere, and add --passphrase-file FILE.",
        )
    passphrase = Key.generate().words
    asyncio.run(_confirm_passphrase(passphrase))
    return passphrase


async def _confirm_passphrase(passphrase: str) -> None:
    """Show `passphrase` on the terminal, never in a redirected stream, and require the user to retype it."""
    from shadowpost.cli.prompts import open_terminal

    with open_terminal() as terminal:
        terminal.write_text(
            f"The passphrase of this backup:\n\n    {passphrase}\n\nWrite it down. It is stored nowhere.\n"
        )
        while entry := await terminal.read_input("Type it from your copy (hidden): ", hidden=True):
            if backup_format.normalize_passphrase(entry.text).lower() == passphrase:
                return
            terminal.write_text("That differs. Check your copy, or press Ctrl-D to give up.\n")
    raise InputError("The passphrase was not confirmed, so nothing was written.", "Run the command again.")


def _read_passphrase(path: Path | None, *, is_new: bool) -> str:
    if not path or inputs.is_terminal_input(path):
        if not is_interactive():
            raise InputError("There is no terminal to ask for the passphrase.", "Add --passphrase-file FILE.")
        return asyncio.run(_prompt_passphrase(is_new=is_new))
    from shadowpost.client.text_extraction import decode_text

    data = inputs.read_input(path, 4 * (MAX_PASSPHRASE_CHARS + 2), "the passphrase's file", PASSPHRASE_FILE_HINT)
    return _validate_passphrase(decode_text(data), is_new=is_new)


def _validate_passphrase(text: str, *, is_new: bool) -> str:
    text = text.rstrip("\r\n")
    if "\n" in text.strip() or len(text) > MAX_PASSPHRASE_CHARS:
        raise InputError(f"A passphrase is one line of up to {MAX_PASSPHRASE_CHARS} characters.")
    if is_new and len(backup_format.normalize_passphrase(text)) < MIN_PASSPHRASE_CHARS:
        raise InputError(
            f"A passphrase has at least {MIN_PASSPHRASE_CHARS} characters: it alone protects every circle's keys.",
            "Leave out --passphrase-file to have one generated, or make its file with `shadowpost key new FILE`.",
        )
    return text


async def _prompt_passphrase(*, is_new: bool) -> str:
    from shadowpost.cli.prompts import open_terminal

    with open_terminal() as terminal:
        if not (entry := await terminal.read_input("Passphrase (hidden): ", hidden=True)):
            raise InputError("No passphrase was given.")
        passphrase = _validate_passphrase(entry.text, is_new=is_new)
        confirmation = await terminal.read_input("Once more: ", hidden=True) if is_new else entry
    if not confirmation or confirmation.text != entry.text:
        raise InputError("The two passphrases differ, so nothing was written.", "Run the command again.")
    return passphrase
