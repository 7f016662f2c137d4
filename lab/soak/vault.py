"""The vault scenario: deal, open, reshare, and open with the new cards. The history shows which steps applied."""

from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from functools import partial

from lab.soak.steps import InvariantError, SoakStep, check_secret, expect_reply, press_buttons, send_command
from shadowpost.bots.platforms.base import File
from shadowpost.sandbox.user import DisplayedMessage, SimulatedUser

PLAN_PATH = ("Choose the holders", "so far")
CARD_FORM = "as text or a file"


class VaultScenario:
    """The owner and one other person hold a card each."""

    def __init__(self, name: str, secret: str, owner: SimulatedUser, other: SimulatedUser) -> None:
        self.name = name
        self.secret = secret
        self.owner = owner
        self.other = other
        self.cards: dict[SimulatedUser, File] = {}
        self.expected_events: Counter[str] = Counter()  # the events that the vault's history must contain
        self._waiver_offset = 0  # the length of the owner's chat history at the last waiver

    def iter_steps(self) -> Iterator[SoakStep]:
        """Yield the steps. The caller must complete each before requesting the next."""
        owner = self.owner
        yield from self._iter_audited_step("created the vault", self._create_vault)
        yield from self._iter_audited_step(
            f"{owner.name} accepted a seat",
            partial(self._navigate_vault, owner, *PLAN_PATH, "Hold a card myself", "1 holder"),
        )
        yield from self._iter_audited_step(f"{self.other.name} accepted a seat", self._invite_holder)
        yield from self._iter_audited_step("dealt 2 cards of a secret", self._deal_cards)
        yield from self._iter_confirmation_steps()
        yield from self._iter_open_steps()
        yield from self._iter_audited_step(
            "began a reshare", partial(self._navigate_vault, owner, "Reshare", "^Resharing")
        )
        yield from self._iter_audited_step(
            "asked to deal the secret anew",
            partial(self._navigate_vault, owner, *PLAN_PATH, "Keep the same secret", "^Asked"),
        )
        yield from self._iter_approval_steps("Reshare")
        yield from self._iter_audited_step(
            "dealt 2 cards of the same", partial(self._wait_for_grant, "Reshare", "Deal", "^Dealt 2")
        )
        yield from self._iter_confirmation_steps()
        yield from self._iter_open_steps()

    async def verify_history(self) -> None:
        history = await self._read_history()
        if mismatches := [event for event, count in self.expected_events.items() if history.count(event) != count]:
            raise InvariantError(f"The history of {self.name} is wrong about {mismatches}:\n{history}")

    def _iter_audited_step(self, event: str, action: Callable[[], Awaitable[object]]) -> Iterator[SoakStep]:
        async def has_applied() -> bool:
            return (await self._read_history()).count(event) > self.expected_events[event]

        yield SoakStep(f"{self.name}: {event}", action, has_applied)
        self.expected_events[event] += 1

    def _iter_confirmation_steps(self) -> Iterator[SoakStep]:
        for holder in (self.owner, self.other):
            yield SoakStep(f"{self.name}: {holder.name} saved a card", partial(self._save_card, holder))
            yield from self._iter_audited_step(f"{holder.name} confirmed card", partial(self._confirm_card, holder))

    def _iter_approval_steps(self, request_type: str) -> Iterator[SoakStep]:
        waiver_path = ("Waive the wait", "without waiting", "Yes, waive", "^Waived")
        yield from self._iter_audited_step(
            "waived the wait", partial(self._navigate_request, self.owner, request_type, *waiver_path)
        )
        self._waiver_offset = len(self.owner.history)
        for holder in (self.owner, self.other):
            yield from self._iter_audited_step(
                f"{holder.name} approved", partial(self._approve_request, holder, request_type)
            )

    def _iter_open_steps(self) -> Iterator[SoakStep]:
        open_path = ("Ask to open it", "will see that you asked", "Yes, ask", "^Asked")
        yield from self._iter_audited_step(
            "asked to open the vault", partial(self._navigate_vault, self.owner, *open_path)
        )
        yield from self._iter_approval_steps("Open")
        yield SoakStep(f"{self.name}: revealed", self._reveal_secret)

    async def _navigate_vault(self, user: SimulatedUser, *path: str) -> DisplayedMessage:
        return await press_buttons(
            user, await send_command(user, "vault", "^A vault keeps"), self.name, "^Vault: ", *path
        )

    async def _navigate_request(self, user: SimulatedUser, request_type: str, *path: str) -> DisplayedMessage:
        message = await self._navigate_vault(user, "Requests", "^Each request|asks to")
        return await press_buttons(
            user, message, *((f"{request_type}:", "asks to") if message.matches("^Each") else ()), *path
        )

    async def _wait_for_grant(self, request_type: str, label: str, expected: str) -> DisplayedMessage:
        """Wait for the grant, and press `label`. The service verifies cards after it acknowledges them."""
        owner, notice = self.owner, f"^Vault {self.name}: Your request is granted"
        await owner.wait_until(
            lambda: any(message.matches(notice) for message in owner.history[self._waiver_offset :]), "the grant"
        )
        return await self._navigate_request(owner, request_type, label, expected)

    async def _read_history(self) -> str:
        owner = self.owner
        message = await send_command(owner, "vault", "^A vault keeps")
        if not message.find_button(self.name):
            return ""
        pages = [await press_buttons(owner, message, self.name, "^Vault: ", "History", "^History")]
        while pages[-1].find_button("Earlier"):
            pages.append(await press_buttons(owner, pages[-1], "Earlier", "^History"))
        return "\n".join(page.text for page in pages)

    async def _create_vault(self) -> None:
        await press_buttons(
            self.owner, await send_command(self.owner, "vault", "^A vault keeps"), "New vault", "a name for"
        )
        await self.owner.fill_form(self.name)
        await expect_reply(self.owner, "0 holders")

    async def _invite_holder(self) -> None:
        await self.other.accept_invitation(
            (await self._navigate_vault(self.owner, *PLAN_PATH, "Invite a holder", "works once")).text
        )
        await press_buttons(self.other, await expect_reply(self.other, "invites you"), "Accept", "^You have a seat")

    async def _deal_cards(self) -> None:
        await self._navigate_vault(self.owner, *PLAN_PATH, "Give the secret", "secret message")
        await self.owner.fill_form(self.secret)
        await press_buttons(self.owner, await expect_reply(self.owner, "^Deal the cards"), "Yes, deal", "^Dealt 2")

    async def _save_card(self, holder: SimulatedUser) -> None:
        (self.cards[holder],) = (await self._navigate_vault(holder, "Get my card", "^Your card for")).files
        await expect_reply(holder, "^Save that file")

    async def _confirm_card(self, holder: SimulatedUser) -> None:
        await self._navigate_vault(holder, "Return my copy", CARD_FORM)
        await holder.upload_file(self.cards[holder])
        await expect_reply(holder, "^Confirmed")

    async def _approve_request(self, holder: SimulatedUser, request_type: str) -> None:
        await self._navigate_request(holder, request_type, "Approve", CARD_FORM)
        await holder.upload_file(self.cards[holder])
        await expect_reply(holder, "^You have approved")

    async def _reveal_secret(self) -> None:
        check_secret(await self._wait_for_grant("Open", "Reveal", "^Here is"), self.secret)
