"""Warns people before anything expires that an unopened secret or an unconfirmed card depends on."""

import logging
from collections.abc import Awaitable, Callable

from shadowpost.bots.context import ServiceContext
from shadowpost.bots.platforms.base import Message
from shadowpost.bots.services.vaults import card_sets
from shadowpost.bots.store import (
    Db,
    StoreError,
    availability,
    circles,
    expiry,
    notifications,
    outgoing,
    sends,
    share_groups,
)
from shadowpost.bots.store.expiry import ExpiryType
from shadowpost.bots.store.sends import Send
from shadowpost.bots.views import sends as send_views
from shadowpost.bots.views.actions import Action
from shadowpost.bots.views.messages import build_button
from shadowpost.bots.views.send_actions import SendAction
from shadowpost.common.formatting import format_timestamp
from shadowpost.config.models import Role

log = logging.getLogger(__name__)


async def warn_of_expiry(context: ServiceContext, _: int) -> None:
    async with context.store.transaction() as db:
        for kind in ExpiryType:
            for row_id in await expiry.list_due_warnings(db, kind):
                try:
                    await _WARNING_HANDLERS[kind](db, row_id)
                except StoreError as error:  # a corrupt row must not block the expiry of the others
                    log.error("No warning was sent for row %d of %s: %s", row_id, kind.table, error.message)
                await expiry.clear_warning(db, kind, row_id)


async def _warn_of_shares(db: Db, group_id: int) -> None:
    stored = await share_groups.get_group(db, group_id)
    send = await sends.find_by_set_id(db, stored.key_id, stored.group.set_id)
    if stored.person_id:
        # Warn even if the send is collectable: if its posts were deleted, these are the only copies.
        is_opened = send and stored.person_id in await sends.get_openings(db, send.id)
        if not is_opened and await share_groups.list_for_person(db, stored.person_id, group_id):
            name = await send_views.get_secret_name(db, stored.key_id, stored.group.set_id, stored.person_id)
            deadline = format_timestamp(await expiry.postpone_for_warning(db, ExpiryType.SHARE_GROUP, group_id))
            text = f"On {deadline} I erase the shadows that you brought of {name}. You have not opened it with them."
            await notifications.queue_notification(
                db, stored.person_id, Message(text, [build_button("Inbox", SendAction.SHOW_INBOX)]), Role.RECOVER
            )
    elif (
        send
        and await _is_awaiting_recipient(db, send)
        and len(await availability.get_fetchable_numbers(db, send.id)) < send.k
    ):
        consequence = "I erase the shadows that I hold of it"
        if await outgoing.list_posts(db, send.id):
            consequence += ", and the platform may not let me fetch its posts again"
        await _notify_of_expiry(
            db, send, await expiry.postpone_for_warning(db, ExpiryType.SHARE_GROUP, group_id), consequence
        )


async def _warn_of_unposted_shadows(db: Db, send_id: int) -> None:
    has_text = await outgoing.has_stored_text(db, send_id)
    if not has_text or not (send := await sends.get_send(db, send_id)) or send.is_opened_by_all:
        return
    if not await availability.has_enough_shadows(db, send):
        text = (
            f"Too few shadows of your {await send_views.describe_secret(db, send)} are posted. On "
            f"{format_timestamp(await sends.postpone_deadline(db, send_id))} I erase the shadows that are not posted, "
            "and you would have to send it again."
        )
        await notifications.queue_notification(
            db, send.sender_id, Message(text, [send_views.build_details_button(send)])
        )


async def _warn_of_record(db: Db, send_id: int) -> None:
    if (send := await sends.get_send(db, send_id)) and await _is_awaiting_recipient(db, send):
        deadline = await expiry.postpone_for_warning(db, ExpiryType.SEND, send_id)
        await _notify_of_expiry(db, send, deadline, "I erase my record of it and of where its posts are")


async def _is_awaiting_recipient(db: Db, send: Send) -> bool:
    """Return whether `send` is collectable, and unopened by some recipient or by everybody but its sender."""
    return await availability.is_collectable(db, send) and bool(
        await availability.list_unopened_recipients(db, send)
        or not set(await sends.get_openings(db, send.id)) - {send.sender_id}
    )


async def _notify_of_expiry(db: Db, send: Send, deadline: float, consequence: str) -> None:
    format_name = await send_views.build_secret_namer(db, send.key_id, send.set_id)
    expiry_note = f"On {format_timestamp(deadline)} {consequence}. Forwarding enough of its posts to me still opens it."
    for person_id in await availability.list_unopened_recipients(db, send):
        text = f"You have not opened {format_name(person_id)}. {expiry_note}"
        await notifications.queue_notification(
            db, person_id, Message(text, [send_views.build_collect_button(send)]), Role.RECOVER
        )
    text = f"Your {await send_views.describe_secret(db, send)} is still waiting to be opened. {expiry_note}"
    buttons = [
        build_button("Keep it longer", SendAction.EXTEND_RETENTION, send.id),
        send_views.build_details_button(send),
    ]
    await notifications.queue_notification(db, send.sender_id, Message(text, buttons))


async def _warn_of_invitation(db: Db, invitation_id: int) -> None:
    """Notify the inviter. An invitation grants access, so a late warning does not extend it."""
    inviter_id, circle_id, expires_at = await expiry.get_expiring_invitation(db, invitation_id)
    if (circle := await circles.get_circle(db, circle_id)) and circle.has_open_seat:
        verb = "expires" if expires_at > db.now() else "expired"
        text = (
            f"Nobody has used your invitation to {circle.name}, so its secret is unopened. The invitation {verb} on "
            f"{format_timestamp(expires_at)}."
        )
        await notifications.queue_notification(
            db, inviter_id, Message(text, [build_button("New invitation", Action.INVITE_MEMBER, circle.id)])
        )


_WARNING_HANDLERS: dict[ExpiryType, Callable[[Db, int], Awaitable[None]]] = {
    ExpiryType.SHARE_GROUP: _warn_of_shares,
    ExpiryType.UNPOSTED_SHADOWS: _warn_of_unposted_shadows,
    ExpiryType.SEND: _warn_of_record,
    ExpiryType.INVITATION: _warn_of_invitation,
    ExpiryType.CARD_SET: card_sets.warn_of_confirmation_deadline,
}
