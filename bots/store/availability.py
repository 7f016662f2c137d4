"""Whether a send can be collected, according to its recorded posts and stored shares."""

from collections.abc import Iterable

from shadowpost.bots.store import sends, share_groups
from shadowpost.bots.store.database import Db
from shadowpost.bots.store.sends import Send, SendState
from shadowpost.core.shares import Share


async def has_enough_shadows(
    db: Db, send: Send, extra_shares: Iterable[Share] = (), *, include_pending: bool = False
) -> bool:
    """Return whether the observed shares, `extra_shares` and the posted shadows make k shadows.

    A shadow counts once it is read back or, with `include_pending`, once it is queued.
    """
    if send.state in (SendState.DRAFT, SendState.RETRACTED):
        return False
    condition = (
        "state IN ('posted', 'queued', 'moving')" if include_pending else "state = 'posted' AND messages IS NULL"
    )
    numbers = set(await db.fetch_column(f"SELECT number FROM shadows WHERE send_id = :id AND {condition}", id=send.id))
    observed = await share_groups.find_group(db, send.key_id, send.set_id, None)
    shares = [*extra_shares, *(observed.group.shares if observed else ())]
    return all(
        len(numbers | {share.index for share in shares if share.part == part}) >= send.k
        for part in range(send.set_id.parts)
    )


async def is_collectable(db: Db, send: Send) -> bool:
    return not send.is_opened_by_all and await has_enough_shadows(db, send)


async def can_deliver(db: Db, circle_id: int) -> bool:
    """Return whether any send to the circle can be collected, now or once it is posted."""
    for send in await sends.list_for_circle(db, circle_id):
        if await has_enough_shadows(db, send, include_pending=True):
            return True
    return False


async def get_fetchable_numbers(db: Db, send_id: int) -> set[int]:
    return set(await db.fetch_column("SELECT number FROM shadows WHERE send_id = :id AND fetchable", id=send_id))


async def list_unopened_recipients(db: Db, send: Send) -> list[int]:
    """List the recipients who have not opened `send`.

    Suspended members are included, since they may be unblocked. They get no notifications until then.
    """
    excluded = {send.sender_id, *await sends.get_openings(db, send.id)}
    sql = "SELECT person_id FROM grants JOIN members USING (person_id) WHERE key_id = :key AND circle_id = :circle"
    recipients = await db.fetch_column(sql, key=send.key_id, circle=send.circle_id)
    return [person_id for person_id in recipients if person_id not in excluded]
