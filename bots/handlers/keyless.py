"""Keyless recovery, like `recover --no-key`. Anybody can write keyless shadows, so the user must request it."""

from collections.abc import Sequence

from shadowpost.bots.handlers import recover
from shadowpost.bots.handlers.context import HandlerContext
from shadowpost.bots.handlers.registry import HandlerRegistry
from shadowpost.bots.platforms.base import Form, MessageEvent
from shadowpost.bots.services.vaults.card_texts import COMPLETE_CARD_HINT
from shadowpost.bots.views.messages import encode_action
from shadowpost.bots.views.send_actions import SendAction
from shadowpost.common.errors import InputError
from shadowpost.config.models import Role

registry = HandlerRegistry(Role.RECOVER, allow_guests=True)


@registry.on_button(SendAction.RECOVER_KEYLESS, opens_form=True)
async def open_keyless_form(ctx: HandlerContext) -> None:
    prompt = "Cards or other shadows with no key, as text or a file, from people whom you trust."
    action = encode_action(SendAction.RECOVER_KEYLESS)
    await ctx.open_form(Form(action, "Recover without a key", prompt, is_multiline=True, accepts_file=True))


@registry.on_form(SendAction.RECOVER_KEYLESS, is_sensitive=True)
async def handle_keyless_form(ctx: HandlerContext, messages: Sequence[MessageEvent]) -> None:
    if not await recover.try_collect_shadows(ctx, messages, allow_keyless=True):
        raise InputError("I found no shadows in that.", COMPLETE_CARD_HINT)
