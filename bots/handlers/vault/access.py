"""Access checks that run on every button press, because an action can be forged or years old."""

from shadowpost.bots.handlers.context import HandlerContext
from shadowpost.bots.runtime.errors import ExpiredActionError
from shadowpost.bots.store import Db, requests, vaults
from shadowpost.bots.store.requests import VaultRequest
from shadowpost.bots.store.vaults import CardSet, Seat, Vault

VAULT_STATUS_HINT = "/vault shows the current status."


async def require_participant(ctx: HandlerContext, db: Db, vault_id: int) -> Vault:
    vault = await vaults.get_vault(db, vault_id)
    if not vault or ctx.current_user.id not in vault.participant_ids:
        raise ExpiredActionError("You are not a member of that vault, or it is closed.", VAULT_STATUS_HINT)
    return vault


async def require_member(ctx: HandlerContext, db: Db, vault_id: int) -> Vault:
    vault = await require_participant(ctx, db, vault_id)
    if ctx.current_user.id not in vault.member_ids:
        raise ExpiredActionError("You can do that once the vault's new cards are all confirmed.")
    return vault


async def require_owner(ctx: HandlerContext, db: Db, vault_id: int) -> Vault:
    vault = await require_participant(ctx, db, vault_id)
    if vault.owner_id != ctx.current_user.id:
        raise ExpiredActionError("Only the vault's owner can do that.")
    return vault


async def require_own_seat(ctx: HandlerContext, db: Db, seat_id: int) -> tuple[Vault, CardSet, Seat]:
    if vault := await vaults.find_by_seat(db, seat_id):
        for card_set in vault.card_sets:
            if (seat := card_set.find_holder_seat(ctx.current_user.id)) and seat.id == seat_id:
                return vault, card_set, seat
    raise ExpiredActionError("That seat is not yours, or its card has been replaced.", VAULT_STATUS_HINT)


async def require_open_request(ctx: HandlerContext, db: Db, request_id: int) -> tuple[Vault, VaultRequest]:
    request = await requests.get_request(db, request_id)
    vault = await vaults.get_vault(db, request.vault_id) if request else None
    if (
        not request
        or not vault
        or request.is_expired(db.now())
        or ctx.current_user.id not in (*vault.member_ids, request.successor_id)
    ):
        raise ExpiredActionError("That request has ended.", VAULT_STATUS_HINT)
    return vault, request
