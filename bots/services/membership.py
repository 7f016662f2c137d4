"""Adds and removes circle members, and blocks, erases, promotes and demotes people."""

from collections.abc import Sequence

from shadowpost.bots.platforms.base import User
from shadowpost.bots.runtime.errors import InvalidCodeError
from shadowpost.bots.runtime.keys import generate_key
from shadowpost.bots.services.vaults import membership
from shadowpost.bots.store import Db, circles, invitations, notifications, people, sends
from shadowpost.bots.store.circles import Circle
from shadowpost.bots.store.people import Person
from shadowpost.bots.views import people as people_views
from shadowpost.common.errors import InputError
from shadowpost.core.keys import Key

LIST_ACCOUNTS_HINT = "`shadowpost people` lists the accounts."


async def accept_invitation(db: Db, code: str, user: User, name: str, key: Key) -> tuple[Circle, Person]:
    """Add `user` to the circle that `code` invites to. Return the circle as it was before, and the new member."""
    invitation = await invitations.find_invitation(db, code)
    if not invitation or not (circle := await circles.get_circle(db, invitation.circle_id)):
        raise InvalidCodeError
    if (existing := await people.find_by_account(db, user)) and circle.has_member(existing.id):
        raise InputError("You are already in that circle.", "The invitation is still good for somebody else.")
    person = await people.authorize_account(db, user, name)
    await invitations.delete_invitation(db, invitation.id)
    await circles.add_members(db, circle, [person.id], key)
    for member in circle.members:
        message = people_views.render_member_joined(circle, person, user.platform, member)
        await notifications.queue_notification(db, member.id, message)
    return circle, person


async def remove_member(
    db: Db, circle: Circle, person_id: int, key: Key, announcement: str, exclude_id: int | None = None
) -> None:
    await circles.delete_member(db, circle, person_id, key)
    await _announce_departure(db, circle, person_id, announcement, exclude_id)


async def _announce_departure(
    db: Db, circle: Circle, person_id: int, announcement: str, exclude_id: int | None = None
) -> None:
    for index, member in enumerate(circle.list_other_members(person_id)):
        if member.id != exclude_id:
            is_new_owner = index == 0 and circle.is_owned_by(person_id)
            message = people_views.render_member_departed(circle, announcement, is_new_owner=is_new_owner)
            await notifications.queue_notification(db, member.id, message)


async def get_person(db: Db, user: User) -> Person:
    if not (person := await people.find_by_account(db, user)):
        raise InputError("Nobody here has that account.", LIST_ACCOUNTS_HINT)
    return person


async def block_user(db: Db, user: User) -> Person:
    """Block every account of the person who owns `user`, and return the person.

    Their memberships are suspended and their vault roles are kept, so that unblocking loses nothing.
    """
    person = await get_person(db, user)
    if person.is_configured:
        raise InputError(
            f"{person.name} is named in the configuration.",
            "Take them out of [[people]] and restart the service first.",
        )
    if user in await people.list_blocked_accounts(db):
        raise InputError(f"{person.name} is blocked already.")
    await people.block_person(db, person.id)
    for send in await sends.list_sent(db, person.id):
        if send.is_in_progress:
            await sends.retract_send(db, send)
    for circle in await circles.list_for_person(db, person.id):
        await circles.set_suspended(db, circle.id, person.id, await generate_key(), suspended=True)
        await _announce_departure(db, circle, person.id, f"The operator blocked {person.name}, who is now out of")
    await membership.on_person_blocked(db, person.id)
    return person


async def unblock_user(db: Db, user: User) -> Person | None:
    """Unblock `user` and return its person, or None if the person was erased and needs a new invitation."""
    if user not in await people.list_blocked_accounts(db):
        raise InputError("That account is not blocked.", LIST_ACCOUNTS_HINT)
    person = await people.find_by_account(db, user)
    await people.unblock_accounts(db, (await people.get_accounts(db, person.id)).values() if person else [user])
    if person:
        await people.reauthorize_person(db, person.id)
        await resume_memberships(db, person.id)
        await membership.on_person_unblocked(db, person.id)
    return person


async def erase_person(db: Db, person_id: int, spare_keys: Sequence[Key] = ()) -> None:
    """Erase a person. `spare_keys` were derived beforehand, to keep the transaction short."""
    keys = list(spare_keys)
    for circle in await circles.list_for_person(db, person_id):
        await remove_member(db, circle, person_id, keys.pop() if keys else await generate_key(), "A member left")
    await membership.remove_from_vaults(db, person_id)
    await people.delete_person(db, person_id)
    db.request_vacuum()


async def erase_blocked_person(db: Db, person: Person) -> None:
    """Erase a person for the operator. Their account ids stay blocked."""
    if set(await people.list_blocked_accounts(db)).isdisjoint((await people.get_accounts(db, person.id)).values()):
        raise InputError(f"{person.name} is not blocked, so nothing was erased.", "They can use /forget themselves.")
    await erase_person(db, person.id)


async def resume_memberships(db: Db, person_id: int) -> None:
    """Return an unblocked person to their circles, with the keys that they had and a new one."""
    for suspended_circle in await circles.list_suspended(db, person_id):
        await circles.set_suspended(db, suspended_circle.id, person_id, await generate_key(), suspended=False)
        circle, (name,) = await circles.get_circle(db, suspended_circle.id), await people.list_names(db, [person_id])
        assert circle
        message = people_views.render_member_unblocked(circle, person_id, name)
        for member in circle.list_other_members(person_id):
            await notifications.queue_notification(db, member.id, message)


async def promote_person(db: Db, person: Person) -> None:
    if not person.is_guest:
        raise InputError(f"{person.name} is a full member already.")
    await people.set_promoted(db, person.id, is_promoted=True)
    await notifications.queue_notification(db, person.id, people_views.PROMOTED)


async def demote_person(db: Db, person: Person) -> None:
    """Make a full member a guest, and delete the invitations that they issued."""
    if person.is_guest:
        raise InputError(f"{person.name} is a guest already.")
    if person.is_configured or person.is_operator:
        raise InputError(f"{person.name} is the operator or is named in the configuration, so cannot be a guest.")
    await people.set_promoted(db, person.id, is_promoted=False)
    await invitations.delete_for_person(db, person.id)
    await notifications.queue_notification(db, person.id, people_views.DEMOTED)
