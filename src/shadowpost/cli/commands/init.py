"""`shadowpost init`."""

import asyncio
import os
import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from shadowpost.admin import install
from shadowpost.admin.doctor import accounts, system
from shadowpost.bots.platforms.base import ChatError, Platform
from shadowpost.bots.platforms.diagnostics import CheckStatus
from shadowpost.bots.services.claim_code import derive_claim_code
from shadowpost.bots.store import Store, people
from shadowpost.bots.store.creation import check_database_exists
from shadowpost.cli import inputs
from shadowpost.cli.commands.doctor import format_result
from shadowpost.cli.output import escape_controls, is_terminal, print_notice, write_stdout
from shadowpost.cli.prompts import open_terminal
from shadowpost.client.text_extraction import decode_text
from shadowpost.common.errors import InputError, ShadowpostError, UnavailableError
from shadowpost.config import paths
from shadowpost.config.loader import parse_config
from shadowpost.config.models import Config, Role

MAX_TOKEN_BYTES = 1024
TOKEN_FILE_HINT = "A token is never an argument. Name a file that holds it, or leave the option out to be asked."
TOKEN_INSTRUCTIONS = {
    Platform.TELEGRAM: """
Telegram. One bot is enough to start.
  1. Send /newbot to https://t.me/BotFather, and answer its two questions.
  2. Copy the token that it gives you: digits, a colon and about 35 more characters.""",
    Platform.DISCORD: """
Discord. One bot is enough: it makes webhooks to post through.
  1. Press New Application at https://discord.com/developers/applications
  2. Under Installation, allow User Install.
  3. Under Bot, switch on the Message Content intent, then press Reset Token and copy it.""",
}
CARRIER_NOTICE = "Each further Telegram bot is one more account to post shadows from. You can also add them later."


@dataclass(frozen=True)
class NewBot:
    name: str
    platform: Platform
    token: str = field(repr=False)
    is_interactive: bool  # the first bot on a platform has every role; the others are carriers
    username: str
    chat_link: str
    links: Mapping[str, str]

    def to_table(self) -> dict[str, object]:
        roles = {} if self.is_interactive else {"roles": [Role.CARRY.value]}
        return {
            "name": self.name,
            "platform": self.platform.value,
            "token_file": install.get_token_path(self.name),
            **roles,
        }


def run_init(token_files: Mapping[Platform, Sequence[Path]], config_path: Path | None) -> None:
    path = paths.resolve_config_path(config_path)
    if os.path.lexists(path):
        raise install.PathExistsError(
            path, "`shadowpost doctor` checks it. To add a bot, see docs/reference/configuration.md."
        )
    tokens = [(platform, _read_token(file)) for platform, files in token_files.items() for file in files]
    if not tokens and not is_terminal(sys.stdin):
        raise InputError(
            "There is no terminal to ask for tokens.", "Add --telegram-token-file or --discord-token-file."
        )
    asyncio.run(_create_installation(path, tokens))


def _read_token(path: Path) -> str:
    data = inputs.read_input(path, MAX_TOKEN_BYTES, "a token's file", TOKEN_FILE_HINT)
    if len(data) > MAX_TOKEN_BYTES or len(words := decode_text(data).split()) != 1:
        raise InputError(f"{path} does not hold just one token.", "Put the token in it, and nothing else.")
    return words[0]


async def _create_installation(path: Path, tokens: Sequence[tuple[Platform, str]]) -> None:
    tables = install.build_config_tables({}, path)
    config = parse_config(tables, path)
    for result in system.check_resources(config):
        if result.status is CheckStatus.FAULT:
            raise ShadowpostError(result.text, result.hint)
        print_notice(format_result("Machine", result))
    if check_database_exists(config.database, config.master_key_file):
        await _get_claim_code(config)  # reports a wrong master key before the first prompt
    bots: list[NewBot] = []
    for platform, token in tokens:
        bots.append(await _verify_token(config, platform, token, bots))
    if not (bots := bots or await _prompt_tokens(config)):
        raise InputError("No token was given, so nothing was written.", "One, for either platform, is enough.")
    for bot in bots:
        install.create_file(path.parent / install.get_token_path(bot.name), f"{bot.token}\n".encode())
    code = await _get_claim_code(config)
    install.create_file(path, install.dump_toml(tables | {"bots": [bot.to_table() for bot in bots]}))
    write_stdout(escape_controls(_format_next_steps(config, path, bots, code)))


async def _get_claim_code(config: Config) -> str | None:
    """Return the claim code, None if there is an operator, or "" if only `serve` can show the code.

    This creates the database and the master key if they do not exist.
    """
    async with Store.open(config.database, config.master_key_file, time.time) as store:
        return None if await people.get_operator(store.reader) else await derive_claim_code(store.reader) or ""


async def _verify_token(config: Config, platform: Platform, token: str, existing: Sequence[NewBot]) -> NewBot:
    if any(bot.token == token for bot in existing):
        raise InputError("That token was given already.", "Each bot has a token of its own.")
    ordinal = 1 + sum(bot.platform is platform for bot in existing)
    name, is_interactive = platform.value if ordinal == 1 else f"{platform}-{ordinal}", ordinal == 1
    async with accounts.open_diagnostics(config, platform, name, token) as bot:
        try:
            results = await bot.check_account(interactive=is_interactive)
        except ChatError as error:
            raise UnavailableError(f"The bot's settings could not be checked: {error}.", "Try again.") from None
        print_notice(format_result(f"Bot {name}", accounts.build_login_result(bot)))
        for result in results:
            print_notice(format_result(f"Bot {name}", result))
        return NewBot(
            name,
            platform,
            token,
            is_interactive,
            bot.username,
            bot.build_invitation_link(""),
            bot.get_install_links(interactive=is_interactive),
        )


async def _prompt_tokens(config: Config) -> list[NewBot]:
    bots: list[NewBot] = []
    with open_terminal() as terminal:
        for platform in Platform:
            print_notice(TOKEN_INSTRUCTIONS[platform])
            prompt = f"{platform.title()} token (hidden; just Enter to skip): "
            while (entry := await terminal.read_input(prompt, hidden=True)) and entry.text.strip():
                try:
                    bots.append(await _verify_token(config, platform, entry.text.strip(), bots))
                except ShadowpostError as error:
                    print_notice(f"{error.message} {error.hint}", "red")
                    continue
                if platform is Platform.DISCORD:
                    break
                if len(bots) == 1:
                    print_notice(CARRIER_NOTICE)
                prompt = "A further Telegram token (hidden; just Enter to go on): "
    return bots


def _format_next_steps(config: Config, path: Path, bots: Sequence[NewBot], code: str | None) -> str:
    option = paths.format_config_option(path)
    download = "" if config.engine.url else " The first start downloads the model."
    claim = [] if code else ["`serve` shows the code." if code == "" else "The bot already has an operator."]
    for bot in bots:
        if code and bot.is_interactive and bot.platform is Platform.TELEGRAM:
            claim.append(f"On Telegram, open {bot.chat_link}?start={code} and press Start.")
        elif code and bot.is_interactive:
            claim.append(f"On Discord, add {bot.username} to your server by the link below, and there run /join {code}")
    steps = {
        f"Start the service.{download}": [f"shadowpost serve{option}"],
        "Claim the bot, which then writes you a test secret. Whoever uses the code first is the operator.": claim,
        "To have shadows posted, add the bots to a channel that you manage, and run /route there.": [
            f"{bot.username} to {kind}: {link}" for bot in bots for kind, link in bot.links.items()
        ],
        "Check it all, and make a first backup: without the master key, no circle's key can be read.": [
            f"shadowpost doctor --live{option}",
            f"shadowpost backup FILE{option}",
        ],
    }
    locations = f"Configuration: {path}\nMaster key:    {config.master_key_file}\nDatabase:      {config.database}\n"
    numbered = (
        "\n   ".join([f"{number}. {step}", *details]) for number, (step, details) in enumerate(steps.items(), 1)
    )
    return "\n".join(["", locations, *numbered, ""])
