"""Interactions: one response within three seconds, then follow-ups and edits for fifteen minutes."""

import secrets

from shadowpost.sandbox.discord import limits, payloads
from shadowpost.sandbox.discord.call import DiscordCall, build_unknown_message_error
from shadowpost.sandbox.discord.model import (
    DiscordApiError,
    DiscordBotUser,
    DiscordChannel,
    DiscordMessage,
    DiscordUser,
    Interaction,
    InteractionType,
    Json,
    MessageFlag,
)
from shadowpost.sandbox.discord.state import DiscordState

DEFERRED_MESSAGE, DEFERRED_UPDATE, MODAL = 5, 6, 9  # the response types that the bot uses; no others are supported


def create_interaction(
    state: DiscordState,
    interaction_type: InteractionType,
    bot: DiscordBotUser,
    user: DiscordUser,
    channel: DiscordChannel,
    data: Json,
    source: DiscordMessage | None = None,
) -> Interaction:
    interaction = Interaction(
        state.allocate_id(), interaction_type, bot, user, channel, state.get_time(), secrets.token_urlsafe(120), source
    )
    state.interactions[interaction.token] = interaction
    for session in state.sessions:
        if session.bot is bot:
            session.dispatch_event("INTERACTION_CREATE", payloads.build_interaction(interaction, data))
    return interaction


def handle_callback(call: DiscordCall) -> Json | None:
    state, response_type, data = call.state, call.body["type"], call.body.get("data") or {}
    interaction = state.interactions.get(call.path["interaction_token"])
    if interaction and interaction.acknowledged_at is not None:
        raise DiscordApiError(400, 40060, "Interaction has already been acknowledged.")
    if interaction is None or state.get_time() - interaction.created_at > limits.ACK_TIMEOUT_SECONDS:
        raise DiscordApiError(404, 10062, "Unknown interaction")
    if response_type == DEFERRED_MESSAGE:
        interaction.original = loading = _build_reply(state, interaction, data)
        loading.flags |= MessageFlag.LOADING
        loading.channel.messages[loading.id] = loading
    elif response_type == DEFERRED_UPDATE and interaction.source:
        interaction.original = interaction.source
    elif response_type == MODAL and interaction.type is not InteractionType.MODAL:
        limits.check_modal(data)
        state.screens[interaction.user].open_modal(interaction, data)
    else:
        raise limits.build_form_error(f"type {response_type} cannot answer this interaction")
    interaction.acknowledged_at = state.get_time()
    state.changes.notify()
    return (
        _build_callback_response(interaction) if call.query.get("with_response", "").lower() in ("1", "true") else None
    )


def _build_callback_response(interaction: Interaction) -> Json:
    response: Json = {"interaction": {"id": str(interaction.id), "type": interaction.type}}
    if message := interaction.original:
        response["interaction"] |= {
            "response_message_id": str(message.id),
            "response_message_loading": bool(message.flags & MessageFlag.LOADING),
            "response_message_ephemeral": bool(message.flags & MessageFlag.EPHEMERAL),
        }
    return response


def _build_reply(state: DiscordState, interaction: Interaction, data: Json) -> DiscordMessage:
    flags = (data.get("flags") or 0) & MessageFlag.EPHEMERAL
    return DiscordMessage(
        state.allocate_id(), interaction.channel, interaction.bot, flags=flags, interaction_user=interaction.user
    )


def _get_acknowledged_interaction(call: DiscordCall) -> Interaction:
    interaction = call.state.interactions.get(call.path["webhook_token"])
    if interaction is None or interaction.acknowledged_at is None:
        raise DiscordApiError(404, 10015, "Unknown Webhook")
    if call.state.get_time() - interaction.created_at > limits.TOKEN_TTL_SECONDS:
        raise DiscordApiError(401, 50027, "Invalid Webhook Token")
    return interaction


def create_followup(call: DiscordCall) -> Json:
    interaction = _get_acknowledged_interaction(call)
    original = interaction.original
    if original and original.flags & MessageFlag.LOADING and original.id in original.channel.messages:
        # The first follow-up fills the deferred response, whose visibility is already fixed.
        return payloads.build_message(call.state.write_message(original, call.body, call.files))
    if interaction.is_user_app_only and len(interaction.followups) >= limits.MAX_USER_APP_FOLLOWUPS:
        raise DiscordApiError(400, 40094, "This interaction has hit the maximum number of follow up messages")
    message = call.state.write_message(_build_reply(call.state, interaction, call.body), call.body, call.files)
    interaction.followups.append(message)
    return payloads.build_message(message)


def handle_response_message(call: DiscordCall) -> Json | None:
    interaction = _get_acknowledged_interaction(call)
    owned = {str(item.id): item for item in (interaction.original, *interaction.followups) if item}
    message = owned.get(call.path["message_id"]) if "message_id" in call.path else interaction.original
    if message is None or message.id not in message.channel.messages:
        raise build_unknown_message_error()
    return handle_owned_message(call, message)


def handle_owned_message(call: DiscordCall, message: DiscordMessage) -> Json | None:
    """Get, edit or delete a message that the call's token owns."""
    if call.method == "DELETE":
        call.state.delete_message(message)
        return None
    if call.method == "PATCH":
        call.state.write_message(message, call.body, call.files)
    return payloads.build_message(message)
