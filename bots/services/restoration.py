"""Makes a restored database safe to serve. A backup predates every later removal, withdrawal and retraction."""

from shadowpost.bots.runtime.keys import generate_key
from shadowpost.bots.store import Db, circles, notifications, people, restored_state
from shadowpost.bots.store.circles import Circle, CircleKind
from shadowpost.bots.store.people import Person
from shadowpost.bots.views import people as people_views
from shadowpost.common.errors import InputError

STOPPED_CAUSE = "I was restored from a backup, and cannot tell whether it was posted or retracted since"


class UnconfirmedCircleError(InputError):
    """The circle may list people who were removed after the backup."""


async def complete_restore(db: Db) -> None:
    """Rotate keys, delete invitations and require confirmation of members. Does nothing without `mark_restored`."""
    if not await restored_state.take_restore_marker(db):
        return
    await restored_state.discard_stale_state(db, STOPPED_CAUSE)
    all_people = await people.list_people(db)
    for person in all_people:
        await notifications.queue_notification(db, person.id, people_views.RESTORED)
    for circle in await circles.list_circles(db):
        await circles.rotate_key(db, circle.id, await generate_key())
        if len(circle.members) + len(circle.suspended_members) < 2:
            continue
        await circles.set_unconfirmed(db, circle.id, is_unconfirmed=True)
        for person in all_people:
            if can_confirm(circle, person):
                message = people_views.render_review_request(circle, person.id)
                await notifications.queue_notification(db, person.id, message)


def can_confirm(circle: Circle, person: Person) -> bool:
    if circle.kind is CircleKind.CONFIGURED:
        return person.is_operator
    return circle.has_member(person.id) and circle.is_owned_by(person.id)


def check_members_confirmed(circle: Circle) -> None:
    if circle.is_unconfirmed:
        confirmer = "The operator" if circle.kind is CircleKind.CONFIGURED else f"Its owner, {circle.members[0].name},"
        raise UnconfirmedCircleError(
            "I was restored from a backup, so that circle may list people who have been removed since.",
            f"{confirmer} must first confirm its members, with /circle.",
        )
