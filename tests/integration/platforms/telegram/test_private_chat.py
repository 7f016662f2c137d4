"""The adapter in a private chat."""

import pytest

from shadowpost.bots.platforms.base import (
    MAX_TEXT_UNITS,
    Button,
    ButtonEvent,
    CommandEvent,
    File,
    Form,
    Message,
    PermanentError,
)
from shadowpost.sandbox.user import ChannelKind

PROMPT = Message("Ready?", [Button("Go", "go")])


async def press_button(bot, listener, ada):
    await bot.send_direct_message(ada.id, PROMPT)
    await ada.press_button("Go")
    responder, event = await listener.next_event()
    assert event == ButtonEvent("go")
    return responder


async def test_start_publishes_command_menus(telegram, bot):
    menus = telegram.state.get_bot("Courier").commands
    assert {scope: [c["command"] for c in commands] for scope, commands in menus.items()} == {
        "all_private_chats": ["send", "route"],
        "all_chat_administrators": ["route"],
    }


async def test_start_link_delivers_its_code(telegram, bot, listener):
    await telegram.add_user("Ben").accept_invitation(f"Join us: {bot.build_invitation_link('a-B_9')} soon")
    responder, event = await listener.next_event()
    assert (responder.user.name, responder.channel, event.name, event.argument) == ("Ben", None, "start", "a-B_9")


@pytest.mark.parametrize("typed", ["/send two  words", "/Send@Courier_bot two  words", "/send\ntwo  words"])
async def test_command_parsing_accepts_case_mention_and_newline(listener, ada, typed):
    await ada.send_text(typed)
    _, event = await listener.next_event()
    assert event == CommandEvent("send", "two  words", event.message_ref)


@pytest.mark.parametrize("typed", ["/hunter2", "/send/it", "/", "/send@other_bot"])
async def test_unknown_slash_text_is_deletable_message(bot, listener, ada, typed):
    await ada.send_text(typed)
    _, event = await listener.next_event()
    await bot.delete_message(event.message_ref)
    assert (event.text, [displayed.text for displayed in ada.get_screen()]) == (typed, ["/start"])


async def test_forwarded_command_is_text(telegram, listener, ada):
    await ada.forward_posts(
        await ada.send_post(telegram.add_channel("Soup", admin=ada, kind=ChannelKind.GROUP), "/send")
    )
    _, event = await listener.next_event()
    assert (event.text, event.is_forwarded) == ("/send", True)


@pytest.mark.parametrize(
    ("typed", "text", "is_formatted"),
    [
        ("a **b** c", "a b c", True),
        ("a `b`", "a b", True),
        ("`a **b** c`", "a **b** c", False),
        ("ok.it @someone", "ok.it @someone", False),
    ],
)
async def test_is_formatted_is_set_when_client_applied_markup(listener, ada, typed, text, is_formatted):
    await ada.send_text(typed)
    _, event = await listener.next_event()
    assert (event.text, event.is_formatted) == (text, is_formatted)


async def test_upload_is_downloaded_only_on_read(telegram, listener, ada):
    await ada.upload_file(File("a.bin", b"\0\xff"))
    (upload,) = (await listener.next_event())[1].uploads
    assert (upload.name, upload.size_bytes) == ("a.bin", 2)
    assert "getFile" not in [call.method for call in telegram.http.calls]
    assert await upload.read() == b"\0\xff"


async def test_photo_is_upload_and_service_message_is_ignored(listener, ada):
    sizes = [{"file_id": n, "file_unique_id": n, "width": 1, "height": 1, "file_size": int(n)} for n in ("10", "90")]
    await ada.send_raw_content({"message_auto_delete_timer_changed": {"message_auto_delete_time": 60}})
    await ada.send_raw_content({"photo": sizes})
    assert [upload.size_bytes for upload in (await listener.next_event())[1].uploads] == [90]


async def test_text_is_never_markup_and_verbatim_part_is_code(telegram, bot, ada):
    await bot.send_direct_message(ada.id, Message("😀 *a* <b>", verbatim="__x__ @someone ok.it"))
    displayed = await ada.wait_for_reply()
    assert displayed.text == "😀 *a* <b>\n\n__x__ @someone ok.it"
    assert ada.get_message(displayed).to_json(ada.bot)["entities"] == [{"type": "code", "offset": 12, "length": 20}]
    assert telegram.http.calls[-1].params["link_preview_options"] == '{"is_disabled": true}'


async def test_short_button_labels_share_row(bot, ada):
    labels = ["Post", "Rewrite", "Cancel", "Give me the shadows", "No"]
    await bot.send_direct_message(ada.id, Message("Ready?", [Button(label, "x") for label in labels]))
    rows = ada.get_message(await ada.wait_for_reply()).markup["inline_keyboard"]
    assert [len(row) for row in rows] == [3, 1, 1]


async def test_edit_message_can_change_nothing_add_file_or_remove_it(bot, ada):
    message_ref = await bot.send_direct_message(ada.id, PROMPT)
    await bot.edit_message(message_ref, PROMPT)
    await bot.edit_message(message_ref, Message("Here", file=File("a.bin", b"\r\n")))
    _, displayed = ada.get_screen()
    assert (displayed.text, displayed.buttons, displayed.files) == ("Here", (), (File("a.bin", b"\r\n"),))
    await bot.edit_message(message_ref, Message("Expired"))
    _, displayed = ada.get_screen()
    assert (displayed.text, [file.name for file in displayed.files]) == ("Expired", ["removed.txt"])


async def test_button_press_is_answered_once_and_message_replaced(telegram, bot, listener, ada):
    responder = await press_button(bot, listener, ada)
    assert not await responder.open_form(Form("f", "Title", "Prompt"))
    await responder.acknowledge_event()
    await responder.replace_message(Message("Gone"))
    assert [call.method for call in telegram.http.calls].count("answerCallbackQuery") == 1
    assert [displayed.text for displayed in ada.get_screen()] == ["/start", "Gone"]


async def test_expired_callback_query_still_replaces_message(telegram, bot, listener, ada):
    responder = await press_button(bot, listener, ada)
    telegram.state.clock_offset_seconds = 60
    await responder.acknowledge_event()
    await responder.replace_message(Message("Gone"))
    assert (await ada.wait_for_reply()).text == "Gone"


async def test_replacement_of_old_message_is_deletable(telegram, bot, listener, ada):
    telegram.state.clock_offset_seconds = -3 * 24 * 3600
    await bot.send_direct_message(ada.id, PROMPT)
    telegram.state.clock_offset_seconds = 0
    await ada.press_button("Go")
    responder, _ = await listener.next_event()
    await bot.delete_message(await responder.replace_message(Message("The secret")))
    assert [(displayed.text, displayed.buttons) for displayed in ada.get_screen()[1:]] == [("Ready?", ())]


async def test_replace_message_sends_new_message_if_source_is_deleted(telegram, bot, listener, ada):
    responder = await press_button(bot, listener, ada)
    telegram.state.delete_message(ada.get_message(await ada.wait_for_message("Ready")))
    await responder.replace_message(Message("Gone"))
    assert (await ada.wait_for_reply()).text == "Gone"


async def test_send_direct_message_raises_when_blocked(bot, ada):
    ada.close_direct_messages()
    with pytest.raises(PermanentError, match="blocked"):
        await bot.send_direct_message(ada.id, PROMPT)


async def test_text_too_long_for_caption_is_sent_separately(bot, ada):
    message = Message("x" * MAX_TEXT_UNITS, file=File("a.txt", b"a"))
    await bot.send_direct_message(ada.id, message)
    await bot.edit_message(await bot.send_direct_message(ada.id, PROMPT), message)
    displayed = ada.get_screen()[1:]
    assert [item.text for item in displayed] == [message.text, "", "", message.text]
    assert [bool(item.files) for item in displayed] == [False, True, True, False]


async def test_rich_message_text_is_in_reading_order(listener, ada):
    def build_paragraph(text):
        return {"type": "paragraph", "text": text}

    cell = {"align": "left", "valign": "top"}
    await ada.send_rich_message(
        [
            {"type": "heading", "size": 1, "text": "Title"},
            build_paragraph(["a ", {"type": "bold", "text": ["b", {"type": "italic", "text": "c"}]}, " d"]),
            {"type": "divider"},
            {"type": "list", "items": [{"label": "1.", "blocks": [build_paragraph("item")]}]},
            {"type": "details", "blocks": [build_paragraph("body")], "summary": "summary"},
            {"type": "table", "cells": [[cell | {"text": "x"}, cell], [cell | {"text": "y"}]], "caption": "table"},
        ]
    )
    _, event = await listener.next_event()
    assert event.text.split("\n\n") == ["Title", "a bc d", "item", "summary", "body", "x", "y", "table"]
    assert event.is_formatted
