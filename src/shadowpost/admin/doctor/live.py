"""`doctor --live`: posts, reads back and deletes a test shadow on each route, on the real platforms."""

import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from shadowpost import bags
from shadowpost.admin.doctor.routes import RETRY_HINT, format_route
from shadowpost.admin.round_trip import TEST_SECRET
from shadowpost.api import AsyncClient
from shadowpost.bots.platforms.base import (
    ChatError,
    File,
    Message,
    MessageLocation,
    Platform,
    PostResult,
    TransientError,
    User,
)
from shadowpost.bots.platforms.diagnostics import (
    BOT_TO_BOT_HINT,
    CheckResult,
    PlatformDiagnostics,
    ReportCallback,
    build_error_result,
    build_fault,
    build_ok,
    build_warning,
)
from shadowpost.bots.runtime.keys import generate_key
from shadowpost.bots.store.routes import Route
from shadowpost.common.errors import ShadowpostError
from shadowpost.config.models import Config, Role
from shadowpost.core.keys import Key

NONCE_BYTES = 10
BUG_REPORT_HINT = "Please report it, with this line."


@dataclass
class LiveCheck:
    config: Config
    client: AsyncClient
    library: bags.BagLibrary
    bots: Mapping[str, PlatformDiagnostics]
    operator_accounts: Mapping[Platform, User]
    is_service_running: bool  # a running service consumes the bots' events
    report: ReportCallback

    async def run_checks(self, routes: Sequence[Route]) -> None:
        """Check `routes` and the operator's chats. One shadow of each split is posted, under a temporary key."""
        key = await generate_key()
        for route in routes:
            subject = f"Live, {format_route(route)}"
            try:
                topics = [self.library.get_bag(route.topic)]
                shadows = await self.client.split_secret(
                    TEST_SECRET, key, k=2, n=2, topics=topics, scheme=self.config.scheme
                )
                await self._check_route(route, shadows[0].messages[0], key, subject)
            except ShadowpostError as error:
                self.report(subject, build_error_result(error, RETRY_HINT))
        for platform, user in self.operator_accounts.items():
            if bot := self._find_reader(platform):
                self.report(f"Live, your chat with {bot.username}", await _check_direct_messages(bot, user))

    def _find_reader(self, platform: Platform) -> PlatformDiagnostics | None:
        names = [bot.name for bot in self.config.bots if bot.platform is platform and Role.RECOVER in bot.roles]
        return next((self.bots[name] for name in names if name in self.bots), None)

    async def _check_route(self, route: Route, text: str, key: Key, subject: str) -> None:
        report, carrier = partial(self.report, subject), self.bots[route.bot_name]
        post = partial(carrier.create_post, route.channel, text, secrets.token_hex(NONCE_BYTES), route.webhook)
        try:
            posts = [await post()]
        except TransientError as error:
            report(build_fault(f"Posting failed: {error}.", f"Delete the post by hand if it appeared. {RETRY_HINT}"))
            return
        except ChatError as error:
            report(
                build_fault(f"The post was refused: {error}.", "Check the channel's filters and the carrier's rights.")
            )
            return
        try:
            report(await self._check_read_back(route, posts[0], text, key))
            if delivery := await self._check_delivery(route, posts[0]):
                report(delivery)
            if route.channel.platform is Platform.DISCORD and not route.webhook:
                posts.append(await post())
                duplicate_warning = build_warning(
                    "A retry posted twice.", "No action is needed: recovery ignores duplicates."
                )
                report(build_ok("A retry does not post twice.") if posts[1].id == posts[0].id else duplicate_warning)
        except ChatError as error:
            report(build_warning(f"The check stopped early: {error}.", RETRY_HINT))
        finally:
            for posted in {posted.id: posted for posted in posts}.values():
                report(await _check_deletion(carrier, route, posted))

    async def _check_read_back(self, route: Route, posted: PostResult, text: str, key: Key) -> CheckResult:
        """Fetch the post as for a message link. Telegram forwards it to the operator; basic groups have no links."""
        platform, actual_text, fetch_warning = route.channel.platform, posted.text, None
        reader, user, source = self._find_reader(platform), self.operator_accounts.get(platform), "the platform's echo"
        if reader and (platform is Platform.DISCORD or (user and posted.link)):
            try:
                actual_text = await reader.fetch_message_text(
                    MessageLocation(route.channel, posted.id), user.id if user else ""
                )
                source = f"what {reader.username} fetched"
            except ChatError as error:
                hint = "Message links fail here until the bot may read the channel. Forwards and pastes work."
                if platform is Platform.TELEGRAM and reader.name != route.bot_name:
                    hint += f" {BOT_TO_BOT_HINT}"
                fetch_warning = build_warning(
                    f"Posted, and its echo reads back, but {reader.username} cannot fetch it: {error}.", hint
                )
        if actual_text != text:
            return build_fault("Posted, but the platform changed the text.", BUG_REPORT_HINT)
        if not (await self.client.scan_text(actual_text, key, bags=self.library.custom_bags, repair=False)).messages:
            return build_fault("Posted, but it does not read back.", BUG_REPORT_HINT)
        return fetch_warning or build_ok(f"Posted, and read back from {source}.")

    async def _check_delivery(self, route: Route, posted: PostResult) -> CheckResult | None:
        reader = self._find_reader(route.channel.platform)
        if self.is_service_running or not reader or reader.name == route.bot_name:
            return None
        return await reader.check_delivery(route.channel, posted)


async def _check_deletion(carrier: PlatformDiagnostics, route: Route, posted: PostResult) -> CheckResult:
    try:
        await carrier.delete_post(route.channel, posted.id, route.webhook)
    except ChatError as error:
        return build_fault(
            f"It could not be deleted, so /retract may fail: {error}.", f"Delete it by hand. {posted.link}"
        )
    return build_ok("Deleted.")


async def _check_direct_messages(bot: PlatformDiagnostics, user: User) -> CheckResult:
    """Send a message, edit it to attach a file, and delete it, as revealing a secret does."""
    text = "This is `shadowpost doctor`, testing this chat. It deletes this message at once."
    try:
        message_ref = await bot.send_direct_message(user.id, Message(text))
    except ChatError as error:
        return build_warning(
            f"It cannot write to you: {error}.", "Open that chat and allow its messages, to get notices."
        )
    try:
        try:
            await bot.edit_message(message_ref, Message(text, file=File("test.txt", TEST_SECRET)))
        finally:
            await bot.delete_message(message_ref)
    except ChatError as error:
        return build_fault(f"A message could not be given a file, or not be deleted: {error}.", BUG_REPORT_HINT)
    return build_ok("A message was sent, edited into one with a file, and deleted.")
