"""The send scenario: one user drafts and posts a secret, and another recovers it."""

import random
from collections.abc import Iterator

from lab.bots import BotEnvironment
from lab.soak.steps import InvariantError, SoakStep, check_secret, expect_reply, press_buttons, send_command
from shadowpost.bots.platforms.base import File
from shadowpost.sandbox.user import DisplayedMessage, SandboxPost, SimulatedUser

K, N = 2, 3
RECEIPT_TIMEOUT_SECONDS = 300  # the retry backoff grows with a fault's duration
RECEIPT_PATTERN = f"all {N} shadows are up"


class SendScenario:
    def __init__(
        self,
        environment: BotEnvironment,
        secret: str,
        sender: SimulatedUser,
        recipient: SimulatedUser,
        rng: random.Random,
    ) -> None:
        self.environment = environment
        self.secret = secret
        self.sender = sender
        self.recipient = recipient
        self.is_confirmed = False
        self._rng = rng
        self._history_offset = len(sender.history)
        self._preview: DisplayedMessage

    def iter_steps(self) -> Iterator[SoakStep]:
        """Yield the steps. The caller must complete each before requesting the next."""
        yield SoakStep("send: written", self._create_draft)
        yield SoakStep("send: confirmed", self._confirm_draft, self._has_receipt)
        self.is_confirmed = True
        yield SoakStep("send: receipt", self._await_receipt)
        yield SoakStep("send: recovered", self._recover_secret)

    async def _create_draft(self) -> None:
        await press_buttons(
            self.sender, await send_command(self.sender, "send", "^Who is it for"), "Home", "Your secret message"
        )
        await self.sender.fill_form(self.secret)
        self._preview = await expect_reply(self.sender, "^Preview")
        self._history_offset = len(self.sender.history)

    async def _confirm_draft(self) -> None:
        await press_buttons(self.sender, self._preview, "Post", f"^Confirmed|{RECEIPT_PATTERN}")

    def _find_receipt(self) -> DisplayedMessage | None:
        return next(
            (message for message in self.sender.history[self._history_offset :] if message.matches(RECEIPT_PATTERN)),
            None,
        )

    async def _await_receipt(self) -> None:
        try:
            await self.environment.sandbox.servers[self.sender.platform].changes.wait_until(
                self._find_receipt, RECEIPT_TIMEOUT_SECONDS
            )
        except TimeoutError:
            raise InvariantError("A confirmed send got no receipt.") from None

    async def _has_receipt(self) -> bool:
        return self._find_receipt() is not None

    def _list_posts(self) -> list[SandboxPost]:
        receipt = self._find_receipt()
        return [post for post in self.environment.list_posts() if receipt and post.link in receipt.text.split()]

    async def _recover_secret(self) -> None:
        recipient, posts = self.recipient, self._rng.sample(self._list_posts(), K)
        text = "\n\n".join(post.text for post in posts)
        if all(post.channel.platform == recipient.platform for post in posts):
            await recipient.forward_posts(*posts)
        elif self._rng.random() < 1 / 2:
            await recipient.upload_file(File("posts.txt", text.encode()))
        else:
            await recipient.send_text(text)
        while not (message := await expect_reply(recipient, rf"^\d of {K} shadows")).find_button("Reveal"):
            pass  # forwards may be read one by one
        check_secret(await press_buttons(recipient, message, "Reveal", "^Here is"), self.secret)
