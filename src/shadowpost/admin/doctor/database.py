"""Checks the database, and reads the routes and the operator's accounts for the other checks."""

import sqlite3
import time
from dataclasses import dataclass, field

from shadowpost.bots.platforms.base import Platform, User
from shadowpost.bots.platforms.diagnostics import (
    ReportCallback,
    build_error_result,
    build_fault,
    build_ok,
    build_warning,
)
from shadowpost.bots.store import Db, Store, StoreError, diagnostics, people, routes
from shadowpost.bots.store.creation import check_database_exists
from shadowpost.bots.store.master_key import MasterKey
from shadowpost.bots.store.routes import Route
from shadowpost.common.formatting import format_count, sanitize_name
from shadowpost.config.models import Config, ConfigError

DATABASE_HINT = "Check the path and its permissions. If the file is damaged, move it away and run `shadowpost restore`."


@dataclass
class StoredState:
    routes: list[Route] = field(default_factory=list)  # the routes that the service would use after a restart
    operator_accounts: dict[Platform, User] = field(default_factory=dict)


async def check_database(config: Config, report: ReportCallback) -> StoredState:
    """Report on the database, without creating it or the master key, and without applying the configuration."""
    try:
        if check_database_exists(config.database, config.master_key_file):
            async with Store.open(config.database, config.master_key_file, time.time) as store:
                return await _check_contents(config, store.reader, report)
        if config.master_key_file.exists():
            MasterKey.load(config.master_key_file, create=False)
        hint = "If there should be one, check the path or run `shadowpost restore`. Otherwise the first start makes it."
        report("Database", build_warning(f"There is none at {config.database}.", hint))
        return StoredState(await _load_configured_routes(config, None, report))
    except StoreError as error:
        report("Database", build_error_result(error, DATABASE_HINT))
    except sqlite3.Error as error:
        report("Database", build_fault(f"{config.database} cannot be read: {error}.", DATABASE_HINT))
    return StoredState()


async def _check_contents(config: Config, db: Db, report: ReportCallback) -> StoredState:
    if not await diagnostics.is_intact(db):
        raise StoreError(f"{config.database} is damaged.")
    key_count = await diagnostics.verify_keys(db)
    report(
        "Database",
        build_ok(f"{config.database} is intact, and the master key opens its {format_count(key_count, 'key')}."),
    )
    operator = await people.get_operator(db)
    if not operator and not any(person.operator for person in config.people):
        report(
            "Database", build_warning("Nobody has claimed the bot.", "Send it the code that `shadowpost serve` shows.")
        )
    stored = await diagnostics.list_opted_in_routes(db)
    accounts = await people.get_accounts(db, operator.id) if operator else {}
    return StoredState(await _load_configured_routes(config, db, report) + stored, accounts)


async def _load_configured_routes(config: Config, db: Db | None, report: ReportCallback) -> list[Route]:
    loaded = []
    for number, settings in enumerate(config.routes, 1):
        channel, subject = config.get_route_channel(settings), f"routes[{number}]"
        if db:
            channel = await routes.resolve_migrated_channel(db, channel)
            stored = await routes.find_channel(db, channel)
            if stored and stored.is_configured and not await routes.list_opt_ins(db, stored.id):
                report(
                    subject,
                    build_warning("Its channel's admin opted out.", "Remove the route, or ask them to run /route."),
                )
                continue
        try:
            webhook = settings.read_webhook()
        except ConfigError as error:
            report(subject, build_error_result(error, "Correct that, or remove the route."))
            continue
        title, account = (
            sanitize_name(settings.title) or f"channel {channel.id}",
            routes.get_account_name(settings.carrier, webhook),
        )
        loaded.append(
            Route(0, 0, channel, title, settings.topic, account, settings.carrier, webhook, is_configured=True)
        )
    return loaded
