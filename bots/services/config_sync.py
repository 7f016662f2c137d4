"""Synchronizes the database with the people and routes in the configuration."""

import logging
from contextlib import suppress

from shadowpost.bags import BagError, BagLibrary
from shadowpost.bots.runtime.keys import generate_key
from shadowpost.bots.services import accounts, membership, restoration
from shadowpost.bots.services.vaults import membership as vault_membership
from shadowpost.bots.store import Db, Store, bot_names, circles, configured, people, routes
from shadowpost.bots.store.circles import CircleKind
from shadowpost.bots.store.routes import OptInScope
from shadowpost.common.formatting import sanitize_name
from shadowpost.config.models import Config, ConfigError, PersonSettings

log = logging.getLogger(__name__)


async def sync_config(store: Store, config: Config, library: BagLibrary) -> None:
    async with store.transaction() as db:
        await restoration.complete_restore(db)
        await bot_names.apply_bot_renames(db, _read_available_tokens(config))
        await sync_people(db, config)
        await _sync_routes(db, config, library)


def _read_available_tokens(config: Config) -> dict[str, str]:
    tokens_by_name = {}
    for bot in config.bots:
        with suppress(ConfigError):  # the service reports a missing token
            tokens_by_name[bot.name] = bot.read_token()
    return tokens_by_name


async def sync_people(db: Db, config: Config) -> None:
    """Apply `config.people`. A person removed from it loses access and the configured circle, but keeps their data."""
    previous_accounts = await configured.unmark_people(db)
    configured_ids: list[int] = []
    for settings in config.people:
        configured_ids.append(await _sync_person(db, settings, configured_ids))
    configured_users = {user for settings in config.people for user in settings.users}
    for user, person_id in previous_accounts.items():
        if user not in configured_users and person_id in configured_ids:
            await accounts.revoke_account(db, user)

    if configured_ids and not await circles.get_configured_circle(db):
        await circles.create_circle(db, "", CircleKind.CONFIGURED, None, await generate_key())
    if circle := await circles.get_configured_circle(db):
        await circles.rename_circle(db, circle.id, sanitize_name(config.circle))
        for member in circle.members:
            if member.id not in configured_ids:
                await circles.delete_member(db, circle, member.id, await generate_key())
        if new_member_ids := [person_id for person_id in configured_ids if not circle.has_member(person_id)]:
            await circles.add_members(db, circle, new_member_ids, await generate_key())


async def _sync_person(db: Db, settings: PersonSettings, synced_ids: list[int]) -> int:
    existing_ids = []
    for user in settings.users:
        if (person := await people.find_by_account(db, user)) and person.id in synced_ids:
            await accounts.revoke_account(db, user)
        elif person:
            existing_ids.append(person.id)
    person_id = min(existing_ids) if existing_ids else await people.create_person(db, "")
    for other_id in set(existing_ids) - {person_id}:
        await vault_membership.resolve_seat_conflicts(db, person_id, other_id)
        await people.merge_people(db, person_id, other_id)
    for user in settings.users:
        if (current := (await people.get_accounts(db, person_id)).get(user.platform)) != user:
            if current:
                await accounts.revoke_account(db, current)
            await people.attach_account(db, person_id, user)
        await configured.mark_account(db, person_id, user.platform)
    await configured.mark_person(db, person_id, sanitize_name(settings.name), is_operator=settings.operator)
    await people.unblock_accounts(db, (await people.get_accounts(db, person_id)).values())
    await membership.resume_memberships(db, person_id)
    return person_id


async def _sync_routes(db: Db, config: Config, library: BagLibrary) -> None:
    """Apply `config.routes`. Each channel is opted in only once, so that an admin's opt-out survives a restart."""
    previous_route_ids = await configured.unmark_routes(db)
    configured_channel_ids = set()
    for route_number, settings in enumerate(config.routes, 1):
        try:
            topic = library.resolve_name(settings.topic)
        except BagError as error:
            raise ConfigError(f"routes[{route_number}].topic: {error}") from None
        channel = await routes.resolve_migrated_channel(db, config.get_route_channel(settings))
        stored_channel = await routes.find_channel(db, channel)
        title = sanitize_name(settings.title) or (stored_channel.title if stored_channel else f"channel {channel.id}")
        channel_id = await routes.upsert_channel(db, channel, title, topic)
        configured_channel_ids.add(channel_id)
        if not (stored_channel and stored_channel.is_configured):
            await configured.mark_channel(db, channel_id)
            await routes.add_opt_in(db, channel_id, OptInScope.ALL, None, None)
        try:
            await routes.add_route(db, channel_id, settings.carrier, settings.read_webhook(), configured=True)
        except ConfigError as error:
            log.error("Route %d is left out. %s %s", route_number, error.message, error.hint)
    await configured.delete_unmarked_routes(db, previous_route_ids)
    await configured.unmark_other_channels(db, configured_channel_ids)
