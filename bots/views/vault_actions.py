"""The vault's button actions, and the buttons that several messages share."""

from enum import StrEnum

from shadowpost.bots.platforms.base import Button
from shadowpost.bots.store.requests import VaultRequest
from shadowpost.bots.store.vaults import Seat, Vault
from shadowpost.bots.views.messages import build_button


class VaultAction(StrEnum):
    """The values must not change: they are stored in the buttons of old chat messages."""

    LIST_VAULTS = "vaults"
    SHOW_VAULT = "vault"
    CREATE_VAULT = "vnew"
    SHOW_HISTORY = "vhistory"
    SHOW_SETTINGS = "vsettings"
    SET_WAIT = "vwait"
    SET_DRILL_INTERVAL = "vevery"
    CLOSE_VAULT = "vclose"
    SHOW_PLAN = "vplan"
    START_RESHARE = "vreshare"
    INVITE_HOLDER = "vinvite"
    REVOKE_INVITATIONS = "vuninvite"
    ACCEPT_INVITATION = "vaccept"
    DECLINE_INVITATION = "vdecline"
    ADD_OWNER_SEAT = "vself"
    LIST_HOLDERS = "vremove"
    REMOVE_HOLDER = "vunseat"
    LIST_THRESHOLDS = "vneed"
    SET_THRESHOLD = "vk"
    VOID_CARD_SET = "vvoid"
    ENTER_SECRET = "vsecret"
    IMPORT_SHADOWS = "vshadows"
    SHOW_DRAFT_SECRET = "vcheck"
    DISCARD_DRAFT = "vdiscard"
    DEAL_DRAFT = "vdeal"
    LIST_TOPICS = "vtopics"
    SET_TOPIC = "vtopic"
    GET_CARD = "vcard"
    SUBMIT_CARD = "vshow"
    REPORT_LOST = "vlost"
    START_DRILL = "vdrill"
    LEAVE_SEAT = "vleave"
    REQUEST_OPENING = "vask"
    REQUEST_RESHARE = "vsame"
    REQUEST_OWNERSHIP = "vinherit"
    SHOW_SUCCESSION = "vsuccession"
    INVITE_SUCCESSOR = "vheir"
    LIST_REQUESTS = "vrequests"
    SHOW_REQUEST = "vrequest"
    APPROVE = "vapprove"
    REVOKE_APPROVAL = "vunapprove"
    VETO = "vveto"
    WAIVE_WAIT = "vwaive"
    WITHDRAW = "vwithdraw"
    REVEAL_SECRET = "vreveal"
    EXPORT_SHADOWS = "vtake"
    DEAL_RESHARE = "vredeal"


_REQUEST_ACTION_LABELS = {
    VaultAction.REVEAL_SECRET: "Reveal",
    VaultAction.EXPORT_SHADOWS: "Take the shadows",
    VaultAction.DEAL_RESHARE: "Deal the new cards",
    VaultAction.APPROVE: "Approve",
    VaultAction.VETO: "Veto",
    VaultAction.WAIVE_WAIT: "Waive the wait",
    VaultAction.REVOKE_APPROVAL: "Take back my approval",
    VaultAction.WITHDRAW: "Withdraw the request",
    VaultAction.SHOW_REQUEST: "Details",
}


def build_request_buttons(request: VaultRequest, *actions: VaultAction) -> list[Button]:
    return [build_button(_REQUEST_ACTION_LABELS[action], action, request.id) for action in actions]


def build_vault_button(vault: Vault) -> Button:
    return build_button("See the vault", VaultAction.SHOW_VAULT, vault.id)


def build_card_button(seat: Seat) -> Button:
    return build_button("Get my card", VaultAction.GET_CARD, seat.id)


def build_drill_buttons(seat: Seat) -> list[Button]:
    return [
        build_button("Show my card", VaultAction.SUBMIT_CARD, seat.id),
        build_button("I have lost it", VaultAction.REPORT_LOST, seat.id),
    ]
