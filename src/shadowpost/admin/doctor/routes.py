"""Checks each route's permissions, without posting."""

from collections.abc import Mapping, Sequence

from shadowpost import bags
from shadowpost.admin.doctor import accounts
from shadowpost.bots.platforms.base import ChatError, ChatMigratedError, PermanentError, Platform
from shadowpost.bots.platforms.diagnostics import (
    CheckResult,
    CheckStatus,
    PlatformDiagnostics,
    ReportCallback,
    build_fault,
    build_ok,
    build_warning,
)
from shadowpost.bots.store.routes import Route
from shadowpost.config.models import Config, Role

RETRY_HINT = "Run this again in a while."
POST_PERMISSION_HINTS = {
    Platform.TELEGRAM: "In a channel, make it an admin who may post. In a group, let it send messages.",
    Platform.DISCORD: "Allow it View Channel and Send Messages, or Send Messages in Threads, and unlock any thread.",
}


def format_route(route: Route) -> str:
    return f"{route.title} ({route.channel.platform.title()}), by {route.account}"


async def check_routes(
    config: Config,
    library: bags.BagLibrary,
    bots: Mapping[str, PlatformDiagnostics],
    routes: Sequence[Route],
    report: ReportCallback,
) -> list[Route]:
    """Report on `routes`, and return those that can post. `bots` holds the bots that logged in."""
    if not routes:
        report(
            "Routes",
            build_warning(
                "There is no route, so senders must post their shadows themselves.", "Run /route in a channel of yours."
            ),
        )
    usable_routes = []
    for route in routes:
        report(format_route(route), result := await _check_route(config, library, bots, route))
        usable_routes += [route] if result.status is CheckStatus.OK else []
    interactive_bots = [bots[bot.name] for bot in config.bots if accounts.is_interactive_bot(bot) and bot.name in bots]
    for route in {route.channel: route for route in usable_routes}.values():
        channel_accounts = {other.account for other in usable_routes if other.channel == route.channel}
        for bot in [bot for bot in interactive_bots if bot.platform is route.channel.platform]:
            for result in await _check_reader(bot, route, has_other_carriers=channel_accounts != {bot.name}):
                report(f"{route.title} ({bot.platform.title()})", result)
    return usable_routes


async def _check_route(
    config: Config, library: bags.BagLibrary, bots: Mapping[str, PlatformDiagnostics], route: Route
) -> CheckResult:
    hint = "Correct its [[routes]] entry." if route.is_configured else "Run /route there again."
    try:
        library.get_bag(route.topic)
    except bags.BagError as error:
        return build_fault(str(error), hint)
    roles = next((bot.roles for bot in config.bots if bot.name == route.bot_name), None)
    if roles is None or not (route.webhook or Role.CARRY in roles):
        return build_fault(
            f"No bot named {route.bot_name} has the carry role.",
            "Put it back in the configuration, or opt out with /route.",
        )
    if route.bot_name not in bots:
        return build_warning(f"Not checked, because bot {route.bot_name} did not log in.", "Fix that first.")
    try:
        result = await _check_permissions(bots[route.bot_name], route, hint)
    except ChatMigratedError as migration:
        return build_warning(
            f"The group has a new id, {migration.new_id}.", "The service follows it at its next post there."
        )
    except ChatError as error:
        return build_fault(f"It could not be checked: {error}.", RETRY_HINT)
    if result.status is CheckStatus.OK and route.is_suspended:
        return build_warning("It may post, but is suspended because a post was refused.", hint)
    return result


async def _check_permissions(bot: PlatformDiagnostics, route: Route, hint: str) -> CheckResult:
    if route.webhook:
        try:
            channel_id = await bot.get_webhook_channel_id(route.webhook)
        except PermanentError:
            return build_fault("The webhook was deleted.", hint)
        if channel_id != route.channel.id:
            return build_fault(
                f"The webhook posts in another channel, {channel_id}.", "Move it back in Discord's settings."
            )
        return build_ok(f"It may post, about {route.topic}.")
    try:
        info = await bot.get_channel_info(route.channel)
    except PermanentError as error:
        return build_fault(f"{bot.username} cannot see the channel: {error}.", _format_install_hint(bot))
    if not info.can_post:
        return build_fault(f"{bot.username} may not post here.", POST_PERMISSION_HINTS[bot.platform])
    if info.is_protected:
        return build_fault(
            "Its posts cannot be forwarded or copied.", "In its settings, switch off Restrict Saving Content."
        )
    return build_ok(f"It may post, about {route.topic}.")


def _format_install_hint(bot: PlatformDiagnostics) -> str:
    links = ", or ".join(f"{kind} with {link}" for kind, link in bot.get_install_links(interactive=True).items())
    return f"If the channel is still there, add the bot to {links}"


async def _check_reader(bot: PlatformDiagnostics, route: Route, *, has_other_carriers: bool) -> list[CheckResult]:
    try:
        results = [await bot.check_channel_access(route.channel)]
        if has_other_carriers:
            results.append(await bot.check_bot_post_access(route.channel))
    except PermanentError:
        return [
            build_warning(
                f"{bot.username} cannot see the channel, to watch it or follow links into it.",
                _format_install_hint(bot),
            )
        ]
    except ChatError as error:
        return [build_warning(f"The rights of {bot.username} could not be checked: {error}.", RETRY_HINT)]
    return [result for result in results if result]
