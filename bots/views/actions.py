"""Button actions for navigation, circles and accounts. Old chat messages store the values, so they never change."""

from enum import StrEnum

from shadowpost.bots.views.messages import build_button


class Action(StrEnum):
    SHOW_WELCOME = "start"
    SHOW_HELP = "help"
    CANCEL = "cancel"
    SEND_TEST_SECRET = "test"
    ERASE_USER_DATA = "forget"

    LIST_CIRCLES = "circles"
    CREATE_CIRCLE = "newcircle"
    SHOW_CIRCLE = "circle"
    INVITE_MEMBER = "invite"
    REVOKE_INVITATIONS = "uninvite"
    LIST_REMOVABLE_MEMBERS = "members"
    REMOVE_MEMBER = "remove"
    LEAVE_CIRCLE = "leave"
    EXPORT_KEY_FILE = "export"
    REVIEW_MEMBERS = "review"
    CONFIRM_MEMBERS = "reviewed"

    REQUEST_PROMOTION = "askpromotion"
    PROMOTE_GUEST = "promote"

    REQUEST_LINK = "link"
    APPROVE_LINK = "approvelink"
    REJECT_LINK = "refuselink"
    UNLINK_ACCOUNT = "unlink"


CANCEL_BUTTON = build_button("Cancel", Action.CANCEL)
HELP_BUTTON = build_button("Help", Action.SHOW_HELP)
