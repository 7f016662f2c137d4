"""Notifications about people, their accounts and their circles."""

from shadowpost.bots.platforms.base import Message, Platform, User
from shadowpost.bots.store.circles import Circle, CircleKind
from shadowpost.bots.store.people import Person
from shadowpost.bots.views.actions import Action
from shadowpost.bots.views.messages import build_button
from shadowpost.bots.views.send_actions import SendAction

PROMOTED = Message(
    "The operator has made you a full member. /help says what you can do now.",
    [build_button("Send a secret", SendAction.SHOW_RECIPIENTS)],
)
DEMOTED = Message("The operator has made you a guest: you can receive, but not send.")
ACCOUNTS_LINKED = Message(
    "Your accounts are linked. Your circles, vaults and collected shadows are now the same on both."
)
RESTORED = Message(
    "I was restored from a backup, so I no longer know what happened after it was made. Your circles have new keys, "
    "and invitations that were not yet used no longer work. Check /circle and /vault, and check /link if you had "
    "unlinked an account. If an unopened secret is missing from /inbox, forward its posts to me."
)


def render_member_joined(circle: Circle, person: Person, platform: Platform, recipient: Person) -> Message:
    event = "accepted your invitation" if circle.kind is CircleKind.PAIR else f"joined {circle.name}"
    buttons = [build_button("See the circle", Action.SHOW_CIRCLE, circle.id)]
    if person.is_guest and recipient.is_operator:
        buttons.append(build_button("Make a full member", Action.PROMOTE_GUEST, person.id))
    return Message(f"{person.name} ({platform.title()}) {event}. The circle has a new key.", buttons)


def render_member_departed(circle: Circle, announcement: str, *, is_new_owner: bool) -> Message:
    """`announcement` is the start of a sentence that the circle's name completes."""
    return Message(
        f"{announcement} {circle.display_name}. It has a new key." + " You are its owner now." * is_new_owner
    )


def render_member_unblocked(circle: Circle, person_id: int, name: str) -> Message:
    role = ", as its owner" if circle.is_owned_by(person_id) else ""
    text = f"The operator no longer blocks {name}, who is back in {circle.display_name}{role}. It has a new key."
    return Message(text, [build_button("See the circle", Action.SHOW_CIRCLE, circle.id)])


def render_account_removed(circle: Circle, person: Person) -> Message:
    return Message(f"One of {person.name}'s accounts was removed, so {circle.display_name} has a new key.")


def render_review_request(circle: Circle, recipient_id: int) -> Message:
    text = f"Nothing can be sent to {circle.get_title(recipient_id)} until you confirm its members."
    return Message(text, [build_button("Confirm the members", Action.REVIEW_MEMBERS, circle.id)])


def render_link_request(claimant: User) -> Message:
    text = (
        f"{claimant.name} on {claimant.platform.title()} (id {claimant.id}) has used your link code, and would be able "
        "to open all your secrets. Approve only if that is your own account, and you used the code just now."
    )
    approve_button = build_button("Yes, link my account", Action.APPROVE_LINK, claimant.id)
    return Message(text, [approve_button, build_button("No", Action.REJECT_LINK)])
