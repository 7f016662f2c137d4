"""Serialises the model to Discord's JSON."""

from collections.abc import Iterable
from datetime import UTC, datetime

from shadowpost.sandbox.discord.model import (
    DEFAULT_PERMISSIONS,
    Attachment,
    ChannelType,
    DiscordBotUser,
    DiscordChannel,
    DiscordMessage,
    DiscordUser,
    DiscordWebhook,
    Guild,
    Interaction,
    Json,
)

EPOCH_MS = 1_420_070_400_000
TIMESTAMP_SHIFT = 22
MAX_UPLOAD_BYTES = 10 * 1024 * 1024
_MESSAGE_CONTENT_LIMITED = 1 << 19


def get_created_at(snowflake: int) -> float:
    return ((snowflake >> TIMESTAMP_SHIFT) + EPOCH_MS) / 1000


def _format_time(timestamp: float) -> str:
    return datetime.fromtimestamp(timestamp, UTC).isoformat()


def build_user(user: DiscordUser) -> Json:
    return {
        "id": str(user.id),
        "username": user.name,
        "discriminator": "0",
        "bot": user.is_bot,
        "flags": 0,
        "public_flags": 0,
        **dict.fromkeys(("avatar", "global_name", "primary_guild")),
    }


def build_current_user(bot: DiscordBotUser) -> Json:
    return build_user(bot) | {"mfa_enabled": False, "locale": "en-US", "verified": True}


def build_application(bot: DiscordBotUser) -> Json:
    flags = _MESSAGE_CONTENT_LIMITED if bot.message_content else 0
    return {
        "id": str(bot.id),
        "name": bot.name,
        "description": "",
        "verify_key": "0" * 64,
        "flags": flags,
        "flags_new": str(flags),
        "bot_public": True,
        "bot_require_code_grant": False,
        "owner": build_user(DiscordUser(1, "operator")),
        "integration_types_config": {"0": {}, "1": {}},
        "redirect_uris": [],
        "eligible_oauth2_scopes": [],
        "explicit_content_filter": 0,
        **{f"approximate_{kind}_count": 0 for kind in ("guild", "user_install", "user_authorization")},
        **dict.fromkeys(("icon", "type", "team", "interactions_endpoint_url", "role_connections_verification_url")),
    }


def build_member(user: DiscordUser) -> Json:
    return {
        "user": build_user(user),
        "roles": [],
        "flags": 0,
        "joined_at": _format_time(get_created_at(user.id)),
        **dict.fromkeys(("pending", "mute", "deaf"), False),
        **dict.fromkeys(("avatar", "banner", "communication_disabled_until", "nick", "premium_since")),
    }


def build_thread_member(thread: DiscordChannel, user: DiscordUser) -> Json:
    return {
        "id": str(thread.id),
        "user_id": str(user.id),
        "join_timestamp": _format_time(get_created_at(thread.id)),
        "flags": 0,
    }


def build_channel(channel: DiscordChannel) -> Json:
    common = {"id": str(channel.id), "type": channel.type, "flags": 0}
    if channel.guild is None:
        return common | {"recipients": [build_user(user) for user in channel.members if not user.is_bot]}
    common |= {"guild_id": str(channel.guild.id), "name": channel.name, "rate_limit_per_user": channel.slowmode_seconds}
    if channel.parent is None:
        overwrites = [
            {
                "id": str(target),
                "type": int(target != channel.guild.id),
                "allow": str(int(allow)),
                "deny": str(int(deny)),
            }
            for target, (allow, deny) in channel.overwrites.items()
        ]
        if channel.type is ChannelType.VOICE:
            common |= {"bitrate": 64000, "user_limit": 0}
        return common | {"position": 0, "topic": channel.topic or None, "permission_overwrites": overwrites}
    return common | {
        "parent_id": str(channel.parent.id),
        "owner_id": str(channel.guild.owner.id),
        "message_count": len(channel.messages),
        "total_message_sent": len(channel.messages),
        "member_count": len(channel.members),
        "thread_metadata": {
            "archived": channel.archived,
            "locked": channel.locked,
            "archive_timestamp": _format_time(get_created_at(channel.id)),
            "auto_archive_duration": 1440,
        },
    }


def build_guild(guild: Guild, channels: Iterable[DiscordChannel], bot: DiscordBotUser) -> Json:
    """Return the GUILD_CREATE payload for `bot`. It omits other members, and archived or inaccessible threads."""
    guild_channels = [item for item in channels if item.guild is guild]
    everyone = {"id": str(guild.id), "name": "@everyone", "permissions": str(int(DEFAULT_PERMISSIONS)), "position": 0}
    return {
        "id": str(guild.id),
        "name": guild.name,
        "owner_id": str(guild.owner.id),
        "roles": [everyone],
        "member_count": len(guild.members),
        "members": [build_member(bot)],
        "channels": [build_channel(item) for item in guild_channels if item.parent is None],
        "threads": [
            build_channel(item)
            for item in guild_channels
            if item.parent and not item.archived and item.get_permissions(bot)
        ],
    }


def build_webhook(webhook: DiscordWebhook) -> Json:
    assert webhook.channel.guild
    return {
        "id": str(webhook.id),
        "type": 1,
        "name": webhook.name,
        "avatar": None,
        "channel_id": str(webhook.channel.id),
        "guild_id": str(webhook.channel.guild.id),
        "application_id": str(webhook.creator.id),
        "token": webhook.token,
    }


def build_attachment(attachment: Attachment) -> Json:
    return {
        "id": str(attachment.id),
        "filename": attachment.name,
        "size": len(attachment.data),
        "url": attachment.url,
        "proxy_url": attachment.url,
    }


def _build_content(message: DiscordMessage, is_readable: bool) -> Json:
    return {
        "type": 0,
        "content": message.content if is_readable else "",
        "attachments": [build_attachment(item) for item in message.attachments if is_readable],
        "components": message.components if is_readable else [],
        "embeds": [],
        "mentions": [build_user(user) for user in message.mentions],
        "mention_roles": [],
        "flags": int(message.flags),
        "timestamp": _format_time(get_created_at(message.id)),
        "edited_timestamp": _format_time(message.edited_at) if message.edited_at else None,
    }


def build_message(message: DiscordMessage, is_readable: bool = True) -> Json:
    body = _build_content(message, is_readable) | {
        "id": str(message.id),
        "channel_id": str(message.channel.id),
        "author": build_user(message.author),
        "mention_everyone": message.mentions_everyone,
        "pinned": False,
        "tts": False,
    }
    if message.webhook:
        body |= {"webhook_id": str(message.webhook.id), "application_id": str(message.webhook.creator.id)}
    if message.interaction_user:
        body |= {"webhook_id": str(message.author.id), "application_id": str(message.author.id)}
    if origin := message.forwarded:
        body["message_reference"] = {"type": 1, "channel_id": str(origin.channel.id), "message_id": str(origin.id)}
        body["message_snapshots"] = [{"message": _build_content(origin, is_readable)}]
    return body


def build_message_for_bot(bot: DiscordBotUser, message: DiscordMessage, has_content_intent: bool) -> Json:
    """Serialise `message` as `bot` receives it.

    Without the Message Content intent, a bot can read only its own messages, direct messages and mentions of it.
    """
    return build_message(
        message,
        has_content_intent
        or message.channel.type is ChannelType.DIRECT
        or message.author is bot
        or bot in message.mentions,
    )


def build_interaction(interaction: Interaction, data: Json) -> Json:
    guild = interaction.channel.guild
    owners = {"1": str(interaction.user.id)} if interaction.bot in interaction.user.installed_apps else {}
    if not interaction.is_user_app_only:
        owners["0"] = str(guild.id) if guild else "0"
    body: Json = {
        "id": str(interaction.id),
        "application_id": str(interaction.bot.id),
        "type": interaction.type,
        "token": interaction.token,
        "version": 1,
        "data": data,
        "channel": build_channel(interaction.channel),
        "channel_id": str(interaction.channel.id),
        "context": interaction.channel.get_interaction_context(interaction.bot),
        "locale": "en-US",
        "entitlements": [],
        "app_permissions": str(int(interaction.channel.get_permissions(interaction.bot))),
        "attachment_size_limit": MAX_UPLOAD_BYTES,
        "authorizing_integration_owners": owners,
    }
    if interaction.source:
        body["message"] = build_message(interaction.source)
    if guild is None:
        return body | {"user": build_user(interaction.user)}
    return body | {
        "guild_id": str(guild.id),
        "guild": {"id": str(guild.id), "locale": "en-US", "features": []},
        "member": build_member(interaction.user)
        | {"permissions": str(int(interaction.channel.get_permissions(interaction.user)))},
    }
