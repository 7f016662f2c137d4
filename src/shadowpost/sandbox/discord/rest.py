"""The REST routes for accounts, channels, messages and webhooks."""

import secrets

from shadowpost.sandbox.discord import interactions, limits, payloads
from shadowpost.sandbox.discord.call import DiscordCall, RouteHandler, build_unknown_message_error
from shadowpost.sandbox.discord.gateway import get_gateway_url
from shadowpost.sandbox.discord.model import (
    ChannelType,
    DiscordApiError,
    DiscordBotUser,
    DiscordChannel,
    DiscordMessage,
    DiscordUser,
    DiscordWebhook,
    Json,
    MessageFlag,
    Permission,
)
from shadowpost.sandbox.user import Fault

RETRY_AFTER_SECONDS = 0.05
LATE_SERVER_ERROR = "late 5xx"  # a fault: the request takes effect, and the response is a 502
NO_RESPONSE = "no answer"  # a fault: the request takes effect, and no response is sent


def build_unavailable_error() -> DiscordApiError:
    return DiscordApiError(503, 0, "Service Unavailable")


def _set_commands(call: DiscordCall) -> list[Json]:
    bot = call.authenticate_bot()
    limits.check_commands(call.body)
    defaults = {"application_id": str(bot.id), "version": "1", "type": limits.SLASH_COMMAND, "description": ""}
    bot.commands = [
        defaults | {"id": str(call.state.allocate_id()), "default_member_permissions": None} | _omit_nulls(command)
        for command in call.body
    ]
    call.state.changes.notify()
    return bot.commands


def _omit_nulls(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if value is not None}


def _get_bot_gateway(call: DiscordCall) -> Json:
    limit = call.state.get_session_start_limit(call.authenticate_bot())
    return {"url": get_gateway_url(call.state.url), "shards": 1, "session_start_limit": limit}


def _create_dm(call: DiscordCall) -> Json:
    bot, user = call.authenticate_bot(), call.state.users.get(int(call.body["recipient_id"]))
    if user is None:
        raise DiscordApiError(400, 50033, "Invalid Recipient(s)")
    return payloads.build_channel(call.state.open_dm(user, bot))


def _authorize_channel(
    call: DiscordCall, required: Permission = Permission.VIEW
) -> tuple[DiscordBotUser, DiscordChannel]:
    bot, channel = call.authenticate_bot(), call.get_channel()
    channel.require_permission(bot, required)
    return bot, channel


def _trigger_typing(call: DiscordCall) -> None:
    _authorize_channel(call)


def _get_member(call: DiscordCall) -> Json:
    bot, guild = call.authenticate_bot(), call.state.guilds.get(int(call.path["guild_id"]))
    if guild is None or bot not in guild.members:
        raise DiscordApiError(404, 10004, "Unknown Guild")
    return payloads.build_member(_require_member(call, guild.members))


def _get_thread_member(call: DiscordCall) -> Json:
    _, thread = _authorize_channel(call)
    return payloads.build_thread_member(thread, _require_member(call, thread.members))


def _require_member(call: DiscordCall, members: set[DiscordUser]) -> DiscordUser:
    user = call.state.users.get(int(call.path["user_id"]))
    if user is None or user not in members:
        raise DiscordApiError(404, 10007, "Unknown Member")
    return user


def _list_messages(call: DiscordCall) -> list[Json]:
    bot, channel = _authorize_channel(call)
    if Permission.READ_HISTORY not in channel.get_permissions(bot):
        return []
    limit, after = int(call.query.get("limit", 50)), int(call.query.get("after", 0))
    before = int(call.query.get("before", 1 << 63))
    if not 1 <= limit <= 100:
        raise limits.build_form_error("limit must be between 1 and 100")
    messages = [
        item
        for item in channel.messages.values()
        if after < item.id < before and not item.flags & MessageFlag.EPHEMERAL
    ]
    page = messages[:limit] if "after" in call.query else messages[-limit:]
    return [payloads.build_message_for_bot(bot, item, bot.message_content) for item in reversed(page)]


def _get_message(call: DiscordCall) -> Json:
    bot, channel = _authorize_channel(call, Permission.READ_HISTORY)
    return payloads.build_message_for_bot(bot, call.get_message(channel), bot.message_content)


def _create_message(call: DiscordCall) -> Json:
    state = call.state
    bot, channel = _authorize_channel(call)
    channel.require_permission(bot, Permission.SEND_IN_THREADS if channel.parent else Permission.SEND)
    if channel.type is ChannelType.FORUM:
        raise DiscordApiError(400, 50008, "Cannot send messages in a non-text channel")
    if channel.type is ChannelType.DIRECT:
        _check_dm_allowed(call, bot, next(user for user in channel.members if user is not bot))
    else:
        _apply_next_fault(call)
    nonce = str(call.body.get("nonce") or "")
    limits.check_length("nonce", nonce, 0, 25)
    duplicate = state.nonces.get((bot, nonce)) if call.body.get("enforce_nonce") else None
    if duplicate and state.get_time() - payloads.get_created_at(duplicate.id) < limits.NONCE_TTL_SECONDS:
        if duplicate.id not in duplicate.channel.messages:
            raise build_unknown_message_error()
        return payloads.build_message(duplicate)
    last_id = max((item.id for item in channel.messages.values() if item.author is bot), default=0)
    if (
        wait_seconds := payloads.get_created_at(last_id) + channel.slowmode_seconds - state.get_time()
    ) > 0 and channel.slowmode_seconds:
        raise limits.build_rate_limit_error(wait_seconds, code=20016)
    message = _post_message(call, DiscordMessage(state.allocate_id(), channel, bot))
    if nonce:
        state.nonces[bot, nonce] = message
    return payloads.build_message(message) | ({"nonce": nonce} if nonce else {})


def _check_dm_allowed(call: DiscordCall, bot: DiscordBotUser, user: DiscordUser) -> None:
    if not user.accepts_direct_messages:
        raise DiscordApiError(403, 50007, "Cannot send messages to this user")
    if bot not in user.installed_apps and not any({bot, user} <= guild.members for guild in call.state.guilds.values()):
        raise DiscordApiError(403, 50278, "Cannot send messages to this user due to having no mutual guilds")


def _apply_next_fault(call: DiscordCall) -> None:
    call.fault = call.state.pending_faults.popleft() if call.state.pending_faults else None
    if call.fault == Fault.RATE_LIMIT:
        raise limits.build_rate_limit_error(RETRY_AFTER_SECONDS)
    if call.fault == Fault.SERVER_ERROR:
        raise build_unavailable_error()


def _post_message(call: DiscordCall, message: DiscordMessage) -> DiscordMessage:
    channel, content = message.channel, call.body.get("content") or ""
    if channel.locked:
        raise DiscordApiError(403, 160005, "Thread is locked")
    if any(word in content for word in (channel.parent or channel).blocked_words):
        raise DiscordApiError(400, 200000, "Message was blocked by automatic moderation")
    if channel.archived:
        channel.archived = False
        call.state.broadcast_channel_event(channel, "UPDATE")
    altered = {"content": content[: len(content) // 2]} if call.fault == Fault.ALTERED_TEXT else {}
    return call.state.write_message(message, call.body | altered, call.files)


def _check_not_archived(channel: DiscordChannel) -> None:
    if channel.archived:
        raise DiscordApiError(400, 50083, "Thread is archived")


def _edit_message(call: DiscordCall) -> Json:
    bot, channel = _authorize_channel(call)
    message = call.get_message(channel)
    if message.author is not bot:
        raise DiscordApiError(403, 50005, "Cannot edit a message authored by another user")
    _check_not_archived(channel)
    return payloads.build_message(call.state.write_message(message, call.body, call.files))


def _delete_message(call: DiscordCall) -> None:
    bot, channel = _authorize_channel(call)
    message = call.get_message(channel)
    if message.author is not bot:
        if channel.type is ChannelType.DIRECT:
            raise DiscordApiError(403, 50003, "Cannot execute action on a DM channel")
        channel.require_permission(bot, Permission.MANAGE_MESSAGES)
    call.state.delete_message(message)


def _create_webhook(call: DiscordCall) -> Json:
    bot, channel = _authorize_channel(call, Permission.MANAGE_WEBHOOKS)
    if channel.parent:
        raise DiscordApiError(400, 50024, "Cannot execute action on this channel type")
    limits.check_webhook_name(call.body["name"])
    if sum(item.channel is channel for item in call.state.webhooks.values()) >= limits.MAX_WEBHOOKS:
        raise DiscordApiError(400, 30007, f"Maximum number of webhooks reached ({limits.MAX_WEBHOOKS})")
    webhook = DiscordWebhook(
        call.state.allocate_id(), call.body["name"].strip(), channel, bot, secrets.token_urlsafe(51)
    )
    call.state.webhooks[webhook.id] = webhook
    return payloads.build_webhook(webhook) | {"user": payloads.build_user(bot)}


def _authenticate_webhook(call: DiscordCall) -> DiscordWebhook:
    webhook = call.state.webhooks.get(int(call.path["webhook_id"]))
    if webhook is None:
        raise DiscordApiError(404, 10015, "Unknown Webhook")
    if webhook.token != call.path["webhook_token"]:
        raise DiscordApiError(401, 50027, "Invalid Webhook Token")
    return webhook


def _get_webhook_channel(call: DiscordCall, webhook: DiscordWebhook) -> DiscordChannel:
    if "thread_id" not in call.query:
        return webhook.channel
    thread = call.state.get_channel(call.query["thread_id"])
    if thread.parent is not webhook.channel:
        raise DiscordApiError(400, 10003, "Unknown Channel")
    return thread


def _delete_webhook(call: DiscordCall) -> None:
    del call.state.webhooks[_authenticate_webhook(call).id]


def _execute_webhook(call: DiscordCall) -> Json | None:
    state, webhook = call.state, _authenticate_webhook(call)
    channel, name = _get_webhook_channel(call, webhook), call.body.get("username") or webhook.name
    call.headers |= state.rate_limiter.record_request(limits.WEBHOOK_RATE, webhook.id)
    state.rate_limiter.record_request(limits.CHANNEL_WEBHOOKS_RATE, webhook.channel.id)
    limits.check_webhook_name(name)
    _apply_next_fault(call)
    if channel.type is ChannelType.FORUM:
        raise DiscordApiError(400, 220001, "Webhooks posted to forum channels must have a thread_name or thread_id")
    message = _post_message(
        call, DiscordMessage(state.allocate_id(), channel, DiscordUser(webhook.id, name, is_bot=True), webhook=webhook)
    )
    return payloads.build_message(message) if call.query.get("wait", "").lower() in ("1", "true") else None


def _handle_webhook_message(call: DiscordCall) -> Json | None:
    webhook = _authenticate_webhook(call)
    message = call.get_message(_get_webhook_channel(call, webhook))
    if message.webhook is not webhook:
        raise build_unknown_message_error()
    if call.method == "PATCH":
        _check_not_archived(message.channel)
    return interactions.handle_owned_message(call, message)


def _dispatch_by_id(for_interaction: RouteHandler, for_webhook: RouteHandler) -> RouteHandler:
    """Return a handler that selects by `webhook_id`. Interaction follow-ups use the application id there."""
    return lambda call: (for_interaction if int(call.path["webhook_id"]) in call.state.users else for_webhook)(call)


_CHANNEL_PATH = "/channels/{channel_id}"
_MESSAGE_PATH = _CHANNEL_PATH + "/messages/{message_id}"
_WEBHOOK_PATH = "/webhooks/{webhook_id}/{webhook_token}"

ROUTES: dict[tuple[str, str], RouteHandler] = {
    ("GET", "/users/@me"): lambda call: payloads.build_current_user(call.authenticate_bot()),
    ("GET", "/oauth2/applications/@me"): lambda call: payloads.build_application(call.authenticate_bot()),
    ("GET", "/gateway/bot"): _get_bot_gateway,
    ("PUT", "/applications/{application_id}/commands"): _set_commands,
    ("POST", "/users/@me/channels"): _create_dm,
    ("GET", "/guilds/{guild_id}/members/{user_id}"): _get_member,
    ("GET", _CHANNEL_PATH): lambda call: payloads.build_channel(_authorize_channel(call)[1]),
    ("GET", _CHANNEL_PATH + "/thread-members/{user_id}"): _get_thread_member,
    ("POST", _CHANNEL_PATH + "/typing"): _trigger_typing,
    ("GET", _CHANNEL_PATH + "/messages"): _list_messages,
    ("POST", _CHANNEL_PATH + "/messages"): _create_message,
    ("GET", _MESSAGE_PATH): _get_message,
    ("PATCH", _MESSAGE_PATH): _edit_message,
    ("DELETE", _MESSAGE_PATH): _delete_message,
    ("POST", _CHANNEL_PATH + "/webhooks"): _create_webhook,
    ("GET", _WEBHOOK_PATH): lambda call: payloads.build_webhook(_authenticate_webhook(call)),
    ("DELETE", _WEBHOOK_PATH): _delete_webhook,
    ("POST", _WEBHOOK_PATH): _dispatch_by_id(interactions.create_followup, _execute_webhook),
    ("POST", "/interactions/{interaction_id}/{interaction_token}/callback"): interactions.handle_callback,
    **{
        (method, f"{_WEBHOOK_PATH}/messages/{message_segment}"): _dispatch_by_id(
            interactions.handle_response_message, _handle_webhook_message
        )
        for message_segment in ("@original", "{message_id}")
        for method in ("GET", "PATCH", "DELETE")
    },
}
