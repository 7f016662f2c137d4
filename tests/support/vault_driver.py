"""Drives a vault's flows through the `ServiceHarness`."""

import re

from shadowpost.bags import BagLibrary
from shadowpost.bots.runtime.clock import DAY_SECONDS as DAY
from shadowpost.core.keys import NO_KEY
from shadowpost.core.packing import pack_secret
from shadowpost.core.schemes import Scheme
from shadowpost.core.sharing import split_payload
from tests.fakes.platform import extract_code

SECRET = "the otter swims at nine"
WAIT_SECONDS = 3 * DAY
BAG = BagLibrary().get_bag("weather")


class VaultDriver:
    """Ada is the owner. The holders are Bo and Di on Discord, and Cy on Telegram."""

    def __init__(self, harness, name="Safe"):
        self.harness, self.name, self.owner = harness, name, harness.ada
        self.bo, self.cy, self.di = harness.bo, harness.create_user("Cy"), harness.create_user("Di", "discord")
        self.holders = [self.bo, self.cy, self.di]
        self.cards = {}

    async def navigate(self, person, *labels):
        """Open the vault's overview, press the buttons in `labels` in order, and return the last response."""
        await person.run_command("vault")
        for label in (self.name[:20], *labels):
            text = await person.press_button(label)
        return text

    async def create_with_holders(self):
        await self.owner.run_command("vault")
        await self.owner.press_button("New vault")
        await self.owner.fill_form(self.name)
        for holder in self.holders:
            await self.add_holder(holder)

    async def create_invitation(self):
        return extract_code(await self.owner.press_action("vinvite:1"))

    async def add_holder(self, holder):
        await holder.run_command("join", await self.create_invitation())
        return await holder.press_button("Accept")

    async def deal_cards(self, secret=SECRET, button_label="Give the secret"):
        await self.navigate(self.owner, "Choose the holders", button_label)
        response = await self.owner.fill_form(secret)
        return await self.owner.press_button("Yes, deal") if "Deal the cards of" in response else response

    async def download_card(self, holder):
        await holder.press_button("Get my card")
        self.cards[holder] = next(message.file.data for message in reversed(holder.history) if message.file)

    async def confirm_cards(self, *holders):
        for holder in holders or self.holders:
            await self.download_card(holder)
            await holder.press_button("Return my copy")
            await holder.fill_form(self.cards[holder])

    async def create_ready_vault(self, secret=SECRET):
        await self.create_with_holders()
        await self.deal_cards(secret)
        await self.confirm_cards()
        return self

    async def request_open(self, person):
        await self.navigate(person, "Ask to open it", "Yes, ask")

    async def approve(self, *holders, card=None):
        """Approve the newest request as each of `holders`, and return the last response."""
        for holder in holders:
            await holder.press_action(f"vapprove:{self.request_ids[-1]}")
            text = await holder.fill_form(card or self.cards[holder])
        return text

    async def request_and_approve(self, requester, *holders):
        await self.request_open(requester)
        await self.approve(*holders or (self.bo, self.cy))

    async def submit_card(self, holder, card=None):
        await self.navigate(holder, "Show my card")
        return await holder.fill_form(card or self.cards[holder])

    async def read_history(self, person):
        text = await self.navigate(person, "History")
        while any(button.label == "Earlier" for button in person.last_message.buttons):
            text += await person.press_button("Earlier")
        return text

    def get_card_text(self, holder):
        return "\n\n".join(re.findall(r"Thinking of [^<]+", self.cards[holder].decode()))

    async def decode_shares(self, holder):
        return [
            decoded.share
            for decoded in (await self.harness.engine.scan_text(self.get_card_text(holder), [NO_KEY])).messages
        ]

    async def encode_shares(self, shares, key=NO_KEY, scheme=Scheme.DURABLE):
        return "\n\n".join((await self.harness.engine.rewrite_shadow(shares, BAG, key, scheme=scheme)).messages)

    async def forge_cards(self, set_id):
        """Return a card per holder for another secret with `set_id`. Anybody who has one real card can do this."""
        random_values = iter([set_id.number.to_bytes(2)])
        payload = await pack_secret(SECRET.replace("nine", "five").encode(), 0)
        share_lists = split_payload(
            payload, set_id.k, len(self.holders), lambda size: next(random_values, None) or bytes([7]) * size
        )
        assert share_lists[0][0].set_id == set_id
        return [await self.encode_shares(shares) for shares in share_lists]

    @property
    def request_ids(self):
        return self.harness.query("SELECT id FROM requests ORDER BY id")

    @property
    def request_states(self):
        return self.harness.query("SELECT state FROM requests ORDER BY id")

    @property
    def stored_blobs(self):
        """The ciphertexts of all stored cards, approvals and share groups."""
        sql = "SELECT card FROM seats UNION ALL SELECT shares FROM approvals UNION ALL SELECT found FROM piles"
        return list(filter(None, self.harness.query(sql)))

    def is_erased(self, blobs):
        disk_bytes = self.harness.read_disk_bytes()
        return blobs and not any(
            blob[offset : offset + 16] in disk_bytes for blob in blobs for offset in range(0, len(blob) - 16, 16)
        )


def count_messages(person, text):
    return sum(text in message.text for message in person.history)
