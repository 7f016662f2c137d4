"""Links and unlinks the Telegram and Discord accounts of one person."""

from shadowpost.bots.platforms.base import User
from shadowpost.bots.runtime.errors import ExpiredActionError
from shadowpost.bots.runtime.keys import generate_key
from shadowpost.bots.services.vaults import membership
from shadowpost.bots.store import Db, circles, invitations, notifications, people
from shadowpost.bots.store.people import Person
from shadowpost.bots.views import people as people_views
from shadowpost.common.errors import InputError


async def check_linkable(db: Db, person: Person, user: User) -> None:
    """Raise `InputError` if the account `user` cannot become one of `person`'s."""
    await people.check_not_blocked(db, user)
    accounts, existing = await people.get_accounts(db, person.id), await people.find_by_account(db, user)
    if user.platform in accounts:
        raise InputError(f"That code links an account on the other platform, not on {user.platform.title()}.")
    if existing and accounts.keys() & (await people.get_accounts(db, existing.id)).keys():
        raise InputError("That account is already linked to another.", "Unlink that first, with /link.")
    if existing and existing.is_configured and person.is_configured:
        raise InputError(
            "The operator's configuration names these accounts as two people.", "Ask the operator to make them one."
        )
    if existing and await membership.list_seat_conflicts(db, person.id, existing.id):
        raise InputError(
            "These accounts have two seats in one vault, and nobody may have two.",
            "Ask its owner to reshare without one of them.",
        )


async def approve_link(db: Db, person: Person, user_id: str) -> User:
    """Link the account that used `person`'s link code, and return it. Its id must be `user_id`."""
    claimant = await invitations.get_link_claimant(db, person.id)
    if not claimant or claimant.id != user_id:
        raise ExpiredActionError("That request has timed out or was answered.", "Start again with /link.")
    await check_linkable(db, person, claimant)
    await invitations.revoke_invitations(db, person.id, None)
    if existing := await people.find_by_account(db, claimant):
        await people.merge_people(db, person.id, existing.id)
    else:
        await people.attach_account(db, person.id, claimant)
    await membership.announce_account_change(db, person.id, claimant.platform, "linked")
    await notifications.queue_notification(db, person.id, people_views.ACCOUNTS_LINKED)
    return claimant


async def unlink_account(db: Db, user: User) -> None:
    if await people.is_configured(db, user):
        raise InputError("That account is named in the operator's configuration, so only they can remove it.")
    await revoke_account(db, user)


async def revoke_account(db: Db, user: User) -> None:
    """Detach `user` from its person. Rotate their keys and delete their invitations, which `user` may have seen."""
    if not (person := await people.find_by_account(db, user)):
        return
    await people.detach_account(db, user)
    await membership.announce_account_change(db, person.id, user.platform, "removed")
    await invitations.delete_for_person(db, person.id)
    for circle in await circles.list_for_person(db, person.id):
        await circles.rotate_key(db, circle.id, await generate_key())
        for member in circle.list_other_members(person.id):
            await notifications.queue_notification(db, member.id, people_views.render_account_removed(circle, person))
