"""A holder's actions: choosing a topic, downloading and submitting the card, drills, and leaving."""

from collections.abc import Sequence

from shadowpost.bots.handlers import recover, reveal, send
from shadowpost.bots.handlers.context import HandlerContext
from shadowpost.bots.handlers.registry import HandlerRegistry
from shadowpost.bots.handlers.vault import access
from shadowpost.bots.platforms.base import File, Form, Message, MessageEvent
from shadowpost.bots.runtime.errors import ExpiredActionError
from shadowpost.bots.services.vaults import drills, membership, submissions
from shadowpost.bots.store import Db, cards
from shadowpost.bots.store.audit_log import AuditEvent
from shadowpost.bots.store.cards import Card
from shadowpost.bots.store.vaults import CardSet, CardSetState, Seat, Vault
from shadowpost.bots.views.actions import CANCEL_BUTTON
from shadowpost.bots.views.messages import build_button, encode_action
from shadowpost.bots.views.vault_actions import VaultAction, build_vault_button
from shadowpost.bots.views.vault_text import format_offline_notice
from shadowpost.client.cards import CARD_SUFFIX, render_card
from shadowpost.common.formatting import format_duration, slugify
from shadowpost.core.shares import Share

registry = HandlerRegistry(allow_guests=True)

NO_COPY_MESSAGE = "You have confirmed that card, so I keep no copy of it."
RESTORED_MESSAGE = (
    "I was restored from a backup, which holds no card. If you saved yours, return your copy under /vault. "
    "If not, ask the owner to void the new cards and deal again."
)


@registry.on_button(VaultAction.LIST_TOPICS)
async def show_topics(ctx: HandlerContext, seat_id: int, page: int = 0) -> None:
    vault, _, seat = await access.require_own_seat(ctx, ctx.db, seat_id)
    await ctx.show_menu(
        f"You have a seat in {vault.name}. Your card will read like small talk about {seat.topic}, unless you choose "
        "another topic.",
        [build_button(bag.name, VaultAction.SET_TOPIC, seat.id, bag.name) for bag in ctx.service.topics.library.topics],
        build_button("More topics", VaultAction.LIST_TOPICS, seat.id),
        page,
        build_vault_button(vault),
    )


@registry.on_button(VaultAction.SET_TOPIC)
async def set_topic(ctx: HandlerContext, seat_id: int, topic: str) -> None:
    topic = ctx.service.topics.library.get_bag(topic).name
    async with ctx.transaction() as db:
        vault, card_set, seat = await access.require_own_seat(ctx, db, seat_id)
        if seat.verified_at:
            raise ExpiredActionError(NO_COPY_MESSAGE)
        await cards.set_topic(db, seat.id, topic)
    if card_set.state is CardSetState.DEALT:
        await send_card(ctx, seat_id)
    else:
        await ctx.replace_message(
            f"Your card will be about {topic}. I will write to you when it is dealt.", build_vault_button(vault)
        )


async def _require_pending_card(ctx: HandlerContext, db: Db, seat_id: int) -> tuple[Vault, CardSet, Seat, Card]:
    vault, card_set, seat = await access.require_own_seat(ctx, db, seat_id)
    if card_set.state is CardSetState.PLANNED:  # its seats may hold a draft that the owner has not confirmed
        raise ExpiredActionError("The cards have not been dealt yet.")
    if not (stored_card := await cards.get_card(db, seat.id)):
        raise ExpiredActionError(NO_COPY_MESSAGE if seat.verified_at else RESTORED_MESSAGE)
    return vault, card_set, seat, stored_card


@registry.on_button(VaultAction.GET_CARD)
async def send_card(ctx: HandlerContext, seat_id: int) -> None:
    """Send the card in an expiring message, so that the platform does not keep all cards and the holder saves it."""
    vault, card_set, seat, stored_card = await _require_pending_card(ctx, ctx.db, seat_id)
    if stored_card.topic != seat.topic:
        send.check_rate_limit(ctx, "requests")
        async with ctx.track_progress("Writing your card…"):
            stored_card = await ctx.service.cards.rewrite_card(stored_card.shares, seat.topic)
        async with ctx.transaction() as db:
            await _require_pending_card(ctx, db, seat_id)
            await cards.save_card(db, seat.id, stored_card)
    numbers = {"index": seat.number, "k": card_set.k, "n": max(other_seat.number for other_seat in card_set.seats)}
    html = render_card(
        stored_card.messages,
        **numbers,
        has_key=False,
        title=vault.name,
        holder=ctx.current_user.name,
        dealing=card_set.dealing,
    )
    file = File(slugify(f"{vault.name} card {seat.number} {card_set.dealing.file_suffix}") + CARD_SUFFIX, html.encode())
    await reveal.send_expiring_message(
        ctx, Message(f"Your card for {vault.name}, {card_set.dealing.label}.", file=file)
    )
    await ctx.send_message(
        "Save that file outside this chat, where it will last for years, and print it too. Then return the saved copy, "
        f"so that we both know it is good. Show it to nobody else. {format_offline_notice(card_set.k)}",
        build_button("Return my copy", VaultAction.SUBMIT_CARD, seat.id),
        build_button("Get my card again", VaultAction.GET_CARD, seat.id),
        build_button("Another topic", VaultAction.LIST_TOPICS, seat.id),
    )


async def scan_submitted_card(ctx: HandlerContext, messages: Sequence[MessageEvent]) -> list[Share]:
    text = await recover.extract_message_text(ctx, messages)
    async with ctx.track_progress("Checking the card…"):
        return [decoded.share for decoded in (await ctx.service.cards.scan_cards(text)).messages]


@registry.on_button(VaultAction.SUBMIT_CARD, opens_form=True)
async def open_card_form(ctx: HandlerContext, seat_id: int) -> None:
    await access.require_own_seat(ctx, ctx.db, seat_id)
    prompt = "Your card, as text or a file, only to be checked. A long card needs the file."
    await ctx.open_form(
        Form(
            encode_action(VaultAction.SUBMIT_CARD, seat_id),
            "This only checks it",
            prompt,
            is_multiline=True,
            accepts_file=True,
        )
    )


@registry.on_form(VaultAction.SUBMIT_CARD, is_sensitive=True)
async def handle_card_form(ctx: HandlerContext, messages: Sequence[MessageEvent], seat_id: int) -> None:
    shares = await scan_submitted_card(ctx, messages)
    async with ctx.transaction() as db:
        vault, card_set, seat = await access.require_own_seat(ctx, db, seat_id)
        text = await submissions.verify_submitted_card(db, vault, card_set, seat, shares, messages)
    await ctx.replace_message(text, build_vault_button(vault))


@registry.on_button(VaultAction.REPORT_LOST)
async def report_card_lost(ctx: HandlerContext, seat_id: int) -> None:
    async with ctx.transaction() as db:
        vault, card_set, seat = await access.require_own_seat(ctx, db, seat_id)
        if card_set.state is CardSetState.ACTIVE and (seat.is_drill_pending or not seat.is_missing):
            await drills.mark_card_lost(db, vault, seat)
    text = "The others know that your card is lost. A reshare gives you a new one; if you find it, show it to me."
    await ctx.replace_message(
        text, build_button("Show my card", VaultAction.SUBMIT_CARD, seat.id), build_vault_button(vault)
    )


@registry.on_button(VaultAction.START_DRILL)
async def start_drill(ctx: HandlerContext, vault_id: int) -> None:
    send.check_rate_limit(ctx, "requests")
    async with ctx.transaction() as db:
        vault = await access.require_member(ctx, db, vault_id)
        await drills.start_drill(db, vault, ctx.current_user.id)
    await ctx.replace_message(
        f"Every holder has {format_duration(drills.DRILL_DURATION_SECONDS)} to show me their card.",
        build_vault_button(vault),
    )


@registry.on_button(VaultAction.LEAVE_SEAT)
async def leave_vault(ctx: HandlerContext, vault_id: int, confirmed: int = 0) -> None:
    if not confirmed:
        vault = await access.require_participant(ctx, ctx.db, vault_id)
        await ctx.replace_message(
            f"Give up your seat in {vault.name}? The others are told, and have one holder fewer to count on. A card "
            "that you confirmed still works offline, so keep it until they have reshared.",
            build_button("Yes, give it up", VaultAction.LEAVE_SEAT, vault_id, 1),
            CANCEL_BUTTON,
        )
        return
    async with ctx.transaction() as db:
        vault = await access.require_participant(ctx, db, vault_id)
        if any(card_set.find_holder_seat(ctx.current_user.id) for card_set in vault.card_sets):
            await membership.leave_seat(
                db, vault, ctx.current_user.id, AuditEvent("{actor} gave up their seat.", ctx.current_user.id)
            )
    text = f"You have no seat in {vault.name} now."
    if vault.active_card_set and vault.active_card_set.find_holder_seat(ctx.current_user.id):
        text += " Keep your card: the others may need it. I will write when it is replaced, or the vault is closed."
    await ctx.replace_message(text)
