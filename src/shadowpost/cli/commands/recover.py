"""`shadowpost recover`."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from shadowpost.api import AsyncClient
from shadowpost.cli import inputs, recovery_report
from shadowpost.cli.commands.keys import load_library, prompt_key, read_key_file
from shadowpost.cli.commands.topics import report_damaged_bags
from shadowpost.cli.destination import OutputDestination
from shadowpost.cli.output import is_interactive, print_notice, show_progress, write_secret
from shadowpost.cli.remote import announce_remote_engine
from shadowpost.client.cards import has_card
from shadowpost.client.engine_protocol import validate_text
from shadowpost.common.errors import InconsistentSharesError, InputError, RecoveryError, UnavailableError
from shadowpost.common.formatting import format_count
from shadowpost.config.loader import load_config
from shadowpost.config.models import Config
from shadowpost.core.key_file import KeyFile
from shadowpost.core.keys import NO_KEY, Key
from shadowpost.core.results import DecodedMessage, DecodeFailure, FailureReason, ScanResult
from shadowpost.core.share_groups import ShareGroup, group_by_secret

if TYPE_CHECKING:
    from shadowpost.cli.prompts import Terminal

KEY_PROMPT = "Key (hidden; just Enter if there is none): "
MAX_PARTIAL_CHARS = 2000  # longer than any single message


@dataclass(frozen=True)
class KeyOptions:
    """A recovery accepts the shadows of the key file's keys, or keyless ones, and never both."""

    key_file: KeyFile | None
    is_keyless: bool  # if true, the key file supplies only its custom topics

    @property
    def is_chosen(self) -> bool:
        return self.is_keyless or self.key_file is not None


def run_recover(
    paths: Sequence[Path],
    key_path: Path | None,
    no_key: bool,
    choice: int | None,
    output_path: Path | None,
    config_path: Path | None,
) -> None:
    destination = OutputDestination.from_option(output_path)
    sources = list(dict.fromkeys(paths)) or [inputs.STANDARD_INPUT]
    inputs.check_single_stdin("the key and the shadows", key_path, *sources)
    config = load_config(config_path, required=False)
    announce_remote_engine(config.engine)
    options = KeyOptions(read_key_file(key_path) if key_path else None, no_key)
    is_pasting = any(map(inputs.is_terminal_input, sources))
    text = _read_documents([path for path in sources if not inputs.is_terminal_input(path)])
    if not is_pasting and not text.strip():
        raise InputError("There is no text to read.", "Give files that hold the shadows, or pipe them in.")
    recover_secret = _recover_from_pastes if is_pasting else _recover_from_text
    secret = asyncio.run(recover_secret(config, text, options, choice))
    (destination.write if destination.path else write_secret)(secret)


async def _prompt_key_options(terminal: Terminal) -> KeyOptions:
    key_file = await prompt_key(terminal, KEY_PROMPT)
    return KeyOptions(key_file, is_keyless=key_file is None)


def _read_documents(paths: Sequence[Path]) -> str:
    text = ""
    for path in paths:
        text += ("\n\n" if text else "") + inputs.read_document(path)
        validate_text(text)
    return text


async def _recover_from_text(config: Config, text: str, options: KeyOptions, choice: int | None) -> bytes:
    # The terminal is opened only for a prompt, so that other commands in a pipeline can use it.
    if is_interactive() and not options.is_chosen:
        with _open_terminal() as terminal:
            options = await _prompt_key_options(terminal)
    async with AsyncClient(config.engine) as client:
        recovery = RecoverySession(client, options, config)
        await recovery.add_text(text)
        recoverable = recovery.list_recoverable()
        if len(recoverable) > 1 and choice is None:
            recovery_report.print_choices(recoverable)
            if is_interactive():
                with _open_terminal() as terminal:
                    choice = await _prompt_choice(terminal, len(recoverable))
        return await recovery.recover_secret(choice)


async def _recover_from_pastes(config: Config, text: str, options: KeyOptions, choice: int | None) -> bytes:
    with _open_terminal() as terminal:
        if not options.is_chosen:
            options = await _prompt_key_options(terminal)
        async with AsyncClient(config.engine) as client:
            recovery = RecoverySession(client, options, config)
            terminal.write_text(
                "Paste shadows, one or many at a time, with any text around them. Press Ctrl-D to stop.\n"
            )
            partial_text = ""
            async for entry, is_typed in _read_entries(terminal, text):
                text = f"{partial_text}\n{entry}"
                previous_error, scan = recovery.model_error, await recovery.add_text(text)
                if recovery.model_error and not previous_error:
                    print_notice(f"{recovery.model_error.message} Only durable shadows can be read.", "yellow")
                # A shadow is_typed in from paper comes a line at a time.
                is_truncated = (
                    any(item.reason is FailureReason.CUT_OFF for item in scan.failures) or scan == ScanResult()
                )
                partial_text = text[-MAX_PARTIAL_CHARS:] if is_truncated or (is_typed and not scan.messages) else ""
                terminal.write_text(recovery_report.format_progress(recovery.groups, scan) + "\n")
                recoverable = recovery.list_recoverable()
                if len(recoverable) < (choice or 1):
                    continue
                if len(recoverable) > 1 and choice is None:
                    recovery_report.print_choices(recoverable)
                    return await recovery.recover_secret(await _prompt_choice(terminal, len(recoverable)))
                try:
                    return await recovery.recover_secret(choice)
                except InconsistentSharesError as error:
                    print_notice(f"{error.message} {error.hint}", "yellow")
            return await recovery.recover_secret(choice)


def _open_terminal() -> AbstractContextManager[Terminal]:
    from shadowpost.cli.prompts import open_terminal

    return open_terminal()


async def _read_entries(terminal: Terminal, initial_text: str) -> AsyncIterator[tuple[str, bool]]:
    """Yield each input and whether it was typed rather than pasted, until Ctrl-D."""
    if initial_text.strip():
        yield initial_text.strip(), False
    while entry := await terminal.read_input("> ", submit_on_paste=True):
        if entry.text.strip():
            yield entry.text, not entry.is_pasted


async def _prompt_choice(terminal: Terminal, choice_count: int) -> int | None:
    while entry := await terminal.read_input(f"Which one? [1-{choice_count}] "):
        if entry.text.strip(" .") in map(str, range(1, choice_count + 1)):
            return int(entry.text.strip(" ."))
    return None


class RecoverySession:
    """Accumulates scan results, and reports each shadow that was repaired, excluded or unreadable."""

    def __init__(self, client: AsyncClient, options: KeyOptions, config: Config) -> None:
        self._client, self._is_local = client, not config.engine.url
        self.model_error: UnavailableError | None = None
        self._has_key = options.key_file is not None and not options.is_keyless
        self._key_file = options.key_file if options.key_file and self._has_key else KeyFile(NO_KEY)
        self._accepts_messages = options.is_chosen
        self._is_key_unused = options.key_file is not None and options.is_keyless
        library = load_library(options.key_file, config.topics_folder)
        report_damaged_bags(library)
        self._bags = library.custom_bags
        self._messages: list[DecodedMessage] = []
        self.groups: list[ShareGroup] = []
        self._failures: list[DecodeFailure] = []
        self._has_ignored_keyless = False
        self._has_unreadable_card = False

    async def add_text(self, text: str) -> ScanResult:
        # Without its key, repair would treat a card's text, including its instructions, as edited shadows.
        is_unreadable_card = has_card(text) and not await self._has_durable_shadows(text)
        self._has_unreadable_card |= is_unreadable_card
        scan, keyless = await self._scan_text(text, self._key_file, repair=not is_unreadable_card), ScanResult()
        if not self._accepts_messages:
            scan, keyless = ScanResult(failures=scan.failures), scan
        self._messages += scan.messages
        self.groups = group_by_secret(self._messages)
        if self._has_key and (scan.failures or not self.list_recoverable()):
            # For diagnostics only. In a combined scan, forged keyless shadows would stop repair of the real ones.
            keyless = await self._scan_text(text, NO_KEY, repair=False)
        prefixes = dict.fromkeys(message.prefix for message in keyless.messages)
        scan = ScanResult(scan.messages, tuple(item for item in scan.failures if item.prefix not in prefixes))
        self._failures += scan.failures
        self._has_ignored_keyless |= bool(prefixes)
        recovery_report.report_damage(scan, self._has_key)
        recovery_report.report_keyless(list(prefixes))
        return scan

    async def _scan_text(self, text: str, key: Key | KeyFile, *, repair: bool) -> ScanResult:
        try:
            with show_progress("Reading") as progress:
                return await self._client.scan_text(text, key, bags=self._bags, repair=repair, progress=progress)
        except UnavailableError as error:
            if not self._is_local:
                raise
            # The model is unavailable, but `text` may be the first line of a durable shadow, which needs none.
            self.model_error = error
            return ScanResult()

    async def _has_durable_shadows(self, text: str) -> bool:
        from shadowpost.core.durable.scanner import scan_durable_async

        return (await scan_durable_async(text, self._key_file.keys, repair=True)).has_shadows

    def list_recoverable(self) -> list[ShareGroup]:
        return [group for group in self.groups if group.is_recoverable]

    async def recover_secret(self, choice: int | None) -> bytes:
        """Return recoverable secret number `choice`, counted from 1. `choice` may be None if there is only one."""
        groups, recoverable = self.groups, self.list_recoverable()
        if self._has_ignored_keyless and not groups:
            raise recovery_report.build_keyless_error(self._has_key)
        if self._is_key_unused and not groups and (self._has_unreadable_card or self._failures):
            raise recovery_report.build_unused_key_error()
        if self._has_unreadable_card and not groups:
            raise recovery_report.build_unreadable_card_error(self._has_key)
        if self.model_error and not groups and not self._failures:
            raise recovery_report.build_no_model_error(self.model_error, self._has_key)
        if not recoverable:
            recovery_report.report_other_secrets(groups[1:])
            raise recovery_report.build_too_few_error(groups[0] if groups else None, self._failures, self._has_key)
        if choice is None and len(recoverable) > 1:
            raise RecoveryError(
                f"Not recovered: there are {len(recoverable)} secrets to choose from.",
                "Add --pick 1, or another number.",
            )
        if choice is not None and choice > len(recoverable):
            raise InputError(
                f"There is no secret {choice}: these shadows open {format_count(len(recoverable), 'secret')}."
            )
        group = recoverable[(choice or 1) - 1]
        try:
            with show_progress("Combining") as progress:
                recovered = await self._client.recover_group(group, progress=progress)
        except InconsistentSharesError as error:
            raise InconsistentSharesError(
                f"Found {recovery_report.format_shadow_count(group)}. {error.message}", error.hint
            ) from None
        recovery_report.report_invalid_shares(group.get_prefixes(recovered.invalid_shares))
        recovery_report.report_other_secrets([other for other in groups if not other.is_recoverable])
        return recovered.secret
