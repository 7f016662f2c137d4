"""`shadowpost split`."""

import asyncio
import json
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from shadowpost import bags
from shadowpost.api import AsyncClient, select_bags
from shadowpost.cli import inputs
from shadowpost.cli.cards import CardWriter
from shadowpost.cli.commands.keys import load_library, resolve_key_file
from shadowpost.cli.destination import OutputDestination
from shadowpost.cli.output import (
    escape_controls,
    is_discarded,
    is_stderr_merged,
    is_terminal,
    print_notice,
    restrict_permissions,
    show_progress,
    write_stream,
)
from shadowpost.cli.remote import announce_remote_engine
from shadowpost.client.settings import EngineSettings
from shadowpost.common.errors import InputError, ShadowpostError
from shadowpost.common.formatting import format_count
from shadowpost.config.loader import load_config
from shadowpost.core.key_file import KeyFile
from shadowpost.core.keys import NO_KEY, Key
from shadowpost.core.results import Shadow
from shadowpost.core.schemes import MAX_SECRET_BYTES, Objective, Scheme, validate_split

SECRET_FILE_HINT = "FILE names a file. The secret itself is never an argument: leave FILE out to be asked for it."


@dataclass(frozen=True)
class SplitArguments:
    """The parameters of a split. They are validated on construction, before the user enters a secret."""

    source: Path | None
    k: int
    n: int
    objective: Objective | None
    pad_to: int
    scheme: Scheme | None = None  # by default compact, or with --post the configuration's

    def __post_init__(self) -> None:
        validate_split(b"?", self.k, self.n, self.pad_to, self.scheme or Scheme.COMPACT)

    def read_secret(self) -> bytes:
        if inputs.is_terminal_input(self.source):
            secret = asyncio.run(_prompt_secret())
        else:
            secret = inputs.read_input(self.source, MAX_SECRET_BYTES, "the secret's file", SECRET_FILE_HINT)
        validate_split(secret, self.k, self.n, self.pad_to, self.scheme or Scheme.COMPACT)
        return secret


def run_split(
    options: SplitArguments,
    topics: Sequence[str],
    key_path: Path | None,
    no_key: bool,
    as_json: bool,
    config_path: Path | None,
    cards: CardWriter | None,
    output_path: Path | None,
) -> None:
    destination = OutputDestination.from_option(output_path)
    inputs.check_single_stdin("the key and the secret", key_path, options.source or inputs.STANDARD_INPUT)
    key_file = resolve_key_file(key_path, no_key)
    settings = load_config(config_path, required=False)
    selected_bags = select_bags(topics, options.n, load_library(key_file, settings.topics_folder) if topics else ())
    scheme_spec = (options.scheme or Scheme.COMPACT).spec
    no_key = no_key or not (scheme_spec.can_post or key_file)  # shadows that are handed out are keyless by default
    new_key = None if key_file or no_key else Key.generate()
    # Keyless shadows are as sensitive as the secret. Restrict the files now, while they are still empty.
    restrict_permissions(sys.stdout)
    if new_key:
        restrict_permissions(sys.stderr)
        _check_key_destination(destination, as_json)
    if cards:
        cards.prepare_directory()
    announce_remote_engine(settings.engine)
    secret = options.read_secret()
    key = key_file.key if key_file else new_key or NO_KEY
    shadows = asyncio.run(_generate_shadows(settings.engine, options, secret, selected_bags, key))

    if new_key:
        _print_key(new_key, options)
    elif no_key:
        print_notice(
            f"These shadows have no key: anybody with {options.k} of the {options.n} can read the secret.", "yellow"
        )
    if scheme_spec.needs_model:
        _warn_of_custom_topics(selected_bags, key_file, no_key)
    if no_key and not scheme_spec.can_post:
        print_notice("Hand each to its holder, and never post them.", "yellow")
    paths = cards.save_cards(shadows, keyed=not no_key) if cards else []
    if as_json:
        rows = [{"index": shadow.index, "topic": shadow.topic, "messages": shadow.messages} for shadow in shadows]
        destination.write(json.dumps({"key": new_key.words if new_key else None, "shadows": rows}) + "\n")
    elif paths:
        destination.write("".join(escape_controls(f"{path}\n") for path in paths))
        print_notice("Give each holder one card, as a file and printed, and then delete these files.")
    else:
        _print_shadows(shadows, destination)


async def _prompt_secret() -> bytes:
    from shadowpost.cli.prompts import open_terminal

    with open_terminal() as terminal:
        entry = await terminal.read_input("Secret (hidden): ", hidden=True)
        if entry and entry.text and not entry.is_pasted:
            confirmation = await terminal.read_input("Once more, to be sure: ", hidden=True)
            if not confirmation or confirmation.text != entry.text:
                raise InputError("The two entries differ.", "Nothing was split. Try again.")
        if entry and "\n" in entry.text:
            terminal.write_text(f"Got {format_count(len(entry.text.splitlines()), 'line')}.\n")
    return entry.text.encode(sys.stdin.encoding, "surrogateescape") if entry else b""


async def _generate_shadows(
    settings: EngineSettings, options: SplitArguments, secret: bytes, selected_bags: Sequence[bags.Bag], key: Key
) -> list[Shadow]:
    async with AsyncClient(settings) as client:
        with show_progress("Writing") as progress:
            return await client.split_secret(
                secret,
                key,
                k=options.k,
                n=options.n,
                topics=selected_bags,
                scheme=options.scheme or Scheme.COMPACT,
                objective=options.objective,
                pad_to=options.pad_to,
                progress=progress,
            )


def _check_key_destination(destination: OutputDestination, as_json: bool) -> None:
    """Raise if a new key would be discarded, or saved with its shadows. JSON on a pipe is allowed, for programs."""
    if as_json and destination.is_file:
        reason = "The new key would be saved in the same file as its shadows, because --json includes it."
    elif as_json:
        return
    elif is_discarded(sys.stderr):
        reason = "The new key would be lost, because standard error is discarded."
    elif destination.path is None and is_stderr_merged():
        reason = "The new key would be written beside its shadows, because standard error goes where they go."
    else:
        return
    error = InputError(reason, "Make a key with `shadowpost key new FILE`, and add --key-file FILE.")
    if is_terminal(sys.stdin) and not is_terminal(sys.stderr):  # the error would otherwise be invisible
        from shadowpost.cli.prompts import write_to_terminal

        write_to_terminal(f"error: {error.message}\nhint: {error.hint}")
    raise error


def _print_key(key: Key, options: SplitArguments) -> None:
    """Print `key` to standard error, or raise. Call this first, so that no shadow is written without its key."""
    try:
        write_stream(sys.stderr, f"Key: {key.words}\n")
    except OSError as error:
        raise ShadowpostError(f"Cannot show the new key: {error.strerror}.", "Use --key-file.") from None
    print_notice(
        f"The recipient needs this key and any {options.k} of the {options.n} shadows. "
        "Send the key another way. It is stored nowhere."
    )


def _warn_of_custom_topics(selected_bags: Sequence[bags.Bag], key_file: KeyFile | None, no_key: bool) -> None:
    known_digests = {bag.digest for bag in (*bags.load_shipped_bags(), *(key_file.bags if key_file else ()))}
    if names := sorted({bag.name for bag in selected_bags if bag.digest not in known_digests}):
        source = "shadowpost key new | " if no_key else ""
        flags = [*(["--key-file FILE"] if key_file else []), *(f"--topic {name}" for name in names)]
        print_notice(
            f"The recipient also needs your custom topic{'s' * (len(names) > 1)}: {', '.join(names)}.", "yellow"
        )
        print_notice(
            f"Give them a key file made with: {source}shadowpost key export {' '.join(flags)} -o recipient.key"
        )
        if no_key:
            print_notice("They read these shadows with: shadowpost recover --no-key --key-file recipient.key")


def _print_shadows(shadows: Sequence[Shadow], destination: OutputDestination) -> None:
    part_count = len(shadows[0].messages)
    texts = ["".join(message + "\n" for message in shadow.messages) for shadow in shadows]
    if destination.path is None and is_terminal(sys.stdout) and is_terminal(sys.stderr):
        for shadow, text in zip(shadows, texts, strict=True):
            print_notice(
                f"\nShadow {shadow.index} of {len(shadows)}: {shadow.topic}, {format_count(part_count, 'message')}",
                "cyan",
            )
            destination.write(text)
        return
    if part_count > 1:
        print_notice(f"Each shadow is {part_count} messages: lines 1 to {part_count} are the first shadow, and so on.")
    destination.write("".join(texts))
