"""`shadowpost key new`, `shadowpost key export`, and reading a key from a file or a prompt."""

import asyncio
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from shadowpost import bags
from shadowpost.cli import inputs
from shadowpost.cli.commands.topics import get_topics_directory, report_damaged_bags
from shadowpost.cli.destination import OutputDestination
from shadowpost.cli.output import is_stderr_merged, print_notice
from shadowpost.common.errors import InputError, InvalidKeyError
from shadowpost.common.formatting import format_count
from shadowpost.core.key_file import MAX_FILE_BYTES, KeyFile
from shadowpost.core.keys import Key

if TYPE_CHECKING:
    from shadowpost.cli.prompts import Terminal


def read_key_file(path: Path | None) -> KeyFile:
    """Read a key file from `path`, or from a hidden prompt if `path` means a terminal."""
    if inputs.is_terminal_input(path):
        return asyncio.run(_prompt_required_key())
    hint = "--key-file takes the name of a file that holds the key, never the key itself."
    return KeyFile.parse(inputs.read_plain_text(path, MAX_FILE_BYTES, "the key file", hint))


def resolve_key_file(path: Path | None, no_key: bool) -> KeyFile | None:
    if path and no_key:
        raise InputError("--key-file and --no-key contradict each other.", "Give one of them.")
    return read_key_file(path) if path else None


def load_library(key_file: KeyFile | None, topics_directory: Path) -> bags.BagLibrary:
    return bags.BagLibrary([*bags.load_custom_bags(topics_directory), *(key_file.bags if key_file else ())])


async def prompt_key(terminal: Terminal, prompt: str) -> KeyFile | None:
    """Prompt until a valid key is entered. Return None for an empty line, and raise on Ctrl-D."""
    while entry := await terminal.read_input(prompt, hidden=True):
        if not entry.text.strip():
            return None
        try:
            return KeyFile.parse(entry.text)
        except InvalidKeyError as error:
            terminal.write_text(f"{error.message} {error.hint}\n")
    raise InputError("No key was given.")


def run_key_new(path: Path | None) -> None:
    destination = OutputDestination.from_option(path)
    destination.write(Key.generate().words + "\n")
    if destination.path:
        print_notice(f"Saved a new key in {path}. Keep a copy elsewhere: nothing else opens its shadows.")
    elif destination.is_file and not is_stderr_merged():
        print_notice("Next time, use `shadowpost key new FILE`: `>` destroys any key that the file holds.", "yellow")


def run_key_export(
    path: Path | None, topics: Sequence[str], output_path: Path | None, config_path: Path | None
) -> None:
    destination = OutputDestination.from_option(output_path)
    if not destination.path and is_stderr_merged():
        raise InputError(
            "Messages on standard error would damage the key file.", "Remove `2>&1`, or add --output FILE."
        )
    topics_directory = get_topics_directory(config_path)
    key_file = read_key_file(path)
    library = load_library(key_file, topics_directory)
    requested = {library.get_bag(name).name for name in topics}
    report_damaged_bags(library)
    custom = tuple(bag for bag in library.custom_bags if not requested or bag.name in requested)
    destination.write(KeyFile(key_file.key, bags=custom).dumps())
    names = sorted({bag.name for bag in custom})
    print_notice(
        f"Exported the key and {format_count(len(names), 'custom topic')}{': ' if names else ''}{', '.join(names)}."
    )
    if key_file.previous_keys:
        print_notice(
            f"Left out {format_count(len(key_file.previous_keys), 'earlier key')}. Keep your own key file to open "
            "older secrets."
        )


async def _prompt_required_key() -> KeyFile:
    from shadowpost.cli.prompts import open_terminal

    with open_terminal() as terminal:
        if key_file := await prompt_key(terminal, "Key (hidden): "):
            return key_file
    raise InputError("No key was given.", "`shadowpost key new FILE` makes one.")
