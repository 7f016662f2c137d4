"""The fake Telegram server, tested through unmodified python-telegram-bot."""

import asyncio
import contextlib

import pytest
from telegram import Bot, BotCommand, InlineKeyboardButton, InlineKeyboardMarkup
from telegram.error import (
    BadRequest,
    ChatMigrated,
    Conflict,
    Forbidden,
    InvalidToken,
    NetworkError,
    RetryAfter,
    TimedOut,
)
from telegram.request import HTTPXRequest

from shadowpost.bots.platforms.base import File
from shadowpost.sandbox.telegram.methods import BotApiMethods
from shadowpost.sandbox.telegram.objects import TelegramMembership
from shadowpost.sandbox.telegram.server import TelegramCall
from shadowpost.sandbox.telegram.text import compose_messages
from shadowpost.sandbox.user import DEFAULT_TIMEOUT_SECONDS, ChannelKind, Fault
from tests.integration.platforms.telegram import spec
from tests.support.fake_servers import force_timeout, freeze_clock

pytestmark = pytest.mark.filterwarnings("ignore:Deprecated since version")  # the library reads its own `retry_after`


@pytest.fixture
async def connect_client(telegram):
    async with contextlib.AsyncExitStack() as stack:

        async def connect_client(name, token=None):
            # Plain HTTP needs no certificates, and loading them is slow.
            request = HTTPXRequest(read_timeout=DEFAULT_TIMEOUT_SECONDS, httpx_kwargs={"verify": False})
            urls = f"{telegram.url}/bot", f"{telegram.url}/file/bot"
            return await stack.enter_async_context(Bot(token or telegram.add_bot(name), *urls, request, request))

        yield connect_client


@pytest.fixture
async def client(connect_client):
    return await connect_client("Courier")


@pytest.fixture
async def ada(telegram, client):
    ada = telegram.add_user("Ada")
    await ada.run_command("start")
    return ada


def build_keyboard(data):
    return InlineKeyboardMarkup([[InlineKeyboardButton("Go", callback_data=data)]])


async def get_update_texts(client):
    return [u.effective_message.text for u in await client.get_updates() if u.effective_message]


def test_spec_check_detects_invalid_request_and_response():
    response = {"ok": True, "result": {"message_id": "1", "date": 1, "colour": 2}}
    assert set(spec.list_violations(TelegramCall("a", "sendMessage", {"chat_id": "1"}, response))) == {
        "sendMessage.text is missing",
        "sendMessage().message_id is not of type Integer",
        "sendMessage().colour is unknown",
        "sendMessage().chat is missing",
    }


def test_every_method_is_in_spec():
    method_names = {name.replace("_", "") for name in vars(BotApiMethods) if not name.startswith("_")}
    assert method_names <= {name.lower() for name in spec.load_spec()["methods"]}


async def test_each_bot_has_distinct_id(client, connect_client):
    assert (await connect_client("Other")).id != client.id


async def test_unknown_token_is_rejected(connect_client):
    with pytest.raises(InvalidToken, match="was rejected"):
        await connect_client("Nobody", "1:wrong")


async def test_text_is_sanitized_and_trimmed(client, ada):
    sent = await client.send_message(ada.id, ' \na\tb\r\nc\u2028a\u030a  -- "x"\u00a0\u200b... \n')
    assert sent.text == 'a b\nca  -- "x"\u00a0\u200b...'
    with pytest.raises(BadRequest, match="empty"):
        await client.send_message(ada.id, " \n")


async def test_text_limit_counts_code_points(client, ada):
    assert len((await client.send_message(ada.id, "😀" * 4096)).text) == 4096
    with pytest.raises(BadRequest, match="too long"):
        await client.send_message(ada.id, "a" * 4097)


async def test_automatic_entities_use_utf16_offsets(client, ada):
    sent = await client.send_message(ada.id, "😀 ok.it is /help for @someone")
    assert {e.type: text for e, text in sent.parse_entities().items()} == {
        "url": "ok.it",
        "bot_command": "/help",
        "mention": "@someone",
    }


def test_compose_messages_splits_long_paste_at_line_breaks():
    lines = [f"line {number} " + "x" * 90 for number in range(100)]
    pieces = [text for text, _ in compose_messages("\n".join(lines))]
    assert len(pieces) == 3
    assert "\n".join(pieces).splitlines() == lines


def test_compose_messages_applies_markup():
    assert compose_messages("a **b** c") == [("a b c", [{"type": "bold", "offset": 2, "length": 1}])]


async def test_poll_waits_and_only_higher_offset_confirms_update(telegram, client):
    poll = asyncio.create_task(client.get_updates(timeout=int(DEFAULT_TIMEOUT_SECONDS)))
    await telegram.changes.wait_until(lambda: telegram.state.get_bot("Courier").poll_count)
    await telegram.add_user("Ada").send_text("hello")
    (update,) = await poll
    assert await client.get_updates() == (update,)
    assert await client.get_updates(update.update_id + 1) == ()
    assert await client.get_updates() == ()


async def test_second_poll_terminates_first_with_conflict(telegram, client):
    first = asyncio.create_task(client.get_updates(timeout=int(DEFAULT_TIMEOUT_SECONDS)))
    await telegram.changes.wait_until(lambda: telegram.state.get_bot("Courier").poll_count)
    await client.get_updates()
    with pytest.raises(Conflict, match="other getUpdates"):
        await first


async def test_poll_conflicts_with_webhook_until_it_is_deleted(telegram, client):
    telegram.state.get_bot("Courier").webhook_url = "https://example.org"
    with pytest.raises(Conflict, match="webhook is active"):
        await client.get_updates()
    await client.delete_webhook()
    assert await client.get_updates() == ()


async def test_updates_expire_and_allowed_updates_persist(telegram, client, ada):
    telegram.state.clock_offset_seconds = 25 * 3600
    assert await client.get_updates(allowed_updates=["callback_query"]) == ()
    await client.get_updates()
    await ada.send_text("unheard")
    assert await client.get_updates() == ()


async def test_bot_cannot_initiate_chat_or_write_when_blocked(telegram, client, ada):
    with pytest.raises(Forbidden, match="initiate"):
        await client.send_message(telegram.add_user("Ben").id, "hello")
    ada.close_direct_messages()
    with pytest.raises(Forbidden, match="blocked"):
        await client.send_message(ada.id, "hello")
    assert (await client.get_updates())[-1].my_chat_member.new_chat_member.status == "kicked"


async def test_privacy_mode_hides_messages_from_non_admin_bot(telegram, client, connect_client):
    ada, admin_bot = telegram.add_user("Ada"), await connect_client("Admin")
    group = telegram.add_channel("Soup", admin=ada, bots=["Admin"], kind=ChannelKind.GROUP)
    telegram.resolve_channel(group)[0].members[telegram.state.get_bot("Courier")] = TelegramMembership("member")
    for text in ("talk", "/route", "/route@admin_bot"):
        await ada.send_post(group, text)
    await client.send_message(group.id, "from a bot")
    assert await get_update_texts(client) == ["/route"]
    assert await get_update_texts(admin_bot) == ["talk", "/route", "/route@admin_bot"]


async def test_channel_post_has_sender_chat_instead_of_user(telegram, client):
    ada = telegram.add_user("Ada")
    channel = telegram.add_channel("Soup", admin=ada, bots=["Courier"])
    await ada.send_post(channel, "hello")
    post = (await client.get_updates())[-1].channel_post
    assert (post.from_user, post.sender_chat.title, post.link) == (None, "Soup", telegram.list_posts()[0].link)


async def test_channel_reports_description_and_memberships(telegram, client, ada):
    channel = telegram.add_channel("Soup", admin=ada, bots=["Courier"], description="Broth")
    assert (await client.get_chat(channel.id)).description == "Broth"
    assert [m.status for m in await client.get_chat_administrators(channel.id)] == ["creator", "administrator"]
    assert (await client.get_chat_member(channel.id, int(telegram.add_user("Ben").id))).status == "left"


async def test_send_message_fails_after_ban_or_channel_deletion(telegram, client, ada):
    channel = telegram.add_channel("Soup", admin=ada, bots=["Courier"])
    telegram.ban_carriers(channel)
    with pytest.raises(Forbidden, match="kicked"):
        await client.send_message(channel.id, "hello")
    telegram.delete_channel(channel)
    with pytest.raises(BadRequest, match="not found"):
        await client.send_message(channel.id, "hello")


async def test_send_message_to_migrated_group_raises_with_new_id(telegram, client, ada):
    group = telegram.add_channel("Soup", admin=ada, bots=["Courier"], basic=True)
    telegram.migrate_group(group)
    with pytest.raises(ChatMigrated, match="migrated to supergroup") as raised:
        await client.send_message(group.id, "hello")
    await client.send_message(raised.value.new_chat_id, "hello")
    assert [post.text for post in telegram.list_posts(group)] == ["hello"]


async def test_forum_topic_accepts_posts_until_deleted(telegram, client, ada):
    topic = telegram.add_channel("Soup", admin=ada, bots=["Courier"], kind=ChannelKind.THREAD)
    chat, thread = topic.id.split("/")
    sent = await client.send_message(chat, "hello", message_thread_id=int(thread))
    assert sent.reply_to_message.forum_topic_created.name == "Soup"
    assert [post.account for post in telegram.list_posts(topic)] == ["Courier"]
    telegram.delete_channel(topic)
    with pytest.raises(BadRequest, match="thread not found"):
        await client.send_message(chat, "hello", message_thread_id=int(thread))


async def test_forward_has_origin_and_fails_for_protected_content(telegram, client, ada):
    channel = telegram.add_channel("Soup", admin=ada, bots=["Courier"])
    sent = await client.send_message(channel.id, "hello")
    await ada.forward_posts(*telegram.list_posts())
    assert (await client.get_updates())[-1].message.forward_origin.message_id == sent.id
    assert (await client.forward_message(ada.id, channel.id, sent.id)).text == "hello"
    telegram.resolve_channel(channel)[0].protected = True
    with pytest.raises(BadRequest, match="can't be forwarded"):
        await client.forward_message(ada.id, channel.id, sent.id)


async def test_files_are_sent_and_downloaded_unchanged(client, ada):
    data = bytes(range(256))
    await client.send_document(ada.id, data, filename="a.bin")
    assert (await ada.wait_for_reply()).files == (File("a.bin", data),)
    await ada.upload_file(File("b.bin", data))
    file = await client.get_file((await client.get_updates())[-1].message.document.file_id)
    assert await file.download_as_bytearray() == data


async def test_callback_data_over_64_bytes_is_rejected(client, ada):
    with pytest.raises(BadRequest, match=r"(?i)button_data_invalid"):
        await client.send_message(ada.id, "Ready?", reply_markup=build_keyboard("é" * 33))


async def test_button_press_is_answered_once_and_its_message_is_editable(client, ada):
    sent = await client.send_message(ada.id, "Ready?", reply_markup=build_keyboard("go"))
    await ada.press_button("go")
    query = (await client.get_updates())[-1].callback_query
    assert (query.data, query.message.message_id) == ("go", sent.id)
    await query.answer("Gone")
    await ada.wait_for_reply("Gone")
    with pytest.raises(BadRequest, match="too old"):
        await query.answer()
    await sent.edit_reply_markup()
    await sent.edit_text("Done")
    with pytest.raises(BadRequest, match="not modified"):
        await sent.edit_text("Done")
    assert [(displayed.text, displayed.buttons) for displayed in ada.get_screen()] == [("/start", ()), ("Done", ())]
    assert ada.action_count == 2


async def test_messages_can_be_deleted_for_two_days(telegram, client, ada):
    sent = await client.send_message(ada.id, "hello")
    await (await client.get_updates())[0].message.delete()
    telegram.state.clock_offset_seconds = 48 * 3600
    with pytest.raises(BadRequest, match="can't be deleted"):
        await sent.delete()
    assert [displayed.text for displayed in ada.get_screen()] == ["hello"]


async def test_set_my_commands_validates_names(telegram, client):
    with pytest.raises(BadRequest, match=r"(?i)bot_command_invalid"):
        await client.set_my_commands([BotCommand("Send", "Send a secret")])
    await client.set_my_commands([BotCommand("send", "Send a secret")])
    assert telegram.state.get_bot("Courier").commands["default"][0]["command"] == "send"


async def test_group_rate_limit_allows_burst_of_twenty(telegram, client, ada):
    group = telegram.add_channel("Soup", admin=ada, bots=["Courier"], kind=ChannelKind.GROUP)
    freeze_clock(telegram.http.flood)
    with pytest.raises(RetryAfter, match="Flood control"):
        await asyncio.gather(*(client.send_message(group.id, "hello") for _ in range(25)))
    assert len(telegram.list_posts()) == 20


@pytest.mark.parametrize(
    ("fault", "error", "delivered_count"),
    [
        (Fault.RATE_LIMIT, RetryAfter, 0),
        (Fault.SERVER_ERROR, NetworkError, 0),
        (Fault.LOST_RESPONSE, NetworkError, 1),
        ("stall", TimedOut, 1),
    ],
)
async def test_injected_fault_fails_only_the_selected_post(telegram, client, ada, fault, error, delivered_count):
    channel = telegram.add_channel("Soup", admin=ada, bots=["Courier"])
    telegram.inject_fault(fault, after=1)
    await client.send_message(channel.id, "first")
    await client.send_message(ada.id, "no post")
    second = client.send_message(channel.id, "second")
    with pytest.raises(error) as raised:
        await (force_timeout(second, telegram, DEFAULT_TIMEOUT_SECONDS) if fault == "stall" else second)
    assert raised.type is error
    await client.send_message(channel.id, "third")
    assert len(telegram.list_posts()) == 2 + delivered_count


async def test_migration_is_reported_by_get_chat_member_but_not_get_chat(telegram, client, ada):
    group = telegram.add_channel("Soup", admin=ada, bots=["Courier"], basic=True)
    telegram.migrate_group(group)
    assert (await client.get_chat(group.id)).type == "group"
    with pytest.raises(ChatMigrated, match="migrated to supergroup"):
        await client.get_chat_member(group.id, client.id)


async def test_non_member_bot_resolves_public_channel_but_cannot_forward(telegram, client, ada):
    channel = telegram.add_channel("Soup", admin=ada)
    message = telegram.state.get_message(await ada.send_post(channel, "hello"))
    with pytest.raises(BadRequest, match="Chat not found"):
        await client.get_chat(channel.id)
    message.chat.username = "soupclub"
    assert (await client.get_chat("@soupclub")).id == int(channel.id)
    with pytest.raises(BadRequest, match="to forward not found"):
        await client.forward_message(ada.id, channel.id, message.chat_message_id)
    with pytest.raises(Forbidden, match="not a member"):
        await client.delete_message(channel.id, message.chat_message_id)


@pytest.mark.parametrize("missing", [None, "mode", "admin", "privacy"])
async def test_bot_posts_need_bot_to_bot_mode_admin_and_privacy_off(telegram, client, connect_client, ada, missing):
    other, account = await connect_client("Other"), telegram.state.get_bot("Courier")
    group = telegram.add_channel("Soup", admin=ada, bots=["Courier", "Other"], kind=ChannelKind.GROUP)
    account.bot_to_bot_mode, account.privacy_mode = missing != "mode", missing == "privacy"
    if missing == "admin":
        telegram.resolve_channel(group)[0].members[account] = TelegramMembership("member")
    sent = await other.send_message(group.id, "from a bot")
    assert ("from a bot" in await get_update_texts(client)) == (missing is None)
    with pytest.raises(BadRequest, match="to forward not found") if missing else contextlib.nullcontext():
        await client.forward_message(ada.id, group.id, sent.id)
