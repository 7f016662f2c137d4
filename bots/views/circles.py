"""A circle's overview, and the review of its members after a restore."""

from collections.abc import Iterable, Mapping

from shadowpost.bots.platforms.base import Message, Platform
from shadowpost.bots.store.circles import Circle, CircleKind
from shadowpost.bots.store.people import Person
from shadowpost.bots.views.actions import Action
from shadowpost.bots.views.messages import build_button
from shadowpost.bots.views.send_actions import SendAction
from shadowpost.common.formatting import format_count, format_list

MAX_LISTED_MEMBERS = 100


def render_circle(
    circle: Circle, viewer: Person, invitation_count: int, *, bot_can_send: bool, can_confirm: bool
) -> Message:
    names = [
        member.name + " (owner)" * circle.is_owned_by(member.id) + " (guest)" * member.is_guest
        for member in circle.members
    ]
    names += [f"{member.name} (blocked)" for member in circle.suspended_members]
    lines = [f"Circle: {circle.get_title(viewer.id)}", f"Members: {format_list(names, MAX_LISTED_MEMBERS)}"]
    buttons = (
        [build_button("Send a secret", SendAction.SHOW_RECIPIENTS)] if bot_can_send and not viewer.is_guest else []
    )
    if circle.is_unconfirmed:
        lines.append("I was restored from a backup, so nothing can be sent to it until its members are confirmed.")
        buttons = [build_button("Confirm the members", Action.REVIEW_MEMBERS, circle.id)] * can_confirm
    if circle.kind is CircleKind.CONFIGURED:
        lines.append("Its members are named in the operator's configuration.")
    if circle.is_owned_by(viewer.id):
        if not viewer.is_guest and (circle.kind is CircleKind.GROUP or circle.has_open_seat):
            buttons.append(build_button("Invite", Action.INVITE_MEMBER, circle.id))
        if invitation_count:
            lines.append(f"{format_count(invitation_count, 'invitation')} not yet used.")
            buttons.append(build_button("Withdraw invitations", Action.REVOKE_INVITATIONS, circle.id))
        if circle.list_removable(viewer.id):
            buttons.append(build_button("Remove somebody", Action.LIST_REMOVABLE_MEMBERS, circle.id))
    buttons.append(build_button("Export the key file", Action.EXPORT_KEY_FILE, circle.id))
    if circle.kind is not CircleKind.CONFIGURED:
        buttons.append(build_button("Leave", Action.LEAVE_CIRCLE, circle.id))
    return Message("\n".join(lines), [*buttons, build_button("Back", Action.LIST_CIRCLES)])


def render_member_review(circle: Circle, viewer_id: int, platforms_by_id: Mapping[int, Iterable[Platform]]) -> Message:
    lines = [f"These were the members of {circle.get_title(viewer_id)} when the backup was made:"]
    for member in (*circle.members, *circle.suspended_members):
        platforms = format_list([platform.title() for platform in platforms_by_id[member.id]])
        lines.append(f"{member.name} on {platforms}" + " (blocked)" * (member in circle.suspended_members))
    buttons = [build_button("These members are right", Action.CONFIRM_MEMBERS, circle.id, circle.key_id)]
    if circle.kind is CircleKind.CONFIGURED:
        lines.append("First take anybody who should not be here out of the configuration, and restart me.")
    else:
        lines.append("First remove anybody who has left or was removed since, or they can open what is sent next.")
        buttons += [build_button("Remove somebody", Action.LIST_REMOVABLE_MEMBERS, circle.id)] * bool(
            circle.list_removable(viewer_id)
        )
    return Message("\n".join(lines), buttons)
