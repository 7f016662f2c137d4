"""The access check that the Bot API server makes before it passes a request on."""

from enum import Enum, auto

from shadowpost.sandbox.telegram.objects import TelegramBotUser, TelegramChat, build_bad_request, build_forbidden_error


class AccessLevel(Enum):
    READ = auto()
    READ_MEMBERS = auto()
    EDIT = auto()
    WRITE = auto()


def check_chat_access(chat: TelegramChat, bot: TelegramBotUser, access: AccessLevel) -> None:
    """Raise the error that `bot` gets if it lacks `access` to `chat`. Reading a group never reports its migration."""
    member = chat.get_membership(bot)
    if chat.migrated_to:
        if access in (AccessLevel.READ_MEMBERS, AccessLevel.WRITE):
            raise build_bad_request(
                "group chat was upgraded to a supergroup chat", migrate_to_chat_id=chat.migrated_to.id
            )
        return
    if chat.is_private or member.is_member:
        return
    if chat.type == "group":
        is_allowed = access is AccessLevel.READ
    else:
        is_allowed = (
            bool(chat.username) and member.status != "kicked" and access in (AccessLevel.READ, AccessLevel.READ_MEMBERS)
        )
    if not is_allowed:
        reason = "was kicked from" if member.status == "kicked" else "is not a member of"
        raise build_forbidden_error(f"bot {reason} the {chat.type} chat")
