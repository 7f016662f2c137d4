"""`shadowpost people`. It is safe while the service runs, because the service does not cache authorization."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path

from shadowpost.admin import install
from shadowpost.bots.platforms.base import Platform, User
from shadowpost.bots.services import membership
from shadowpost.bots.store import Db, Store, circles, people
from shadowpost.bots.store.people import Person
from shadowpost.cli.output import print_notice, write_table
from shadowpost.common.errors import InputError
from shadowpost.common.formatting import format_list
from shadowpost.config.loader import load_config


def _run_transaction[T](config_path: Path | None, operation: Callable[[Db], Awaitable[T]]) -> T:
    config = load_config(config_path)
    install.check_installed(config)

    async def run_operation() -> T:
        async with Store.open(config.database, config.master_key_file, time.time) as store:
            async with store.transaction() as db:
                result = await operation(db)
            await store.purge_deleted_data()
            return result

    return asyncio.run(run_operation())


def _format_account(user: User) -> str:
    return f"{user.platform}:{user.id}"


def _parse_account(account: str) -> User:
    platform, _, user_id = account.lower().partition(":")
    if platform not in list(Platform) or not user_id:
        raise InputError("An account is written as telegram:ID or discord:ID.", membership.LIST_ACCOUNTS_HINT)
    return User(Platform(platform), user_id)


def _format_status(person: Person) -> str:
    if not person.is_authorized:
        return "not served"
    if person.is_guest:
        return "guest"
    return "operator" if person.is_operator else "configured" if person.is_configured else "member"


async def _build_rows(db: Db) -> list[list[str]]:
    rows, blocked = [], set(await people.list_blocked_accounts(db))
    for person in await people.list_people(db):
        users = (await people.get_accounts(db, person.id)).values()
        status = "blocked" if blocked.intersection(users) else _format_status(person)
        blocked.difference_update(users)
        circle_titles = [circle.get_title(person.id) for circle in await circles.list_for_person(db, person.id)]
        rows.append([" ".join(map(_format_account, users)), status, person.name, format_list(circle_titles)])
    return rows + sorted([_format_account(user), "blocked", "", ""] for user in blocked)


def list_people(config_path: Path | None) -> None:
    write_table(["Accounts", "Standing", "Name", "Circles"], _run_transaction(config_path, _build_rows))


def block_person(account: str, config_path: Path | None) -> None:
    person = _run_transaction(config_path, partial(membership.block_user, user=_parse_account(account)))
    print_notice(
        f"{person.name} is blocked. They keep any seat in a vault, and people whom they invited are still served."
    )
    if person.is_operator:
        print_notice("They were the operator. Restart the service for a new claim code.")


def unblock_person(account: str, config_path: Path | None) -> None:
    person = _run_transaction(config_path, partial(membership.unblock_user, user=_parse_account(account)))
    print_notice(
        f"{person.name} is served again, and back in their circles." if person else "That account can be invited again."
    )


def _update_person(account: str, config_path: Path | None, change: Callable[[Db, Person], Awaitable[None]]) -> Person:
    user = _parse_account(account)

    async def apply_change(db: Db) -> Person:
        person = await membership.get_person(db, user)
        await change(db, person)
        return person

    return _run_transaction(config_path, apply_change)


def promote_person(account: str, config_path: Path | None) -> None:
    person = _update_person(account, config_path, membership.promote_person)
    print_notice(f"{person.name} is a full member, who can send, invite, and make circles, vaults and routes.")


def demote_person(account: str, config_path: Path | None) -> None:
    person = _update_person(account, config_path, membership.demote_person)
    print_notice(f"{person.name} is a guest, who can only receive. Their unused invitations no longer work.")


def forget_person(account: str, config_path: Path | None) -> None:
    person = _update_person(account, config_path, membership.erase_blocked_person)
    print_notice(f"{person.name} is erased, and removed from circles and vaults. Their accounts stay blocked.")
