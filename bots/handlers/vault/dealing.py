"""Deals cards from a secret that the owner enters, from imported shadows, or from the old cards."""

from collections.abc import Sequence

from shadowpost.bots.handlers import post, recover, reveal, send
from shadowpost.bots.handlers.context import HandlerContext
from shadowpost.bots.handlers.registry import HandlerRegistry
from shadowpost.bots.handlers.vault import access, opening, requesting
from shadowpost.bots.platforms.base import Form, MessageEvent
from shadowpost.bots.runtime.errors import ExpiredActionError
from shadowpost.bots.services.vaults import card_sets, card_texts, drafts, request_lifecycle
from shadowpost.bots.services.vaults.drafts import DealingDraft, SecretSource
from shadowpost.bots.store import Db, cards, invitations
from shadowpost.bots.store.cards import Card
from shadowpost.bots.store.requests import RequestType
from shadowpost.bots.store.share_groups import NO_KEY_ID
from shadowpost.bots.store.vaults import CardSet, Vault
from shadowpost.bots.views.messages import build_button, encode_action
from shadowpost.bots.views.vault_actions import VaultAction, build_vault_button
from shadowpost.bots.views.vault_text import OLD_CARDS_WARNING, format_names
from shadowpost.common.errors import InputError
from shadowpost.common.formatting import format_count, format_duration
from shadowpost.core.schemes import MAX_SHORT_SECRET_BYTES, Scheme, validate_split

registry = HandlerRegistry(allow_guests=True)

WRITING_MESSAGE = "Writing the cards…"
DURABLE_SPLIT_HINT = "Make them with: shadowpost split --durable"


async def _require_plan_revision(
    ctx: HandlerContext, db: Db, vault_id: int, card_set_id: int, revision: int
) -> tuple[Vault, CardSet]:
    vault = await access.require_owner(ctx, db, vault_id)
    card_set = card_sets.require_planned_set(vault, card_set_id, revision)
    validate_split(b"?", card_set.k, len(card_set.seats))
    return vault, card_set


@registry.on_button(VaultAction.ENTER_SECRET, opens_form=True)
async def open_secret_form(ctx: HandlerContext, vault_id: int, card_set_id: int, revision: int) -> None:
    await _require_plan_revision(ctx, ctx.db, vault_id, card_set_id, revision)
    prompt = f"The vault's secret message: text, or a file of up to {MAX_SHORT_SECRET_BYTES} bytes."
    action = encode_action(VaultAction.ENTER_SECRET, vault_id, card_set_id, revision)
    await ctx.open_form(Form(action, "The secret", prompt, is_multiline=True, accepts_file=True))


@registry.on_form(VaultAction.ENTER_SECRET, is_sensitive=True)
async def handle_secret_form(
    ctx: HandlerContext, messages: Sequence[MessageEvent], vault_id: int, card_set_id: int, revision: int
) -> None:
    _, card_set = await _require_plan_revision(ctx, ctx.db, vault_id, card_set_id, revision)
    secret = await send.extract_secret(ctx, messages, Scheme.DURABLE)
    send.check_rate_limit(ctx)
    async with ctx.track_progress(WRITING_MESSAGE) as progress:
        new_cards = await ctx.service.cards.generate_cards(secret, card_set, progress)
    summary = (
        f"I took what you just gave me, {format_count(len(secret), 'byte')}, as the secret. Check that it is right."
    )
    await _request_confirmation(ctx, vault_id, card_set, DealingDraft(SecretSource.ENTERED, new_cards), summary)


@registry.on_button(VaultAction.IMPORT_SHADOWS, opens_form=True)
async def open_shadows_form(ctx: HandlerContext, vault_id: int, card_set_id: int, revision: int) -> None:
    _, card_set = await _require_plan_revision(ctx, ctx.db, vault_id, card_set_id, revision)
    prompt = f"All {len(card_set.seats)} durable shadows of one secret, as text or a file."
    action = encode_action(VaultAction.IMPORT_SHADOWS, vault_id, card_set_id, revision)
    await ctx.open_form(Form(action, "Hand in shadows", prompt, is_multiline=True, accepts_file=True))


@registry.on_form(VaultAction.IMPORT_SHADOWS, is_sensitive=True)
async def handle_shadows_form(
    ctx: HandlerContext, messages: Sequence[MessageEvent], vault_id: int, card_set_id: int, revision: int
) -> None:
    _, card_set = await _require_plan_revision(ctx, ctx.db, vault_id, card_set_id, revision)
    text = await recover.extract_message_text(ctx, messages)
    async with ctx.track_progress("Reading the shadows…"):
        new_cards = await _import_cards(ctx, text)
    k, n = new_cards[0].shares[0].set_id.k, len(new_cards)
    if (k, n) != (card_set.k, len(card_set.seats)):
        raise InputError(
            f"I can read {n} shadows, of which any {k} open the secret, and the vault is to be "
            f"{card_set.k} of {len(card_set.seats)}.",
            "Give me one for each holder, or split it again with those numbers.",
        )
    await card_sets.check_set_id_unused(ctx.db, new_cards[0].shares[0].set_id)
    draft = DealingDraft(SecretSource.IMPORTED, new_cards)
    await _request_confirmation(ctx, vault_id, card_set, draft, f"Those {len(new_cards)} shadows all give one secret.")


async def _import_cards(ctx: HandlerContext, text: str) -> list[Card]:
    """Return one card per shadow in `text`. All are verified, because the owner may then destroy the original."""
    decoded = (await ctx.service.scanner.scan_text(text, await recover.get_candidate_keys(ctx, ctx.db))).messages
    if not decoded or any(item.key_index != NO_KEY_ID or item.scheme is not Scheme.DURABLE for item in decoded):
        raise InputError(
            "A vault takes durable shadows with no key, so that its holders need nothing else.", DURABLE_SPLIT_HINT
        )
    shares = post.require_complete_group(decoded).shares
    if await card_texts.find_invalid_shares(shares) != set():
        raise InputError("Those shadows are not all of one secret, so I dealt none.", "Split it again.")
    return [Card(card_shares) for card_shares in card_texts.group_by_index(shares).values()]


async def _request_confirmation(
    ctx: HandlerContext, vault_id: int, card_set: CardSet, draft: DealingDraft, summary: str
) -> None:
    async with ctx.transaction() as db:
        vault, card_set = await _require_plan_revision(ctx, db, vault_id, card_set.id, card_set.revision)
        token = await drafts.save_draft(db, card_set, draft)
    lines = [
        f"Deal the cards of {vault.name}? {summary}",
        f"Any {card_set.k} of these holders will open it: {await format_names(ctx.db, vault, card_set.holder_ids)}.",
        "There is no spare card, so one loss loses the secret." * (card_set.k == len(card_set.seats)),
        "This REPLACES the vault's present secret, which I cannot compare it with." * bool(vault.active_card_set),
        f"I erase these cards unless you confirm within {format_duration(drafts.TIMEOUT_SECONDS)}.",
    ]
    await ctx.replace_message(
        "\n".join(filter(None, lines)),
        build_button("Yes, deal the cards", VaultAction.DEAL_DRAFT, vault.id, token),
        # An imported secret has never appeared in the chat, so it is not shown there.
        *[build_button("Show me the secret", VaultAction.SHOW_DRAFT_SECRET, vault.id, token)]
        * (draft.source is SecretSource.ENTERED),
        build_button("Cancel", VaultAction.DISCARD_DRAFT, vault.id, token),
    )


async def _require_draft(ctx: HandlerContext, db: Db, vault_id: int, token: str) -> tuple[Vault, CardSet, DealingDraft]:
    vault = await access.require_owner(ctx, db, vault_id)
    if not (card_set := vault.pending_card_set) or not (draft := await drafts.get_draft(db, card_set, token)):
        raise ExpiredActionError(
            "That button timed out or was used, or the plan changed, so it dealt nothing.", access.VAULT_STATUS_HINT
        )
    return vault, card_set, draft


@registry.on_button(VaultAction.SHOW_DRAFT_SECRET)
async def show_draft_secret(ctx: HandlerContext, vault_id: int, token: str) -> None:
    _, _, draft = await _require_draft(ctx, ctx.db, vault_id, token)
    if draft.source is not SecretSource.ENTERED:
        raise ExpiredActionError("I never show a secret that was handed in as shadows.")
    recovered = await ctx.service.engine.recover_secret([share for card in draft.cards for share in card.shares])
    message = reveal.render_secret("This is what the cards would hold.", recovered.secret)
    await reveal.send_expiring_message(ctx, message, in_place=False)


@registry.on_button(VaultAction.DISCARD_DRAFT)
async def discard_draft(ctx: HandlerContext, vault_id: int, token: str) -> None:
    async with ctx.transaction() as db:
        vault, card_set, _ = await _require_draft(ctx, db, vault_id, token)
        await cards.delete_draft(db, card_set.id)
    await ctx.replace_message("Cancelled. Nothing was dealt.", build_vault_button(vault))


@registry.on_button(VaultAction.DEAL_DRAFT)
async def deal_draft(ctx: HandlerContext, vault_id: int, token: str) -> None:
    async with ctx.transaction() as db:
        vault, card_set, draft = await _require_draft(ctx, db, vault_id, token)
        await card_sets.deal_cards(db, vault, card_set, draft.cards, ctx.service.retention.share_seconds, draft.source)
    note = "I have not kept the secret."
    if draft.source is SecretSource.IMPORTED:
        note = "Each holder gets theirs in new words. Destroy your own copies once the vault is ready."
    await _show_deal_result(ctx, vault, draft.cards, note)


@registry.on_button(VaultAction.REQUEST_RESHARE)
async def request_reshare(ctx: HandlerContext, vault_id: int, card_set_id: int, revision: int) -> None:
    send.check_rate_limit(ctx)
    async with ctx.transaction() as db:
        vault, _ = await _require_plan_revision(ctx, db, vault_id, card_set_id, revision)
        await invitations.revoke_for_seats(db, vault.id)
        await request_lifecycle.create_request(db, vault, RequestType.RESHARE, ctx.current_user.id)
    await ctx.replace_message(requesting.REQUEST_CREATED_MESSAGE, build_vault_button(vault))


@registry.on_button(VaultAction.DEAL_RESHARE)
async def reshare_secret(ctx: HandlerContext, request_id: int) -> None:
    vault, shadows = await opening.get_granted_shares(ctx, request_id, RequestType.RESHARE)
    send.check_rate_limit(ctx)
    async with ctx.track_progress(WRITING_MESSAGE) as progress:
        recovered = await ctx.service.engine.recover_secret([share for shares in shadows for share in shares])
        new_cards = await ctx.service.cards.generate_cards(
            recovered.secret, card_sets.require_planned_set(vault), progress
        )
    async with ctx.transaction() as db:
        # Check again: a change to the plan during generation ends the request.
        vault, request = await opening.require_granted_request(ctx, db, request_id, RequestType.RESHARE)
        await request_lifecycle.end_request(db, vault, request)
        card_set, timeout_seconds = card_sets.require_planned_set(vault), ctx.service.retention.share_seconds
        await card_sets.deal_cards(db, vault, card_set, new_cards, timeout_seconds, SecretSource.OLD_CARDS)
    await _show_deal_result(ctx, vault, new_cards, "They hold the same secret, which nobody was shown.")


async def _show_deal_result(ctx: HandlerContext, vault: Vault, new_cards: Sequence[Card], note: str) -> None:
    old_cards_note = f" {OLD_CARDS_WARNING.format(k=vault.active_card_set.k)}" if vault.active_card_set else ""
    await ctx.replace_message(
        f"Dealt {len(new_cards)} cards. {note} I hold each, encrypted, until its holder confirms it. They count only "
        f"when all have, within {format_duration(ctx.service.retention.share_seconds)}, so keep the secret until I say "
        f"so.{old_cards_note}",
        build_vault_button(vault),
    )
