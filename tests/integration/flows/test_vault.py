"""A vault's life cycle on both platforms, and recovery from its cards without the service or the model."""

import asyncio
import random
import re
import secrets
import subprocess
import sys
from functools import partial

import numpy as np
import pytest

from shadowpost.bots.platforms.base import File
from shadowpost.client import text_extraction
from shadowpost.core import sharing
from shadowpost.sandbox.discord.limits import MAX_INPUT_CHARS
from tests.integration.flows.steps import BOT_NAME, DAY_SECONDS, press_button, run_command

SECRET = "4711-0815"
GENERATION_TIMEOUT_SECONDS = 240
NO_TORCH_SCRIPT = """
import sys
sys.modules.update(dict.fromkeys(["torch", "numba", "tokenizers", "huggingface_hub"]))
from shadowpost.cli import main
main()
"""


class VaultFlowDriver:
    """Drives one vault, owned by `ada`, through the chat."""

    def __init__(self, sandbox, ada):
        self.sandbox, self.ada, self.cards = sandbox, ada, {}

    async def navigate(self, user, *steps):
        """Open the vault's menu. `steps` alternates between a button label and the expected reply."""
        await self.sandbox.advance_clock()
        displayed = await press_button(
            user, "Estate", "^Vault: Estate", await run_command(user, "vault", "A vault keeps")
        )
        for label, expected in zip(steps[::2], steps[1::2], strict=True):
            displayed = await press_button(user, label, expected, displayed)
        return displayed

    async def open_holder_menu(self, *steps):
        return await self.navigate(self.ada, "Choose the holders", "so far", *steps)

    async def create_vault(self):
        await press_button(self.ada, "New vault", "a name for", await run_command(self.ada, "vault", "A vault keeps"))
        await self.ada.fill_form("Estate")
        await self.ada.wait_for_reply("0 holders")

    async def add_holder(self, holder, topic):
        await holder.accept_invitation((await self.open_holder_menu("Invite a holder", "works once")).text)
        terms = await holder.wait_for_reply("can always recover the secret offline")
        await press_button(
            holder, topic, f"will be about {topic}", await press_button(holder, "Accept", "another topic", terms)
        )

    async def deal_cards(self, secret, holders):
        await self.open_holder_menu("Give the secret", "secret message")
        await (self.ada.upload_file(secret) if isinstance(secret, File) else self.ada.fill_form(secret))
        await press_button(
            self.ada, "Yes, deal", f"^Dealt {len(holders)} cards", await self.ada.wait_for_reply("^Deal the cards")
        )
        for holder in holders:
            displayed = await self.navigate(holder, "Get my card", "^Your card")
            assert displayed.is_private
            (self.cards[holder],) = displayed.files
            await self.submit_card(
                holder, "Return my copy", "^Confirmed", await holder.wait_for_reply("Save that file")
            )
        await self.ada.wait_for_message("the vault is ready")

    async def submit_card(self, holder, label, expected, on):
        await press_button(holder, label, "as text or a file", on)
        await holder.upload_file(self.cards[holder])
        await holder.wait_for_reply(expected)

    async def request_open(self, requester, *approvers):
        await self.navigate(requester, "Ask to open it", "will see that you asked", "Yes, ask", "^Asked")
        for holder in approvers:
            await self.submit_card(
                holder, "Approve", "^You have approved", await self.navigate(holder, "Requests", "asks to")
            )
        await self.sandbox.advance_clock()

    def get_card_text(self, holder):
        """Return the text of the card's <main> element, which is above the line when printed."""
        main_html = re.search(rb"<main>.*</main>", self.cards[holder].data, re.DOTALL)[0]
        return text_extraction.extract_text("card.html", main_html)


async def start_vault_driver(sandbox, platform):
    for server_platform in sandbox.servers:
        sandbox.add_bot(server_platform, BOT_NAME)
    ada = sandbox.servers[platform].add_user("Ada")
    sandbox.add_member(ada, operator=True)
    await sandbox.start()
    vault = VaultFlowDriver(sandbox, ada)
    await vault.create_vault()
    return vault


@pytest.fixture
def seeded_random(monkeypatch):
    """Seed the randomness, since repairing a typo fails for a small fraction of cards."""
    rng = random.Random(7)
    monkeypatch.setattr(sharing, "split_payload", partial(sharing.split_payload, _random=rng.randbytes))
    monkeypatch.setattr(secrets, "SystemRandom", partial(random.Random, 7))
    monkeypatch.setattr(np.random, "default_rng", partial(np.random.default_rng, 7))


@pytest.mark.parametrize("server_kind", ["telegram"])
async def test_vault_is_recoverable_without_owner_database_or_model(
    sandbox, real_engine, seeded_random, tmp_path_factory
):
    vault = await start_vault_driver(sandbox, "telegram")
    ada, telegram, discord = vault.ada, sandbox.servers["telegram"], sandbox.servers["discord"]
    ben, cleo, dev = map(discord.add_user, ("Ben", "Cleo", "Dev"))
    eli, fay, gus = map(telegram.add_user, ("Eli", "Fay", "Gus"))
    holders = [ben, cleo, dev, eli, fay]
    for holder, topic in zip(holders, ("books", "cooking", "fishing", "gardening", "movies"), strict=True):
        await vault.add_holder(holder, topic)
    await vault.deal_cards(SECRET, holders)
    await ada.wait_for_message("Any 3 cards open it")

    await sandbox.advance_clock(182 * DAY_SECONDS)
    for holder in holders:
        await vault.submit_card(holder, "Show my card", "is good", await holder.wait_for_message("drill began"))
    await ada.wait_for_message("5 of 5 cards are good")

    await vault.request_open(dev, dev, eli, ben)
    await press_button(ada, "Veto", "^Vetoed", await ada.wait_for_message("unless you stop it"))
    await sandbox.advance_clock(3 * DAY_SECONDS)
    await fay.wait_for_message("Ada vetoed Dev's request")
    assert not any(displayed.find_button("Reveal") for displayed in dev.history)

    # Switch to the real model. The fake engine kept the earlier steps fast.
    sandbox.engine, ada.timeout_seconds = real_engine, GENERATION_TIMEOUT_SECONDS
    await sandbox.restart()
    await vault.navigate(ada, "Reshare", "old cards still open", "Remove a holder", "Who should", "Dev", "4 holders")
    await vault.add_holder(gus, "music")
    await vault.deal_cards(SECRET, [ben, cleo, eli, fay, gus])
    await dev.wait_for_message("no longer a holder")

    await press_button(ada, "Yes, erase", "^Erased", await run_command(ada, "forget", "these vaults: Estate"))
    await vault.request_open(cleo, cleo, fay, gus)
    await sandbox.restart()
    await sandbox.advance_clock(3 * DAY_SECONDS)
    displayed = await press_button(cleo, "Reveal", "^Here is", await cleo.wait_for_message("Your request is granted"))
    assert displayed.is_private and displayed.text.endswith(SECRET)
    assert not any(SECRET in displayed.text for holder in (ben, dev, eli, fay, gus) for displayed in holder.history)
    assert not telegram.list_posts() and not discord.list_posts()

    await sandbox.stop()
    for path in (sandbox.build_config().database, sandbox.build_config().master_key_file):
        path.unlink()
    home_directory = tmp_path_factory.mktemp("years later")
    for holder, replacement in ((ben, ["wrnog"]), (eli, []), (gus, None)):
        words = re.findall(r"[a-z0-9']+", vault.get_card_text(holder).lower())
        words[60:61] = words[60:61] * 2 if replacement is None else replacement
        (home_directory / f"{holder.name}.txt").write_text(" ".join(words))
    # With this home directory, the subprocess cannot find a model.
    environment = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME"], str(home_directory))
    command = [sys.executable, "-c", NO_TORCH_SCRIPT, "recover", "--no-key", *map(str, home_directory.glob("*.txt"))]
    process = await asyncio.to_thread(
        subprocess.run, command, env=environment, stdin=subprocess.DEVNULL, capture_output=True
    )
    assert (process.returncode, process.stdout) == (0, SECRET.encode()), process.stderr


@pytest.mark.parametrize("server_kind", ["telegram", "discord"])
async def test_longest_card_is_accepted_as_file_and_as_oversized_paste(sandbox, server_kind):
    vault = await start_vault_driver(sandbox, server_kind)
    ben = sandbox.servers[server_kind].add_user("Ben")
    await vault.open_holder_menu("Hold a card myself", "1 holder")
    await vault.add_holder(ben, "books")
    secret = random.Random(1).randbytes(256)
    await vault.deal_cards(File("key", secret), [vault.ada, ben])
    # The fake engine's cards are short, so pad this one with spaces to a real card's length.
    typed = vault.get_card_text(ben).replace(" ", " " * 40)
    assert len(typed) > 2 * MAX_INPUT_CHARS
    await ben.send_text(typed)
    await ben.wait_for_reply("is good")
    await vault.request_open(ben, ben, vault.ada)
    await sandbox.advance_clock(3 * DAY_SECONDS)
    assert (await press_button(ben, "Reveal", "^Here is")).files[0].data == secret
