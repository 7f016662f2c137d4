"""Runs every check in order. A fault skips only the checks that depend on it."""

from contextlib import AsyncExitStack, suppress
from pathlib import Path

from shadowpost import bags
from shadowpost.admin.doctor import accounts, database, routes, system
from shadowpost.admin.doctor.live import LiveCheck
from shadowpost.api import AsyncClient
from shadowpost.bots.platforms.base import ChatError
from shadowpost.bots.platforms.diagnostics import (
    PlatformDiagnostics,
    ReportCallback,
    build_error_result,
    build_fault,
    build_ok,
    build_warning,
)
from shadowpost.bots.runtime import heartbeat
from shadowpost.bots.store import StoreError
from shadowpost.common.errors import ShadowpostError
from shadowpost.common.formatting import format_count
from shadowpost.config.models import UNREADABLE_FILE_HINT, Config

ENGINE_RETRY_SECONDS = 2


async def run_checks(config: Config, config_path: Path, report: ReportCallback, *, live: bool) -> None:
    library = _check_configuration(config, config_path, report)
    is_running = _check_service(config, report)
    for result in system.check_resources(config, is_running=is_running):
        report("Machine", result)
    for api in dict.fromkeys(getattr(config, bot.platform).api for bot in config.bots):
        report("Clock", await system.check_clock(api))
    stored = await database.check_database(config, report)
    async with AsyncExitStack() as stack:
        bots = await _log_in_bots(config, stack, report)
        usable_routes = await routes.check_routes(config, library, bots, stored.routes, report)
        try:
            engine_settings = config.engine.model_copy(update={"retry_seconds": ENGINE_RETRY_SECONDS})
            client = await stack.enter_async_context(AsyncClient(engine_settings))
            report("Model", await system.check_model(config.engine, client))
        except ShadowpostError as error:
            report("Model", build_error_result(error, "Please report it."))
            return
        if live:
            await LiveCheck(config, client, library, bots, stored.operator_accounts, is_running, report).run_checks(
                usable_routes
            )


def _check_configuration(config: Config, path: Path, report: ReportCallback) -> bags.BagLibrary:
    if config.bots:
        report("Configuration", build_ok(f"{path} is valid, and names {format_count(len(config.bots), 'bot')}."))
    else:
        report(
            "Configuration",
            build_fault(f"{path} names no bot.", "Add a [[bots]] table: see docs/reference/configuration.md."),
        )
    for result in system.check_file_permissions(config, path):
        report("Files", result)
    try:
        library = bags.BagLibrary(bags.load_custom_bags(config.topics_folder))
    except bags.BagError as error:
        report("Topics", build_fault(str(error), UNREADABLE_FILE_HINT))
        return bags.BagLibrary()
    for bag in library.invalid_bags:
        report("Topics", build_fault(bag.error_message, "Put that file back from a backup: its shadows need it."))
    return library


def _check_service(config: Config, report: ReportCallback) -> bool:
    """Report the service's health if it is running, and return whether it is."""
    with suppress(OSError, StoreError):  # `check_database` reports the cause
        if heartbeat.is_running(config.database):
            health_error = heartbeat.get_health_error(config.database)
            hint = "Fix any fault below, and look at its log."
            report(
                "Service",
                build_warning(health_error, hint)
                if health_error
                else build_ok("It is running, and every bot is logged in."),
            )
            return True
    return False


async def _log_in_bots(config: Config, stack: AsyncExitStack, report: ReportCallback) -> dict[str, PlatformDiagnostics]:
    bots: dict[str, PlatformDiagnostics] = {}
    owners: dict[str, str] = {}
    for settings in config.bots:
        subject = f"Bot {settings.name}"
        try:
            token = settings.read_token()
            if (owner := owners.setdefault(token, settings.name)) != settings.name:
                report(
                    subject, build_fault(f"It has the token of bot {owner}.", "Name each bot once, with several roles.")
                )
                continue
            login = accounts.open_diagnostics(config, settings.platform, settings.name, token)
            bot = bots[settings.name] = await stack.enter_async_context(login)
            report(subject, accounts.build_login_result(bot))
            for result in await bot.check_account(interactive=accounts.is_interactive_bot(settings)):
                report(subject, result)
        except ShadowpostError as error:
            report(subject, build_error_result(error, accounts.TOKEN_HINTS[settings.platform]))
        except ChatError as error:
            report(subject, build_fault(f"Its settings could not be checked: {error}.", routes.RETRY_HINT))
    return bots
